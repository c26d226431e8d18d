"""One device's open gRPC stream: its messages go to the group's host, and the replies come back."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable

from edgetta_cloud.hosting.host import Host
from edgetta_cloud.security.access import Context
from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_shared.errors import EdgettaError, UnavailableError
from edgetta_shared.protocol.messages import Hello
from edgetta_shared.protocol.wire import Wire, size_bytes

log = logging.getLogger("edgetta.server")

MAX_MESSAGES_PER_S = 1000
_WRITE_TIMEOUT_S = 120.0


class DeviceStream:
    def __init__(self, host: Host, wire: Wire, context: Context) -> None:
        self._host, self._wire, self._context = host, wire, context

    async def run(
        self, hello: Hello, requests: AsyncIterator[pb.Up], *ends: Awaitable[object]
    ) -> None:
        """Serve until the device or the host ends the stream, or one of `ends` is done."""
        tasks = [asyncio.ensure_future(end) for end in ends]
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(lambda: [task.cancel() for task in tasks])
            ticket = await self._host.open(hello)
            stack.push_async_callback(self._close, ticket)
            log.info("%s joined the group %s", hello.device, hello.group)
            # Sent now, as an error in the first write would send it twice and hang the call.
            await self._context.send_initial_metadata(())
            parts = self._read_all(ticket, requests), self._write_all(ticket)
            tasks += map(asyncio.create_task, parts)
            done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in pending:
                task.cancel()
            await asyncio.gather(*done)

    async def _read_all(self, ticket: str, requests: AsyncIterator[pb.Up]) -> None:
        due_s = 0.0
        async for request in requests:
            await self._host.receive(ticket, self._wire.decode_up(request), size_bytes(request))
            # A device that sends too fast is read more slowly, and TCP holds it back.
            due_s = max(due_s, time.monotonic() - 1) + 1 / MAX_MESSAGES_PER_S
            if (early_s := due_s - time.monotonic()) > 0:
                await asyncio.sleep(early_s)
        await self._host.receive(ticket, None, 0)
        await asyncio.Future()  # the writer ends the stream, once the uploads are taken in

    async def _write_all(self, ticket: str) -> None:
        sent_bytes = 0
        while (replies := await self._host.replies(ticket, sent_bytes)) is not None:
            sent_bytes = 0
            while replies:  # emptied, so that an idle group's snapshots do not stay in memory
                sent_bytes += await self._write(self._wire.encode_down(replies.pop(0)))

    async def _write(self, message: pb.Down) -> int:
        try:
            async with asyncio.timeout(_WRITE_TIMEOUT_S):
                await self._context.write(message)
        except TimeoutError as error:
            raise UnavailableError("the device has stopped reading its stream") from error
        return size_bytes(message)

    async def _close(self, ticket: str) -> None:
        with contextlib.suppress(EdgettaError):
            await self._host.close(ticket)
