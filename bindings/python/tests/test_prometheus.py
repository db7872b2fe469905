from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from support import PATIENCE

from xfer.prometheus import Collector


def test_a_scrape_parses_and_has_the_traffic(open_agent):
    odd_name = 'quote " and \\ slash'
    a, b = open_agent("a", providers="tcp"), open_agent(odd_name, providers="tcp")
    registry = CollectorRegistry()
    registry.register(Collector(a, b, peers=True))
    b.allocate(100, name="data")
    theirs = a.connect(b.address).region("data")
    for _ in range(3):
        theirs.get(bytearray(100)).wait(PATIENCE)

    def total(name, **labels):
        families = text_string_to_metric_families(generate_latest(registry).decode())
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    assert total("xfer_bytes_total", agent="a", operation="get", role="initiator") == 300
    assert total("xfer_by_peer_bytes_total", peer=odd_name, operation="get") == 300
    assert total("xfer_link_bytes_total", agent="a", device="lo") > 300
    assert total("xfer_latency_seconds_count") == total("xfer_latency_seconds_bucket", le="+Inf") == 3
    assert 0 < total("xfer_latency_seconds_sum") < PATIENCE
    assert total("xfer_bytes_total", agent=odd_name, role="owner") == 300
    b.close()
    assert total("xfer_bytes_total", agent=odd_name) == 0
