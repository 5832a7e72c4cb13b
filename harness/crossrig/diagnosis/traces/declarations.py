"""Moves the blame from a statement to the declaration that gives it another meaning on each CPU."""

from crossrig.diagnosis.traces import conditionals
from crossrig.diagnosis.traces.origins import How, Origin


def to_a_bit_field(origin: Origin) -> Origin | None:
    """Every use of one is right. The order of the fields is what does not follow the CPU."""
    run, trace = origin.run, origin.run.trace
    if origin.shown is None or not run.orders_differ:
        return None
    partner, place = run.partner(origin.shown), trace.noted_place(origin.shown, "bit-field")
    if partner is None or place is None:
        return None
    is_shared = run.other.trace.noted_place(partner, "bit-field") == place
    if is_shared and (line := conditionals.byte_order_test_above(*place)):
        return origin._replace(how=How.SAME_SIDE, declaration=(place[0], line))
    return origin._replace(how=How.BIT_FIELD, declaration=place)


def to_a_misnamed_type(origin: Origin) -> Origin | None:
    """For a `uint32` that has 64 bits in the wrong run alone."""
    run, trace = origin.run, origin.run.trace
    ends = [each for each in (origin.blamed, origin.shown, origin.writer) if each is not None]
    for event in (*ends, *trace.inputs(origin.blamed)):
        partner, place = run.partner(event), trace.noted_place(event, "misnamed")
        if place and partner is not None and not run.other.trace.noted_place(partner, "misnamed"):
            return origin._replace(how=How.MISNAMED_TYPE, declaration=place)
    return None
