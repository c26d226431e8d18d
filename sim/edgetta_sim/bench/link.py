"""Bytes and accuracy on the yardstick, beside streaming every JPEG to a central SAR."""

from pathlib import Path

from edgetta_cloud.model.hardware import Hardware
from edgetta_cloud.model.options import ModelOptions
from edgetta_shared.model.bundle import Bundle
from edgetta_sim.evaluation.experiment import Experiment
from edgetta_sim.runners.arms import Arm
from edgetta_sim.streams.plan import Plan


def bench_link(
    bundle: Bundle, folder: Path, frames: int | None, upload_fraction: float, hardware: Hardware
) -> dict[str, float]:
    results = Experiment(
        model_options=ModelOptions(model=str(bundle.folder)),
        folders=[folder],
        plan=Plan(scenario="yardstick", frames=frames),
        arms=[Arm.parse(f"gated-sam,upload={upload_fraction:f}"), Arm.parse("sar,central")],
        out=bundle.folder.parent,
        hardware=hardware,
    ).run()
    _, ours, central = results.arms
    up, down = ours.totals["bytes_up"], ours.totals["bytes_down"]
    return {
        "accuracy": ours.accuracy,
        "baseline_accuracy": central.accuracy,
        "up_mb": up / 1e6,
        "down_mb": down / 1e6,
        "baseline_mb": results.stream_bytes / 1e6,
        "share_of_baseline_bytes": (up + down) / results.stream_bytes,
    }
