"""The `edgetta-edge` command."""

import argparse
import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import get_args

from edgetta_edge.client import Client
from edgetta_edge.records import Precision, Settings, Share
from edgetta_edge.sources import Named, open_source, paced
from edgetta_shared import command
from edgetta_shared.errors import EdgettaError, FrameError

log = logging.getLogger("edgetta.device")


def main(argv: Sequence[str] | None = None) -> int:
    parser = command.Parser(prog="edgetta-edge", description="The edgetta device.")
    run = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "run",
        help="answer a stream of frames",
        description="Answer every frame with one line of JSON, and adapt in the background.",
    )
    run.set_defaults(action=_run)
    add = run.add_argument
    add("--source", required=True, help="a folder of images, or tcp://HOST:PORT for imagezmq")
    add("--server", metavar="HOST:PORT", help="without it, the device adapts by itself")
    add("--bundle", type=Path, help="without it, the bundle is fetched from the server")
    add("--state", type=Path, metavar="DIR", help="keep the bundle and adaptations here")
    add("--device-id", metavar="ID", help="default: the host's name and a random part")
    add("--group", metavar="NAME", help="devices that share a learner; default: the device's id")
    add("--fps", type=command.positive, metavar="N", help="default: as fast as possible")
    add(
        "--threads",
        type=command.whole(1, 1024),
        default=Settings.threads,
        metavar="N",
        help="threads for inference (default: %(default)s)",
    )
    add(
        "--precision",
        choices=get_args(Precision),
        default=Settings.precision,
        help="auto takes int8 where it is faithful and faster (default: %(default)s)",
    )
    add(
        "--provider",
        default=Settings.provider,
        metavar="NAME",
        help="an ONNX Runtime execution provider, such as cuda (default: %(default)s)",
    )
    add_adaptation_options(run)
    add("--no-adapt", action="store_true", help="answer with the frozen model; upload nothing")
    add("--summary", type=Path, metavar="FILE", help="write the run's totals here, as JSON")
    add("--diagnostics", action="store_true", help="add drift, the gate and bytes to each line")
    add("--insecure", action="store_true", help="allow plain text off loopback")
    return command.run(parser, argv)


def add_adaptation_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--upload-fraction",
        type=command.fraction,
        default=Settings.upload_fraction,
        metavar="F",
        help="the most of the frames to upload (default: %(default)s)",
    )
    parser.add_argument(
        "--share",
        choices=get_args(Share),
        default=Settings.share,
        help="statistics sends per-channel moments and no pixels (default: %(default)s)",
    )
    parser.add_argument(
        "--flip-average",
        action="store_true",
        help="also look at each frame mirrored, at twice the cost",
    )


def settings_from(options: argparse.Namespace) -> Settings:
    return Settings(
        upload_fraction=options.upload_fraction,
        share=options.share,
        flip_average=options.flip_average,
    )


def _run(options: argparse.Namespace) -> None:
    settings = replace(
        settings_from(options),
        adapt=not options.no_adapt,
        threads=options.threads,
        precision=options.precision,
        provider=options.provider,
    )
    if options.summary:
        options.summary.parent.mkdir(parents=True, exist_ok=True)
        options.summary.open("a").close()  # fail now, and not after the last frame
    with open_source(options.source, options.insecure) as frames:
        client = Client(
            server=options.server,
            bundle=options.bundle,
            state=options.state,
            device_id=options.device_id,
            group=options.group,
            insecure=options.insecure,
            settings=settings,
        )
        try:
            with client:
                _answer(client, paced(frames, options.fps), options.diagnostics)
        finally:
            if options.summary:
                options.summary.write_text(json.dumps(asdict(client.summary()), indent=2) + "\n")
    if not client.summary().frames:
        raise EdgettaError(f"none of the images in {options.source} could be read")


def _answer(client: Client, frames: Iterable[Named], diagnostics: bool) -> None:
    for name, image in frames:
        try:
            answer = client.predict(image)
        except FrameError as error:
            log.warning("skipped %r: %s", name, error)
        else:
            extra = vars(client.diagnostics()) if diagnostics else {}
            print(json.dumps(vars(answer) | {"name": name} | extra), flush=True)
