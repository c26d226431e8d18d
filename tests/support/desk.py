"""A server's core, with the test as its devices, its operator, its thread and its clock."""

from edgetta_cloud.hosting import commands
from edgetta_cloud.hosting.core import Core
from edgetta_cloud.hosting.limits import Limits
from edgetta_cloud.hosting.status import GroupKey
from edgetta_cloud.hosting.work import Job
from edgetta_shared.protocol.messages import Hello
from edgetta_sim.runners.virtual import Clock


class Desk:
    def __init__(self, engine, state, **limits):
        self._engine, self._state, self._limits = engine, state, Limits(**limits)
        self.clock, self.key = Clock(), GroupKey(engine.bundle.fingerprint, "Yard 1")
        self.crash()

    def crash(self):
        self.core = Core([self._engine], self._state, self._limits, clock=self.clock, seed=0)

    def restart(self):
        self.core.tidy(is_stopping=True)
        self.work()
        self.crash()

    def go_idle(self):
        self.wait(self._limits.idle_s + 1)
        assert self.group.learner is None

    def wait(self, seconds):
        self.clock.now_s += seconds
        self.core.tidy()
        self.work()

    @property
    def group(self):
        return self.core.known(self.key)

    @property
    def stored(self):
        return next(self.group.shelf.history())

    def status(self):
        return self.core.status(self.key)[0]

    def work(self):
        while self.work_once():
            pass

    def work_once(self):
        jobs = self.core.work.take()
        for job in jobs:
            job.run()
        self.core.finish(jobs)
        return bool(jobs)

    def join(self, device="device", **held):
        session = self.core.open(Hello(self.key.model, device, self.key.name, **held))
        self.work()
        return session

    def send(self, device, *messages):
        """On a stream of their own. Returns all that came back."""
        session = self.join(device)
        replies = self.core.replies(session)
        for message in messages:
            self.core.receive(session, message)
            self.work()
            replies += self.core.replies(session)
        self.core.close(session)
        return replies

    def command(self, action, version=0):
        def fail(error):
            raise error

        group = self.group
        job = Job(group, lambda: commands.carry_out(group, action, version, "me"), on_error=fail)
        self.core.work.add(job)
        self.work()
