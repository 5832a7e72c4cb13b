"""Describes a failed build, with its cause first."""

import re

_SHOWN_LINES = 40
_SHOWN_COLUMNS = 300
_CAUSE = re.compile(
    r"\berror\b:|undefined reference|multiple definition|cannot find|can't find|: Error:"
)
_ADVICE = {
    r"(multiple definition of|duplicate symbol:) .?main\b": (
        "The runner has its own main(). Leave yours out, or add -Dmain=unused_main to the flags."
    ),
    r"undefined (reference|symbol).*__ubsan_": "This code needs --sanitize.",
    r"undefined (reference to|symbol:)": (
        "Add the file that defines it to the subject, or its library to the flags."
    ),
    r"\.h(pp)?(: No such file|' file not found)": "Name the header's folder: --cflags=-IFOLDER.",
    r"uses VFP register arguments": "armv7 code must be built for the hard-float ABI.",
    r"attempted static link of dynamic": "A shared library needs --link dynamic.",
}


def describe_failure(doing: str, compiler: str, output: str) -> str:
    """The first line ends with the compiler's first error, wherever that is in its output."""
    lines = [line[:_SHOWN_COLUMNS] for line in output.strip().splitlines()] or ["it said nothing"]
    first = next((at for at, line in enumerate(lines) if _CAUSE.search(line)), 0)
    start = 0 if first < _SHOWN_LINES // 2 else first - 3
    shown = lines[start : start + _SHOWN_LINES]
    if len(shown) < len(lines):
        shown.append(f"({len(lines) - len(shown):,} more lines are left out)")
    advice = [text for sign, text in _ADVICE.items() if re.search(sign, lines[first])][:1]
    # A linker starts its line with its own path, or with a place in an object.
    cause = re.sub(r"^/\S*ld(\.\w+)?: ", "", lines[first])
    return "\n".join(
        [f"{doing} failed: {cause}", *advice, f"{compiler} said:", *(f"  {x}" for x in shown)]
    )
