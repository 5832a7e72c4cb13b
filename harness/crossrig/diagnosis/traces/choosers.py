"""Moves the blame from the statement at which two runs first differ to the one that chose so.

Forcing a value shows that a difference matters. It cannot show which statement along that value's
way is the one to mend, since the same experiment succeeds at each. These rules decide that:

1. Code that promises to follow the byte order, and does not, is the fault: see `idle_swaps` too.
2. A helper that did just what it was told is not the fault. Its caller chose it.
3. A type that cannot hold its number is the fault, and not the statement that later reads it.
4. A test is not the fault for what the library made, or for the types of the library's parameters.
5. A macro is the fault, and not its use, where its text shows that: see `macros`.

Where two statements fit equally well, the origin gets a `rival`, and neither is named.
"""

import re
from collections.abc import Sequence

from crossrig.diagnosis.traces import (
    conditionals,
    conversions,
    declarations,
    helpers,
    idle_swaps,
    macros,
    origins,
    plain_chars,
    representations,
)
from crossrig.diagnosis.traces.alignment import Match, Run
from crossrig.diagnosis.traces.origins import How, Origin
from crossrig.diagnosis.traces.pointers import cast_behind, casts_a_pointer, source_of
from crossrig.diagnosis.traces.representations import is_reversed_between_runs
from crossrig.diagnosis.traces.trace import Trace
from crossrig.toolchain.rewriting.sites import POINTER, SiteKind

_TAKES_A_LIST = re.compile(r"(__isoc\d+_)?v\w*(printf|scanf)")
_ASKS_THE_ORDER = re.compile(r"(?i)endian|(is|host|cpu)_?(little|big|[lb]e$)")
_CAST = re.compile(r"\((\w+ )*(long|\w*size_t|u?intptr_t)\)|static_cast")
_EVENTS_AROUND = 60
_OF_ONE_STATEMENT = How.COMPUTED, How.OTHER_BYTES, How.BYTES_AS_NUMBER, How.NUMBER_AS_BYTES


def chosen(origin: Origin, wrong: Run, way: Sequence[int]) -> Origin:
    """`way` has the wrong run's events from the origin to where the search began."""
    if origin.run is wrong and origin.how in _OF_ONE_STATEMENT:
        declared = declarations.to_a_bit_field(origin) or declarations.to_a_misnamed_type(origin)
        if declared:
            return declared
    if origin.how in (How.BYTES_AS_NUMBER, How.NUMBER_AS_BYTES):
        origin = (
            _broken_promise(origin)
            or idle_swaps.to_an_idle_swap(origin)
            or _forgotten_field(origin)
            or representations.out_of_a_conversion_in_place(origin)
            or representations.given_to_the_library(origin)
            or _out_of_a_raw_helper(origin)
        )
    elif origin.how == How.LIBRARY:
        origin = _to_the_format(origin)
    elif origin.how == How.OWN_CODE:
        origin = _into_a_broken_swap(origin, wrong) or _out_of_a_swap(origin, wrong)
    elif origin.how == How.COMPUTED:
        origin = _narrow_parameter(origin) or plain_chars.to_the_declaration(origin)
    origin = representations.kept_in_network_order(origin, wrong, way) or origin
    if origin.run.trace.is_test(origin.blamed):
        origin = _out_of_a_test(origin)
    return macros.into_a_macro(origin, wrong) or origin


def _broken_promise(origin: Origin) -> Origin | None:
    run, trace = origin.run, origin.run.trace
    ends = [each for each in (origin.shown, origin.writer) if each is not None]
    numbers = {trace.values[each] for each in ends if trace.size(each) > 1}
    start = max(origin.blamed - _EVENTS_AROUND, 0)
    for frame in range(start, min(origin.blamed + _EVENTS_AROUND, len(trace))):
        is_a_call = trace.kind(frame) == SiteKind.ENTER and trace.is_users(frame)
        if is_a_call and (_tells_one_order(run, frame) or _converts_wrongly(run, frame, numbers)):
            end = trace.end_of(frame)
            return Origin(How.IGNORES_ORDER, run, origins.returning_statement(trace, end), end)
    site = trace.site(origin.blamed)
    line = conditionals.byte_order_test_above(site.file, site.line)
    if line is None or run.partner(origin.blamed) is None:
        return None
    is_local = line > trace.site(trace.frame_of[origin.blamed]).line
    return origin._replace(how=How.SAME_SIDE, declaration=(site.file, line), is_local=is_local)


def _tells_one_order(run: Run, frame: int) -> bool:
    """True for is_big_endian(), if two CPUs of different orders get one answer from it."""
    trace, end = run.trace, run.trace.end_of(frame)
    if trace.kind(frame - 1) != SiteKind.CALL or trace.arguments(frame - 1):
        return False
    is_a_probe = _ASKS_THE_ORDER.search(trace.function(frame)) is not None
    return is_a_probe and trace.kind(end) == SiteKind.RETURN and run.match(end) == Match.SAME


def _converts_wrongly(run: Run, frame: int, numbers: set[int]) -> bool:
    """True for from_le32(), if it gets or gives one of these and does not swap on just one CPU."""
    trace, partner = run.trace, run.partner(frame)
    values = helpers.argument_and_result(trace, frame)
    if partner is None or not (values and numbers.intersection(values)):
        return False
    if not helpers.names_an_order(trace.function(frame)):
        return False
    is_symmetric = helpers.is_reversed(values[0], values[0], trace.size(trace.end_of(frame)))
    is_a_conversion = helpers.is_a_conversion(run.other.trace, partner) and not is_symmetric
    return is_a_conversion and not helpers.converts_soundly(run, frame)


def _forgotten_field(origin: Origin) -> Origin | None:
    """A struct goes out as bytes, and the fields beside this one were converted for that."""
    run, trace, store = origin.run, origin.run.trace, origin.writer
    if origin.how != How.NUMBER_AS_BYTES or store is None or trace.kind(store) != SiteKind.STORE:
        return None
    if origin.mover is None:
        return None
    beside = conversions.stores_beside(run, trace.addresses[store], trace.size(store), origin.mover)
    for other in beside:
        offset = trace.addresses[other] - trace.addresses[origin.mover - 1]
        is_copied_too = 0 <= offset < trace.size(origin.mover)
        is_a_field = is_copied_too or "local" not in trace.site(other).notes
        is_in_place = conversions.swaps_in_place(run, other)
        if not is_a_field or not (is_in_place or is_reversed_between_runs(run, other)):
            continue
        if trace.frame_of[other] == trace.frame_of[store]:
            return origin._replace(blamed=store)
        if is_in_place:
            return conversions.left_out(run, origin.blamed, other)
    return None


def _out_of_a_raw_helper(origin: Origin) -> Origin:
    """Beside a read_le32(), a read32() is meant to be raw. Alone, it is meant to be portable."""
    trace = origin.run.trace
    frame = trace.frame_of[origin.blamed]
    bits = helpers.raw_access_bits(trace, frame)
    if not bits:
        return origin
    files = {trace.site(frame).file, trace.site(frame - 1).file}
    widths = helpers.widths_with_an_order(trace.function(frame), files, bits)
    if not widths or trace.is_test(frame - 1):
        return origin
    if bits in widths:
        return origin._replace(blamed=frame - 1)
    return origin._replace(rival=frame - 1)


def _to_the_format(origin: Origin) -> Origin:
    """Out of the wrappers of vsnprintf, to the call that put the format and its values together."""
    trace, blamed = origin.run.trace, origin.blamed
    if not _TAKES_A_LIST.fullmatch(trace.site(blamed).name):
        return origin
    text = trace.values[trace.arguments(blamed)[-2]]
    while (call := helpers.call_of(trace, blamed)) is not None:
        if text not in (trace.values[each] for each in trace.arguments(call)):
            break
        blamed = call
    return origin._replace(blamed=blamed)


def _into_a_broken_swap(origin: Origin, wrong: Run) -> Origin | None:
    """Whatever its name, a function fails to swap if a swap of its argument would be right."""
    if not conversions.fails_to_swap(origin, wrong):
        return None
    trace, blamed = wrong.trace, origin.blamed
    events = trace.on_its_line(blamed)
    while calls := [each for each in events if _changes_a_number(trace, each)]:
        blamed = origins.returning_statement(trace, calls[0] - 1)
        events = trace.earlier_in_frame(calls[0] - 1)
    return None if blamed == origin.blamed else origin._replace(blamed=blamed)


def _changes_a_number(trace: Trace, result: int) -> bool:
    """True for the result of a user's function of one number, which is no sound conversion."""
    if trace.kind(result) != SiteKind.RESULT or not trace.is_traced_result(result):
        return False
    frame = trace.frame_of[result - 1]
    has_one_number = helpers.argument_and_result(trace, frame) is not None
    return has_one_number and trace.is_users(frame) and not helpers.is_a_conversion(trace, frame)


def _out_of_a_swap(origin: Origin, wrong: Run) -> Origin:
    """A function that rightly swaps what it is pointed to does not know if that needs it."""
    trace, blamed = origin.run.trace, origin.blamed
    if origin.shown is None or not is_reversed_between_runs(wrong, origin.shown):
        return origin
    given = helpers.swapped_place(trace, trace.frame_of[blamed])
    while given and helpers.swapped_place(trace, frame := trace.frame_of[blamed]) == given:
        if trace.is_test(frame - 1):
            break
        blamed = frame - 1
    return origin._replace(blamed=blamed)


def _out_of_a_test(origin: Origin) -> Origin:
    run, trace, blamed = origin.run, origin.run.trace, origin.blamed
    if origin.rival is not None and origin.how == How.COMPUTED:
        return origin
    if origin.how == How.COMPUTED:
        if any(run.match(each) == Match.DIFFERS for each in trace.inputs(blamed)):
            return origin._replace(rival=blamed)  # It only checks a value that differs.
        callee = _callee_of(trace, blamed)  # Such an argument as LONG_MAX is meant to differ.
        return origin._replace(rival=callee)
    if not origin.how.is_byte_order or _changes_the_type(run, blamed):
        return origin
    if origin.writer is not None and trace.is_library(origin.writer):
        return _out_of_a_raw_helper(
            origin._replace(blamed=origins.chooser_of(trace, origin.writer))
        )
    # The library takes the test's numbers as bytes. Only its documents say if it should.
    readers = (each for each in (origin.mover, origin.shown) if each is not None)
    return origin._replace(rival=next(filter(trace.is_library, readers), None))


def _changes_the_type(run: Run, event: int) -> bool:
    """True if the test itself copies between types or casts, and does not just call or read."""
    trace, site = run.trace, run.trace.site(event)
    if site.kind == SiteKind.LOAD:
        cast = cast_behind(trace, run.memory, event)
        is_from_a_number = "typed" in site.notes and "union" not in site.notes
        return is_from_a_number or (cast is not None and trace.is_test(cast))
    if site.kind == SiteKind.STORE:
        return casts_a_pointer(trace, event) or site.bits == POINTER
    return site.kind in (SiteKind.COPY, SiteKind.RESULT)


def _narrow_parameter(origin: Origin) -> Origin | None:
    """A call cuts its argument short. The caller should have checked it, with two exceptions.

    A test may pass what it likes. And a private function that widens the number again has no reason
    to take it narrow.
    """
    run, trace, argument = origin.run, origin.run.trace, origin.blamed
    callee, partner = _callee_of(trace, argument), run.partner(argument)
    if callee is None or partner is None:
        return None
    theirs = run.other.trace
    is_cut_short = run.has_the_same_low_half(argument)
    if not is_cut_short or trace.site(argument).bits >= theirs.site(partner).bits:
        return None
    if "computed" in trace.site(argument).notes and trace.site(argument).bits == _widest_input(
        trace, argument
    ):
        return None
    is_private = "static" in source_of(trace, callee) and _widens(trace, callee, argument)
    if trace.is_test(argument) or (is_private and not _CAST.search(source_of(trace, argument))):
        return origin._replace(how=How.PARAMETER, blamed=callee)
    return None


def _widest_input(trace: Trace, event: int) -> int:
    return max((trace.site(each).bits for each in trace.inputs(event)), default=0)


def _widens(trace: Trace, frame: int, argument: int) -> bool:
    for event in trace.rest_of_frame(frame)[:_EVENTS_AROUND].tolist():
        values = (trace.values[each] for each in trace.inputs(event))
        if "from i32 to i64" in trace.site(event).notes and trace.values[argument] in values:
            return True
    return False


def _callee_of(trace: Trace, argument: int) -> int | None:
    """The frame of the library's function that an ARGUMENT goes to."""
    if trace.kind(argument) != SiteKind.ARGUMENT:
        return None
    call = argument
    while trace.kind(call) == SiteKind.ARGUMENT:
        call += 1
    is_traced = trace.kind(call + 1) == SiteKind.ENTER and trace.is_library(call + 1)
    return call + 1 if is_traced else None
