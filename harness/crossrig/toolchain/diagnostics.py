"""Describes a failed build, with its cause first."""

import re

_SHOWN_LINES = 30
_LINES_BEFORE = 5
_SHOWN_COLUMNS = 300
_CAUSES = (
    r":\d+: (fatal )?error:|undefined reference|multiple definition|can(not|'t) find -?l",
    r"^error\[|\.go:\d+",
    r"CMake Error|configure: error:|\bERROR:",
    r"\berror:|Error:",
    r"not found|\*\*\* ",
)
"""The first error of the likeliest kind is the cause."""
NEEDS_MORE_FEATURES = re.compile(
    r"target specific option mismatch|needs (isa option|target feature)|processor does not support"
    r"|requires (target feature|z\d+|the .* option|ISA extension)|instruction requires"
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
    rf"{NEEDS_MORE_FEATURES.pattern}|requires the .* extension": (
        "This code needs more than the target's plainest CPU has. Name a CPU that has it, with "
        "--device TARGET@CPU, and add --build-for-cpu."
    ),
}


def describe_failure(doing: str, tool: str, said: str, *, of_subject: bool = False) -> str:
    """The first line ends with the tool's first error, wherever that is in its output.

    With `of_subject`, advice follows that holds where crossrig itself calls the compiler.
    """
    lines = [line.rstrip() for line in said.splitlines() if line.strip()] or ["it said nothing"]
    errors = (at for sign in _CAUSES for at, line in enumerate(lines) if re.search(sign, line))
    at = next(errors, len(lines) - 1)
    length = 2 if lines[at].endswith(":") else 1
    cause = " ".join(line.strip() for line in lines[at : at + length])
    advice = [text for sign, text in _ADVICE.items() if of_subject and re.search(sign, cause)]
    # A linker starts its line with its own path, or with a place in an object.
    cause = re.sub(r"^/\S*ld(\.\w+)?: ", "", cause)[:500]

    start = max(at - _LINES_BEFORE, 0)
    shown = [f"  {line[:_SHOWN_COLUMNS]}" for line in lines[start : start + _SHOWN_LINES]]
    if len(shown) < len(lines):
        shown.append(f"  ({len(lines) - len(shown):,} more lines are left out)")
    return "\n".join([f"{doing} failed: {cause}", *advice[:1], f"{tool} said:", *shown])
