"""The gRPC service: a thin shell around the groups."""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import Any, TypeAlias

import grpc

from edgetta_cloud.groups import Group, Groups, TooManyGroupsError
from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_proto.v1.edgetta_pb2_grpc import EdgettaServicer
from edgetta_shared.bundle import DEVICE_FILES, MANIFEST, Bundle
from edgetta_shared.errors import EdgettaError, FrameError, MessageError
from edgetta_shared.messages import PROTOCOL, UPLOAD_CREDIT, Credit, Down, Hello, Upload, Welcome
from edgetta_shared.wire import Wire

log = logging.getLogger("edgetta.server")

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

_CHUNK_BYTES = 2**20
_HELLO_TIMEOUT_S = 10.0


class MismatchError(EdgettaError):
    pass


_STATUS: dict[type[Exception], grpc.StatusCode] = {
    MessageError: grpc.StatusCode.INVALID_ARGUMENT,
    FrameError: grpc.StatusCode.INVALID_ARGUMENT,
    MismatchError: grpc.StatusCode.FAILED_PRECONDITION,
    TooManyGroupsError: grpc.StatusCode.RESOURCE_EXHAUSTED,
}


class Service(EdgettaServicer):
    def __init__(self, bundle: Bundle, groups: Groups) -> None:
        self._bundle, self._groups = bundle, groups
        self._wire = Wire(bundle)

    async def FetchBundle(
        self, request: pb.BundleRequest, context: Context
    ) -> AsyncIterator[pb.BundleChunk]:
        manifest = self._bundle.manifest
        if request.fingerprint_held == manifest.fingerprint:
            return
        yield pb.BundleChunk(file=MANIFEST, data=manifest.encode())
        for name in DEVICE_FILES:
            if name in manifest.files:
                with (self._bundle.folder / name).open("rb") as file:
                    while data := await asyncio.to_thread(file.read, _CHUNK_BYTES):
                        yield pb.BundleChunk(file=name, data=data)

    async def Adapt(  # type: ignore[override]
        self, requests: AsyncIterator[pb.Up], context: Context
    ) -> None:
        try:
            await self._converse(aiter(requests), context)
        except Exception as error:
            if context.cancelled() or context.done():
                return
            if status := _STATUS.get(type(error)):
                log.warning("refused %s: %s", context.peer(), error)
                await context.abort(status, str(error))
            log.exception("failed while serving %s", context.peer())
            await context.abort(
                grpc.StatusCode.INTERNAL, "the learner failed; see the server's log"
            )

    async def _converse(self, requests: AsyncIterator[pb.Up], context: Context) -> None:
        hello = await self._hello(requests)
        session = _Session(hello, self._wire, context)
        with self._groups.join(hello.group, session.wake) as group:
            await group.handle(hello.device, hello)
            log.info("%s joined the group %s", hello.device, hello.group)
            await session.run(group, requests)

    async def _hello(self, requests: AsyncIterator[pb.Up]) -> Hello:
        try:
            async with asyncio.timeout(_HELLO_TIMEOUT_S):
                first = await anext(requests, None)
        except TimeoutError:
            first = None
        hello = first and self._wire.decode_up(first)
        if not isinstance(hello, Hello):
            raise MessageError("a stream must begin with a hello")
        if hello.protocol != PROTOCOL:
            raise MismatchError(f"the server speaks protocol {PROTOCOL}, not {hello.protocol}")
        if hello.fingerprint != self._bundle.fingerprint:
            raise MismatchError(
                f"the server has another bundle ({self._bundle.fingerprint[:12]}); "
                "start the device without --bundle to fetch it"
            )
        return hello


class _Session:
    """One device's stream. Nothing queues on the way down: a slow reader gets the newest."""

    def __init__(self, hello: Hello, wire: Wire, context: Context) -> None:
        self._device, self._version = hello.device, hello.version
        self._wire, self._context = wire, context
        self._owed = 0
        self.wake = asyncio.Event()

    async def run(self, group: Group, requests: AsyncIterator[pb.Up]) -> None:
        await self._write(Welcome(UPLOAD_CREDIT))
        reader = asyncio.create_task(self._read(group, requests))
        reader.add_done_callback(lambda _: self.wake.set())
        try:
            while True:
                self.wake.clear()
                finished = reader.done()
                await self._flush(group)
                if finished:
                    return reader.result()
                await self.wake.wait()
        finally:
            reader.cancel()

    async def _read(self, group: Group, requests: AsyncIterator[pb.Up]) -> None:
        """One message at a time, so that devices take turns at the learner's thread."""
        async for request in requests:
            message = self._wire.decode_up(request)
            if isinstance(message, Hello):
                raise MessageError("a stream has one hello")
            await group.handle(self._device, message)
            if isinstance(message, Upload):
                self._owed += 1
                self.wake.set()

    async def _flush(self, group: Group) -> None:
        while news := group.checkpoint.newer_than(self._version):
            self._version = news[0].version
            await self._write(news[0])
        if owed := self._owed:
            self._owed = 0
            await self._write(Credit(owed))

    async def _write(self, message: Down) -> None:
        await self._context.write(self._wire.encode_down(message))
