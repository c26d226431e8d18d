"""The `edgetta-cloud` command. torch takes seconds to import, so the actions import it."""

import argparse
import asyncio
import logging
import os
import re
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from edgetta_cloud.methods.choice import MethodChoice, MethodName, ResetName
from edgetta_shared import command
from edgetta_shared.bundle import ALL_FILES, Bundle
from edgetta_shared.store import StateFolder
from edgetta_shared.transport import DEFAULT_ADDRESS, check_address

if TYPE_CHECKING:
    from edgetta_cloud.hardware import Hardware
    from edgetta_cloud.recipe import Recipe

log = logging.getLogger("edgetta.server")

MODEL_HELP = "a hub name such as timm/resnet18.tv_in1k, a timm folder, or package.module:factory"


def main(argv: Sequence[str] | None = None) -> int:
    parser = command.Parser(prog="edgetta-cloud", description="The edgetta server.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    prepare = commands.add_parser("prepare", help="turn a model into a bundle")
    prepare.set_defaults(action=_prepare)
    add = prepare.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    add("--out", type=Path, required=True, metavar="BUNDLE", help="the folder to write")
    add("--images", type=Path, metavar="DIR", help="clean images, labelled or not, to calibrate on")
    add_model_options(prepare)

    serve = commands.add_parser("serve", help="learn from devices and send them snapshots")
    serve.set_defaults(action=_serve)
    add = serve.add_argument
    add("bundle", type=Path, metavar="BUNDLE", help="a folder that `prepare` wrote")
    add("--listen", default=DEFAULT_ADDRESS, metavar="HOST:PORT", help="default: %(default)s")
    add("--state", type=Path, metavar="DIR", help="keep what is learned here, through restarts")
    add_method_options(serve)
    add_hardware_options(serve)
    add("--insecure", action="store_true", help="allow plain text off loopback")
    return command.run(parser, argv)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--weights", type=Path, metavar="FILE", help="safetensors; needed with a factory")
    add("--classes", type=Path, metavar="FILE", help="the class names, one to a line")
    add("--input-size", type=_size, metavar="N|HxW", help="default: the model's, or 224")
    for name, kind in (("--mean", float), ("--std", command.positive)):
        text = "of pixels from 0 to 1: three values, or one for grey; default: the model's"
        add(name, type=kind, nargs="+", metavar="X", help=text)
    add(
        "--crop-fraction",
        type=command.fraction,
        metavar="F",
        help="the middle share of a frame to keep; default: the model's, or 1",
    )
    add(
        "--mirror",
        action=argparse.BooleanOptionalAction,
        help="whether a mirrored frame keeps its class; default: measured on clean images if "
        "there are any, and else only for ImageNet models",
    )


def add_method_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--method",
        choices=get_args(MethodName),
        default=MethodChoice.name,
        help="default: %(default)s, a sharpness-aware step on the gated-anchor objective",
    )
    add(
        "--reset",
        choices=get_args(ResetName),
        default=MethodChoice.reset,
        help="asr and periodic add to recovery from collapse (default: %(default)s)",
    )
    add("--teacher", metavar="MODEL", help="a larger timm model, with the same classes, to distil")


def add_hardware_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", choices=("auto", "cpu", "cuda"), default="auto", help="auto prefers CUDA")
    add(
        "--precision",
        choices=("auto", "fp32", "bf16"),
        default="auto",
        help="of the learner; auto takes bfloat16 where the hardware has it",
    )
    add("--threads", type=command.whole(1, 1024), metavar="N", help="default: every core")


def recipe_from(options: argparse.Namespace, images: Path | None) -> "Recipe":
    from edgetta_cloud.recipe import Recipe

    return Recipe(
        model=options.model,
        weights=options.weights,
        images=images,
        classes=options.classes,
        input_size=options.input_size,
        mean=options.mean and tuple(options.mean),
        std=options.std and tuple(options.std),
        crop_fraction=options.crop_fraction,
        mirror=options.mirror,
    )


def choice_from(options: argparse.Namespace) -> MethodChoice:
    return MethodChoice(name=options.method, reset=options.reset, teacher=options.teacher)


def set_up_hardware(options: argparse.Namespace) -> "Hardware":
    """Call this before anything imports torch."""
    # Threads that spin while they wait would starve a device on the same machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    import torch

    from edgetta_cloud.hardware import Hardware, keep_freed_memory

    keep_freed_memory()
    if options.threads:
        torch.set_num_threads(options.threads)
    return Hardware.choose(options.device, options.precision)


def _size(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"(\d+)(?:[x×](\d+))?", text.lower())):
        raise argparse.ArgumentTypeError(f"must be like 224 or 240x320, not {text}")
    return int(sides[1]), int(sides[2] or sides[1])


def _prepare(options: argparse.Namespace) -> None:
    from edgetta_cloud.prepare import prepare

    bundle = prepare(recipe_from(options, options.images), options.out)
    manifest, size = bundle.manifest, bundle.manifest.preprocessing
    print(
        f"{options.out}: {manifest.name}, {len(manifest.classes)} classes, "
        f"{size.height} x {size.width}, {len(manifest.layers)} normalisation layers, "
        f"fingerprint {bundle.fingerprint[:12]}"
    )


def _serve(options: argparse.Namespace) -> None:
    check_address(options.listen, options.insecure)
    choice = choice_from(options)
    bundle = Bundle.open(options.bundle, ALL_FILES)
    with StateFolder(options.state) if options.state else nullcontext() as state:
        hardware = set_up_hardware(options)
        from edgetta_cloud.engine import Engine
        from edgetta_cloud.server import serve

        engine = Engine.load(bundle, choice, hardware)
        log.info("serving %s with %s on %s", bundle.manifest.name, choice.name, hardware)
        asyncio.run(serve(engine, options.listen, state))
