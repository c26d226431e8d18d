"""The options of scripts/bench.py."""

import argparse
import json
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

from edgetta_cloud.cli.main import MODEL_HELP, add_hardware_options, set_up_hardware
from edgetta_shared.cli import command
from edgetta_shared.cli.options import fraction, whole
from edgetta_shared.cli.parser import Parser
from edgetta_sim.bench.field_cli import add_field_options


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="bench.py", description="Measure edgetta beside a plain baseline.")
    parser.set_defaults(action=_bench, log_level=logging.ERROR)
    commands = parser.add_subparsers(required=True, dest="part")
    edge = commands.add_parser("edge", help="JPEG to answer, on one thread, while adapting")
    edge.add_argument("--frames", type=whole(64), default=2000, help="default: 2000")
    edge.add_argument("--updates", type=whole(1), default=100, help="default: 100")
    cloud = commands.add_parser("cloud", help="SAR steps on batches of 64, and a group's memory")
    cloud.add_argument("--steps", type=whole(1), default=3, help="default: %(default)s")
    cloud.add_argument("--images", type=Path, metavar="DIR", help="default: crops of three photos")
    link = commands.add_parser("link", help="bytes and accuracy on the yardstick")
    link.add_argument("--frames", type=whole(64), help="in each segment; default: all")
    link.add_argument("--upload-fraction", type=fraction, default=0.07, help="default: 0.07")
    add_field_options(
        commands.add_parser("field", help="accuracy on real cameras and skewed mixes")
    )
    for part in (edge, link):
        part.add_argument("--images", type=Path, required=True, metavar="DIR", help="varied photos")
    for part in (cloud, link):
        add_hardware_options(part)
    for part in (edge, cloud, link):
        part.add_argument("--model", default="timm/resnet18.tv_in1k", help=MODEL_HELP)
        part.add_argument("--json", action="store_true", help="print one JSON object")
    return command.run(parser, argv)


def _bench(options: argparse.Namespace) -> None:
    from edgetta_cloud.model.options import ModelOptions
    from edgetta_cloud.prepare.prepare import prepare
    from edgetta_sim.bench.cloud import bench_cloud
    from edgetta_sim.bench.edge import bench_edge
    from edgetta_sim.bench.link import bench_link

    with tempfile.TemporaryDirectory(prefix="edgetta-") as scratch:
        bundle = prepare(
            ModelOptions(model=options.model, crop_fraction=1), Path(scratch, "bundle")
        )
        if options.part == "edge":
            figures = bench_edge(bundle, options.images, options.frames, options.updates)
        elif options.part == "link":
            share, hardware = options.upload_fraction, set_up_hardware(options)
            figures = bench_link(bundle, options.images, options.frames, share, hardware)
        else:
            figures = bench_cloud(bundle, options)
    rounded = {name: round(float(value), 3) for name, value in figures.items()}
    lines = [f"{name}: {value}" for name, value in rounded.items()]
    print(json.dumps(rounded) if options.json else "\n".join(lines))
