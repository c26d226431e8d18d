"""The rules on versions and resets, under cut links, stale snapshots, unloads and crashes."""

import itertools
from collections import deque
from dataclasses import replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from edgetta_edge.adaptation.membership import Membership
from edgetta_edge.checkpointer import Checkpointer
from edgetta_edge.decision_log import DecisionLog
from edgetta_edge.link.flow_control import FlowControl
from edgetta_shared.errors import UnavailableError
from edgetta_shared.protocol.messages import Alarm, Hello, Moments, Sample
from edgetta_shared.protocol.wire import Wire
from edgetta_shared.state.store import Shelf
from support.desk import Desk
from support.rig import condition_of

DEVICES = 3
devices = st.integers(0, DEVICES - 1)


class Device:
    """All of a device that speaks the protocol or stores its versions."""

    def __init__(self, bundle, folder):
        self.flow, shelf, ticks = FlowControl(bundle), Shelf(folder, bundle, "g"), itertools.count()
        stored = shelf.claim()
        self.port = Checkpointer(self.flow, shelf, lambda: self.own.checkpoint(), ticks.__next__)
        self.own = Membership(self.port, DecisionLog(), stored)
        self.session, self.coming = None, deque()

    def take(self, down):
        self.flow.take(down)
        self.own.take_news()
        self.port.wait()
        self.own.take_news()


def test_the_protocol_keeps_its_promises(bundle, engine, noisy, tmp_path):
    wire, condition, runs = Wire(bundle), condition_of(bundle, noisy[:64]), itertools.count()
    reached = set()

    class Fleet(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.folder = tmp_path / str(next(runs))
            self.desk = Desk(engine, self.folder / "server")
            self.devices = [Device(bundle, self.folder / str(n)) for n in range(DEVICES)]
            self.sent, self.held, self.issued = {}, [(0, 0)] * DEVICES, (0, 0)
            self.everyone_reconnects()

        def everyone_reconnects(self):
            for device in range(DEVICES):
                self.reconnect(device)
                self.carry_up(device)

        @rule(how=st.sampled_from(["crash", "restart"]))
        def stop_server(self, how):
            getattr(self.desk, how)()
            for each in self.devices:
                each.session = None
            self.everyone_reconnects()
            self.work(all_of_it=True)

        @rule(device=devices)
        def crash_device(self, device):
            session = self.devices[device].session
            self.devices[device] = Device(bundle, self.folder / str(device))
            self.devices[device].session = session
            self.reconnect(device)

        @rule(device=devices)
        def reconnect(self, device):
            """What was on its way is lost."""
            each, key = self.devices[device], self.desk.key
            if each.session:
                self.desk.core.close(each.session)
            each.session, each.coming = None, deque()
            each.flow.begin(lambda: each.own.versions.hello(key.model, str(device), key.name))

        @rule(device=devices, elsewhere=st.integers(0, 2), value=st.integers(1, 9))
        def send_moments(self, device, elsewhere, value):
            moments = replace(bundle.source_statistics, frames=16 * value)
            where = replace(condition, mean=condition.mean + elsewhere)
            own = self.devices[device].own
            own.port.send(Moments(own.versions.generation, where, moments))

        @rule(device=devices)
        def send_samples(self, device):
            own = self.devices[device].own
            for image, _ in noisy[: engine.method.fresh]:
                own.port.send(Sample(own.versions.generation, condition, image))
            self.carry_up(device)

        @rule(device=devices)
        def collapse(self, device):
            self.devices[device].own.raise_alarm("test")

        @rule(action=st.sampled_from(["freeze", "resume", "reset"]))
        def command(self, action):
            self.desk.command(action)

        @rule()
        def fifty_alarms_cause_one_reset(self):
            self.desk.command("resume")
            generation = self.desk.status().generation
            for device in range(50):
                self.desk.send(f"other {device}", Alarm(generation, "test"))
            assert self.desk.status().generation == generation + 1

        @rule()
        def time_passes(self):
            self.desk.work()
            for _ in range(2):
                self.work(all_of_it=False)
                self.desk.wait(170)

        @rule(device=devices)
        def carry_up(self, device):
            each = self.devices[device]
            while up := each.flow.next_up():
                if isinstance(message := wire.decode_up(up), Hello):
                    each.session = self.desk.core.open(message)
                else:
                    self.desk.core.receive(each.session, message)

        @rule(all_of_it=st.booleans())
        def work(self, all_of_it):
            self.desk.work() if all_of_it else self.desk.work_once()
            for device, each in enumerate(self.devices):
                try:
                    replies = each.session and self.desk.core.replies(each.session)
                except UnavailableError:
                    self.reconnect(device)
                    continue
                for down in map(wire.encode_down, replies or ()):
                    each.coming.append(down)
                    if down.HasField("snapshot"):
                        assert self.sent.setdefault(down.snapshot.version, down) == down
                        assert self.desk.stored.version >= down.snapshot.version

        @rule(device=devices, count=st.integers(1, 4))
        def carry_down(self, device, count):
            each = self.devices[device]
            for _ in range(min(count, len(each.coming))):
                each.take(each.coming.popleft())

        @rule()
        def everything_arrives(self):
            for device in range(DEVICES):
                self.carry_up(device)
            self.work(all_of_it=True)
            for device in range(DEVICES):
                self.carry_down(device, 100)

        @rule(device=devices, place=st.integers(0, 50))
        def an_old_snapshot_comes_again(self, device, place):
            each = self.devices[device]
            if old := [down for key, down in self.sent.items() if key <= each.own.versions.version]:
                each.take(old[place % len(old)])

        @invariant()
        def nothing_goes_back(self):
            ours = self.desk.status()
            assert ours.version >= self.issued[0] and ours.generation >= self.issued[1]
            self.issued = ours.version, ours.generation
            for device, each in enumerate(self.devices):
                now, (version, generation) = each.own.versions, self.held[device]
                assert version <= now.version <= ours.version
                assert generation <= now.generation <= ours.generation
                self.held[device] = now.version, now.generation
                for snapshot in each.own.checkpoint().learned.snapshots:
                    reached.add("later generation" if now.generation else "first generation")
                    assert not now.alarmed
                    assert self.sent[snapshot.version].snapshot.generation == now.generation

        def teardown(self):
            """Once the faults end, every device gets the newest version, and learning goes on."""
            self.desk.command("resume")
            for _ in range(2):
                self.everyone_reconnects()
                for _ in range(6):
                    self.everything_arrives()
            before = self.desk.status().version
            self.send_moments(0, elsewhere=3, value=1)
            for _ in range(2):
                self.everything_arrives()
            self.nothing_goes_back()
            ours = self.desk.status()
            assert ours.version == before + 1
            for held in (each.own.versions for each in self.devices):
                assert held.generation == ours.generation
                assert held.overruled or (held.version, held.alarmed) == (ours.version, False)

    run_state_machine_as_test(Fleet, settings=settings(max_examples=60, stateful_step_count=40))
    assert reached == {"first generation", "later generation"}
