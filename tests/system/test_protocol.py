"""The rules on versions and resets, under lost, repeated and reordered messages, and crashes."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from edgetta_cloud.hosting.session import Session
from edgetta_cloud.learning.learner import Learner, Lesson
from edgetta_edge.adaptation.controller import Controller
from edgetta_edge.decision_log import DecisionLog
from edgetta_edge.settings import Settings
from edgetta_shared.model.runtime import Runtime
from edgetta_shared.protocol.messages import Alarm, Checkpoint, Hello, Moments, Sample, Snapshot
from edgetta_shared.protocol.wire import Wire
from edgetta_shared.state.store import Shelf
from support.rig import Mailbox, condition_of

DEVICES = 3
devices, places = st.integers(0, DEVICES - 1), st.integers(0, 50)


def test_the_protocol_keeps_its_promises(bundle, engine, noisy, tmp_path):
    wire, condition, runs = Wire(bundle), condition_of(bundle, noisy[:64]), itertools.count()

    class Fleet(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.folder, self.worker = tmp_path / str(next(runs)), ThreadPoolExecutor(1)
            self.ports = [Mailbox() for _ in range(DEVICES)]
            self.adapters = [self.boot(port, Checkpoint()) for port in self.ports]
            self.in_flight, self.stored, self.sessions = [], {}, {}
            self.held = [(0, 0)] * DEVICES
            self.issued = (0, 0)
            self.crash_server()
            for device in range(DEVICES):
                self.reconnect(device)

        def boot(self, port, checkpoint):
            controller = Controller(bundle, Settings(), Runtime(), port, self.worker, DecisionLog())
            controller.restore(checkpoint)
            return controller

        def hand_over(self, device, message):
            if isinstance(message, Lesson):
                if isinstance(message, Hello):
                    self.sessions[device] = Session(message)
                if reply := self.learner.handle(str(device), message):
                    self.in_flight.append((device, reply, "down"))
            for listener, session in self.sessions.items():
                session.ready = True
                while snapshot := session.next_snapshot(self.learner.checkpoint):
                    self.in_flight.append((listener, snapshot, "down"))
                    session.ready = True

        @rule()
        def crash_server(self):
            shelf = Shelf(self.folder, bundle, "group")

            def save(checkpoint):
                shelf.save(checkpoint)
                for each in checkpoint.snapshots:
                    content = wire.encode_snapshot(each)
                    assert self.stored.setdefault(each.version, content) == content

            self.learner = Learner(engine, "group", np.random.default_rng(0), shelf.claim(), save)
            self.sessions = {}

        @rule(device=devices)
        def crash_device(self, device):
            self.adapters[device] = self.boot(
                self.ports[device], self.adapters[device].checkpoint()
            )

        @rule(device=devices)
        def reconnect(self, device):
            self.hand_over(device, self.adapters[device].versions.hello("", str(device), "group"))

        @rule(device=devices, elsewhere=st.integers(0, 2), value=st.integers(1, 9))
        def send_moments(self, device, elsewhere, value):
            moments = replace(bundle.source_statistics, frames=16 * value)
            where = replace(condition, mean=condition.mean + elsewhere)
            generation = self.adapters[device].versions.generation
            self.in_flight.append((device, Moments(generation, where, moments), "up"))

        @rule(device=devices)
        def send_samples(self, device):
            for image, _ in noisy[: engine.method.fresh]:
                self.hand_over(
                    device, Sample(self.adapters[device].versions.generation, condition, image)
                )

        @rule(device=devices)
        def collapse(self, device):
            self.adapters[device].collapse("test")
            self.in_flight.append((device, self.ports[device].sent[-1], "up"))

        @rule()
        def fifty_alarms_cause_one_reset(self):
            generation = self.learner.checkpoint.generation
            for device in range(50):
                self.learner.handle(str(device), Alarm(generation, "test"))
            assert self.learner.checkpoint.generation == generation + 1

        @rule(place=places, fate=st.sampled_from(["arrives", "arrives", "repeats", "is lost"]))
        def carry(self, place, fate):
            if not self.in_flight:
                return
            device, message, way = self.in_flight[place := place % len(self.in_flight)]
            if fate != "repeats":
                del self.in_flight[place]
            if fate != "is lost" and way == "up":
                self.hand_over(device, message)
            elif fate != "is lost":
                if isinstance(message, Snapshot):
                    assert self.stored[message.version] == wire.encode_snapshot(message)
                self.ports[device].inbox.append(message)
                self.adapters[device].catch_up()

        @invariant()
        def nothing_goes_back(self):
            ours = self.learner.checkpoint
            assert ours.version >= self.issued[0] and ours.generation >= self.issued[1]
            self.issued = ours.version, ours.generation
            for device, controller in enumerate(self.adapters):
                versions, (version, generation) = controller.versions, self.held[device]
                assert version <= versions.version <= ours.version
                assert generation <= versions.generation <= ours.generation
                self.held[device] = versions.version, versions.generation
                for snapshot in controller.checkpoint().snapshots:
                    assert not versions.alarmed
                    assert self.stored[snapshot.version].generation == versions.generation

        def teardown(self):
            for _ in range(2):
                for device in range(DEVICES):
                    self.reconnect(device)
                while self.in_flight:
                    self.carry(0, "arrives")
            ours = self.learner.checkpoint
            for versions in (controller.versions for controller in self.adapters):
                assert versions.generation == ours.generation
                assert versions.overruled or (versions.version, versions.alarmed) == (
                    ours.version,
                    False,
                )
            self.worker.shutdown()

    run_state_machine_as_test(Fleet, settings=settings(max_examples=60, stateful_step_count=40))
