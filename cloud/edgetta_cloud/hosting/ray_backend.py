"""Hosts in named Ray actors. Ray places them, restarts them and finds them by name.

Each group belongs to one actor, by a hash of its name. Its state is in a folder that all the
nodes share, where a restarted actor claims it and so locks out the one that it replaces.
"""

import asyncio
import contextlib
import hashlib
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import ray
import torch

from edgetta_cloud.hosting.backend import Backend, place_of
from edgetta_cloud.hosting.core import Core
from edgetta_cloud.hosting.host import Host
from edgetta_cloud.hosting.limits import Limits
from edgetta_cloud.learning.engine import Engine
from edgetta_cloud.methods.choice import MethodChoice
from edgetta_cloud.model.hardware import Hardware
from edgetta_shared.allocator import keep_freed_memory
from edgetta_shared.errors import EdgettaError, UnavailableError, first_line
from edgetta_shared.model.bundle import ALL_FILES, Bundle

log = logging.getLogger("edgetta.server")

_NAMESPACE = "edgetta"
_MOST_CALLS = 100_000  # each open stream keeps one waiting
_CALL_TIMEOUT_S = 600.0
_SLOW_START_S = 30.0


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """What the actors are to do. All the front ends of a state folder must agree on it."""

    bundle: Path
    fingerprint: str
    state: Path
    choice: MethodChoice
    limits: Limits
    device: str
    precision: str
    threads: int
    learners: int
    """0 for as many as already run, or else one for each GPU."""


class _Actor:
    def __init__(self, assignment: Assignment, place: int) -> None:
        logging.basicConfig(format="%(asctime)s %(message)s")
        logging.getLogger("edgetta").setLevel(logging.INFO)
        keep_freed_memory()
        torch.set_num_threads(assignment.threads)
        self._assignment = assignment
        bundle = Bundle.open(assignment.bundle, ALL_FILES)
        if bundle.fingerprint != assignment.fingerprint or not assignment.state.is_dir():
            raise EdgettaError("every node must see the same bundle and the same state folder")
        hardware = Hardware.choose(assignment.device, assignment.precision)
        core = Core(
            [Engine.load(bundle, assignment.choice, hardware)],
            assignment.state,
            assignment.limits,
            owns=lambda group: place_of(group, assignment.learners) == place,
        )
        self._host = Host(core)
        self._running: asyncio.Task[None] | None = None

    async def assignment(self) -> Assignment:
        return self._assignment

    async def call(self, method: str, *arguments: object) -> tuple[object, EdgettaError | None]:
        self._running = self._running or asyncio.create_task(self._run())
        try:
            return await getattr(self._host, method)(*arguments), None
        except EdgettaError as error:
            return None, error

    async def _run(self) -> None:
        try:
            await self._host.run()
        except Exception:
            log.exception("the learner cannot go on, and exits for Ray to restart it")
            os._exit(1)


class _RemoteHost:
    """Stands in for a `Host`, and forwards each call to its actor."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def __getattr__(self, method: str) -> Callable[..., Awaitable[object]]:
        return partial(self._call, method)

    async def _call(self, method: str, *arguments: object) -> object:
        try:
            async with asyncio.timeout(_CALL_TIMEOUT_S):
                result, refusal = await self._actor.call.remote(method, *arguments)
        except (ray.exceptions.RayError, TimeoutError) as error:
            raise UnavailableError(
                f"the learner is out of reach ({type(error).__name__})"
            ) from error
        if refusal:
            raise refusal
        return result


@contextlib.asynccontextmanager
async def ray_backend(address: str, bundle: Bundle, wanted: Assignment) -> AsyncIterator[Backend]:
    """The actors outlive this front end, since others may be using them."""
    wanted.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    _connect(address)
    try:
        gpus = 0 if wanted.device == "cpu" else int(ray.cluster_resources().get("GPU", 0))
        gpus = max(gpus, wanted.device == "cuda")  # its nodes may still be starting
        assignment = replace(wanted, learners=wanted.learners or max(gpus, 1))
        actors = [_actor(assignment, 0, gpus)]
        running = await _started(actors[0])
        if running != replace(wanted, learners=wanted.learners or running.learners):
            raise EdgettaError(
                "this state folder's learners run with another bundle or other options. Stop its "
                "front ends, and then the learners with `edgetta-cloud dismiss`"
            )
        actors += [_actor(running, place, gpus) for place in range(1, running.learners)]
        await asyncio.gather(*map(_started, actors))
        yield Backend(bundle, [cast(Host, _RemoteHost(actor)) for actor in actors])
    finally:
        ray.shutdown()


def dismiss(address: str, state: Path) -> int:
    """Stop a state folder's actors, and return how many there were."""
    _connect(address)
    try:
        names = [name for name in ray.util.list_named_actors() if name.startswith(_prefix(state))]
        for name in names:
            ray.kill(ray.get_actor(name))
        return len(names)
    finally:
        ray.shutdown()


def _connect(address: str) -> None:
    if address == "local" or "://" in address:
        raise EdgettaError(
            "--ray takes a running cluster's HOST:PORT, or auto, from one of its nodes"
        )
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address, namespace=_NAMESPACE, log_to_driver=False, logging_level=logging.WARNING)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise EdgettaError(f"cannot join the Ray cluster {address}: {first_line(error)}") from error


def _prefix(state: Path) -> str:
    return f"learner-{hashlib.sha256(os.fsencode(state)).hexdigest()[:12]}-"


def _actor(assignment: Assignment, place: int, gpus: int) -> Any:
    options: dict[str, Any] = {
        "name": f"{_prefix(assignment.state)}{place}",
        "get_if_exists": True,
        "lifetime": "detached",
        "max_restarts": -1,
        "max_concurrency": _MOST_CALLS,
        "num_cpus": assignment.threads,
        "num_gpus": min(gpus, 1),
        "scheduling_strategy": "SPREAD",
    }
    return ray.remote(_Actor).options(**options).remote(assignment, place)


async def _started(actor: Any) -> Assignment:
    answer = asyncio.ensure_future(actor.assignment.options(max_task_retries=-1).remote())
    if not (await asyncio.wait([answer], timeout=_SLOW_START_S))[0]:
        log.warning("waiting for a learner to start; does the cluster have a free CPU and GPU?")
    try:
        return cast(Assignment, await answer)
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise EdgettaError(f"a learner could not start: {cause}") from error
