import asyncio
import os
import queue
import threading
from contextlib import ExitStack, closing

import pytest

from edgetta_cloud.frontend.server import listening
from edgetta_cloud.hosting.backend import local_backend
from edgetta_cloud.hosting.limits import Limits
from edgetta_sim.faults.harness import FPS, write_frames
from support import isolated
from support.ray_cluster import Cluster


@pytest.fixture
def serve_here():
    """Start the real gRPC server on a thread, so that a test can also look at its core."""

    def start(engine, state=None, authority=None, **limits):
        addresses, stop = queue.Queue(), threading.Event()

        async def main():
            async with (
                local_backend(engine, state, Limits(**limits)) as backend,
                listening(backend, "127.0.0.1:0", authority) as address,
            ):
                addresses.put((address, backend.hosts[0].core))
                await asyncio.to_thread(stop.wait)

        thread = threading.Thread(target=asyncio.run, args=(main(),))
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        return addresses.get(timeout=30)

    with ExitStack() as stack:
        yield start


@pytest.fixture(scope="session")
def endless_folder(noisy, tmp_path_factory):
    """Frames enough for ten minutes."""
    images = [image for image, _ in noisy]
    return write_frames(tmp_path_factory.mktemp("endless") / "frames", images, 600 * FPS)


@pytest.fixture(scope="session")
def ray_cluster(tmp_path_factory):
    if not os.environ.get(isolated.MARK):
        pytest.skip("Ray runs only in the network namespace of `make test-cluster`")
    with closing(Cluster(tmp_path_factory.mktemp("ray"))) as cluster:
        yield cluster
