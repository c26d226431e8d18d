"""The `edgetta-edge` command."""

import argparse
import json
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from edgetta_edge.client import Client
from edgetta_edge.settings import Settings
from edgetta_edge.sources.base import Drops, Named, paced
from edgetta_edge.sources.choice import SOURCE_HELP, open_source
from edgetta_shared.cli import command
from edgetta_shared.cli.options import filled, positive
from edgetta_shared.cli.parser import Parser
from edgetta_shared.errors import EdgettaError, FrameError
from edgetta_shared.files import check_output, write_output

log = logging.getLogger("edgetta.device")

_QUEUED_ANSWERS = 1000
_STATE_HELP = "for the id, the bundle and the adaptations; default: the platform's usual place"


def main(argv: Sequence[str] | None = None) -> int:
    return command.run(make_parser(), argv)


def make_parser() -> Parser:
    parser = Parser(prog="edgetta-edge", description="The edgetta device.")
    run = parser.add_command("run", _run, "answer each frame with a line of JSON, and adapt")
    add = run.add_argument
    add("--source", required=True, help=SOURCE_HELP)
    add("--server", metavar="HOST:PORT", help="without it, the device adapts by itself")
    add("--credential", type=Path, metavar="FILE", help="from `edgetta-cloud enrol`, for TLS")
    add("--bundle", type=Path, help="without it, the bundle is fetched from the server")
    add("--state", type=Path, metavar="DIR", help=_STATE_HELP)
    add("--device-id", metavar="ID", help="default: one that is made once, and kept in --state")
    add("--group", metavar="NAME", help="devices that share a learner; default: the device's id")
    add("--fps", type=positive, metavar="N", help="default: as fast as possible")
    run.add_record(Settings)
    add("--summary", type=Path, metavar="FILE", help="write the run's totals here, as JSON")
    add("--diagnostics", action="store_true", help="add drift, the gate and bytes to each line")
    add("--publish", metavar="tcp://HOST:PORT", help="also send each line on a ZeroMQ PUB socket")
    add("--metrics", metavar="HOST:PORT", help="serve Prometheus metrics here")
    add("--insecure", action="store_true", help="allow plain text off loopback")
    return parser


def _run(options: argparse.Namespace) -> None:
    if options.summary:
        check_output(options.summary)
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
            settings=filled(Settings, options),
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
    write_output(path, f"{json.dumps(totals, indent=2)}\n".encode())
