"""The whole loop in about a minute, with real processes and nothing to download."""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from edgetta_cloud.model.hardware import Hardware
from edgetta_sim import digits
from edgetta_sim.evaluation.experiment import Experiment
from edgetta_sim.evaluation.scoring import Results
from edgetta_sim.runners.arms import Arm, Timing
from edgetta_sim.streams.plan import Plan


def run_demo(out: Path, hardware: Hardware) -> Results:
    with tempfile.TemporaryDirectory(prefix="edgetta-") as scratch:
        print("Training a small network on clean digits.", file=sys.stderr)
        model_options, images = digits.train(Path(scratch))
        print(
            "A device will now see other digits, in fog, noise and low contrast.", file=sys.stderr
        )
        return Experiment(
            model_options=replace(model_options, images=Path(scratch, digits.REFERENCES)),
            folders=[images],
            plan=Plan(scenario="continual", corruptions=("fog", "impulse_noise", "contrast")),
            arms=[Arm("edgetta")],
            out=out,
            hardware=hardware,
            timing=Timing(fps=200),
            processes=True,
        ).run()
