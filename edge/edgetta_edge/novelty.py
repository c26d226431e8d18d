"""Thinning out frames that repeat the one before, as a fixed camera's mostly do."""

import numpy as np

from edgetta_shared.arrays import Floats, Pixels

_CELLS = 14
_MOST_LIKENESS = 0.95
# A still scene must still be looked at, since the light on it can change.
_MOST_SKIPPED = 23


class Novelty:
    def __init__(self) -> None:
        self._last: Floats | None = None
        self._skipped = 0

    def passes(self, pixels: Pixels) -> bool:
        sketch = _sketch(pixels)
        repeats = self._last is not None and float(sketch @ self._last) > _MOST_LIKENESS
        if repeats and self._skipped < _MOST_SKIPPED:
            self._skipped += 1
            return False
        self._last, self._skipped = sketch, 0
        return True


def _sketch(pixels: Pixels) -> Floats:
    """A thumbnail of unit length and zero mean. A blank frame's is constant, and so repeats."""
    step = max(1, min(pixels.shape[:2]) // (4 * _CELLS))
    green = pixels[::step, ::step, 1]
    rows, columns = (side // _CELLS for side in green.shape)
    cells = green[: rows * _CELLS, : columns * _CELLS].astype(np.float32)
    cells = cells.reshape(_CELLS, rows, -1).sum(axis=1).reshape(-1, columns).sum(axis=1)
    cells += 1e-2 - cells.mean()
    sketch: Floats = cells / np.sqrt(cells @ cells)
    return sketch
