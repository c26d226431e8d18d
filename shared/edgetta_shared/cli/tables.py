"""Tables for a terminal."""

from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[object]]) -> str:
    """The first column to the left, and the others to the right."""
    texts = [list(map(str, row)) for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*texts, strict=True))
    lines = (
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths, strict=True)])
        for row in texts
    )
    return "\n".join(lines)
