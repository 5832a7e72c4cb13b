"""The options of CMake and Meson that a project's tests stand behind."""

import re
from collections.abc import Callable, Mapping, Sequence

from crossrig.packing.host_tools import ToolFailed
from crossrig.suites.projects.building import Build

_OPPOSITES = {"ON": "OFF", "true": "false", "enabled": "disabled"}
_FOR_TESTS = re.compile(
    r"(?i)(?!(no|without|skip|disable|fuzz|long|slow|perf|install|installed|network)[_-])"
    r"((\w+[_-])?(build|enable|with)[_-](unit[_-]?)?test(s|ing)?|([^_-]+[_-])?(unit[_-]?)?tests?)"
)
"""Such as FOO_BUILD_TESTS, and unlike FOO_FUZZ_TESTS."""
_FOR_FURTHER_TESTS = re.compile(
    r"(?i)(?!(.*[_-])?(no|not|without|skip|disable|exclude|only|force|install(ed)?|fuzz[a-z]*"
    r"|perf[a-z]*|bench[a-z]*|speed|valgrind|memcheck|coverage|static|for|in|on)[_-])"
    r"([\w-]+[_-]tests|([\w-]+[_-])?(slow|long|large|big|extra|extended|integration|network"
    r"|online|stress|functional|regression)[_-]test)"
)
"""Those that a project means to stay off in an ordinary run, such as FOO_SLOW_TESTS. Unlike them,
FOO_SKIP_TESTS and FOO_VALGRIND_TESTS add no test of the code."""


def build_with_tests(
    build: Build, off: Mapping[str, str], has_tests: bool, attempt: Callable[[Sequence[str]], None]
) -> list[str]:
    """Builds a configured project with the options that turn its tests on, and gives their flags.

    `off` has the options that are off, each with the flag that turns it on. `attempt` adds flags,
    and builds. If a project that `has_tests` does not build with them, the new tests are a gap.
    """
    flags = [flag for name, flag in off.items() if _FOR_TESTS.fullmatch(name)]
    try:
        attempt(flags)
    except ToolFailed as error:
        if not (flags and has_tests):
            raise
        first, _, rest = str(error).partition("\n")
        pairs = (flag.split("=") for flag in flags)
        refusal = " ".join(f"--build-arg={name}={_OPPOSITES[value]}" for name, value in pairs)
        why = f"{first}\nTo leave them out, give {refusal}.\n{rest}"
        build.manifest.unrun[f"the tests behind {' '.join(flags)}"] = why
        build.remove(build.out)
        build.out.mkdir()
        attempt(())
        return []
    if flags:
        lacks = "leaves tests out" if has_tests else "has no test"
        build.manifest.notes.append(f"it {lacks} by default, so it got {' '.join(flags)}")
    return flags


def note_further_tests(build: Build, off: Mapping[str, str]) -> None:
    """`off` is as above, for the options that are still off."""
    for name in filter(_FOR_FURTHER_TESTS.fullmatch, off):
        if not _FOR_TESTS.fullmatch(name):  # Such a one was tried already.
            build.manifest.turned_off[f"the tests behind {name}"] = f"--build-arg={off[name]}"
