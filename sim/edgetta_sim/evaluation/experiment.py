"""One experiment: a model, a stream, and the arms that answer it beside the frozen model."""

import copy
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from edgetta_cloud.data.dataset import Item, read_dataset
from edgetta_cloud.learning.engine import Engine
from edgetta_cloud.model.hardware import Hardware
from edgetta_cloud.model.options import ModelOptions
from edgetta_edge.settings import Settings
from edgetta_shared.errors import EdgettaError
from edgetta_shared.model.bundle import MANIFEST, Bundle
from edgetta_shared.model.runtime import AnswerModel, Runtime
from edgetta_sim.evaluation.safety import Outcome, Suite
from edgetta_sim.evaluation.safety_cases import safety_cases
from edgetta_sim.evaluation.scoring import Results, score
from edgetta_sim.progress import progress
from edgetta_sim.runners.arms import Arm, Timing
from edgetta_sim.runners.central import run_central
from edgetta_sim.runners.processes import run_processes
from edgetta_sim.runners.split import run_split
from edgetta_sim.runners.trace import Trace
from edgetta_sim.streams.plan import Plan
from edgetta_sim.streams.scenarios import plan_shots
from edgetta_sim.streams.source_model import source_bundle
from edgetta_sim.streams.stream import Stream, Studio

FROZEN = Arm("frozen", "offline", settings=Settings(adapt=False))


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
        with self._set_up() as (bundle, studio, datasets):
            arm, seed = self.arms[0], self.plan.seed
            engine = (
                None if arm.place == "offline" else Engine.load(bundle, arm.choice, self.hardware)
            )
            suite = Suite(bundle, studio, _with_threads(arm.settings), engine, self.timing, seed)
            return suite.run(safety_cases(self.plan, datasets))

    @contextmanager
    def _set_up(self) -> Iterator[tuple[Bundle, Studio, list[tuple[str, list[Item]]]]]:
        self.out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="edgetta-") as scratch:
            bundle = source_bundle(self.model_options, self.plan, Path(scratch))
            frozen = AnswerModel(bundle, Runtime(torch.get_num_threads()))
            studio = Studio(bundle.manifest.preprocessing, frozen)
            datasets = [
                (folder.resolve().name, read_dataset(folder, bundle.manifest.classes))
                for folder in self.folders
            ]
            yield _uncropped(bundle, Path(scratch, "uncropped")), studio, datasets

    def run(self) -> Results:
        with (
            self._set_up() as (bundle, studio, datasets),
            Stream(plan_shots(self.plan, datasets, studio), studio) as stream,
        ):
            traces = [self._answer(arm, stream, bundle) for arm in (FROZEN, *self.arms)]
        fps = f"{self.timing.fps:g} frames a second"
        clock = f"separate processes at {fps}" if self.processes else f"virtual clock at {fps}"
        return score(
            stream, traces, bundle.manifest.name, self.plan.scenario, self.plan.seed, clock
        )

    def _answer(self, arm: Arm, stream: Stream, bundle: Bundle) -> Trace:
        hardware, seed = self.hardware, self.plan.seed
        if self.processes and arm is not FROZEN:
            options = ["--device", hardware.device]
            options += ["--precision", "bf16" if hardware.bfloat16 else "fp32"]
            logs = self.out / f"arm{self.arms.index(arm) + 1}"
            return run_processes(arm, stream, bundle.folder, self.timing.fps, options, logs)
        engine = None if arm.place == "offline" else Engine.load(bundle, arm.choice, hardware)
        if engine and arm.place == "central":
            return run_central(arm.name, stream, engine, seed)
        settings = _with_threads(arm.settings)
        return run_split(
            arm.name, progress(stream, arm.name), bundle, settings, engine, self.timing, seed
        )


def _with_threads(settings: Settings) -> Settings:
    return replace(settings, threads=torch.get_num_threads())


def _uncropped(bundle: Bundle, folder: Path) -> Bundle:
    """The stream's frames are cropped before they are corrupted, and must not be again."""
    manifest = bundle.manifest
    if manifest.preprocessing.crop_fraction == 1:
        return bundle
    shutil.copytree(bundle.folder, folder, copy_function=shutil.copyfile)
    preprocessing = copy.replace(manifest.preprocessing, crop_fraction=1.0)
    manifest = copy.replace(manifest, preprocessing=preprocessing)
    (folder / MANIFEST).write_bytes(manifest.sealed().encode())
    return Bundle.open(folder)
