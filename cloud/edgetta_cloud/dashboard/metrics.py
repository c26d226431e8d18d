"""A server's Prometheus metrics."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edgetta_cloud.hosting.status import GroupStatus, Status

_Reading = tuple[str, str, Callable[[GroupStatus], float | None]]

_COUNTERS: tuple[_Reading, ...] = (
    ("uploads", "Samples and moments taken in", lambda group: group.uploads),
    ("received_bytes", "Bytes up", lambda group: group.now.bytes_up),
    ("sent_bytes", "Bytes down", lambda group: group.now.bytes_down),
)
_GAUGES: tuple[_Reading, ...] = (
    ("devices", "Devices connected", lambda group: sum(d.streams > 0 for d in group.devices)),
    ("version", "The newest snapshot", lambda group: group.version),
    ("generation", "It rises with each reset or rollback", lambda group: group.generation),
    ("frozen", "1 while an operator has stopped the learning", lambda group: group.frozen),
    ("waiting_uploads", "Uploads that wait for the learner", lambda group: group.waiting_uploads),
    ("entropy_nats", "The devices' EMA entropy; not an accuracy", lambda group: group.now.entropy),
    ("gate", "R at the newest snapshot", lambda group: group.now.gate),
    ("parameter_change", "Its distance from the source", lambda group: group.now.parameter_change),
)


class _FleetCollector(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status
        for name, text, total in (
            ("groups", "Groups connected or stored", len(status.groups)),
            ("memory_bytes", "Of the front end and the learners", status.memory_bytes),
            ("unreachable_learners", "Ray actors that do not answer", status.unreachable_learners),
        ):
            yield GaugeMetricFamily(f"edgetta_server_{name}", text, total)
        for kind, readings in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for name, text, read in readings:
                family = kind(f"edgetta_group_{name}", text, labels=["group"])
                for group in status.groups:
                    if (value := read(group)) is not None:
                        family.add_metric([group.name], value)
                yield family


def exposition(status: Status) -> bytes:
    registry = CollectorRegistry()
    registry.register(_FleetCollector(status))
    ProcessCollector(registry=registry)
    return generate_latest(registry)
