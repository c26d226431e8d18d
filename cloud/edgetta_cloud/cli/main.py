"""The `edgetta-cloud` command. torch takes seconds to import, so the actions import it."""

import argparse
import asyncio
import os
import re
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from edgetta_cloud.cli import control, enrolment
from edgetta_cloud.hosting.limits import Limits
from edgetta_cloud.methods.choice import MethodChoice, MethodName, ResetName
from edgetta_shared.cli import command
from edgetta_shared.errors import EdgettaError
from edgetta_shared.model.bundle import ALL_FILES, Bundle
from edgetta_shared.protocol.transport import DEFAULT_ADDRESS, check_address

if TYPE_CHECKING:
    from edgetta_cloud.hosting.backend import Backend
    from edgetta_cloud.model.hardware import Hardware
    from edgetta_cloud.model.options import ModelOptions

MODEL_HELP = (
    "a timm or transformers model, by hub name or folder; a .onnx file; torchvision:NAME; "
    "or package.module:factory"
)


def main(argv: Sequence[str] | None = None) -> int:
    parser = command.Parser(prog="edgetta-cloud", description="The edgetta server.")
    prepare = parser.add_command("prepare", _prepare, "turn a model into a bundle")
    add = prepare.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    add("--out", type=Path, required=True, metavar="BUNDLE", help="the folder to write")
    add("--images", type=Path, metavar="DIR", help="clean images, labelled or not, to calibrate on")
    add_model_options(prepare)

    serve = parser.add_command("serve", _serve, "learn from devices and send them snapshots")
    _add_serve_options(serve)
    control.add_commands(parser)
    enrolment.add_commands(parser)

    add = parser.add_command("dismiss", _dismiss, "stop the learners on a Ray cluster").add_argument
    add("--ray", required=True, metavar="ADDRESS", help="as given to serve")
    add("--state", type=Path, required=True, metavar="DIR", help="as given to serve")
    return command.run(parser, argv)


def _add_serve_options(serve: argparse.ArgumentParser) -> None:
    add = serve.add_argument
    add("bundle", type=Path, metavar="BUNDLE", help="a folder that `prepare` wrote")
    add("--listen", default=DEFAULT_ADDRESS, metavar="HOST:PORT", help="default: %(default)s")
    add("--state", type=Path, metavar="DIR", help="keep what is learned here, through restarts")
    add(
        "--authority",
        type=Path,
        metavar="DIR",
        help="from `enrol`; only its members get in",
    )
    add(
        "--page",
        metavar="HOST:PORT",
        help="of the fleet page and /metrics, or 'off'; default: 127.0.0.1:50080, or a free port",
    )
    add_method_options(serve)
    add_hardware_options(serve)
    for name, kind, default, text in (
        ("--max-groups", command.whole(1), Limits.max_groups, "connected or stored"),
        ("--idle-s", command.positive, Limits.idle_s, "until a quiet group moves to disk"),
        ("--replay-mb", command.whole(1), Limits.replay_mb, "for the samples of all groups"),
    ):
        add(name, type=kind, default=default, metavar="N", help=f"{text} (default: %(default)s)")
    add("--ray", metavar="ADDRESS", help="learn on this Ray cluster; needs a shared --state")
    add("--learners", type=command.whole(1, 1024), metavar="N", help="on Ray; default: one a GPU")
    add("--insecure", action="store_true", help="allow plain text off loopback")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--weights", type=Path, metavar="FILE", help="safetensors; for torchvision or a factory")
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
    add("--teacher", metavar="MODEL", help="a larger model, with the same classes, to distil")
    add("--check-set", type=Path, metavar="DIR", help="labelled images to test each snapshot on")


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


def model_options_from(options: argparse.Namespace, images: Path | None) -> ModelOptions:
    from edgetta_cloud.model.options import ModelOptions

    return ModelOptions(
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
    return MethodChoice(
        name=options.method,
        reset=options.reset,
        teacher=options.teacher,
        check_set=options.check_set and options.check_set.resolve(),
    )


def set_up_hardware(options: argparse.Namespace) -> Hardware:
    """Call this before anything imports torch."""
    # Threads that spin while they wait would starve a device on the same machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    import torch

    from edgetta_cloud.model.hardware import Hardware
    from edgetta_shared.allocator import keep_freed_memory

    keep_freed_memory()
    if options.threads:
        torch.set_num_threads(options.threads)
    return Hardware.choose(options.device, options.precision)


def _size(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"(\d+)(?:[x×](\d+))?", text.lower())):
        raise argparse.ArgumentTypeError(f"must be like 224 or 240x320, not {text}")
    return int(sides[1]), int(sides[2] or sides[1])


def _prepare(options: argparse.Namespace) -> None:
    from edgetta_cloud.prepare.prepare import prepare

    bundle = prepare(model_options_from(options, options.images), options.out)
    manifest, size = bundle.manifest, bundle.manifest.preprocessing
    print(
        f"{options.out}: {manifest.name}, {len(manifest.classes)} classes, "
        f"{size.height} x {size.width}, {len(manifest.layers)} normalisation layers, "
        f"fingerprint {bundle.fingerprint[:12]}"
    )


def _serve(options: argparse.Namespace) -> None:
    advice = "Give --authority, from `edgetta-cloud enrol`"
    check_address(options.listen, options.insecure or bool(options.authority), advice)
    if options.page not in (None, "off"):
        check_address(options.page, options.insecure)
    if options.learners and not options.ray:
        raise EdgettaError("--learners needs --ray")
    if options.ray and not options.state:
        raise EdgettaError("--ray needs --state, a folder that all the nodes share")
    from edgetta_cloud.security.authority import Authority

    authority = options.authority and Authority(options.authority)
    backend = _backend(options, Bundle.open(options.bundle, ALL_FILES), choice_from(options))
    from edgetta_cloud.frontend.server import serve

    asyncio.run(serve(backend, options.listen, authority, options.page))


def _backend(
    options: argparse.Namespace, bundle: Bundle, choice: MethodChoice
) -> AbstractAsyncContextManager[Backend]:
    limits = Limits(
        max_groups=options.max_groups, idle_s=options.idle_s, replay_mb=options.replay_mb
    )
    if options.ray:
        from edgetta_cloud.hosting.ray_backend import Assignment, ray_backend

        assignment = Assignment(
            bundle=bundle.folder,
            fingerprint=bundle.fingerprint,
            state=options.state.resolve(),
            choice=choice,
            limits=limits,
            device=options.device,
            precision=options.precision,
            threads=options.threads or 1,
            learners=options.learners or 0,
        )
        return ray_backend(options.ray, bundle, assignment)
    hardware = set_up_hardware(options)
    from edgetta_cloud.hosting.backend import local_backend
    from edgetta_cloud.learning.engine import Engine

    return local_backend(Engine.load(bundle, choice, hardware), options.state, limits)


def _dismiss(options: argparse.Namespace) -> None:
    from edgetta_cloud.hosting.ray_backend import dismiss

    print(f"learners stopped: {dismiss(options.ray, options.state.resolve())}")
