"""A format's saver and loader, found by their names, and the cases that call them."""

import dataclasses
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from crossrig.calls.device import Library
from crossrig.calls.files import PATH_SUFFIX
from crossrig.calls.wire import Reply
from crossrig.cases.case import Case, judge
from crossrig.cases.compare import Mismatch
from crossrig.cases.dialect import STANDARD
from crossrig.cases.suite import Job
from crossrig.core import dtypes
from crossrig.core.dtypes import Array
from crossrig.core.errors import FormatError
from crossrig.params import save_param_dict
from crossrig.params.formats import all_formats
from crossrig.suites.params import saving
from crossrig.suites.params.exchange.expectations import Arrives, Writes, host_mismatch
from crossrig.suites.params.layouts import FORMATS, format_of
from crossrig.suites.params.layouts.base import Layout, common_first, file_argument
from crossrig.suites.params.loading import case_id, topics_of
from crossrig.suites.params.samples import ParamsSample
from crossrig.suites.params.values import QUANTISED, kind_of
from crossrig_devices.targets import ByteOrder


def tensors_of(sample: ParamsSample) -> Mapping[str, Array]:
    """No sample that is saved has quantised blocks."""
    return cast(Mapping[str, Array], sample.items)


class _OwnLayout(Layout):
    """A format of which the suite knows only the name."""

    kinds = common_first([dtype.name for dtype in dtypes.BY_CODE.values()])

    def __init__(self, format: str) -> None:
        self.format = format
        super().__init__("little")

    @property
    def suffix(self) -> str:
        known = all_formats().get(self.format)
        return known.suffix if known else ".bin"


@dataclass(frozen=True)
class Pair:
    job: Job
    format: str
    saver_name: str
    loader_name: str
    """These two are as one cell has them. Another may have only the forms with `_path`, or none."""
    order: ByteOrder
    """That cell's."""
    label: str
    named: bool = True
    """Whether the format keeps names, which the survey finds out."""

    @property
    def is_public(self) -> bool:
        """If so, other parts judge its saver, and damage its files field by field."""
        return self.format in FORMATS

    @property
    def stays_in_order(self) -> bool:
        """Whether the dialect keeps files among the devices of one byte order."""
        names = self.saver_name, self.loader_name
        return any(self.job.dialect.rules(name).file_byte_order == "native" for name in names)

    @property
    def steered_prefix(self) -> str:
        """How the cases of its steered files start."""
        return case_id(f"{self.label}-steered")

    @property
    def has_plugin(self) -> bool:
        reachable = self.order == sys.byteorder or not self.stays_in_order
        return reachable and not self.is_public and self.format in all_formats()

    @cached_property
    def layout(self) -> Layout:
        """With the dialect that shapes the samples. `holds` checks the other export's too."""
        has_own_rules = self.job.dialect.rules(self.loader_name) != STANDARD
        layout = self.bound(self.loader_name if has_own_rules else self.saver_name)
        layout.kinds = tuple(kind for kind in layout.kinds if kind not in QUANTISED)
        layout.has_names &= self.named
        return layout

    def bound(self, export: str) -> Layout:
        plain = FORMATS.get(self.format) or _OwnLayout(self.format)
        return plain.bound(export, self.job, self.order)

    @cached_property
    def _both_layouts(self) -> tuple[Layout, Layout]:
        return self.bound(self.saver_name), self.bound(self.loader_name)

    def holds(self, sample: ParamsSample) -> bool:
        kinds = set(map(kind_of, sample.items.values()))
        return all(
            layout.holds(sample.items) and all(map(layout.rules.takes, kinds))
            for layout in self._both_layouts
        )

    def saver(self, lib: Library) -> str:
        """Empty if this build has none."""
        return _either_form(self.saver_name, lib.exports)

    def loader(self, lib: Library) -> str:
        return _either_form(self.loader_name, lib.exports)

    def _fields(self, sample: ParamsSample) -> dict[str, Any]:
        rules = self.job.dialect.rules(self.loader_name)
        return {
            "tensors": tensors_of(sample),
            "keeps_rank": rules.keeps_rank,
            "named": self.layout.has_names,
            "loads_as": rules.loads_as,
            "suffix": self.layout.suffix,
        }

    def _case(self, export: str, sample: ParamsSample, step: str, args: Any, expect: Any) -> Case:
        tensors = tensors_of(sample)
        name = case_id(f"{self.label}-exchange", sample.kind, sample.category, sample.label, step)
        case = Case(name, export, args, expect, sample.kind, sample.category, tensors)
        case.covers = topics_of(tensors)
        return case

    def save_case(self, saver: str, sample: ParamsSample, **fields: Any) -> Case:
        args = saving.save_arguments(saver, self.layout.suffix, tensors_of(sample))
        return self._case(saver, sample, "saved", args, Writes(**self._fields(sample), **fields))

    def load_case(
        self, loader: str, sample: ParamsSample, file: bytes, origin: str = "", **fields: Any
    ) -> Case:
        expect = Arrives(**self._fields(sample), **fields)
        return self._case(loader, sample, f"from {origin}", (self.argument(loader, file),), expect)

    def argument(self, loader: str, file: bytes) -> Any:
        return file_argument(loader, self.layout.suffix, file)

    def saved_by_host(self, sample: ParamsSample) -> bytes | None:
        """None unless a plugin saves these tensors, and loads them back exactly."""
        if not self.has_plugin:
            return None
        try:
            file = save_param_dict(sample.items, self.format)
        except FormatError:
            return None
        return None if self.loaded_by_host(sample, file) else file

    def loaded_by_host(self, sample: ParamsSample, file: bytes) -> Mismatch | None:
        if self.is_public:
            expect = saving.save_case(self._both_layouts[0], sample).expect
            return judge(expect, Reply(None, [np.frombuffer(file, np.uint8)], [None]))
        return host_mismatch(self.format, Arrives(**self._fields(sample)), file)

    def with_names(self, named: bool) -> "Pair":
        return dataclasses.replace(self, named=named)


def _either_form(name: str, exports: Collection[str]) -> str:
    stem = name.removesuffix(PATH_SUFFIX)
    return next((form for form in (name, stem, stem + PATH_SUFFIX) if form in exports), "")


def pairs_in(job: Job, lib: Library) -> list[Pair]:
    """One for each format, and a second if it has both the exports of bytes and those of paths."""
    order, found = lib.device.target.byteorder, dict[tuple[str, str], Pair]()
    for format in sorted(set(filter(None, map(format_of, lib.exports)))):
        for ending, label in {"": format, PATH_SUFFIX: f"{format}-path"}.items():
            wanted = [f"{verb}_params_{format}{ending}" for verb in ("save", "load")]
            saver, loader = (_either_form(name, lib.exports) for name in wanted)
            # A lone export of a public format has its own part, with files that the host writes.
            if (saver and loader) or format not in FORMATS:
                pair = Pair(job, format, saver or wanted[0], loader or wanted[1], order, label)
                found.setdefault((saver, loader), pair)
    return list(found.values())
