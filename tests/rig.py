"""A device and a learner, joined on the virtual clock, for tests to drive frame by frame."""

import itertools
import time
from dataclasses import replace

import numpy as np

from edgetta_cloud.learner import Learner
from edgetta_edge.device import Device
from edgetta_edge.port import Offline
from edgetta_edge.records import Settings
from edgetta_shared.condition import Condition, signature
from edgetta_sim.arms import Timing
from edgetta_sim.virtual import Clock, VirtualLink, VirtualWorker


class Rig:
    def __init__(self, bundle, engine=None, port=None, checkpoint=None, timing=None, **settings):
        self.bundle, self.clock = bundle, Clock()
        timing = timing or Timing()
        self.worker = VirtualWorker(self.clock, timing)
        self.learner = engine and Learner(engine, "group", np.random.default_rng(0))
        if engine:
            port = VirtualLink(self.clock, timing, bundle, self.learner)
        self.device = Device(
            bundle, Settings(**settings), port or Offline(), self.worker, checkpoint
        )

    def show(self, shots):
        answers = []
        for image, _ in shots:
            self.clock.now_s += 1 / 30
            self.worker.tick()
            answers.append(self.device.predict(self.bundle.manifest.preprocessing.frame(image)))
        return answers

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
    return Condition.of(np.array([signature(pixels) for pixels in pixels_of(bundle, shots)]))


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
