"""The `edgetta-edge` command."""

import argparse
import json
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import get_args

from edgetta_edge.client import Client
from edgetta_edge.settings import Precision, Settings, Share
from edgetta_edge.sources.base import Drops, Named, paced
from edgetta_edge.sources.choice import SOURCE_HELP, open_source
from edgetta_shared.cli import command
from edgetta_shared.errors import EdgettaError, FrameError

log = logging.getLogger("edgetta.device")

_QUEUED_ANSWERS = 1000


def main(argv: Sequence[str] | None = None) -> int:
    parser = command.Parser(prog="edgetta-edge", description="The edgetta device.")
    run = parser.add_command("run", _run, "answer each frame with a line of JSON, and adapt")
    add = run.add_argument
    add("--source", required=True, help=SOURCE_HELP)
    add("--server", metavar="HOST:PORT", help="without it, the device adapts by itself")
    add("--credential", type=Path, metavar="FILE", help="from `edgetta-cloud enrol`, for TLS")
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
    add("--shadow", action="store_true", help="adapt and report, but answer with the frozen model")
    add("--summary", type=Path, metavar="FILE", help="write the run's totals here, as JSON")
    add("--diagnostics", action="store_true", help="add drift, the gate and bytes to each line")
    add("--publish", metavar="tcp://HOST:PORT", help="also send each line on a ZeroMQ PUB socket")
    add("--metrics", metavar="HOST:PORT", help="serve Prometheus metrics here")
    add("--insecure", action="store_true", help="allow plain text off loopback")
    return command.run(parser, argv)


def add_adaptation_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--upload-fraction",
        type=command.fraction,
        default=Settings.upload_fraction,
        metavar="F",
        help="the most of the frames seen so far to upload (default: %(default)s)",
    )
    add("--max-kbps", type=command.positive, metavar="N", help="up and down together, on average")
    add("--max-daily-mb", type=command.positive, metavar="N", help="up and down, in a day of UTC")
    add(
        "--share",
        choices=get_args(Share),
        default=Settings.share,
        help="statistics sends per-channel moments and no pixels (default: %(default)s)",
    )
    add("--flip-average", action="store_true", help="also look at each frame mirrored; 2x the cost")
    add(
        "--no-class-prior",
        action="store_true",
        help="never settle an unsure answer by the recent ones, as where rare classes matter most",
    )


def settings_from(options: argparse.Namespace) -> Settings:
    return Settings(
        upload_fraction=options.upload_fraction,
        max_kbps=options.max_kbps,
        max_daily_mb=options.max_daily_mb,
        share=options.share,
        flip_average=options.flip_average,
        class_prior=not options.no_class_prior,
    )


def _run(options: argparse.Namespace) -> None:
    settings = replace(
        settings_from(options),
        adapt=not options.no_adapt,
        shadow=options.shadow,
        threads=options.threads,
        precision=options.precision,
        provider=options.provider,
    )
    if options.summary:
        options.summary.parent.mkdir(parents=True, exist_ok=True)
        options.summary.open("a").close()  # fail now, and not after the last frame
    drops = Drops()
    with ExitStack() as stack:
        frames = stack.enter_context(open_source(options.source, options.insecure, drops))
        publish = _publisher(options, stack) if options.publish else None
        client = Client(
            server=options.server,
            bundle=options.bundle,
            state=options.state,
            credential=options.credential,
            device_id=options.device_id,
            group=options.group,
            insecure=options.insecure,
            settings=settings,
        )
        if options.summary:
            stack.callback(_write_summary, options.summary, client, drops)
        stack.enter_context(client)
        if options.metrics:
            from edgetta_edge.metrics import serving_metrics

            metrics = serving_metrics(options.metrics, options.insecure, client, drops)
            log.info("metrics at %s", stack.enter_context(metrics))
        _answer(client, paced(frames, options.fps), options.diagnostics, publish)
    if not client.summary().frames:
        raise EdgettaError(f"none of the images in {options.source} could be read")


def _publisher(options: argparse.Namespace, stack: ExitStack) -> Callable[[str], object]:
    import zmq

    from edgetta_edge.sources.sockets import bind, open_socket

    opened = open_socket(zmq.PUB, options.publish, options.insecure, _QUEUED_ANSWERS)
    socket = stack.enter_context(opened)
    log.info("publishing answers on %s", bind(socket, options.publish))
    return socket.send_string


def _answer(
    client: Client,
    frames: Iterable[Named],
    diagnostics: bool,
    publish: Callable[[str], object] | None,
) -> None:
    for name, image in frames:
        try:
            answer = client.predict(image, order="bgr")
        except FrameError as error:
            log.warning("skipped %r: %s", name, error)
            continue
        fields = {key: value for key, value in vars(answer).items() if value is not None}
        extra = vars(client.diagnostics()) if diagnostics else {}
        line = json.dumps(fields | {"name": name} | {k: extra[k] for k in extra if k not in fields})
        print(line, flush=True)
        if publish:
            publish(line)


def _write_summary(path: Path, client: Client, drops: Drops) -> None:
    decisions = [asdict(decision) for decision in client.decisions()]
    totals = asdict(client.summary()) | {"dropped_frames": drops.frames, "decisions": decisions}
    path.write_text(json.dumps(totals, indent=2) + "\n")
