"""A device's Prometheus metrics."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import get_args

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edgetta_edge.client import Client
from edgetta_edge.sources.base import Drops
from edgetta_shared.errors import EdgettaError
from edgetta_shared.protocol.messages import Serving
from edgetta_shared.protocol.transport import check_address, split_address


class _DeviceCollector(Collector):
    def __init__(self, client: Client, drops: Drops) -> None:
        self._client, self._drops = client, drops

    def collect(self) -> Iterator[Metric]:
        summary, now = self._client.summary(), self._client.diagnostics()
        for name, text, count in (
            ("frames", "Frames answered", summary.frames),
            ("dropped_frames", "Frames of a live source passed over", self._drops.frames),
            ("uploaded_frames", "Samples sent", summary.uploaded_frames),
            ("sent_bytes", "Bytes up", summary.bytes_up),
            ("received_bytes", "Bytes down", summary.bytes_down),
            ("updates", "Snapshots that went on to answer", summary.updates_applied),
            ("shifts", "Changes of condition", summary.shifts),
            ("resets", "Returns to the source after a collapse or a reset", summary.resets),
        ):
            yield CounterMetricFamily(f"edgetta_device_{name}", text, count)
        for name, text, value in (
            ("connected", "1 while the stream is open", self._client.connected),
            ("version", "The newest snapshot accepted", summary.version),
            ("entropy_nats", "EMA entropy of the answers; not an accuracy", now.ema_entropy),
            (
                "parameter_change",
                "Distance of the served model from the source",
                now.parameter_change,
            ),
        ):
            yield GaugeMetricFamily(f"edgetta_device_{name}", text, value)
        serving = GaugeMetricFamily(
            "edgetta_device_serving", "1 for what answers", labels=["model"]
        )
        for kind in get_args(Serving):
            serving.add_metric([kind], kind == now.serving)
        yield serving


@contextmanager
def serving_metrics(address: str, insecure: bool, client: Client, drops: Drops) -> Iterator[str]:
    """Serve the metrics within the block, and yield their URL."""
    check_address(address, insecure)
    host, port = split_address(address)
    registry = CollectorRegistry()
    registry.register(_DeviceCollector(client, drops))
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise EdgettaError(f"cannot serve metrics on {address}: {error.strerror}") from error
    with server:
        try:
            yield f"http://{address.rpartition(':')[0]}:{server.server_port}/metrics"
        finally:
            server.shutdown()
