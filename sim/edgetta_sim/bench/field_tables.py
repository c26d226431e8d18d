"""The field suite's runs, and the tables of them. A stream's figure is its mean over the seeds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from edgetta_shared.cli.tables import aligned
from edgetta_sim.bench.field_streams import CIFAR, EVEN, SHUFFLED

_GAINING = ("street/dusk", "objects/paintings", "objects/sketches")
_UNSHIFTED = ("street/day", "signs/normal")
_SEVERAL_CONDITIONS = ("parking/other-lot",)
_ALONE, _ROID = "offline", "roid,central"


@dataclass(frozen=True)
class Run:
    """Scores are in per cent, and changes in points from the frozen model's."""

    stream: str
    arm: str
    seed: int
    frames: int
    frozen_balanced: float
    frozen_accuracy: float
    balanced_change: float
    accuracy_change: float
    shifts: int
    uploaded_share: float
    recall: dict[str, tuple[float, float]]
    """For each class, the frozen model's recall and the arm's."""


type _Figure = Callable[[Run], float]


def _change(run: Run) -> float:
    """The change in plain accuracy on CIFAR, or in balanced accuracy on real cameras."""
    return run.accuracy_change if run.stream.startswith(CIFAR) else run.balanced_change


def _kind(stream: str) -> str:
    if stream.startswith(f"{CIFAR}/clean/"):
        return "clean even" if stream.endswith(EVEN) else "clean skewed"
    if stream.startswith(CIFAR):
        return "even" if stream.endswith(EVEN) else "skewed"
    if stream.endswith(SHUFFLED):
        return "even" if stream.removesuffix(SHUFFLED) in _GAINING else "other shuffled"
    return "gaining" if stream in _GAINING else "unshifted" if stream in _UNSHIFTED else "other"


def _shift_rate(run: Run) -> float:
    return 0 if run.stream in _SEVERAL_CONDITIONS else run.shifts * 800 / max(800, run.frames)


@dataclass(frozen=True)
class _Row:
    title: str
    aim: str
    kinds: Sequence[str]
    reduce: Callable[[list[float]], float]
    figure: _Figure = _change
    less_arm: str | None = None
    """The figure is what the arm gains over this one."""


_ORDERED = ("gaining", "other", "unshifted", "skewed", "clean skewed")
_SUMMARY = (
    _Row("Dusk, paintings, sketches: mean", ">= +16", ["gaining"], fmean),
    _Row("  least", ">= +8", ["gaining"], min),
    _Row("  mean over the device alone", ">= +3", ["gaining"], fmean, less_arm=_ALONE),
    _Row("Other field streams: worst", ">= -2", ["other"], min),
    _Row("Field streams with no shift: worst", ">= -0.5", ["unshifted"], min),
    _Row("Skewed and shifted: mean", ">= +20", ["skewed"], fmean),
    _Row("  worst", ">= -10", ["skewed"], min),
    _Row("  mean balanced", "> 0", ["skewed"], fmean, lambda run: run.balanced_change),
    _Row("Skewed and clean: worst", ">= -0.5", ["clean skewed"], min),
    _Row("  most uploaded, %", "0", ["clean skewed"], max, lambda run: 100 * run.uploaded_share),
    _Row("Shuffled or even, and shifted: mean", "", ["even"], fmean),
    _Row("  mean over central ROID", ">= -1", ["even"], fmean, less_arm=_ROID),
    _Row("  worst over central ROID", ">= -1", ["even"], min, less_arm=_ROID),
    _Row("All ordered and skewed: mean", "highest", _ORDERED, fmean),
    _Row("One condition: most shifts in 800 frames", "<= 2", _ORDERED, max, _shift_rate),
)


def _grouped(runs: Sequence[Run]) -> dict[tuple[str, str], list[Run]]:
    """The runs of each stream and arm."""
    groups: dict[tuple[str, str], list[Run]] = {}
    for run in runs:
        groups.setdefault((run.stream, run.arm), []).append(run)
    return groups


def stream_table(runs: Sequence[Run]) -> str:
    """A row for each stream and arm, the worst first."""
    head = ["", "arm", "seeds", "frozen balanced", "change", "frozen plain", "change"]
    rows = [[*head, "shifts", "uploaded"]]
    for seeds in sorted(_grouped(runs).values(), key=lambda seeds: fmean(map(_change, seeds))):
        figures = (
            format(fmean(getattr(run, name) for run in seeds), style)
            for name, style in (
                ("frozen_balanced", ".1f"),
                ("balanced_change", "+.1f"),
                ("frozen_accuracy", ".1f"),
                ("accuracy_change", "+.1f"),
                ("shifts", ".3g"),
                ("uploaded_share", ".1%"),
            )
        )
        rows.append([seeds[0].stream, seeds[0].arm, str(len(seeds)), *figures])
    return aligned(rows)


def summary_table(runs: Sequence[Run]) -> str:
    groups, arms = _grouped(runs), list(dict.fromkeys(run.arm for run in runs))

    def figures(row: _Row, arm: str) -> dict[str, float]:
        return {
            stream: fmean(map(row.figure, seeds))
            for (stream, own), seeds in groups.items()
            if own == arm and _kind(stream) in row.kinds
        }

    def cell(row: _Row, arm: str) -> str:
        own = figures(row, arm)
        if row.less_arm:
            other = {} if arm == row.less_arm else figures(row, row.less_arm)
            own = {stream: own[stream] - other[stream] for stream in own if stream in other}
        return f"{row.reduce(list(own.values())):+.1f} ({len(own)})" if own else ""

    rows = [[row.title, row.aim, *(cell(row, arm) for arm in arms)] for row in _SUMMARY]
    return (
        aligned([["", "aim", *arms], *(row for row in rows if any(row[2:]))])
        + "\nChanges are in balanced accuracy on field streams, and in plain accuracy on CIFAR."
        + "\nIn brackets: the number of streams."
    )
