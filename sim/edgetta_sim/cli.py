"""The `edgetta-sim` command. torch takes seconds to import, so the actions import it."""

import argparse
import json
import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from edgetta_cloud.cli import main as cloud
from edgetta_cloud.methods.choice import MethodChoice
from edgetta_cloud.model.options import ModelOptions
from edgetta_edge.settings import Settings
from edgetta_shared.cli import command
from edgetta_shared.cli.options import filled, number, whole
from edgetta_shared.cli.parser import Parser
from edgetta_shared.files import write_output
from edgetta_shared.frames.images import list_images
from edgetta_shared.protocol.transport import Endpoint
from edgetta_sim.runners.arms import ARM_HELP, Arm, Timing
from edgetta_sim.streams.plan import Plan

if TYPE_CHECKING:
    from edgetta_sim.evaluation.scoring import Results


def main(argv: Sequence[str] | None = None) -> int:
    return command.run(make_parser(), argv)


def make_parser() -> Parser:
    parser = Parser(prog="edgetta-sim", description="The edgetta simulator.")
    parser.set_defaults(log_level=logging.WARNING)
    demo = parser.add_command("demo", _demo, "run the whole loop on digits, with real processes")
    demo.add_argument("--out", type=Path, default=Path("out/demo"), help="default: %(default)s")
    cloud.add_hardware_options(demo)

    run = parser.add_command("run", _run, "score one device and its learner on a stream")
    _add_experiment_options(run)
    run.add_record(MethodChoice)
    run.add_record(
        Settings, leave_out=("adapt", "shadow", "threads", "precision", "provider", "strategy")
    )
    run.add_argument("--offline", action="store_true", help="give the device no server")

    compare = parser.add_command("compare", _compare, "score several methods on the same frames")
    _add_experiment_options(compare)
    compare.add_argument("--arms", nargs="+", required=True, metavar="ARM", help=ARM_HELP)

    _add_load_options(
        parser.add_command("load", _load, "run many devices against a running server")
    )
    add = parser.add_command("soak", _soak, "kill and cut a real server and device").add_argument
    add("--rounds", type=whole(0, 1000), default=50, help="of kill -9 (default: 50)")
    add("--minutes", type=number(0, 240), default=30, help="of reconnects (default: 30)")
    add("--seed", type=whole(0), default=0, metavar="N", help="default: 0")
    return parser


def _add_experiment_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--model", required=True, help=f"a bundle, {cloud.MODEL_HELP}")
    add(
        "--images",
        type=Path,
        nargs="+",
        required=True,
        metavar="DIR",
        help="clean images: in class folders, with a labels.csv or with no labels; or a .csv",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="for results.json and report.html")
    parser.add_record(Plan)
    parser.add_record(Timing)
    add("--processes", action="store_true", help="run the real commands, in real time")
    add(
        "--verbose",
        dest="log_level",
        action="store_const",
        const=logging.INFO,
        default=logging.WARNING,
        help="log the device's decisions",
    )
    add(
        "--calibration-images", type=Path, metavar="DIR", help="as `prepare --images`, and for eata"
    )
    parser.add_record(ModelOptions)
    cloud.add_hardware_options(parser)


def _add_load_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--server", required=True, metavar="HOST:PORT", help="a running server")
    add("--devices", type=whole(1, 10_000), required=True, metavar="N", help="up to 10,000")
    add("--groups", type=whole(1), metavar="N", help="default: one for each device")
    add(
        "--samples-per-s",
        type=number(0.001, 1000),
        default=7.5,
        metavar="N",
        help="offered by each device (default: %(default)s, a quarter of 30 frames)",
    )
    add(
        "--duration-s",
        type=number(0.1, 3600),
        default=30.0,
        metavar="N",
        help="up to an hour (default: %(default)s)",
    )
    add("--images", type=Path, metavar="DIR", help="default: random pictures")
    add("--ramp", action="store_true", help="double the load each --duration-s, until it saturates")
    add(
        "--whole-devices",
        type=whole(0, 16),
        default=0,
        metavar="N",
        help="real devices, scored on --images under --corruption (default: %(default)s)",
    )
    add("--corruption", default="fog", metavar="NAME", help="default: %(default)s")
    add("--insecure", action="store_true", help="allow plain text off loopback")


def _demo(options: argparse.Namespace) -> None:
    hardware = cloud.set_up_hardware(options)
    from edgetta_sim.demo import run_demo

    _show(run_demo(options.out, hardware), options.out)


def _run(options: argparse.Namespace) -> None:
    choice = filled(MethodChoice, options)
    settings = filled(Settings, options, strategy=choice.strategy)
    name = "statistics" if settings.share == "statistics" else choice.name
    arm = Arm(name, "split", choice, settings)
    _experiment(options, [Arm("offline", "offline", settings=settings) if options.offline else arm])


def _compare(options: argparse.Namespace) -> None:
    _experiment(options, list(map(Arm.parse, options.arms)))


def _experiment(options: argparse.Namespace, arms: list[Arm]) -> None:
    plan, timing = filled(Plan, options), filled(Timing, options)
    if options.processes:
        timing.check_real_time()
    for folder in options.images:
        if not folder.is_file():
            list_images(folder)  # a wrong folder should not wait for the model to be prepared
    hardware = cloud.set_up_hardware(options)
    from edgetta_sim.evaluation.experiment import Experiment

    experiment = Experiment(
        model_options=filled(
            ModelOptions, options, model=options.model, images=options.calibration_images
        ),
        folders=options.images,
        plan=plan,
        arms=arms,
        out=options.out,
        hardware=hardware,
        timing=timing,
        processes=options.processes,
    )
    if plan.scenario != "safety":
        _show(experiment.run(), options.out)
        return
    from edgetta_sim.evaluation.safety import safety_table

    outcomes = experiment.run_safety()
    results = {"format": 1, "scenario": "safety", "cases": list(map(asdict, outcomes))}
    write_output(options.out / "results.json", json.dumps(results, indent=1).encode())
    print(f"\n{safety_table(outcomes)}")


def _show(results: Results, out: Path) -> None:
    from edgetta_sim.evaluation.report import write_report
    from edgetta_sim.evaluation.scoring import text_table

    print(f"\n{text_table(results)}\n")
    frozen, *arms = results.arms
    for arm in arms:
        print(
            f"{arm.name}: {frozen.accuracy:.1f}% before, {arm.accuracy:.1f}% after, "
            f"with {arm.uploaded_share:.1%} of the frames uploaded"
        )
    print(f"Report: {write_report(results, out).resolve()}")


def _soak(options: argparse.Namespace) -> None:
    from edgetta_sim.faults.soak import run_soak

    print(json.dumps(asdict(run_soak(options.rounds, options.minutes, options.seed))))


def _load(options: argparse.Namespace) -> None:
    from edgetta_sim.load.load import Load, run_load

    load = Load(
        endpoint=Endpoint(options.server, None, options.insecure),
        devices=options.devices,
        groups=options.groups or options.devices,
        samples_per_s=options.samples_per_s,
        duration_s=options.duration_s,
        images=options.images,
        whole_devices=options.whole_devices,
        corruption=options.corruption,
        ramp=options.ramp,
    )
    report = asdict(run_load(load))
    print(json.dumps(report["stages"][-1] | report, indent=2))
