"""Asks a failing loader or saver whether a dialect would explain it, for findings to say."""

import bisect
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from crossrig.cases.case import Case
from crossrig.cases.dialect import toml_line
from crossrig.diagnosis.causes import Cause
from crossrig.suites.params.expectations import Loads, Saves
from crossrig.suites.params.layouts.base import Layout
from crossrig.suites.params.loading import load_case
from crossrig.suites.params.samples import ParamsSample, Samples
from crossrig.suites.params.support import FormatProbe
from crossrig.suites.params.values import QUANTISED, arbitrary, value_bytes

NATIVE_LINE = toml_line("file_byte_order", "native")
_LONG_NAME = 65_531
_SHORT_NAME = 8
OWN_ORDER_ONLY = Cause(
    "own-order-only",
    "files in the other byte order do not load, though the same in the device's own order do",
    "Swap as you read, or say that the library takes only native files.",
    "byteorder",
)
SAVES_OWN_ORDER = Cause(
    "saves-own-order",
    "files are saved in the device's byte order, and the format is always little-endian",
    "Swap as you write, or say that the library takes only native files.",
    "byteorder",
)

MakeCase = Callable[[Layout, ParamsSample], Case]


class Excuses(NamedTuple):
    """The lines of a dialect that a subject seems to need."""

    native_only: bool = False
    longest_name: int | None = None

    def attach(self, cases: Iterable[Case]) -> Iterator[Case]:
        return (_excused(case, *self) for case in cases) if any(self) else iter(cases)


def find_excuses(probe: FormatProbe, layout: Layout, samples: Samples, make: MakeCase) -> Excuses:
    kinds = [kind for kind in samples.support.kinds if kind not in QUANTISED]
    if not (probe.job.subjects and kinds):
        return Excuses()
    kind = next((each for each in kinds if value_bytes(each) > 1), kinds[0])

    def case_of(tried: Layout, name_bytes: int = 1) -> Case:
        return make(tried, ParamsSample("", "", {"w" * name_bytes: samples.row(kind, 3)}, kind))

    native, foreign = layout.native(probe.lib.device.target.byteorder), False
    if layout.rules.file_byte_order != "native" and not probe.passes(case_of(layout)):
        foreign = probe.passes(case_of(native))
    longest = None if foreign else _longest_name(layout, lambda n: probe.bears(case_of(layout, n)))
    return Excuses(foreign, longest)


def wants_native_files(probe: FormatProbe, layout: Layout) -> bool:
    """Whether a loader loads a small file only once it is in the device's byte order."""
    order = probe.lib.device.target.byteorder
    sample = ParamsSample("", "", {"w": arbitrary("float32", (3,), 0, "")})
    return not probe.passes(load_case(layout, order, sample)) and probe.passes(
        load_case(layout.native(order), order, sample)
    )


def _excused(case: Case, foreign: bool, longest: int | None) -> Case:
    expect = case.expect
    if not isinstance(expect, Loads | Saves):
        return case
    if foreign:
        if isinstance(expect, Loads):
            return dataclasses.replace(case, suspect=OWN_ORDER_ONLY, excused_by=(NATIVE_LINE,))
        expect = dataclasses.replace(expect, _cause=SAVES_OWN_ORDER)
        return dataclasses.replace(case, expect=expect, excused_by=(NATIVE_LINE,))
    if longest and any(len(name.encode()) > longest for name in expect.tensors):
        return dataclasses.replace(case, excused_by=(toml_line("max_name_bytes", longest),))
    return case


def _longest_name(layout: Layout, bears: Callable[[int], bool]) -> int | None:
    """The length past which names fail, if there is one."""
    lengths = range(_SHORT_NAME, min(_LONG_NAME, layout.rules.max_name_bytes or _LONG_NAME) + 1)
    if not (layout.has_names and lengths) or bears(lengths[-1]) or not bears(lengths[0]):
        return None
    return lengths[bisect.bisect_left(lengths, True, key=lambda length: not bears(length)) - 1]
