"""The gRPC service: it lets callers in, and gives each failure a named status."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc
import msgspec

from edgetta_cloud.frontend.device_stream import DeviceStream
from edgetta_cloud.hosting.backend import Backend
from edgetta_cloud.security.access import AccessError, Caller, Context
from edgetta_cloud.security.authority import Authority
from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_proto.v1.edgetta_pb2_grpc import EdgettaServicer
from edgetta_shared import errors
from edgetta_shared.model.bundle import DEVICE_FILES, MANIFEST, REFERENCES
from edgetta_shared.protocol.messages import PROTOCOL, Hello
from edgetta_shared.protocol.wire import Wire

log = logging.getLogger("edgetta.server")

_CHUNK_BYTES = 2**18
_HELLO_TIMEOUT_S = 10.0

_STATUS = (
    (errors.MessageError | errors.FrameError, grpc.StatusCode.INVALID_ARGUMENT),
    (errors.MismatchError, grpc.StatusCode.FAILED_PRECONDITION),
    (errors.LimitError, grpc.StatusCode.RESOURCE_EXHAUSTED),
    (errors.UnavailableError, grpc.StatusCode.UNAVAILABLE),
    (AccessError, grpc.StatusCode.PERMISSION_DENIED),
    (errors.EdgettaError, grpc.StatusCode.NOT_FOUND),
)


@asynccontextmanager
async def _named_status(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except Exception as error:
        if context.cancelled() or context.done() or isinstance(error, grpc.aio.BaseError):
            return  # the caller has gone
        for kind, status in _STATUS:
            if isinstance(error, kind):
                log.warning("ended a call from %s: %s", context.peer(), error)
                await context.abort(status, str(error))
        log.exception("failed while serving %s", context.peer())
        await context.abort(grpc.StatusCode.INTERNAL, "the server failed; see its log")


class Service(EdgettaServicer):
    def __init__(self, backend: Backend, authority: Authority | None) -> None:
        self._backend, self._bundle, self._authority = backend, backend.bundle, authority
        self._wire = Wire(self._bundle)
        self._draining = asyncio.Event()

    def drain(self) -> None:
        self._draining.set()

    async def FetchBundle(self, request: pb.BundleRequest, context: Context) -> None:  # type: ignore[override]
        async with _named_status(context):
            Caller.of(context, self._authority, "device", "operator")
            manifest = self._bundle.manifest
            names = [name for name in DEVICE_FILES if name in manifest.files]
            is_held = request.fingerprint_held == manifest.fingerprint
            if (references := self._bundle.references) and request.HasField("references_held"):
                names.append(REFERENCES)
                is_held = is_held and request.references_held == references.digest
            if is_held:
                return
            await context.write(pb.BundleChunk(file=MANIFEST, data=manifest.encode()))
            for name in names:
                with (self._bundle.folder / name).open("rb") as file:
                    while data := await asyncio.to_thread(file.read, _CHUNK_BYTES):
                        await context.write(pb.BundleChunk(file=name, data=data))

    async def Adapt(  # type: ignore[override]
        self, requests: AsyncIterator[pb.Up], context: Context
    ) -> None:
        async with _named_status(context):
            caller, requests = Caller.of(context, self._authority, "device"), aiter(requests)
            hello = await self._hello(requests)
            caller.check(hello)
            stream = DeviceStream(self._backend.host_of(hello.group), self._wire, context)
            await stream.run(hello, requests, caller.until_revoked(), self._draining.wait())

    async def Control(self, request: pb.Command, context: Context) -> pb.Reply:
        reply = pb.Reply()
        async with _named_status(context):
            member = Caller.of(context, self._authority, "operator").member
            group, host = request.group, self._backend.host_of(request.group)
            key = self._backend.key(group)
            match request.action:
                case "history":
                    return pb.Reply(json=msgspec.json.encode(await host.history(key)).decode())
                case "export":
                    if snapshot := await host.snapshot(key, request.version):
                        reply.snapshot.CopyFrom(self._wire.encode_snapshot(snapshot))
                case "freeze" | "resume" | "reset" | "rollback":
                    operator = member.name if member else "an operator"
                    await host.command(key, request.action, request.version, operator)
                case "forget":
                    await host.forget(key)
                    return pb.Reply(json=msgspec.json.encode({"forgotten": group}).decode())
                case unknown if unknown != "status":
                    raise errors.MessageError(f"{unknown[:80]!r} is no known command")
            reply.json = msgspec.json.encode(await self._backend.status(group)).decode()
        return reply

    async def _hello(self, requests: AsyncIterator[pb.Up]) -> Hello:
        try:
            async with asyncio.timeout(_HELLO_TIMEOUT_S):
                first = await anext(requests, None)
        except TimeoutError:
            first = None
        hello = first and self._wire.decode_up(first)
        if not isinstance(hello, Hello):
            raise errors.MessageError("a stream must begin with a hello")
        if hello.protocol != PROTOCOL:
            raise errors.MismatchError(
                f"the server speaks protocol {PROTOCOL}, not {hello.protocol}"
            )
        if hello.fingerprint != self._bundle.fingerprint:
            raise errors.MismatchError(
                f"the server has another bundle ({self._bundle.fingerprint[:12]}), which a device "
                "fetches if it is started without --bundle"
            )
        return hello
