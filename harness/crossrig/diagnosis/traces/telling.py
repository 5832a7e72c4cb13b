"""Puts an origin in words: its line, the values that differ there, and the cause that they show."""

import re
from typing import NamedTuple

from crossrig.core.text import listed
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.traces import conversions, macros
from crossrig.diagnosis.traces.aliasing import Pun, type_of
from crossrig.diagnosis.traces.alignment import Run, as_float
from crossrig.diagnosis.traces.origins import How, Macro, Origin
from crossrig.diagnosis.traces.own_code import both_run_its_line, start_of
from crossrig.diagnosis.traces.pointers import source_of
from crossrig.diagnosis.traces.trace import Trace, plain_name, signed
from crossrig.toolchain.rewriting.sites import POINTER, SiteKind

_MOST_INNER_MACROS = 3
_LEADS_HERE = "The trace leads back to it from the failure"
"""That failure may be an assertion's, with no wrong value."""


class Statement(NamedTuple):
    file: str
    line: int
    function: str
    evidence: str
    cause: Cause | None = None
    may_be_undefined: bool = False
    doubt: str = ""
    """If it is not empty, it says why this line must not be named."""
    own_codes_cure: str = ""
    """For code that only one run has, the experiment in which the other's result cured it."""


def statement_of(origin: Origin, wrong: Run) -> Statement | None:
    """None if it lies outside the user's code, with no call from there."""
    trace = origin.run.trace
    blamed = next(filter(trace.is_users, trace.with_callers(origin.blamed)), None)
    if blamed is None:
        return None
    site, function = trace.site(blamed), plain_name(trace.function(blamed))
    undefined = origin.how == How.COMPUTED and "may be undefined" in trace.site(origin.blamed).notes
    evidence, cause = _evidence(origin, wrong), _cause(origin)
    file, line = origin.declaration or (site.file, site.line)
    if origin.declaration and not origin.is_local:
        function = ""
    if origin.macro:
        function, file, line = origin.macro[:3]
        user = plain_name(trace.function(blamed))
        evidence += f" The macro is used at {place_of(trace, blamed)}, in {user}."
    elif blamed == origin.blamed == origin.shown and not origin.declaration:
        evidence += _definitions(macros.holding(trace, blamed))
    return Statement(file, line, function, evidence, cause, undefined, _doubt(origin, blamed))


def _definitions(used: list[Macro]) -> str:
    """Whether the macro or its use is to be mended is not known, so both are told."""
    places = [f"`{each.name}` ({each.file.rpartition('/')[2]}:{each.line})" for each in used]
    if not places:
        return ""
    inner = f", which uses {listed(places[1:], _MOST_INNER_MACROS)}" if places[1:] else ""
    return f" The expression lies within the macro {places[0]}{inner}."


def _doubt(origin: Origin, blamed: int) -> str:
    trace, rival = origin.run.trace, origin.rival
    if rival is None:
        return ""
    if rival == origin.blamed:
        return f"the test sees a wrong value at {place_of(trace, rival)}, and its source is unclear"
    first, second = (
        f"{place_of(trace, each)} (in {plain_name(trace.function(each))})"
        for each in (blamed, rival)
    )
    return f"the wrong value passes {first} and {second}, and they cannot tell which is at fault"


def statement_of_pun(trace: Trace, pun: Pun) -> Statement:
    site, store, load = (trace.site(event) for event in pun)
    evidence = (
        f"This casts a pointer to another type. Line {store.line} writes a "
        f"{type_of(trace, pun.store)}, and line {load.line} reads the same bytes as a "
        f"{type_of(trace, pun.load)}. The optimiser takes those for two objects."
    )
    return Statement(site.file, site.line, plain_name(trace.function(pun.cast)), evidence)


def _evidence(origin: Origin, wrong: Run) -> str:
    run, trace = origin.run, origin.run.trace
    shown_in = wrong.trace if origin.how in (How.OWN_CODE, How.OWN_MACRO) else trace
    if origin.shown is not None and not _has_a_value(shown_in, origin.shown):
        origin = origin._replace(shown=None)
    if origin.how == How.OWN_CODE:
        return _of_own_code(origin, wrong)
    if origin.how == How.OWN_MACRO:
        return _of_own_macro(origin, wrong)
    if origin.how == How.UNINITIALISED:
        return f"This reads memory that nothing has set: {_values(origin)}."
    if origin.how == How.IGNORES_ORDER:
        name = plain_name(trace.function(origin.blamed))
        return f"`{name}` is there to follow the CPU's byte order, and does not: {_calls(origin)}."
    if origin.how == How.OTHER_PLACE:
        return f"Every input of this statement is the same, but {trace.name} writes elsewhere."
    if origin.how == How.VARIADIC:
        return _of_a_variadic_argument(origin)
    callee = _as_written(trace.site(origin.blamed).name)
    sentences = {
        How.COMPUTED: "Every input of this statement is the same on both.",
        How.LIBRARY: f"Both give `{callee}` the same arguments.",
        How.BYTES_AS_NUMBER: "The same bytes are taken as a number, in each CPU's own order.",
        How.NUMBER_AS_BYTES: "A number is taken as bytes, which lie in each CPU's own order.",
        How.COPIED: "This copies the wrong element to the output with its bytes as they are.",
        How.SKIPPED: "This test skips the code for one byte order, so a copy stays as it was.",
        How.NARROWED: "It is too large for the narrower of the two types.",
        How.CONVERTED: "This converts the byte order of a number that was the same on both.",
        How.LEFT_OUT: "This converts the byte order of the field beside it, but not its own.",
        How.SAME_SIDE: "Both builds take the same side of this test of the byte order.",
        How.OTHER_SIDE: "Both have one byte order, but this test takes one of them for the other.",
        How.PLAIN_CHAR: "It comes from this plain `char`, which has a sign on only one of them.",
        How.BIT_FIELD: "It is this bit-field, which lies at the other end of its unit on each.",
        How.MISNAMED_TYPE: "It has this type, whose width on one of them belies its name.",
        How.PARAMETER: "This function's parameter is too narrow for it on one of them.",
        How.OTHER_BYTES: "It reads other bytes, though no value that leads to them differs.",
    }
    if origin.shown is None:
        ending = _orders(run) if origin.how.is_byte_order else "What it writes differs"
        return f"{sentences[origin.how]} {ending}."
    values = _values(origin)
    if origin.declaration or origin.macro:
        values = f"at {place_of(trace, origin.shown)}, {values}"
    elif trace.site(origin.shown)[1:3] != trace.site(origin.blamed)[1:3]:
        values = f"at {_place(trace, origin.shown, origin.blamed)}, {values}"
    return f"{values[0].upper()}{values[1:]}. {sentences[origin.how]}"


def _of_a_variadic_argument(origin: Origin) -> str:
    trace, argument, load = origin.run.trace, origin.writer, origin.mover
    assert argument is not None
    assert load is not None
    return (
        f"On {trace.name}, argument {trace.site(argument).name} at {place_of(trace, argument)} has "
        f"{trace.size(argument)} bytes, and `va_arg` takes {trace.size(load)} at "
        f"{place_of(trace, load)}."
    )


def _has_a_value(trace: Trace, event: int) -> bool:
    return trace.site(event).bits != 0 or "vector" in trace.site(event).notes


def _orders(run: Run) -> str:
    sides = run.other.trace, run.trace
    return ", and ".join(f"{side.name} is {side.target.tags[0]}" for side in sides)


def _calls(origin: Origin) -> str:
    """What a function of one number, or of none, was given and gave back in each run."""
    assert origin.shown is not None
    run, texts = origin.run, []
    for side, end in ((run.other, run.partner(origin.shown)), (run, origin.shown)):
        if end is not None:
            trace = side.trace
            given = trace.arguments(trace.frame_of[end] - 1)
            source = "".join(f" for {trace.values[each]:#x}" for each in given)
            texts.append(f"{trace.values[end]:#x}{source} on {trace.name}")
    return f"it gives {', and '.join(texts)}"


def _of_own_code(origin: Origin, wrong: Run) -> str:
    run, trace, blamed = origin.run, origin.run.trace, origin.blamed
    if origin.parting is None:
        start = _place(trace, start_of(run, blamed), blamed)
        why = f"The two builds have different code from {start}"
    else:
        why = f"The runs part at a test of the CPU, at {_place(trace, origin.parting, blamed)}"
    told = f"Only {trace.name} runs this statement. {why}."
    if origin.parting is None and both_run_its_line(run, blamed):
        told = "The two builds compile this line to different code."
    elif origin.parting is None and run.other.trace.has_code_at(trace.site(blamed)):
        told = f"Only {trace.name} runs this statement. The builds have different code before it."
    if run.partner(blamed) is not None:
        told = f"Only {trace.name} swaps bytes in this call."
    if origin.parting == blamed:
        told = f"The runs part at this test of the CPU, and only {trace.name} runs the loop below."
    if origin.shown is None:
        lacks = _LEADS_HERE if run is wrong else "The other lacks its result"
        return f"{told} {lacks}."
    site = wrong.trace.site(origin.shown)
    is_beside = site.file == trace.site(blamed).file
    place = f"line {site.line}" if is_beside else place_of(wrong.trace, origin.shown)
    values = _values(origin._replace(run=wrong))
    return f"{told} Their values first differ at {place}, where {values}."


def _of_own_macro(origin: Origin, wrong: Run) -> str:
    told = f"{wrong.trace.name} has this definition, and {wrong.other.trace.name} has another."
    if origin.shown is None:
        return f"{told} {_LEADS_HERE}."
    place, values = place_of(wrong.trace, origin.shown), _values(origin._replace(run=wrong))
    return f"{told} Their values first differ at {place}, where {values}."


def _as_written(function: str) -> str:
    return re.sub(r"^__isoc\d+_", "", function)


def place_of(trace: Trace, event: int) -> str:
    site = trace.site(event)
    if not trace.is_users(event):
        return "the end of the call" if trace.kind(event) == SiteKind.RESULT else "a library's line"
    return f"{site.file.rpartition('/')[2]}:{site.line}"


def _place(trace: Trace, event: int, beside: int) -> str:
    site = trace.site(event)
    is_same_file = site.file == trace.site(beside).file
    return f"line {site.line}" if is_same_file else place_of(trace, event)


def _values(origin: Origin) -> str:
    """Such as "`count` is 1 on x86_64 and 16777216 on powerpc"."""
    run, event = origin.run, origin.shown
    assert event is not None
    partner = run.partner(event)
    assert partner is not None
    sides = (run.other, partner), (run, event)
    if run.trace.site(event).bits == POINTER and all(s.trace.values[e] for s, e in sides):
        steps = [(side.trace.name, _step(side.trace, each)) for side, each in sides]
        moves = " and ".join(f"{step} bytes on {name}" for name, step in steps)
        return f"{_subject(run.trace, event)} moves by {moves}"
    if "vector" in run.trace.site(event).notes:
        return f"{_subject(run.trace, event)} is another vector on each"
    is_signed = origin.how == How.NARROWED
    texts = [_value(side.trace, each, is_signed) for side, each in sides]
    if any(text.startswith("0x") for text in texts) or texts == ["nan", "nan"]:
        texts = [hex(side.trace.values[each]) for side, each in sides]
    values = f"{texts[0]} on {run.other.trace.name} and {texts[1]} on {run.trace.name}"
    is_a_part = origin.how == How.NUMBER_AS_BYTES and run.trace.kind(event) == SiteKind.LOAD
    return f"{'the part that is read' if is_a_part else _subject(run.trace, event)} is {values}"


def _step(trace: Trace, event: int) -> int:
    base = next(each for each in trace.inputs(event) if trace.site(each).bits == POINTER)
    return trace.values[event] - trace.values[base]


def _subject(trace: Trace, event: int) -> str:
    site, text = trace.site(event), source_of(trace, event)
    if site.kind == SiteKind.BRANCH:
        return "the condition"
    if site.kind == SiteKind.RETURN or site.name == "retval":
        return "the value that is returned"
    if site.kind == SiteKind.RESULT and site.name.startswith("_Z"):
        return "the call's result"
    if site.kind == SiteKind.RESULT:
        return f"the result of `{_as_written(site.name)}`" if site.name else "the call's result"
    if site.kind == SiteKind.ARGUMENT:
        return f"argument {site.name}"
    words = re.findall(r"\w+", text)
    names = [site.name, site.name.rstrip("0123456789")]
    if site.kind == SiteKind.VALUE and "bit-field" in site.notes:
        names = re.findall(r"^\w+", text[site.column - 1 :])
    name = next((each for each in names if each in words), "")
    is_through_pointer = any(
        trace.site(each).name == site.name for each in trace.address_inputs(event)
    )
    if name and not is_through_pointer:
        return f"`{name}`"
    verb = {SiteKind.LOAD: "read", SiteKind.STORE: "written"}.get(SiteKind(site.kind))
    if not verb:
        return "the length" if site.kind in (SiteKind.COPY, SiteKind.FILL) else "the value"
    return f"the value {verb} through `{name}`" if name else f"the value that is {verb}"


def _value(trace: Trace, event: int, is_signed: bool) -> str:
    site, value = trace.site(event), trace.values[event]
    if site.bits == POINTER:
        return "not NULL" if value else "NULL"
    if site.bits == 1:
        return "true" if value else "false"
    if "float" in site.notes:
        return f"{as_float(value, site.bits):.{9 if site.bits <= 32 else 17}g}"
    number = signed(value, site.bits)
    if number >= 0 or site.bits == 8:
        return str(value)
    is_signed = is_signed or bool({"signed", "sext byte"} & set(site.notes))
    return str(number) if is_signed else hex(value)


def _cause(origin: Origin) -> Cause | None:
    run, event = origin.run, origin.shown
    if origin.how.is_own_code or origin.how == How.OWN_MACRO:
        return None
    if origin.how in (How.NARROWED, How.PARAMETER, How.MISNAMED_TYPE):
        return causes.WORD_SIZE
    if origin.how == How.VARIADIC:
        return causes.VARIADIC
    if origin.how == How.PLAIN_CHAR:
        return causes.CHAR_SIGN
    ours, theirs = run.trace.target, run.other.trace.target
    partner = None if event is None else run.partner(event)
    if event is None or partner is None:
        return causes.BYTE_ORDER if origin.how.is_byte_order else None
    own, other = run.trace.site(event), run.other.trace.site(partner)
    if "bit-field" in own.notes and run.orders_differ:
        return causes.BIT_FIELDS
    if run.orders_differ and _is_of_another_width(origin):
        return causes.OTHER_WIDTH
    if origin.how.is_byte_order:
        return causes.BYTE_ORDER
    if origin.how != How.COMPUTED:
        return causes.UNINITIALISED if origin.how == How.UNINITIALISED else None
    unshared = set(own.notes) ^ set(other.notes)
    if unshared & {"sext byte", "zext byte"} and ours.signed_char != theirs.signed_char:
        return causes.CHAR_SIGN
    widths = (
        [side.trace.site(each).bits for each in (at, *side.trace.inputs(at))]
        for side, at in ((run, event), (run.other, partner))
    )
    has_other_widths = next(widths) != next(widths) or any("from i" in n for n in unshared)
    has_other_widths |= "sizeof" in source_of(run.trace, event)
    is_cut_short = run.has_the_same_low_half(event)
    is_only_trait = not run.orders_differ
    if has_other_widths and ours.pointer_bits != theirs.pointer_bits:
        return causes.WORD_SIZE if is_cut_short or is_only_trait else None
    return None


def _is_of_another_width(origin: Origin) -> bool:
    """True if a number is read from where one of another width was stored. No swap mends that."""
    run, trace, load = origin.run, origin.run.trace, origin.shown
    is_a_read = origin.how in (How.BYTES_AS_NUMBER, How.NUMBER_AS_BYTES, How.OTHER_BYTES)
    if not is_a_read or load is None or trace.kind(load) != SiteKind.LOAD or trace.size(load) == 1:
        return False
    writers = (piece.writer for piece in run.memory.read_by(load) if piece.writer is not None)
    stores = (each for each in writers if trace.kind(each) == SiteKind.STORE)
    if origin.how == How.OTHER_BYTES:  # It may also be the wrong place that is read.
        stores = (each for each in stores if conversions.reads_a_part_of(run, load, each))
    return any(trace.size(each) not in (1, trace.size(load)) for each in stores)
