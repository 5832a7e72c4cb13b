from hypothesis import given, settings
from hypothesis import strategies as st

from crossrig_rpc.agent.ledger import Ledger, Stage


def test_priority_goes_first_and_then_order_of_arrival():
    ledger = Ledger(slots=1, heartbeat_timeout=10)
    for name, priority in [("a", 0), ("b", 5), ("c", 0), ("d", 5), ("e", -1)]:
        ledger.join(name, priority, now=0)
    order = ""
    while granted := ledger.grant(now=0):
        (claim,) = granted
        order += claim.holder
        ledger.end(claim, "done")
        assert not ledger.grant(now=0), "granted before the clean-up"
        ledger.cleaned(claim)
    assert order == "bdace"


def test_a_claim_is_silent_from_its_last_heartbeat():
    ledger = Ledger(slots=1, heartbeat_timeout=10)
    holder, waiter = ledger.join("holder", 0, now=0), ledger.join("waiter", 0, now=1)
    ledger.grant(now=1)
    holder.heard = 5
    assert ledger.next_deadline() == 11
    assert (ledger.silent(10.9), ledger.silent(11), ledger.silent(15)) == (
        [],
        [waiter],
        [waiter, holder],
    )


def test_maintenance_passes_the_queue_out_of_service_and_shares_with_nobody():
    ledger = Ledger(slots=2, heartbeat_timeout=10)
    ledger.drained = "drained"
    job, operator = ledger.join("job", 9, now=0), ledger.join("op", 0, now=0, maintenance=True)
    assert ledger.grant(now=0) == [operator]
    ledger.drained = None
    assert not ledger.grant(now=0)
    ledger.end(operator, "done")
    ledger.cleaned(operator)
    assert ledger.grant(now=0) == [job]


def test_an_idle_device_is_granted_only_once_it_is_seen_to_work():
    ledger = Ledger(slots=1, heartbeat_timeout=10)
    ledger.trusted_until = 2
    job = ledger.join("job", 0, now=3)
    assert not ledger.grant(now=3)
    ledger.checking, ledger.trusted_until = True, 5
    assert not ledger.grant(now=3)
    ledger.checking = False
    assert ledger.grant(now=3) == [job]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    slots=st.integers(1, 3),
    steps=st.lists(
        st.tuples(st.sampled_from(["join", "join", "end", "clean", "drain"]), st.integers(0, 5))
    ),
)
def test_no_history_overfills_the_device_or_idles_it(slots, steps):
    ledger, claims = Ledger(slots, heartbeat_timeout=10), []
    for step, number in steps:
        if step == "join":
            claims.append(ledger.join("", number, now=0))
        elif step == "drain":
            ledger.drained = "drained" if number % 2 else None
        elif claims and step == "end":
            ledger.end(claims[number % len(claims)], "done")
        elif cleaning := [c for c in claims if c.stage is Stage.CLEANING]:
            ledger.cleaned(cleaning[0])
        granted = ledger.grant(now=0)
        waiting = [c for c in claims if c.stage is Stage.WAITING]
        inside = sum(c.stage in (Stage.HELD, Stage.CLEANING) for c in claims)
        assert inside <= slots
        assert not granted if ledger.drained else (inside == slots or not waiting)
        assert all(
            (g.priority, -g.serial) > (w.priority, -w.serial) for g in granted for w in waiting
        )
