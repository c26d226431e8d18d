"""Faults on a real Ray cluster, behind a load balancer. `make test-cluster` runs this."""

import time
from contextlib import ExitStack, closing

import pytest

from edgetta_shared.state.store import Shelf
from edgetta_sim.faults.harness import FPS, Watched
from edgetta_sim.faults.relay import Relay
from edgetta_sim.runners.processes import running, started_server
from support.ray_cluster import ADDRESS
from support.rig import operate


@pytest.mark.timeout(600)
def test_a_worker_dies_and_then_a_front_end(ray_cluster, bundle, endless_folder, tmp_path):
    state, groups = tmp_path / "state", ("a", "d")  # one for each learner
    options = ["--ray", ADDRESS, "--learners", 2, "--state", state]
    contents = {}

    def stored(group):
        history = list(Shelf(state, bundle, group).history())
        for snapshot in (each for checkpoint in history for each in checkpoint.learned.snapshots):
            content = snapshot.adaptation and snapshot.adaptation.theta.tobytes()
            assert contents.setdefault((group, snapshot.version), content) == content
        return history[0].version if history else 0

    def all_resume():
        start_s, versions = time.monotonic(), {group: stored(group) for group in groups}
        for group, device in devices.items():
            device.wait_for_learning(versions[group] + 1, 120)
            assert device.version <= stored(group)
        return round(time.monotonic() - start_s, 1)

    with ExitStack() as stack:
        ends = [
            stack.enter_context(started_server(bundle.folder, options, tmp_path / f"front{n}.log"))
            for n in range(2)
        ]
        balancer = stack.enter_context(closing(Relay([address for _, address in ends])))
        devices = {}
        for group in groups:
            run = ["run", "--source", endless_folder, "--fps", FPS, "--bundle", bundle.folder]
            run += ["--server", balancer.address, "--group", group]
            devices[group] = Watched(
                stack.enter_context(running("edgetta_edge", run, tmp_path / group))
            )
        all_resume()
        assert all("joined" in (tmp_path / f"front{n}.log").read_text() for n in range(2))

        before = operate(ends[0][1], "status")["learner_pids"]
        ray_cluster.kill_node_of(before[0])
        print(f"\nafter a worker's death, adaptation resumed in {all_resume()} s")
        assert before[0] not in operate(ends[1][1], "status")["learner_pids"]
        ends[0][0].kill()
        print(f"after a front end's death, in {all_resume()} s")
