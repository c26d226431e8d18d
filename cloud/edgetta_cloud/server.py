"""Running the service on a port until told to stop."""

import asyncio
import signal
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import grpc

from edgetta_cloud.engine import Engine
from edgetta_cloud.groups import Groups
from edgetta_cloud.service import Service
from edgetta_proto.v1.edgetta_pb2_grpc import add_EdgettaServicer_to_server
from edgetta_shared.errors import EdgettaError
from edgetta_shared.store import StateFolder
from edgetta_shared.transport import SERVER_OPTIONS


@asynccontextmanager
async def listening(engine: Engine, address: str, state: StateFolder | None) -> AsyncIterator[str]:
    """Serve within the block. Yields the address, with the real port in place of 0."""
    worker = ThreadPoolExecutor(1, "edgetta-learner")
    server = grpc.aio.server(options=SERVER_OPTIONS)
    add_EdgettaServicer_to_server(Service(engine.bundle, Groups(engine, state, worker)), server)
    try:
        port = server.add_insecure_port(address)
    except RuntimeError as error:
        raise EdgettaError(
            f"cannot listen on {address}: the port is taken, or the address is not this machine's"
        ) from error
    await server.start()
    try:
        yield f"{address.rpartition(':')[0]}:{port}"
    finally:
        await server.stop(grace=0.2)
        await asyncio.to_thread(worker.shutdown, cancel_futures=True)


async def serve(engine: Engine, address: str, state: StateFolder | None) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with listening(engine, address, state) as bound:
        print(f"listening on {bound}", flush=True)
        await stop.wait()
