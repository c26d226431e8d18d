"""Scores and curves. The score is the accuracy of the answer given when the frame arrived."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edgetta_shared.cli.tables import aligned
from edgetta_shared.model.bundle import Manifest
from edgetta_sim.runners.trace import Trace
from edgetta_sim.streams.stream import Stream

_CURVE_POINTS = 120
_LEAST_POINT_FRAMES = 32
_MOST_TABLED_CLASSES = 20
Curve = list[float | None]


@dataclass(frozen=True)
class Segment:
    name: str
    start: int
    end: int


@dataclass(frozen=True)
class TrueClass:
    index: int
    name: str
    frames: int


@dataclass(frozen=True)
class Score:
    name: str
    accuracy: float
    """In per cent, over all the frames."""
    balanced_accuracy: float
    """The mean of the recalls."""
    class_recall: list[float]
    """For each of the results' `classes`, the share of its frames that were answered rightly."""
    segment_accuracy: list[float]
    uploaded_share: float
    totals: dict[str, Any]
    curves: dict[str, Curve]


@dataclass(frozen=True)
class Results:
    format: int
    model: str
    scenario: str
    seed: int
    clock: str
    scored_by: str
    frames: int
    stream_bytes: int
    segments: list[Segment]
    classes: list[TrueClass]
    """Those that occur in the stream."""
    curve_frames: list[int]
    """Each point of a curve is the mean over the frames up to here, from the point before."""
    arms: list[Score]
    """The frozen model comes first."""


def recalls(answers: ArrayLike, labels: ArrayLike) -> dict[int, float]:
    """In per cent, for each class that occurs among the labels, in the order of their indices."""
    labels = np.asarray(labels)
    right = 100.0 * np.equal(answers, labels)
    return {int(label): float(right[labels == label].mean()) for label in np.unique(labels)}


def score(
    stream: Stream, traces: Sequence[Trace], model: Manifest, scenario: str, seed: int, clock: str
) -> Results:
    segments: list[Segment] = []
    for name, frames in groupby(stream.segments):
        start = segments[-1].end if segments else 0
        segments.append(Segment(name, start, start + len(list(frames))))
    points = max(1, min(_CURVE_POINTS, len(stream) // _LEAST_POINT_FRAMES))
    bins = np.array_split(np.arange(len(stream)), points)

    def curve(values: ArrayLike) -> Curve:
        parts = [part[~np.isnan(part)] for part in map(np.array(values, float).take, bins)]
        return [round(float(part.mean()), 4) if len(part) else None for part in parts]

    def arm(trace: Trace) -> Score:
        right = 100.0 * np.equal(trace.answers, stream.labels)
        readings, recall = trace.diagnostics, [*recalls(trace.answers, stream.labels).values()]
        return Score(
            name=trace.name,
            accuracy=float(right.mean()),
            balanced_accuracy=float(np.mean(recall)),
            class_recall=recall,
            segment_accuracy=[float(right[part.start : part.end].mean()) for part in segments],
            uploaded_share=trace.totals["uploaded_frames"] / len(stream),
            totals=trace.totals,
            curves={
                "accuracy": curve(right),
                "entropy": curve(trace.entropies),
                "parameter_change": curve([each.parameter_change for each in readings]),
                "gate": curve([np.nan if each.gate is None else each.gate for each in readings]),
                "bytes_up": curve([each.bytes_up for each in readings]),
                "bytes_down": curve([each.bytes_down for each in readings]),
            },
        )

    return Results(
        format=1,
        model=model.name,
        scenario=scenario,
        seed=seed,
        clock=clock,
        scored_by=(
            "accuracy against the labels"
            if stream.labelled
            else "agreement with the frozen model's answer on the clean frame, for want of labels"
        ),
        frames=len(stream),
        stream_bytes=sum(stream.sizes),
        segments=segments,
        classes=[
            TrueClass(index, model.classes[index], frames)
            for index, frames in sorted(Counter(stream.labels).items())
        ],
        curve_frames=[int(part[-1]) + 1 for part in bins],
        arms=[arm(trace) for trace in traces],
    )


def table(results: Results) -> list[list[str]]:
    """A row for each segment and each total, and a column for each arm."""
    arms = results.arms
    rows = [["", *(arm.name for arm in arms)]]
    for index, segment in enumerate(results.segments):
        rows.append([segment.name, *(f"{arm.segment_accuracy[index]:.1f}" for arm in arms)])
    return [
        *rows,
        ["All frames", *(f"{arm.accuracy:.1f}" for arm in arms)],
        ["Balanced accuracy", *(f"{arm.balanced_accuracy:.1f}" for arm in arms)],
        ["Frames uploaded", *(f"{arm.uploaded_share:.1%}" for arm in arms)],
        ["MB up", *(f"{arm.totals['bytes_up'] / 1e6:.2f}" for arm in arms)],
        ["MB down", *(f"{arm.totals['bytes_down'] / 1e6:.2f}" for arm in arms)],
        ["Resets", *(str(arm.totals["resets"]) for arm in arms)],
    ]


def recall_table(results: Results) -> list[list[str]]:
    """A row for each class, or for those that lost most where there are many. The worst first."""
    recall = np.array([arm.class_recall for arm in results.arms])
    change = (recall[1:] - recall[0]).min(0, initial=100)
    shown = np.argsort(change, kind="stable")[:_MOST_TABLED_CLASSES]
    title = "Recall" + f", worst {len(shown)} of {len(change)}" * (len(shown) < len(change))
    rows = [[title, "frames", *(arm.name for arm in results.arms)]]
    for index in shown:
        each = results.classes[index]
        rows.append([each.name, str(each.frames), *(f"{value:.1f}" for value in recall[:, index])])
    return rows


def text_table(results: Results) -> str:
    tables = "\n\n".join(map(aligned, (table(results), recall_table(results))))
    return f"In per cent: {results.scored_by}\n{tables}"
