"""The `edgetta-cloud` command. torch takes seconds to import, so the actions import it."""

import argparse
import asyncio
import os
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from edgetta_cloud.cli import control, enrolment
from edgetta_cloud.hosting.limits import Limits
from edgetta_cloud.methods.choice import MethodChoice
from edgetta_cloud.model.options import ModelOptions
from edgetta_shared.cli import command
from edgetta_shared.cli.options import filled, whole
from edgetta_shared.cli.parser import Parser
from edgetta_shared.errors import EdgettaError
from edgetta_shared.model.bundle import ALL_FILES, Bundle
from edgetta_shared.protocol.transport import DEFAULT_ADDRESS, check_address

if TYPE_CHECKING:
    from edgetta_cloud.hosting.backend import Backend
    from edgetta_cloud.model.hardware import Hardware

MODEL_HELP = (
    "a timm or transformers model, by hub name or folder; a .onnx file; torchvision:NAME; "
    "or package.module:factory"
)
_STATE_HELP = "for what is learned and set; default: the platform's usual place"


def main(argv: Sequence[str] | None = None) -> int:
    return command.run(make_parser(), argv)


def make_parser() -> Parser:
    parser = Parser(prog="edgetta-cloud", description="The edgetta server.")
    prepare = parser.add_command("prepare", _prepare, "turn a model into a bundle")
    add = prepare.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    add("--out", type=Path, required=True, metavar="BUNDLE", help="the folder to write")
    add("--images", type=Path, metavar="DIR", help="clean images, labelled or not, to calibrate on")
    prepare.add_record(ModelOptions)

    serve = parser.add_command("serve", _serve, "learn from devices and send them snapshots")
    _add_serve_options(serve)
    control.add_commands(parser)
    enrolment.add_commands(parser)

    add = parser.add_command("dismiss", _dismiss, "stop the learners on a Ray cluster").add_argument
    add("--ray", required=True, metavar="ADDRESS", help="as given to serve")
    add("--state", type=Path, required=True, metavar="DIR", help="as given to serve")
    return parser


def _add_serve_options(serve: Parser) -> None:
    add = serve.add_argument
    add("bundle", type=Path, metavar="BUNDLE", help="a folder that `prepare` wrote")
    add("--listen", default=DEFAULT_ADDRESS, metavar="HOST:PORT", help="default: %(default)s")
    add("--state", type=Path, metavar="DIR", help=_STATE_HELP)
    add("--authority", type=Path, metavar="DIR", help="from `enrol`; only its members get in")
    add(
        "--page",
        metavar="HOST:PORT",
        help="of the fleet page and /metrics, or 'off'; default: 127.0.0.1:50080, or a free port",
    )
    serve.add_record(MethodChoice)
    add_hardware_options(serve)
    serve.add_record(Limits)
    add("--ray", metavar="ADDRESS", help="learn on this Ray cluster; needs a shared --state")
    add("--learners", type=whole(1, 1024), metavar="N", help="on Ray; default: one a GPU")
    add("--insecure", action="store_true", help="allow plain text off loopback")


def add_hardware_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--device", choices=("auto", "cpu", "cuda"), default="auto", help="auto prefers CUDA")
    add(
        "--precision",
        choices=("auto", "fp32", "bf16"),
        default="auto",
        help="of the learner; auto takes bfloat16 where the hardware has it",
        not_ours=["int8"],
    )
    add("--threads", type=whole(1, 1024), metavar="N", help="default: every core")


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


def _prepare(options: argparse.Namespace) -> None:
    from edgetta_cloud.prepare.prepare import prepare

    model_options = filled(ModelOptions, options, model=options.model, images=options.images)
    bundle = prepare(model_options, options.out)
    manifest, size = bundle.manifest, bundle.manifest.preprocessing
    print(
        f"{options.out}: {manifest.name}, {len(manifest.classes)} classes, "
        f"{size.height} x {size.width}, {len(manifest.layers)} normalisation layers, "
        f"fingerprint {bundle.fingerprint[:12]}"
    )
    if bundle.layout.batch_layers:
        known = int((bundle.references.rows > 0).sum()) if bundle.references else 0
        print(f"It has references for {known} of the {len(manifest.classes)} classes.")
        if known < len(manifest.classes):
            print(
                "Without them, a device adapts only to frames that show many classes evenly. To "
                "gain where a few classes lead, give --images with 20 or more clean images of each."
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
    if authority:
        authority.server_credential()  # fail now if it is damaged, before the model loads
    backend = _backend(options, Bundle.open(options.bundle, ALL_FILES))
    from edgetta_cloud.frontend.server import serve

    asyncio.run(serve(backend, options.listen, authority, options.page))


def _backend(options: argparse.Namespace, bundle: Bundle) -> AbstractAsyncContextManager[Backend]:
    choice, limits = filled(MethodChoice, options), filled(Limits, options)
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
