"""An agent's counters as Prometheus metrics. This needs the package prometheus_client."""

from __future__ import annotations

import weakref
from collections.abc import Iterator

from prometheus_client import Metric, registry

from ._agent import Agent, Counter
from ._errors import Closed

_GAUGES = {"registered_bytes", "pinned_bytes", "pinned_gpu_bytes"}
_LABELS = ("peer_id", "peer", "link", "device", "operation", "role", "method", "cause")
_NO_BOUND = 2**64 - 1


class Collector(registry.Collector):
    """Reads the agents' counters at each scrape: REGISTRY.register(Collector(agent)).

    It reports each agent's totals as xfer_NAME, and its links as xfer_link_NAME. With peers, it also reports
    each peer as xfer_by_peer_NAME, which makes many more series. It does not keep an agent open.
    """

    def __init__(self, *agents: Agent, peers: bool = False) -> None:
        self._agents = [weakref.ref(agent) for agent in agents]
        self._peers = peers

    def _counters(self) -> Iterator[tuple[str, Counter]]:
        for reference in self._agents:
            try:
                if agent := reference():
                    yield from ((agent.name, counter) for counter in agent.counters())
            except Closed:
                continue

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}

        def add(name: str, kind: str, suffix: str, labels: dict[str, str], value: float) -> None:
            family = families.setdefault(name, Metric(name, "See xfer_list_counters(3).", kind))
            family.add_sample(name + suffix, labels, value)

        for agent, counter in self._counters():
            of_peer = counter.peer_id and not counter.link
            if of_peer and not self._peers:
                continue
            prefix = "xfer_by_peer_" if of_peer else "xfer_"
            labels = {"agent": agent} | {
                key: str(value) for key in _LABELS if (value := getattr(counter, key))
            }
            latency = prefix + "latency_seconds"
            if counter.name == "latency_ns_sum":
                add(latency, "histogram", "_sum", labels, counter.value / 1e9)
            elif counter.name == "latency_ns_bucket" and counter.below_ns == _NO_BOUND:
                add(latency, "histogram", "_bucket", labels | {"le": "+Inf"}, counter.value)
                add(latency, "histogram", "_count", labels, counter.value)
            elif counter.name == "latency_ns_bucket":
                add(
                    latency,
                    "histogram",
                    "_bucket",
                    labels | {"le": repr(counter.below_ns / 1e9)},
                    counter.value,
                )
            elif counter.name in _GAUGES:
                add(prefix + counter.name, "gauge", "", labels, counter.value)
            else:
                add(prefix + counter.name, "counter", "_total", labels, counter.value)
        return iter(families.values())
