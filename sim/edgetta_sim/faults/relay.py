"""A TCP relay on loopback: a plain load balancer, and a link that can be slow, cut or silent."""

import asyncio
import contextlib
import threading
from collections.abc import Sequence

from edgetta_shared.protocol.transport import split_address

_PIECES_ON_THE_WAY = 16


class Relay:
    def __init__(self, targets: Sequence[str], round_trip_s: float = 0.0) -> None:
        self._round_trip_s = round_trip_s
        self._targets = list(map(split_address, targets))
        self.connections = 0
        self.silent = False
        """While set, bytes vanish, and a connection that has lost any stays dead and open."""
        self._writers: set[asyncio.StreamWriter] = set()
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(
            asyncio.start_server(self._join, "127.0.0.1", 0)
        )
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def cut(self) -> None:
        def abort() -> None:
            for writer in self._writers:
                writer.transport.abort()

        self._loop.call_soon_threadsafe(abort)

    def close(self) -> None:
        async def finish() -> None:
            self._server.close()
            while others := asyncio.all_tasks() - {asyncio.current_task()}:
                self.cut()  # again, for a connection that was still being made
                await asyncio.wait(others, timeout=0.1)

        asyncio.run_coroutine_threadsafe(finish(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _deliver(
        self, pieces: asyncio.Queue[tuple[float, bytes]], sink: asyncio.StreamWriter
    ) -> None:
        with contextlib.suppress(asyncio.QueueShutDown):
            while True:
                due_s, data = await pieces.get()
                await asyncio.sleep(due_s - self._loop.time())
                if not sink.is_closing():
                    sink.write(data)
                    with contextlib.suppress(OSError):
                        await sink.drain()

    async def _join(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ends, dead, turn = {writer}, False, self.connections
        self.connections += 1

        async def pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
            nonlocal dead
            on_the_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(_PIECES_ON_THE_WAY)
            arriving = asyncio.create_task(self._deliver(on_the_way, sink))
            with contextlib.suppress(OSError):
                while not sink.is_closing() and (data := await source.read(2**16)):
                    if not (dead := dead or self.silent):
                        await on_the_way.put((self._loop.time() + self._round_trip_s / 2, data))
            on_the_way.shutdown()
            await arriving
            if not dead:
                sink.close()

        await asyncio.sleep(self._round_trip_s)  # TCP's handshake
        for offset in range(len(self._targets)):
            try:
                target = self._targets[(turn + offset) % len(self._targets)]
                far_reader, far_writer = await asyncio.open_connection(*target)
            except OSError:
                continue
            ends.add(far_writer)
            self._writers |= ends
            await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))
            break
        self._writers -= ends
        for end in ends:
            end.close()
