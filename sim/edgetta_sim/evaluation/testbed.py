"""One model, loaded once, on which any arm can answer any stream."""

import copy
import shutil
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import torch

from edgetta_cloud.data.sampling import sample_frames
from edgetta_cloud.learning.engine import Engine
from edgetta_cloud.methods.choice import MethodChoice
from edgetta_cloud.methods.peers.eata import FISHER_FRAMES
from edgetta_cloud.model.hardware import Hardware
from edgetta_edge.settings import Settings
from edgetta_shared.frames.images import list_images
from edgetta_shared.model.bundle import MANIFEST, Bundle
from edgetta_shared.model.runtime import AnswerModel, Runtime
from edgetta_sim.progress import progress
from edgetta_sim.runners.arms import Arm, Timing
from edgetta_sim.runners.central import run_central
from edgetta_sim.runners.processes import run_processes
from edgetta_sim.runners.split import run_split
from edgetta_sim.runners.trace import Trace
from edgetta_sim.streams.stream import Stream, Studio

FROZEN = Arm("frozen", "offline", settings=Settings(adapt=False))


@dataclass(frozen=True)
class Testbed:
    source: Bundle
    scratch: Path
    hardware: Hardware
    timing: Timing
    clean_images: Path | None = None
    """For EATA's Fisher term."""
    _engines: dict[MethodChoice, Engine] = field(default_factory=dict, init=False)

    @cached_property
    def studio(self) -> Studio:
        frozen = AnswerModel(self.source, Runtime(torch.get_num_threads()))
        return Studio(self.source.manifest.preprocessing, frozen)

    @cached_property
    def bundle(self) -> Bundle:
        """The source without its crop, since the studio has already cropped the frames."""
        manifest, folder = self.source.manifest, self.scratch / "uncropped"
        if manifest.preprocessing.crop_fraction == 1:
            return self.source
        shutil.copytree(self.source.folder, folder, copy_function=shutil.copyfile)
        preprocessing = copy.replace(manifest.preprocessing, crop_fraction=1.0)
        manifest = copy.replace(manifest, preprocessing=preprocessing)
        (folder / MANIFEST).write_bytes(manifest.sealed().encode())
        return Bundle.open(folder)

    def engine(self, arm: Arm) -> Engine | None:
        if arm.place == "offline":
            return None
        if arm.choice not in self._engines:
            clean = None
            if arm.choice.name == "eata" and self.clean_images:
                paths = list_images(self.clean_images)
                clean, _ = sample_frames(self.studio.preprocessing, paths, FISHER_FRAMES)
            self._engines[arm.choice] = Engine.load(self.bundle, arm.choice, self.hardware, clean)
        return self._engines[arm.choice]

    def settings(self, arm: Arm) -> Settings:
        return replace(arm.settings, threads=torch.get_num_threads())

    def answer(self, arm: Arm, stream: Stream, seed: int, logs: Path | None = None) -> Trace:
        """Given a name for their `logs`, it runs the real commands in real time."""
        if logs:
            options = ["--device", self.hardware.device]
            options += ["--precision", "bf16" if self.hardware.bfloat16 else "fp32"]
            return run_processes(arm, stream, self.bundle.folder, self.timing.fps, options, logs)
        engine = self.engine(arm)
        if engine and arm.place == "central":
            return run_central(arm.name, stream, engine, seed)
        frames, settings = progress(stream, arm.name), self.settings(arm)
        return run_split(arm.name, frames, self.bundle, settings, engine, self.timing, seed)
