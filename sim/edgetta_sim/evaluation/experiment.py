"""One experiment: a model, a stream, and the arms that answer it beside the frozen model."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgetta_cloud.data.dataset import Item, read_dataset
from edgetta_cloud.model.hardware import Hardware
from edgetta_cloud.model.options import ModelOptions
from edgetta_shared.errors import EdgettaError
from edgetta_shared.model.bundle import MANIFEST
from edgetta_sim.evaluation.safety import Outcome, Suite
from edgetta_sim.evaluation.safety_cases import safety_cases
from edgetta_sim.evaluation.scoring import Results, score
from edgetta_sim.evaluation.testbed import FROZEN, Testbed
from edgetta_sim.runners.arms import Arm, Timing
from edgetta_sim.streams.plan import Plan
from edgetta_sim.streams.scenarios import plan_shots
from edgetta_sim.streams.source_model import source_bundle
from edgetta_sim.streams.stream import Stream


@dataclass(frozen=True, kw_only=True)
class Experiment:
    model_options: ModelOptions
    folders: Sequence[Path]
    plan: Plan
    arms: Sequence[Arm]
    out: Path
    hardware: Hardware = field(default_factory=Hardware)
    timing: Timing = field(default_factory=Timing)
    processes: bool = False

    def run_safety(self) -> list[Outcome]:
        if len(self.arms) != 1 or self.arms[0].place == "central" or self.processes:
            raise EdgettaError("the safety suite takes one split arm, on the virtual clock")
        with self._set_up() as (bed, datasets):
            arm, seed = self.arms[0], self.plan.seed
            settings, engine = bed.settings(arm), bed.engine(arm)
            suite = Suite(bed.bundle, bed.studio, settings, engine, self.timing, seed)
            return suite.run(safety_cases(self.plan, datasets))

    def run(self) -> Results:
        seed = self.plan.seed
        with (
            self._set_up() as (bed, datasets),
            Stream(plan_shots(self.plan, datasets, bed.studio), bed.studio) as stream,
        ):
            traces = [bed.answer(FROZEN, stream, seed)]
            for number, arm in enumerate(self.arms, 1):
                logs = self.out / f"arm{number}" if self.processes else None
                traces.append(bed.answer(arm, stream, seed, logs))
        fps = f"{self.timing.fps:g} frames a second"
        clock = f"separate processes at {fps}" if self.processes else f"virtual clock at {fps}"
        return score(stream, traces, bed.source.manifest, self.plan.scenario, seed, clock)

    @contextmanager
    def _set_up(self) -> Iterator[tuple[Testbed, list[tuple[str, list[Item]]]]]:
        options, clean = self.model_options, self.model_options.images
        if any(arm.choice.name == "eata" for arm in self.arms):
            if not clean:
                raise EdgettaError("eata's Fisher term needs clean images: --calibration-images")
            if Path(options.model, MANIFEST).exists():
                options = replace(options, images=None)  # they serve EATA, and not the bundle
        self.out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="edgetta-") as scratch:
            bundle = source_bundle(options, self.plan, Path(scratch))
            datasets = [
                (folder.resolve().name, read_dataset(folder, bundle.manifest.classes))
                for folder in self.folders
            ]
            yield Testbed(bundle, Path(scratch), self.hardware, self.timing, clean), datasets
