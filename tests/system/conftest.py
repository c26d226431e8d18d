import asyncio
import queue
import threading
from contextlib import ExitStack

import pytest

from edgetta_cloud import groups
from edgetta_cloud.server import listening


@pytest.fixture
def serve_here(monkeypatch):
    """Start the real gRPC server on a thread, so that a test can also look at its learners."""
    learners = []

    class Seen(groups.Learner):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            learners.append(self)

    monkeypatch.setattr(groups, "Learner", Seen)

    def start(engine):
        addresses, stop = queue.Queue(), threading.Event()

        async def main():
            async with listening(engine, "127.0.0.1:0", None) as address:
                addresses.put(address)
                await asyncio.to_thread(stop.wait)

        thread = threading.Thread(target=asyncio.run, args=(main(),))
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        return addresses.get(timeout=30), learners

    with ExitStack() as stack:
        yield start
