"""What Meson's JSON leaves out. Its own pickles are read as plain data, with none of its code."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crossrig.core.errors import BuildError


class _Record:
    """Stands for any class or function of Meson's, under its name."""

    def __init__(self, *_: object) -> None:
        pass

    def __setitem__(self, key: object, value: object) -> None:
        pass

    def __call__(self, *_: object) -> "_Record":
        return self

    def append(self, _: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        for part in state if isinstance(state, tuple) else (state,):
            vars(self).update(part if isinstance(part, dict) else {})


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type(name.rpartition(".")[2], (_Record,), {})


_UNREADABLE = OSError, pickle.UnpicklingError, AttributeError, KeyError, TypeError, ValueError


def _load(build_dir: Path, name: str) -> Any:
    with (build_dir / "meson-private" / name).open("rb") as file:
        return _Reader(file).load()


def _unreadable(what: str, error: Exception) -> BuildError:
    return BuildError(
        f"cannot read this Meson's {what} ({error!r}). Run the tests with "
        "--command 'meson setup build && meson test -C build'."
    )


def expectations(build_dir: Path) -> list[dict[str, object]]:
    """For each test, how it should end."""
    try:
        return [
            {
                "should_fail": test["should_fail" if "should_fail" in test else "expected_fail"],
                "expected_status": test.get("expected_exitcode") or 0,
            }
            for test in map(vars, _load(build_dir, "meson_test_setup.dat"))
        ]
    except _UNREADABLE as error:
        raise _unreadable("list of tests", error) from None


def under_default_setup(build_dir: Path, tests: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The tests as a plain `meson test` runs them, if add_test_setup() gave it a default."""
    try:
        build = _load(build_dir, "build.dat")
        if not build.test_setup_default_name:
            return tests
        setup = build.test_setups[build.test_setup_default_name]
        changes = [[how.__name__, *rest] for how, *rest in setup.env.envvars]
        return [
            test
            | {
                "cmd": [*setup.exe_wrapper, *test["cmd"]],
                "setup_env": changes,
                "timeout": test["timeout"] and test["timeout"] * setup.timeout_multiplier,
            }
            for test in tests
            if not any(_is_in_suite(test, suite) for suite in setup.exclude_suites)
        ]
    except _UNREADABLE as error:
        raise _unreadable("test setups", error) from None


def _is_in_suite(test: Mapping[str, Any], wanted: str) -> bool:
    """`wanted` is PROJECT:SUITE, :SUITE, or a name of either."""
    project, _, suite = wanted.partition(":")
    for own_project, _, own_suite in (each.partition(":") for each in test["suite"]):
        if not suite and project in (own_project, own_suite):
            return True
        if suite and suite == own_suite and project in ("", own_project):
            return True
    return False
