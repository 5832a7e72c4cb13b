import pytest

from benchmarks.lab_chaos import measure
from benchmarks.lease_history import Span, overlaps

pytestmark = pytest.mark.slow


def test_no_device_has_two_holders_and_no_lease_leaks():
    size = (
        "--agents 4 --clients 5 --hot 2 --leases 300 --faults 7 --heartbeat-timeout 3 --limit 600"
    )
    result = measure([*size.split(), "--hub"])
    assert result["leases"] >= 300
    assert 0 < result["through the hub"] < result["leases"]
    assert len(result["faults"]) == 5
    assert (result["two holders"], result["leaked"]) == (0, 0)


def test_the_check_sees_an_agent_that_admits_two():
    size = "--agents 1 --clients 2 --hot 1 --leases 300 --faults 0 --slots 2 --limit 600"
    assert measure(size.split())["two holders"] > 0


def test_a_long_span_is_compared_with_all_that_it_covers():
    long, first, second = Span("d", 0, 9, 1), Span("d", 1, 2, 2), Span("d", 3, 4, 3)
    assert overlaps([second, Span("e", 0, 9, 4), first, long]) == [(long, first), (long, second)]
