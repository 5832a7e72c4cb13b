"""The outline of one source file: its conditional branches, and what is defined in each.

A compiler sees only the branches that it takes, and the others are the point here. So this reads
the text itself, with no macro expanded. Where the text is unclear, a definition gets no name, and
`references` then takes it to be in use: the list of what never ran may grow by that, never shrink.
"""

import itertools
import re
from dataclasses import dataclass, field
from typing import NamedTuple

EXCUSE = "LCOV_EXCL_LINE"
_EXCUSE_FROM, _EXCUSE_TO = "LCOV_EXCL_START", "LCOV_EXCL_STOP"
_COMMENT_OR_LITERAL = re.compile(
    r"""//(?:\\\n|[^\n])*|/\*.*?\*/|\bR"([^(\s"]*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|"""
    r"""(?<![0-9])'(?:\\.|[^'\\\n])+'""",
    re.DOTALL,
)
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|\w+|::|##|[^\w\s]')
_DIRECTIVE = re.compile(r"\s*#\s*(\w*)(.*)", re.DOTALL)
_MACRO = re.compile(r"\s*(\w+)(\([^)]*\))?(.*)", re.DOTALL)
_INCLUDED = re.compile(r'\s*(["<])([^">]+)')
_IN_COMMENT = "\x01"
"""Stands for a line break that does not end a directive."""
_NOT_CALLS = frozenset(
    [
        "__attribute__",
        "__attribute",
        "__declspec",
        "__asm__",
        "__asm",
        "asm",
        "alignas",
        "_Alignas",
        "decltype",
        "noexcept",
        "throw",
        "typeof",
        "__typeof__",
        "_Pragma",
        "sizeof",
        "void",
        "int",
        "char",
        "short",
        "long",
        "unsigned",
        "float",
        "double",
    ]
)
_NEEDS_NO_CALLER = frozenset(
    ["constructor", "__constructor__", "destructor", "__destructor__", "operator", "::"]
)


def identifiers(text: str) -> set[str]:
    return set(re.findall(r"\b[A-Za-z_]\w*", text))


@dataclass(eq=False)
class Definition:
    """A function, a variable, a type or a macro."""

    line: int
    last_line: int = 0
    names: set[str] = field(default_factory=set)
    """What it defines. Empty if that is unclear, or if it runs without being named."""
    uses: set[str] = field(default_factory=set)
    """Every token in it."""
    head: set[str] = field(default_factory=set)
    """The tokens outside its braces and parentheses, among which may be macros."""
    is_code: bool = True
    """False for a prototype and for an empty macro."""
    is_macro: bool = False
    takes_arguments: bool = False
    commas: int = 0
    """Between its parameters."""


@dataclass(eq=False)
class Branch:
    """From one #if, #elif or #else to the next. The whole file is the outermost one."""

    line: int
    directive: str = ""
    condition: str = ""
    """As an expression. Empty for #else."""
    parent: "Branch | None" = None
    siblings: "list[Branch]" = field(default_factory=list)
    """All of its #if's branches, in order, with itself among them."""
    end: int = 0
    code: list[tuple[int, Definition]] = field(default_factory=list)
    """The lines outside any inner branch, and what each is a part of."""
    includes: list[tuple[str, bool]] = field(default_factory=list)
    """Each name, and whether it is in quotes."""

    @property
    def earlier(self) -> "list[Branch]":
        return self.siblings[: self.siblings.index(self)] if self.siblings else []


@dataclass
class Outline:
    branches: list[Branch]
    """Each comes after its parent."""
    definitions: list[Definition]
    in_directives: set[str]
    """The identifiers of its conditions and macros."""
    excused: set[int] = field(default_factory=set)
    """The lines that are marked as not meant to run."""
    renumbered: bool = False
    """True if it has #line, so that the compiler's line numbers are not its own."""


class _Nesting(NamedTuple):
    braces: int
    parentheses: int
    definition: Definition | None


class _Definitions:
    """Cuts tokens into the definitions at the top level."""

    def __init__(self, cxx: bool) -> None:
        self.found: list[Definition] = []
        self._cxx = cxx
        self._braces = self._parentheses = 0
        self._open: Definition | None = None
        self._head: list[str] = []
        """The open definition's tokens at the top level, with brackets but not their insides."""

    @property
    def nesting(self) -> _Nesting:
        return _Nesting(self._braces, self._parentheses, self._open)

    def go_back(self, to: _Nesting) -> None:
        """At #else, since two branches may open or close the same brace."""
        self._braces, self._parentheses = to.braces, to.parentheses
        if to.braces and self._open is not to.definition:
            self._open, self._head = to.definition, []

    def add(self, token: str, line: int) -> Definition:
        if self._open is None:
            self._open, self._head = Definition(line), []
            self.found.append(self._open)
        definition = self._open
        definition.last_line = line
        definition.uses.add(token)
        self._braces -= token == "}"
        self._parentheses -= token == ")"
        at_top = self._braces <= 0 and self._parentheses <= 0
        if at_top:
            self._head.append(token)
        definition.commas += token == "," and (self._braces, self._parentheses) == (0, 1)
        self._braces += token == "{"
        self._parentheses += token == "("
        if at_top:
            self._close_after(token, definition)
        return definition

    def _close_after(self, token: str, definition: Definition) -> None:
        head = self._head
        opens_scope = token == "{" and ("namespace" in head or head[-2:] == ['"C"', "{"])
        if opens_scope or self._braces < 0 or head == [";"]:
            definition.is_code = False
        elif token == ")" and head[0].startswith("CROSSRIG_EXPORT"):
            pass  # It has no name, and needs no semicolon.
        elif token == "}" and self._called() and "=" not in head[: head.index("(")]:
            self._name_function(definition)
        elif token == ";":
            self._name_declaration(definition)
        else:
            return
        definition.head |= set(head)
        self._open, self._braces, self._parentheses = None, 0, 0

    def _called(self) -> list[str]:
        pairs = itertools.pairwise(self._head)
        return [
            name
            for name, following in pairs
            if following == "(" and name.isidentifier() and name not in _NOT_CALLS
        ]

    def _name_function(self, definition: Definition) -> None:
        has_result_type = self._head[0] not in self._called()
        attributes = definition.uses - {"::", "operator"}
        if has_result_type and _NEEDS_NO_CALLER.isdisjoint({*self._head, *attributes}):
            definition.names |= set(self._called())

    def _name_declaration(self, definition: Definition) -> None:
        head, called = self._head, self._called()
        if {"ifunc", "alias"} & definition.uses:
            definition.uses |= {token.strip('"') for token in definition.uses}
        if ") (" in " ".join(head):
            return  # It has a pointer to a function, whose name is inside the parentheses.
        if "enum" in head and "{" in head and "=" not in head:
            definition.names |= identifiers(" ".join(definition.uses)) - {"enum", "typedef"}
        elif called and {"=", "{", "typedef"}.isdisjoint(head):
            definition.is_code = head[0] in called
            # In C++ it may be a variable, whose constructor runs unasked.
            if not definition.is_code and not (self._cxx and _has_literal(definition)):
                definition.names |= set(called)
        elif not (self._cxx and "=" in head):
            declared = head[: head.index("=") + 1] if "=" in head else head
            pairs = itertools.pairwise(declared)
            definition.names |= {a for a, b in pairs if a.isidentifier() and b in tuple("=[;,{:(")}

    def finish(self) -> None:
        if self._braces:  # The braces were misread, and so may any name be.
            for definition in self.found:
                definition.names.clear()


def _has_literal(definition: Definition) -> bool:
    return any(token[0] == '"' or token[0].isdigit() for token in definition.uses)


def _without_comments(text: str) -> str:
    def replacement(found: re.Match[str]) -> str:
        breaks = _IN_COMMENT * found[0].count("\n")
        if found[0][0] == "/":
            return f" {breaks}"
        return found[0] if found[0][0] == '"' and not breaks else f'""{breaks}'

    return re.sub(r"\\[ \t]*\n", _IN_COMMENT, _COMMENT_OR_LITERAL.sub(replacement, text))


def _condition(word: str, rest: str) -> str:
    if word.endswith("ndef"):
        return f"!defined({rest})"
    return f"defined({rest})" if word.endswith("def") else rest if word != "else" else ""


class _Reader:
    def __init__(self, cxx: bool, assembly: bool) -> None:
        self._branch = Branch(0)
        self.outline = Outline([self._branch], [], set())
        self._definitions = _Definitions(cxx)
        self._nestings: list[_Nesting] = []
        self._whole = Definition(1) if assembly else None

    def read(self, text: str) -> Outline:
        is_between = False
        for number, written in enumerate(text.split("\n"), 1):
            is_between |= _EXCUSE_FROM in written
            if is_between or EXCUSE in written:
                self.outline.excused.add(number)
            is_between &= _EXCUSE_TO not in written
        line = 1
        for logical in _without_comments(text).split("\n"):
            pieces = logical.split(_IN_COMMENT)
            if found := _DIRECTIVE.match(" ".join(pieces)):
                start = next(at for at, piece in enumerate(pieces) if piece.strip())
                self._directive(found[1], " ".join(found[2].split()), line + start)
            else:
                for offset, piece in enumerate(pieces):
                    self._code(piece, line + offset)
            line += len(pieces)
        self._definitions.finish()
        self.outline.definitions += [self._whole] if self._whole else self._definitions.found
        for branch in self.outline.branches:
            branch.end = branch.end or line
        return self.outline

    def _code(self, text: str, line: int) -> None:
        tokens = _TOKEN.findall(text)
        if self._whole and tokens:
            self._whole.uses.update(tokens)
            self._branch.code.append((line, self._whole))
        elif tokens:
            owners = dict.fromkeys(self._definitions.add(token, line) for token in tokens)
            self._branch.code += [(line, owner) for owner in owners]

    def _directive(self, word: str, rest: str, line: int) -> None:
        branch = self._branch
        if word in ("if", "ifdef", "ifndef"):
            self._nestings.append(self._definitions.nesting)
            self._begin(word, rest, line, branch, [])
        elif word in ("elif", "elifdef", "elifndef", "else") and branch.parent:
            branch.end = line
            self._definitions.go_back(self._nestings[-1])
            self._begin(word, rest, line, branch.parent, branch.siblings)
        elif word == "endif" and branch.parent:
            branch.end, self._branch = line, branch.parent
            self._nestings.pop()
        elif word == "define" and (found := _MACRO.match(rest)):
            name, parameters, body = found.groups()
            macro = Definition(line, line, {name}, set(_TOKEN.findall(body)), is_macro=True)
            macro.is_code, macro.takes_arguments = bool(macro.uses), bool(parameters)
            self.outline.definitions.append(macro)
            self.outline.in_directives |= identifiers(body)
            branch.code.append((line, macro))
        elif word in ("include", "include_next"):
            found = _INCLUDED.match(rest)
            branch.includes.append((found[2], found[1] == '"') if found else (rest, True))
        elif word == "line" or word.isdigit():
            self.outline.renumbered |= not self._whole

    def _begin(self, word: str, rest: str, line: int, parent: Branch, chain: list[Branch]) -> None:
        directive = f"#{word} {rest}" if word != "else" else f"#else of {chain[0].directive}"
        self._branch = Branch(line, directive, _condition(word, rest), parent, chain)
        chain.append(self._branch)
        self.outline.branches.append(self._branch)
        self.outline.in_directives |= identifiers(rest)


def outline_of(text: str, *, cxx: bool = False, assembly: bool = False) -> Outline:
    return _Reader(cxx, assembly).read(text)
