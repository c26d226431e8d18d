"""Running the field suite: each arm on each stream, beside the frozen model."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from edgetta_cloud.model.hardware import Hardware
from edgetta_shared.model.bundle import ALL_FILES, Bundle
from edgetta_sim.bench.field_streams import Recorded, Skewed
from edgetta_sim.bench.field_tables import Run
from edgetta_sim.evaluation.scoring import score
from edgetta_sim.evaluation.testbed import FROZEN, Testbed
from edgetta_sim.runners.arms import Arm, Timing
from edgetta_sim.streams.stream import Stream


@dataclass(frozen=True)
class FieldSuite:
    models: Path
    """It holds TASK.bundle for each task."""
    arms: Sequence[Arm]
    seeds: Sequence[int]
    hardware: Hardware
    timing: Timing
    logs: Path | None
    """Given a folder for their logs, it runs the real commands in real time."""

    def run(self, streams: Sequence[Recorded | Skewed]) -> Iterator[Run]:
        # All are opened first, so that a missing one is not found after an hour.
        bundles = {
            task: Bundle.open(self.models / f"{task.name}.bundle", ALL_FILES)
            for task in dict.fromkeys(stream.task for stream in streams)
        }
        for task, own in groupby(streams, lambda stream: stream.task):
            with tempfile.TemporaryDirectory(prefix="edgetta-") as scratch:
                clean = task / "train"
                bed = Testbed(bundles[task], Path(scratch), self.hardware, self.timing, clean)
                for stream in own:
                    # Frames in a fixed order are made once, and the frozen model sees them once.
                    for seeds in [[s] for s in self.seeds] if stream.is_random else [self.seeds]:
                        yield from self._run(bed, stream, seeds)

    def _run(self, bed: Testbed, plan: Recorded | Skewed, seeds: Sequence[int]) -> Iterator[Run]:
        with Stream(plan.shots(bed, seeds[0]), bed.studio) as stream:
            baseline = bed.answer(_repeatable(FROZEN), stream, seeds[0])
            for seed in seeds:
                for number, arm in enumerate(self.arms, 1):
                    name = f"{plan.name}-seed{seed}-arm{number}".replace("/", "-").replace(".", "")
                    trace = bed.answer(
                        _repeatable(arm), stream, seed, self.logs and self.logs / name
                    )
                    results = score(stream, [baseline, trace], bed.source.manifest, "", seed, "")
                    frozen, adapted = results.arms
                    yield Run(
                        stream=plan.name,
                        arm=arm.name + " (processes)" * bool(self.logs),
                        seed=seed,
                        frames=len(stream),
                        frozen_balanced=frozen.balanced_accuracy,
                        frozen_accuracy=frozen.accuracy,
                        balanced_change=adapted.balanced_accuracy - frozen.balanced_accuracy,
                        accuracy_change=adapted.accuracy - frozen.accuracy,
                        shifts=adapted.totals.get("shifts", 0),
                        uploaded_share=adapted.uploaded_share,
                        recall={
                            each.name: (before, after)
                            for each, before, after in zip(
                                results.classes,
                                frozen.class_recall,
                                adapted.class_recall,
                                strict=True,
                            )
                        },
                    )


def _repeatable(arm: Arm) -> Arm:
    """`auto` picks a precision by timing, so on a busy machine two runs could differ by it."""
    if arm.settings.precision != "auto":
        return arm
    return replace(arm, settings=replace(arm.settings, precision="fp32"))
