"""Builds a subject with a shim, through which its plain functions can be called.

All that is generated is a thunk for each function, which takes its arguments as an array of
pointers. It is compiled together with the file that declares the function, so it sees static
functions and private types. c/functions/shim.c does the rest, from a table that comes with each
call. So of a call's text, only names that libclang has found ever reach the compiler.
"""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2

from crossrig.core.errors import BuildError, InputError
from crossrig.core.text import listed, suggestion
from crossrig.subjects.functions.binding import bind
from crossrig.subjects.functions.checking_keys import check_keys, check_reference
from crossrig.subjects.functions.forwarding import are_one_function
from crossrig.subjects.functions.preprocessing import include_line
from crossrig.subjects.functions.prototypes import ParsedUnit, Prototype
from crossrig.subjects.functions.signature import (
    PLACE,
    ChainStep,
    CType,
    Signature,
    dump_signatures,
)
from crossrig.subjects.functions.spec import FunctionSpec, expression_names
from crossrig.subjects.inputs import needs_cxx
from crossrig.toolchain import compiler
from crossrig.toolchain.compiler import C_DIR, Source
from crossrig.toolchain.linking import RUNNER_FLAGS
from crossrig.toolchain.toolchains import Toolchain

_FOLDER = C_DIR / "functions"


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"include_line": include_line, "c_string": compiler.c_string}
    environment.globals["PLACE"] = PLACE
    return environment


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


class SubjectFiles:
    """Finds what declares each function, and reads no more files than that takes."""

    def __init__(
        self,
        headers: Sequence[Path],
        sources: Sequence[Path],
        cxx: bool,
        tools: Toolchain,
        flags: Sequence[str],
        macros: Sequence[str] = (),
    ) -> None:
        alone = [((path.absolute(),), needs_cxx([path])) for path in sources]
        alone = [each for each in alone if each[0][0].suffix.lower() != ".s"]
        together = [(tuple(path.absolute() for path in headers), cxx)] if headers else []
        # Beside C++, a header may be in either language, and a source leaves no doubt.
        self._groups = alone + together if cxx else together + alone
        # Headers that cannot all be read together, as where each is for one CPU.
        self._groups += [((path.absolute(),), cxx) for path in headers if len(headers) > 1]
        self._read = functools.partial(ParsedUnit, tools=tools, flags=flags, macros=macros)
        self._units: dict[tuple[Path, ...], ParsedUnit | BuildError] = {}
        self._target = tools.target

    @property
    def units(self) -> list[ParsedUnit]:
        return [each for each in self._units.values() if isinstance(each, ParsedUnit)]

    def read(self, mentioning: str = "") -> Iterator[ParsedUnit]:
        """Each that can be read, with those first whose own text has the name."""
        word = mentioning.rpartition(":")[2].encode()
        for files, cxx in sorted(
            self._groups, key=lambda group: not any(word in x.read_bytes() for x in group[0])
        ):
            if unit := self._unit(files, cxx):
                yield unit

    def texts_with(self, name: str) -> Iterator[str]:
        """The preprocessed text of each file whose own text has the name."""
        for files, cxx in self._groups:
            is_named = any(name.encode() in file.read_bytes() for file in files)
            if is_named and (unit := self._unit(files, cxx)):
                yield unit.text

    def _unit(self, files: tuple[Path, ...], cxx: bool) -> ParsedUnit | None:
        if files not in self._units:
            try:
                self._units[files] = self._read(files, cxx)
            except BuildError as error:
                self._units[files] = error
        unit = self._units[files]
        return unit if isinstance(unit, ParsedUnit) else None

    def raise_any_error(self) -> None:
        for each in self._units.values():
            if isinstance(each, BuildError):
                raise each

    def unit_of(self, function: str) -> ParsedUnit:
        for unit in self.read(function):
            if function in unit.function_names:
                return unit
        self.raise_any_error()
        known = [name for unit in self.units for name in unit.function_names]
        files = listed(dict.fromkeys(file.name for group, _ in self._groups for file in group))
        raise InputError(
            f"for {self._target}, no function {function} is declared in "
            f"{files or 'the subject: add its header to --subject'}.{suggestion(function, known)}"
        )


class _Thunks:
    def __init__(self) -> None:
        self.by_unit: dict[ParsedUnit, list[tuple[int, Prototype, ChainStep]]] = {}
        self.types: dict[ParsedUnit, dict[CType, None]] = {}
        self.numbers: dict[tuple[str, bool], int] = {}

    def add(self, unit: ParsedUnit, prototype: Prototype, step: ChainStep) -> int:
        key = prototype.text, step.gives_handle
        if key not in self.numbers:
            self.numbers[key] = number = len(self.numbers)
            self.by_unit.setdefault(unit, []).append((number, prototype, step))
        declared = [prototype.returns, *(each.type for each in prototype.parameters)]
        named = [
            x.type
            for x in step.arguments
            if x.kind == "buffer" and unit.type_named(x.type.spelling)
        ]
        self.types.setdefault(unit, {}).update(
            (each, None)
            for each in (*declared, *named)
            if each and each.size and "(" not in each.spelling
        )
        return self.numbers[key]


def with_shim(
    specs: Sequence[FunctionSpec],
    headers: Sequence[Path],
    sources: Sequence[Path],
    cxx: bool,
    tools: Toolchain,
    flags: Sequence[str],
) -> list[Source]:
    """What to compile in place of `sources`. One that a thunk includes is not compiled again."""
    macros = sorted({name for spec in specs for name in expression_names(spec)})
    files, thunks = SubjectFiles(headers, sources, cxx, tools, flags, macros), _Thunks()
    signatures: dict[str, list[Signature]] = {}
    for spec in specs:
        texts = filter(None, [spec.call, spec.c_reference])
        own, *twins = signatures[spec.name] = [bind(spec, x, files, thunks.add) for x in texts]
        check_keys(spec, own)
        for twin in twins:
            check_reference(spec, own, twin)
            if are_one_function(own, twin, files.texts_with):
                signatures[spec.name] = [own, twin._replace(is_the_function=True)]
    included = {file for unit in thunks.by_unit for file in unit.files}
    result = [Source(path, tuple(flags)) for path in sources if path.absolute() not in included]
    for unit, each in thunks.by_unit.items():
        text = render("thunks.c.in", unit=unit, thunks=each, types=thunks.types[unit])
        name = f"{unit.files[0].stem}.shim{'.cc' if unit.cxx else '.c'}"
        path = compiler.generated(name, text.encode(errors="surrogateescape"))
        # The cache knows the headers that it read, but not one that `__has_include` now finds.
        result.append(Source(path, (*flags, "-w", f"-DCROSSRIG_READ_AS_{unit.digest}")))
    table = render("table.c.in", count=len(thunks.numbers), text=dump_signatures(signatures))
    own_flags = (*RUNNER_FLAGS, f"-I{_FOLDER}", f"-I{C_DIR / 'runner'}")
    result.append(Source(compiler.generated("table.c", table.encode()), own_flags))
    return [*result, Source(_FOLDER / "shim.c", own_flags)]
