"""Prometheus metrics. They are counts only: no holder, token or file name."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from crossrig_devices.user_files import trying_to
from crossrig_rpc.addresses import join_address, split_address
from crossrig_rpc.agent.service import Service

# Metric -> the journal's count, and help
_COUNTERS = {
    "leases_granted": ("lease_granted", "Leases granted."),
    "heartbeats_missed": ("heartbeat_missed", "Holders and waiters dropped for silence."),
    "runs": ("run_started", "Executables started."),
    "calls": ("calls", "Calls passed to runners."),
    "runner_deaths": ("runner_died", "Runners that hung, exited or were killed."),
    "upload_bytes": ("bytes_received", "Bytes of files received."),
    "evictions": ("file_evicted", "Files evicted from the store."),
    "corrupted_files": ("file_corrupted", "Stored files found damaged, and dropped."),
    "device_failures": ("device_failed", "Failures of the link or the device."),
    "health_checks": ("health_checks", "Checks of an idle device."),
    "health_checks_failed": ("check_failed", "Checks of an idle device that failed."),
    "device_resets": ("device_reset", "Times the device was reset to recover it."),
    "quarantines": ("quarantined", "Times the device was quarantined."),
    "tokens_refused": ("token_refused", "Calls with a missing or wrong token."),
    "calls_forbidden": ("call_forbidden", "Calls that the caller's role does not allow."),
}


class _AgentCollector(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        counts, store = self._service.journal.counts(), self._service.store
        for name, (count, text) in _COUNTERS.items():
            yield CounterMetricFamily(f"crossrig_{name}", text, counts[count])
        found = self._service.description()
        gauges = {
            "slots": ("Leases that may be held at once.", found.slots),
            "leases": ("Leases held now.", len(found.holders)),
            "queue_length": ("Clients waiting now.", found.waiting),
            "longest_wait_seconds": (
                "How long the oldest waiter has waited.",
                max((claim.seconds for claim in found.queue), default=0),
            ),
            "store_bytes": ("Size of the store.", store.used),
            "store_quota_bytes": ("Quota of the store.", store.quota),
        }
        for name, (text, value) in gauges.items():
            yield GaugeMetricFamily(f"crossrig_{name}", text, value)
        state = GaugeMetricFamily("crossrig_state", "1 for the device's state.", labels=["state"])
        for name in ("ready", "draining", "quarantined"):
            state.add_metric([name], found.state == getattr(found, name.upper()))
        yield state


def serve_metrics(service: Service, listen: str) -> tuple[str, Callable[[], None]]:
    """Returns the address, and a function that stops the server."""
    registry = CollectorRegistry()
    registry.register(_AgentCollector(service))
    ProcessCollector(registry=registry)
    host, port = split_address(listen, 9357)
    with trying_to(f"serve metrics on {listen}"):
        server, _ = start_http_server(port, host, registry)
    return join_address(host, server.server_port), server.shutdown
