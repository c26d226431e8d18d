"""A device and a server, joined on the virtual clock, for tests to drive frame by frame."""

import itertools
import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgetta_edge.link.interface import Offline
from edgetta_edge.settings import Settings
from edgetta_shared.signals.condition import Condition
from edgetta_shared.signals.pixel_measures import pixel_measures
from edgetta_sim.runners.arms import Timing
from edgetta_sim.runners.split import VirtualDevice
from edgetta_sim.runners.virtual import VirtualServer


def virtual_server(engine, **timing):
    return VirtualServer(engine, Timing(**timing), 0)


def learner_of(core):
    (group,) = core.groups.values()
    return group.learner


class Rig:
    def __init__(self, bundle, engine=None, port=None, server=None, name="device", **settings):
        self.server = server or (engine and virtual_server(engine))
        self._virtual = VirtualDevice(
            name, bundle, Settings(**settings), port or self.server, Timing()
        )
        self.device = self._virtual.device

    @property
    def learner(self):
        return learner_of(self.server.core)

    @property
    def decisions(self):
        return self.device._decision_log.decisions

    def show(self, shots, camera=""):
        return [self._virtual.show(image, camera) for image, _ in shots]

    def accuracy(self, shots):
        return accuracy([answer.class_index for answer in self.show(shots)], shots)


class Mailbox(Offline):
    """A port whose other end is the test."""

    def __init__(self):
        super().__init__()
        self.sent, self.inbox = [], []

    def has_credit(self):
        return True

    def send(self, message):
        self.sent.append(message)

    def receive(self):
        inbox, self.inbox = self.inbox, []
        return inbox

    def of(self, kind):
        return [message for message in self.sent if isinstance(message, kind)]


def accuracy(answers, shots):
    return np.mean([answer == label for answer, (_, label) in zip(answers, shots, strict=True)])


def pixels_of(bundle, shots):
    return np.stack([bundle.manifest.preprocessing.frame(image).pixels for image, _ in shots])


def condition_of(bundle, shots):
    return Condition.of(np.array([pixel_measures(pixels) for pixels in pixels_of(bundle, shots)]))


def collapsed_theta(bundle):
    """The last layer ignores its input, so that every frame gets the same answer."""
    theta, last = bundle.source_theta.copy(), bundle.layout.layers[-1].shape[0]
    theta[len(theta) // 2 - last : len(theta) // 2] = 0
    theta[-last:] = 20
    return theta


def spoil(tracks, bundle):
    """Collapse a learner's models from inside."""
    for track in tracks:
        theta = track.state.theta.new_tensor(collapsed_theta(bundle))
        track.state = replace(track.state, theta=theta)


def wait_for(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.002)
    return result


def show_until(client, shots, condition, timeout_s=60):
    """Show a client frames, over and over, until an answer meets the condition."""
    images = itertools.cycle(image for image, _ in shots)

    def attempt():
        answer = client.predict(next(images))
        return condition(answer) and answer

    return wait_for(attempt, timeout_s)


def call(*arguments, **options):
    words = list(map(str, arguments))
    return subprocess.run(words, capture_output=True, text=True, timeout=200, **options)


def command(name, *arguments, **options):
    return call(Path(sys.executable).with_name(f"edgetta-{name}"), *arguments, **options)


def operate(address, *arguments):
    """One of the operator's commands, and what it prints with --json."""
    done = command("cloud", *arguments, "--server", address, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
