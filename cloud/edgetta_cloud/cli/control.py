"""The operator's commands, which ask a running server."""

import argparse
import json
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import grpc
import msgspec

from edgetta_cloud.hosting.status import DeviceStatus, GroupStatus, History, Status
from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_proto.v1.edgetta_pb2_grpc import EdgettaStub
from edgetta_shared.cli.options import whole
from edgetta_shared.cli.parser import Parser
from edgetta_shared.cli.tables import aligned
from edgetta_shared.errors import EdgettaError
from edgetta_shared.files import check_output, write_output
from edgetta_shared.protocol.credential import Credential
from edgetta_shared.protocol.fetch import fetch_bundle
from edgetta_shared.protocol.messages import Decision
from edgetta_shared.protocol.transport import DEFAULT_ADDRESS, Endpoint
from edgetta_shared.protocol.wire import Wire

_TIMEOUT_S = 120.0
_COMMANDS = {
    "status": "show the groups and their devices, or one group in detail",
    "history": "show a group's stored states and its recent decisions",
    "freeze": "stop a group's learning; its devices keep what they have",
    "resume": "let a frozen group learn again",
    "reset": "return a group and its devices to the source model",
    "rollback": "return a group and its devices to a stored state",
    "forget": "delete a group and all that is stored of it",
    "export": "write a group's adapted model as plain ONNX",
}


def add_commands(parser: Parser) -> None:
    for action, text in _COMMANDS.items():
        add = parser.add_command(action, partial(_run, action), text).add_argument
        many = "?" if action == "status" else None
        add("group", nargs=many, metavar="GROUP", help="its name, as `status` shows it")
        if action in ("rollback", "export"):
            default = "the newest" if action == "export" else "the one before the newest"
            text = f"any version that `history` shows; default: {default}"
            add("--version", type=whole(1, 2**63), metavar="N", help=text)
        if action == "export":
            add("--out", type=Path, required=True, metavar="FILE", help="the .onnx file to write")
        add("--json", action="store_true", help="print one JSON object")
        add(
            "--server", metavar="HOST:PORT", help=f"default: the credential's, or {DEFAULT_ADDRESS}"
        )
        add("--credential", type=Path, metavar="FILE", help="from `edgetta-cloud enrol --operator`")
        add("--insecure", action="store_true", help="allow plain text off loopback")


def ask(endpoint: Endpoint, action: str, group: str = "", version: int = 0) -> pb.Reply:
    request = pb.Command(action=action, group=group, version=version)
    try:
        with endpoint.channel() as channel:
            return EdgettaStub(channel).Control(request, timeout=_TIMEOUT_S)
    except grpc.RpcError as error:
        if error.code() is grpc.StatusCode.NOT_FOUND:
            raise EdgettaError(error.details()) from error
        raise EdgettaError(f"cannot ask {endpoint.address}: {endpoint.describe(error)}") from error


def _run(action: str, options: argparse.Namespace) -> None:
    held = options.credential and Credential.read(options.credential, "operator")
    address = options.server or (held and held.server) or DEFAULT_ADDRESS
    endpoint = Endpoint(address, held, options.insecure)
    if action == "export":
        check_output(options.out)
    reply = ask(endpoint, action, options.group or "", getattr(options, "version", 0) or 0)
    if action == "export":
        _export(endpoint, reply, options)
    elif options.json:
        print(reply.json)
    elif action == "forget":
        print(f"the group {options.group} is forgotten")
    elif action == "history":
        print(_history_text(msgspec.json.decode(reply.json, type=History)))
    else:
        print(_status_text(msgspec.json.decode(reply.json, type=Status)))


def _export(endpoint: Endpoint, reply: pb.Reply, options: argparse.Namespace) -> None:
    from edgetta_cloud.prepare.export import plain_onnx

    with tempfile.TemporaryDirectory(prefix="edgetta-") as scratch:
        bundle = fetch_bundle(endpoint, Path(scratch))
        adaptation = None
        if reply.HasField("snapshot"):
            adaptation = Wire(bundle).decode_snapshot(reply.snapshot).adaptation
        write_output(options.out, plain_onnx(bundle, adaptation))
    version = reply.snapshot.version
    what = f"version {version}" if adaptation else "the source model, as nothing has been learned"
    facts = {"file": str(options.out), "version": version, "adapted": adaptation is not None}
    print(json.dumps(facts) if options.json else f"{options.out}: {what}")


def _status_text(status: Status) -> str:
    parts = [f"{status.model} ({status.fingerprint[:12]}), {status.memory_bytes / 1e6:.0f} MB"]
    if status.unreachable_learners:
        parts.append(
            f"{status.unreachable_learners} learners do not answer; their groups are missing"
        )
    if not status.groups:
        return f"{parts[0]}\nNo device has connected yet."
    head = ["group", "state", "version", "generation", "conditions", "uploads", "waiting"]
    parts.append(aligned([head, *map(_group_row, status.groups)]))
    devices = [
        [d.name, g.name, _presence(d), d.serving, d.version, d.frames]
        for g in status.groups
        for d in g.devices
    ]
    if devices:
        parts.append(
            aligned([["device", "group", "connected", "serving", "version", "frames"], *devices])
        )
    parts += [_decisions_text(group.decisions[-10:]) for group in status.groups if group.decisions]
    return "\n\n".join(parts)


def _presence(device: DeviceStatus) -> str:
    if device.streams:
        return "yes"
    return f"no, last seen {_when(device.last_seen_s)}" if device.last_seen_s else "no"


def _group_row(group: GroupStatus) -> list[object]:
    state = "frozen" if group.frozen else "active" if group.in_memory else "on disk"
    counts = group.version, group.generation, group.conditions, group.uploads, group.waiting_uploads
    return [group.name, state, *counts]


def _history_text(history: History) -> str:
    rows = [
        [
            _when(state.time_s),
            state.version,
            state.generation,
            ", ".join(f"{version} ({steps} steps)" for version, steps in state.conditions)
            or "none",
        ]
        for state in history.states
    ]
    table = aligned([["stored", "version", "generation", "snapshots"], *rows])
    hint = "`rollback --version` takes any version above, of a state or of a snapshot."
    return f"{table}\n{hint}\n\n{_decisions_text(history.decisions)}".rstrip()


def _decisions_text(decisions: Sequence[Decision]) -> str:
    return "\n".join(
        f"{_when(each.time_s)}  {each.device or 'server'}: {each.kind}: {each.reason}"
        for each in decisions
    )


def _when(time_s: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time_s))
