"""A real Ray cluster on loopback: a head that runs no learner, and two workers."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import psutil

from support.rig import wait_for

ADDRESS = "127.0.0.2:6379"
_QUICK_TO_NOTICE = {"RAY_health_check_period_ms": "1000"}  # as docs/server.md advises


class Cluster:
    def __init__(self, logs):
        self._logs = logs
        head = ["--head", "--port", 6379, "--include-dashboard", "false", "--disable-usage-stats"]
        self.nodes = [self._start("127.0.0.2", *head, "--num-cpus", 0)]
        for address in ("127.0.0.3", "127.0.0.4"):
            self.nodes.append(self._start(address, "--address", ADDRESS, "--num-cpus", 4))

    def kill_node_of(self, pid):
        (node,) = (each for each in self.nodes if each in psutil.Process(pid).parents())
        self._kill(node)

    def close(self):
        for node in list(self.nodes):
            self._kill(node)

    def _kill(self, node):
        self.nodes.remove(node)
        for process in (node, *node.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def _start(self, address, *options):
        log = self._logs / f"{address}.log"
        command = [Path(sys.executable).with_name("ray"), "start", "--block", *options]
        command += ["--node-ip-address", address, "--object-store-memory", 100 * 2**20]
        ports = 10_000 + 1000 * int(address[-1])
        command += ["--min-worker-port", ports, "--max-worker-port", ports + 999]
        with log.open("w") as output:
            node = psutil.Popen(
                list(map(str, command)),
                stdout=output,
                stderr=subprocess.STDOUT,
                env=os.environ | _QUICK_TO_NOTICE,
            )
        wait_for(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None, 120)
        assert node.poll() is None, log.read_text()
        return node
