"""Running the service on a port until told to stop."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from edgetta_cloud.dashboard.web import showing
from edgetta_cloud.frontend.open_files import MAX_STREAMS, allow_many_sockets
from edgetta_cloud.frontend.service import Service
from edgetta_cloud.hosting.backend import Backend
from edgetta_cloud.security.authority import Authority
from edgetta_proto.v1 import edgetta_pb2 as pb
from edgetta_proto.v1.edgetta_pb2_grpc import add_EdgettaServicer_to_server
from edgetta_shared.errors import EdgettaError
from edgetta_shared.protocol.transport import SERVER_OPTIONS
from edgetta_shared.protocol.wire import Wire

log = logging.getLogger("edgetta.server")

_DRAIN_S = 2.0


@asynccontextmanager
async def listening(
    backend: Backend, address: str, authority: Authority | None = None
) -> AsyncIterator[str]:
    """Serve within the block. Yields the address, with the real port in place of 0."""
    limit = ("grpc.max_receive_message_length", Wire(backend.bundle).max_up_bytes)
    server = grpc.aio.server(options=(*SERVER_OPTIONS, limit), maximum_concurrent_rpcs=MAX_STREAMS)
    service, checks = Service(backend, authority), health.aio.HealthServicer()
    name = pb.DESCRIPTOR.services_by_name["Edgetta"].full_name
    add_EdgettaServicer_to_server(service, server)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection(
        (name, health.SERVICE_NAME, reflection.SERVICE_NAME), server
    )
    await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
    try:
        port = _bind(server, address, authority)
    except RuntimeError as error:
        raise EdgettaError(
            f"cannot listen on {address}: the port is taken, or the address is not this machine's"
        ) from error
    await server.start()
    try:
        yield f"{address.rpartition(':')[0]}:{port}"
    finally:
        await checks.enter_graceful_shutdown()
        stopped = asyncio.create_task(server.stop(_DRAIN_S))
        await asyncio.sleep(0)  # so that no new stream comes in after the drain
        service.drain()
        await stopped


async def serve(
    opening: AbstractAsyncContextManager[Backend],
    address: str,
    authority: Authority | None,
    page: str | None,
) -> None:
    allow_many_sockets()
    async with AsyncExitStack() as stack:
        backend = await stack.enter_async_context(opening)
        bound = await stack.enter_async_context(listening(backend, address, authority))
        if page != "off":
            log.info(
                "the fleet page is at %s", await stack.enter_async_context(showing(backend, page))
            )
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        print(f"listening on {bound}", flush=True)
        await stop.wait()


def _bind(server: grpc.aio.Server, address: str, authority: Authority | None) -> int:
    if authority is None:
        return server.add_insecure_port(address)
    own = authority.server_credential()
    tls = grpc.ssl_server_credentials(
        [(own.key.encode(), own.certificate.encode())],
        own.authority.encode(),
        require_client_auth=True,
    )
    return server.add_secure_port(address, tls)
