"""Moves the blame from a statement into a macro that it uses.

A trace gives all of a macro's code the position of its use, so the text must show that the fault is
in the definition, and not in the arguments or in the choice of that macro. It does in six cases:

1. Each build has its own definition, both do some work, and they give different answers.
2. Both builds have the definition that stands under a test of the byte order.
3. The definition itself takes bytes as a number, and has no twin for a fixed order.
4. The only type in the statement whose width depends on the CPU is in the definition.
5. A swap of the number that it is given would be right, and it makes something else of it.
6. The arguments are plain, and it is the only macro there that computes, or picks a union's field.
"""

import re
from collections.abc import Iterable

from crossrig.diagnosis.location import source_lines
from crossrig.diagnosis.traces import conditionals, conversions, helpers
from crossrig.diagnosis.traces.alignment import Run
from crossrig.diagnosis.traces.origins import How, Macro, Origin
from crossrig.diagnosis.traces.pointers import has_a_pointer_cast, source_of
from crossrig.diagnosis.traces.trace import Trace
from crossrig.toolchain.rewriting.sites import SiteKind

_WORD = re.compile(r"[A-Za-z_]\w*")
_COMMENT = re.compile(r"/\*.*?\*/|//.*")
_DEFINITION = re.compile(r"\s*#\s*define\s+\w+(\([^)]*\))?(.*)", re.DOTALL)
_DOES_WORK = re.compile(r"[-+*/%&|^~<>\[]|\b(?!while\b)\w+\s*\(")
_COPIES_A_VARIABLE = re.compile(r"(?i)memcpy\s*\([^;]*&")
_OF_THE_WORD_SIZE = re.compile(
    r"(?<!long )\blong\b(?! long| double)|\b(s?size|u?intptr)_t\b|\b\d\w*(?<![lL])[lL][uU]?\b"
)
_PLAIN_USE = re.compile(r"(\w+)\s*\(\*?(?:,\s*\*|[\w\s.,\[\]]|->|\+\+)*\)")
_OPENS, _CLOSES = re.compile(r"([^-+*/%&|^<>!=]=|return|[(,])[\s!]*$"), re.compile(r"\s*[;,)]")
_COMPUTES = re.compile(r"[+/%^~<]|(?<!-)>|-(?!>)|[\w)\]]\s*([*&|]|[=!]=)|\b__builtin_")
_LONGEST_STATEMENT = 6
_IN_A_MACRO = (
    How.COMPUTED,
    How.OTHER_BYTES,
    How.OWN_CODE,
    How.BYTES_AS_NUMBER,
    How.NUMBER_AS_BYTES,
)


def into_a_macro(origin: Origin, wrong: Run) -> Origin | None:
    run, trace = origin.run, origin.run.trace
    frames = trace.frame_of[origin.blamed], run.partner(trace.frame_of[origin.blamed])
    if origin.how not in _IN_A_MACRO or frames[1] is None:
        return None
    statement = _statement_at(trace, origin.blamed)
    ours = _macros_in(statement, trace, frames[0])
    theirs = _macros_in(statement, run.other.trace, frames[1])
    if trace.is_test(origin.blamed):  # Its own macros only check. One of the library's may cast.
        others = [macro for macro in ours.values() if not trace.is_test_file(macro.file)]
        is_open = origin.how.is_byte_order and origin.rival is None
        return _raw_access(origin, statement, others) if is_open else None
    if origin.how == How.OWN_CODE and conversions.fails_to_swap(origin, wrong):
        shifting = [macro for macro in ours.values() if "<<" in macro.body]
        if len(shifting) == 1 and "<<" not in statement:
            return origin._replace(macro=shifting[0])
    pairs = [(ours[name], theirs[name]) for name in ours if name in theirs]
    differing = [pair for pair in pairs if pair[0].body != pair[1].body]
    is_handed_on = origin.shown is not None and trace.kind(origin.shown) == SiteKind.CALL
    if differing and not is_handed_on:  # Bytes that only a library reads show no macro's answer.
        if origin.how == How.OWN_CODE and origin.parting is not None:
            return None
        if not run.orders_differ and (other_side := _other_side(origin, differing[0][0])):
            return other_side
        return _two_definitions(origin, wrong, differing[0])
    own = {pair[0] for pair in differing}
    macros = [macro for macro in ours.values() if macro.has_parameters and macro not in own]
    if origin.how.is_byte_order:
        macros_beside = _idle_swaps_beside(origin, frames[1])
        found = _same_side(origin, macros + macros_beside) or _raw_access(origin, statement, macros)
        return found or _picking_a_field(origin)
    if origin.how == How.COMPUTED and not _OF_THE_WORD_SIZE.search(statement):
        sized = [macro for macro in ours.values() if _OF_THE_WORD_SIZE.search(macro.body)]
        if len(sized) == 1 and sized[0].has_parameters and _narrows_within(run, origin.blamed):
            return origin._replace(macro=sized[0])
    return _computing(origin) if origin.how == How.COMPUTED else None


def _computing(origin: Origin) -> Origin | None:
    run, trace, partner = origin.run, origin.run.trace, origin.run.partner(origin.blamed)
    if partner is None or origin.rival is not None:
        return None
    is_cut_short = run.has_the_same_low_half(origin.blamed)
    if is_cut_short and trace.site(origin.blamed).bits != run.other.trace.site(partner).bits:
        return None  # It may be the variable that takes the result which is too narrow.
    computing = [each for each in holding(trace, origin.blamed) if _COMPUTES.search(each.body)]
    return origin._replace(macro=computing[0]) if len(computing) == 1 else None


def _picking_a_field(origin: Origin) -> Origin | None:
    trace = origin.run.trace
    if origin.blamed != origin.shown or "union" not in trace.site(origin.blamed).notes:
        return None
    picking = [each for each in holding(trace, origin.blamed) if re.search(r"\.|->", each.body)]
    return origin._replace(macro=picking[0]) if len(picking) == 1 else None


def holding(trace: Trace, event: int) -> list[Macro]:
    """The macro that holds all of the event's expression, and those that it uses in turn.

    Empty if an argument computes or casts anything, since that has the macro's position too.
    """
    site = trace.site(event)
    loads = trace.inputs(event) if site.kind != SiteKind.LOAD else []
    places = {trace.site(each)[1:4] for each in loads or [event]}
    if len(places) != 1 or (place := places.pop())[:2] != site[1:3]:
        return []
    line = source_of(trace, event)
    use = _PLAIN_USE.match(line, place[2] - 1)
    if use is None:
        return []
    is_whole = _OPENS.search(line[: use.start()]) and _CLOSES.match(line, use.end())
    if not is_whole and site.column != place[2]:  # The rest of the expression may be what differs.
        return []
    used = _macros_in(use[1], trace, trace.frame_of[event]).values()
    return [macro for macro in used if macro.has_parameters]


def uses_va_arg(trace: Trace, event: int) -> bool:
    """Each ABI has code of its own for that, also within a macro of the project's."""
    line = source_of(trace, event)
    used = _macros_in(line, trace, trace.frame_of[event]).values()
    return "va_arg" in line or any("va_arg" in macro.body for macro in used)


def _two_definitions(origin: Origin, wrong: Run, pair: tuple[Macro, Macro]) -> Origin | None:
    """One that does nothing makes the pair a conversion, which may be right and misused."""
    if not all(macro.has_parameters and _DOES_WORK.search(macro.body) for macro in pair):
        return None
    if _reads_another_type(origin.run, origin.blamed):
        return None
    macro = pair[0] if origin.run is wrong else pair[1]
    return origin._replace(how=How.OWN_MACRO, macro=macro)


def _same_side(origin: Origin, macros: Iterable[Macro]) -> Origin | None:
    for macro in macros:
        if line := conditionals.byte_order_test_above(macro.file, macro.line):
            return origin._replace(how=How.SAME_SIDE, declaration=(macro.file, line))
    return None


def _other_side(origin: Origin, macro: Macro) -> Origin | None:
    test = conditionals.byte_order_test_above(macro.file, macro.line)
    if test is None:
        return None
    place = macro.file, conditionals.detection_for(macro.file, test)
    return origin._replace(how=How.OTHER_SIDE, declaration=place)


def _idle_swaps_beside(origin: Origin, their_frame: int) -> list[Macro]:
    """For `SWAP32(count);` on the line before or after a copy of `count`, in both builds alike."""
    trace, site = origin.run.trace, origin.run.trace.site(origin.blamed)
    names = "|".join(re.findall(r"&\s*(\w+)", source_of(trace, origin.blamed)))
    lines, found = source_lines(site.file), list[Macro]()
    for line in lines[max(site.line - 2, 0) : site.line + 1] if names else ():
        if re.search(rf"\(\s*&?\s*({names})\s*\)", line) and helpers.names_a_conversion(line):
            ours = _macros_in(line, trace, trace.frame_of[origin.blamed])
            theirs = _macros_in(line, origin.run.other.trace, their_frame)
            found += ours.values() if _places(ours) == _places(theirs) else ()
    return [macro for macro in found if macro.has_parameters]


def _places(macros: dict[str, Macro]) -> dict[str, int]:
    return {name: macro.line for name, macro in macros.items()}


def _raw_access(origin: Origin, statement: str, macros: Iterable[Macro]) -> Origin | None:
    trace, site = origin.run.trace, origin.run.trace.site(origin.blamed)
    raw = [macro for macro in macros if _changes_a_type(macro.body)]
    is_an_access = site.kind in (SiteKind.LOAD, SiteKind.STORE, SiteKind.COPY)
    if len(raw) != 1 or not is_an_access or _changes_a_type(statement):
        return None
    if not helpers.names_an_order(raw[0].name):
        bits, files = 8 * trace.size(origin.blamed), {site.file, raw[0].file}
        if bits in helpers.widths_with_an_order(raw[0].name, files, bits):
            return None
    return origin._replace(macro=raw[0])


def _changes_a_type(text: str) -> bool:
    return has_a_pointer_cast(text) or bool(_COPIES_A_VARIABLE.search(text))


def _narrows_within(run: Run, event: int) -> bool:
    """True if the word sizes differ, but the widths of its inputs and its result do not."""
    trace, theirs = run.trace, run.other.trace
    for each in (event, *trace.inputs(event)):
        partner = run.partner(each)
        if partner is None or trace.site(each).bits != theirs.site(partner).bits:
            return False
    return trace.target.pointer_bits != theirs.target.pointer_bits


def _reads_another_type(run: Run, event: int) -> bool:
    """True if the statement takes apart a number from elsewhere, which no definition could mend."""
    trace, line = run.trace, run.trace.site(event).line
    for load in (each for each in trace.on_its_line(event) if trace.kind(each) == SiteKind.LOAD):
        for piece in run.memory.read_by(load):
            if piece.writer is None or trace.kind(piece.writer) != SiteKind.STORE:
                continue
            is_from_elsewhere = trace.site(piece.writer).line != line
            if is_from_elsewhere and trace.size(piece.writer) not in (1, trace.size(load)):
                return True
    return False


def _statement_at(trace: Trace, event: int) -> str:
    """Its line, and those that follow until the brackets close."""
    site, text = trace.site(event), ""
    for line in source_lines(site.file)[site.line - 1 :][:_LONGEST_STATEMENT]:
        text += _COMMENT.sub("", line) + " "
        if text.count("(") <= text.count(")"):
            break
    return text


def _macros_in(statement: str, trace: Trace, frame: int) -> dict[str, Macro]:
    """With those that they use in turn, the outermost first."""
    found, names = {}, list(dict.fromkeys(_WORD.findall(statement)))
    for name in names:
        place = trace.noted_place(frame, f"macro {name}")
        if place and (macro := _read_macro(name, *place)):
            found[name] = macro
            names += [
                word for word in dict.fromkeys(_WORD.findall(macro.body)) if word not in names
            ]
    return found


def _read_macro(name: str, file: str, line: int) -> Macro | None:
    text = ""
    for part in source_lines(file)[line - 1 :]:
        text += _COMMENT.sub("", part.rstrip().removesuffix("\\")) + " "
        if not part.rstrip().endswith("\\"):
            break
    found = _DEFINITION.match(text)
    return found and Macro(name, file, line, bool(found[1]), " ".join(found[2].split()))
