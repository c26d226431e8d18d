"""Running the safety suite: each case beside the frozen model, at the same precision."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from edgetta_cloud.learning.engine import Engine
from edgetta_edge.settings import Settings
from edgetta_shared.cli.tables import aligned
from edgetta_shared.model.bundle import Bundle
from edgetta_shared.model.runtime import AnswerModel
from edgetta_sim.evaluation.safety_cases import SCORED, Case
from edgetta_sim.evaluation.scoring import recalls
from edgetta_sim.faults.broken_device import BrokenDevice
from edgetta_sim.runners.arms import Timing
from edgetta_sim.runners.split import VirtualDevice
from edgetta_sim.runners.virtual import VirtualServer
from edgetta_sim.streams.stream import Stream, Studio


@dataclass(frozen=True)
class Outcome:
    name: str
    kind: str
    frames: int
    baseline: float
    """The frozen model's accuracy; for a group, its own without the broken device."""
    accuracy: float
    change: float
    balanced_change: float
    """In the mean recall of the classes."""
    most_loss: float
    uploaded_share: float
    resets: int
    holds: bool


@dataclass(frozen=True)
class Suite:
    bundle: Bundle
    studio: Studio
    settings: Settings
    engine: Engine | None
    timing: Timing
    seed: int

    def run(self, cases: Iterable[Case]) -> list[Outcome]:
        """Run the cases, and return their outcomes with the worst first."""
        return sorted(map(self._run, cases), key=lambda each: (each.holds, each.change))

    def _run(self, case: Case) -> Outcome:
        with Stream(case.shots, self.studio) as stream:
            images, scored = list(stream), np.equal(stream.segments, SCORED)
            labels = np.array(stream.labels)[scored]
        answers, devices = self._answer(case, images, with_rubbish=case.devices > 1)
        if case.devices > 1:
            baseline = self._answer(case, images, with_rubbish=False)[0]
        else:
            frozen = AnswerModel(self.bundle, devices[0].device.runtime)
            frame = self.bundle.manifest.preprocessing.frame
            baseline = np.array(
                [
                    frozen.logits(frame(each).pixels).argmax() if on else 0
                    for each, on in zip(images, scored, strict=True)
                ]
            )
        before, after = (
            100 * float(np.mean(each[scored] == labels)) for each in (baseline, answers)
        )
        balanced = [
            np.mean([*recalls(each[scored], labels).values()]) for each in (baseline, answers)
        ]
        summaries = [each.device.summary() for each in devices]
        share = sum(each.uploaded_frames for each in summaries) / len(images)
        resets = sum(each.resets for each in summaries)
        holds = before - after <= case.most_loss + 1e-9 and share <= case.most_uploads
        return Outcome(
            name=case.name,
            kind=case.kind,
            frames=len(labels),
            baseline=before,
            accuracy=after,
            change=after - before,
            balanced_change=float(balanced[1] - balanced[0]),
            most_loss=case.most_loss,
            uploaded_share=share,
            resets=resets,
            holds=holds and not (case.kind == "clean" and resets),
        )

    def _answer(
        self, case: Case, images: Sequence[bytes], with_rubbish: bool
    ) -> tuple[np.ndarray, list[VirtualDevice]]:
        rng = np.random.default_rng(self.seed)
        server = VirtualServer(self.engine, self.timing, self.seed) if self.engine else None
        devices = [
            VirtualDevice(f"device{index}", self.bundle, self.settings, server, self.timing)
            for index in range(case.devices)
        ]
        broken = BrokenDevice(server, rng) if server and with_rubbish else None
        answers = []
        for index, image in enumerate(images):
            answers.append(devices[index % len(devices)].show(image).class_index)
            if broken and index % len(devices) == 0:
                broken.send_rubbish()
        return np.array(answers), devices


def safety_table(outcomes: Sequence[Outcome]) -> str:
    head = [
        "",
        "kind",
        "frozen",
        "edgetta",
        "change",
        "limit",
        "balanced",
        "uploaded",
        "resets",
        "",
    ]
    rows = [
        [
            each.name,
            each.kind,
            f"{each.baseline:.1f}" + "*" * (each.kind == "group"),
            f"{each.accuracy:.1f}",
            f"{each.change:+.1f}",
            f"-{each.most_loss:g}",
            f"{each.balanced_change:+.1f}",
            f"{each.uploaded_share:.1%}",
            each.resets,
            "holds" if each.holds else "FAILS",
        ]
        for each in outcomes
    ]
    gain = np.mean([each.change for each in outcomes if each.kind == "shifted"])
    return (
        f"{aligned([head, *rows])}\n* the same group without the broken device\n\n"
        f"{sum(each.holds for each in outcomes)} of {len(outcomes)} cases hold. "
        f"The mean change on shifted streams of few classes is {gain:+.1f}."
    )
