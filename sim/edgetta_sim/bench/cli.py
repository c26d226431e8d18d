"""The options of scripts/bench.py."""

import argparse
import json
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

from edgetta_cloud.cli import MODEL_HELP, add_hardware_options
from edgetta_shared import command


def main(argv: Sequence[str] | None = None) -> int:
    parser = command.Parser(prog="bench.py", description="Time edgetta beside a plain baseline.")
    parser.set_defaults(action=_bench, log_level=logging.WARNING)
    commands = parser.add_subparsers(required=True, dest="part")
    edge = commands.add_parser("edge", help="JPEG to answer, on one thread, while adapting")
    edge.add_argument("--images", type=Path, required=True, metavar="DIR", help="varied photos")
    edge.add_argument("--frames", type=command.whole(64), default=600, help="default: %(default)s")
    cloud = commands.add_parser("cloud", help="SAR steps on batches of 64")
    cloud.add_argument("--steps", type=command.whole(1), default=3, help="default: %(default)s")
    add_hardware_options(cloud)
    for part in (edge, cloud):
        part.add_argument("--model", default="timm/resnet18.tv_in1k", help=MODEL_HELP)
        part.add_argument("--json", action="store_true", help="print one JSON object")
    return command.run(parser, argv)


def _bench(options: argparse.Namespace) -> None:
    from edgetta_cloud.prepare import prepare
    from edgetta_cloud.recipe import Recipe
    from edgetta_sim.bench.cloud import bench_cloud
    from edgetta_sim.bench.edge import bench_edge

    with tempfile.TemporaryDirectory(prefix="edgetta-") as scratch:
        bundle = prepare(Recipe(model=options.model, crop_fraction=1), Path(scratch, "bundle"))
        if options.part == "edge":
            figures = bench_edge(bundle, options.images, options.frames)
        else:
            figures = bench_cloud(bundle, options)
    rounded = {name: round(value, 2) for name, value in figures.items()}
    lines = [f"{name}: {value}" for name, value in rounded.items()]
    print(json.dumps(rounded) if options.json else "\n".join(lines))
