"""Turns an optimiser's flag on for some functions of a preprocessed file, and for no others."""

import re
from collections.abc import Collection, Iterator, Sequence

_TOKEN = re.compile(
    r"""^[ \t]*#.*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[{};]""",
    re.MULTILINE,
)
_OPENS_A_SCOPE = re.compile(r'\bnamespace\b[^=]*$|\bextern\s*"C(\+\+)?"\s*$')


def with_flags_in(text: str, functions: Collection[str], flags: Sequence[str], gnu: bool) -> str:
    """A member that is defined inside its class brings the whole class with it."""
    if gnu:
        options = "".join(f'#pragma GCC optimize ("{flag}")\n' for flag in flags)
        before, after = f"\n#pragma GCC push_options\n{options}", "\n#pragma GCC pop_options\n"
    else:  # Clang can only leave a function unoptimised.
        before, after = "\n#pragma clang optimize off\n", "\n#pragma clang optimize on\n"
    names = "|".join(map(re.escape, functions))
    defines = re.compile(rf"(?<!\w)({names})\s*\(")
    pieces, done = [], 0
    for start, body, end in _definitions(text):
        head = text[start:body]
        is_class = "(" not in head and re.search(r"\b(class|struct)\b", head) and "=" not in head
        if is_class and defines.search(text, body, end):
            end = text.index(";", end) + 1
        elif not defines.search(head):
            continue
        pieces += [text[done:start], before, text[start:end], after]
        done = end
    return "".join([*pieces, text[done:]])


def _definitions(text: str) -> Iterator[tuple[int, int, int]]:
    """Where each definition outside a class starts, where its body does, and where it ends."""
    start = body = depth = 0
    for token in _TOKEN.finditer(text):
        if token[0] == "{":
            if depth == 0 and _OPENS_A_SCOPE.search(text[start : token.start()]):
                start = token.end()
                continue
            body = body if depth else token.start()
            depth += 1
        elif token[0] == "}" and depth:
            depth -= 1
            if depth == 0:
                yield start, body, token.end()
                start = token.end()
        elif token[0] in ";}" and depth == 0:
            start = token.end()
