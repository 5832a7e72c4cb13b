"""A loader's inputs, as reach/steering.py changes them. There are two kinds.

- Tensors: their names, extents, values and number. A layout or the subject's own saver makes the
  file, so it is valid, and it joins the samples that are judged bit for bit.
- Files: any of their bytes. These reach what is behind a version, a flag or a reserved field.
  `steered_files` judges them.
"""

import math
import random
import string
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias, cast

from crossrig.cases.case import Case, Survives
from crossrig.cases.suite import Job
from crossrig.core.errors import FormatError
from crossrig.params.formats import open_params
from crossrig.reach.comparisons import Resize, Swap, overwritten, random_patch
from crossrig.reach.steered import GAVE_UP, SteeredCode
from crossrig.reach.steering import (
    CallTrace,
    ExportCall,
    Search,
    Tracer,
    UsualCallDied,
    is_death,
    tracers,
)
from crossrig.suites.params import damage
from crossrig.suites.params.exchange import damage as blind_damage
from crossrig.suites.params.exchange.expectations import file_of
from crossrig.suites.params.exchange.pairs import Pair, pairs_in
from crossrig.suites.params.exchange.survey import samples_for, survey
from crossrig.suites.params.layouts import LAYOUTS, loaders
from crossrig.suites.params.layouts.base import Layout
from crossrig.suites.params.loading import MOST_TENSORS, probe_loader
from crossrig.suites.params.samples import ParamsSample, Samples
from crossrig.suites.params.steered import SteeredTensor, files_key, items_of, tensors_key
from crossrig.suites.params.support import FormatProbe, Support
from crossrig.suites.params.values import QUANTISED, Item, value_bytes

_Tensors: TypeAlias = tuple[SteeredTensor, ...]
_Items: TypeAlias = Mapping[str, Item]

_USUAL_ELEMENTS = 5000
"""Larger samples are slow in an instrumented build, and seldom enter blocks of their own."""
_MOST_ELEMENTS = 1 << 17
_LONGEST_NAME = 300
_LONGEST_FILE = 4096
_PLACES_IN_VALUES, _PLACES_IN_FILE = 2, 16
_FILES_TO_START_FROM = 6
_HEADER_BYTES = 64


def search(job: Job, code: SteeredCode) -> dict[str, list[object]]:
    """By the keys of `steered`. Raises an Error if the subject cannot be built or started here."""
    tensors: dict[str, list[_Tensors]] = {}
    files: dict[str, list[bytes]] = {}
    given_up: set[str] = set()
    for tracer in tracers(job, code, job.timeout):
        for loader in _loaders(job, tracer):
            own_tensors = tensors.setdefault(tensors_key(loader.layout.format), [])
            try:
                loader.search(own_tensors, files.setdefault(files_key(loader.prefix), []))
            except UsualCallDied:
                given_up.add(loader.layout.export)
    return {
        GAVE_UP: [*sorted(given_up)],
        **{key: list(found) for key, found in tensors.items()},
        **{key: [file.hex() for file in found] for key, found in files.items()},
    }


def _loaders(job: Job, tracer: Tracer) -> Iterator["_SteeredLoader"]:
    for plain in LAYOUTS.values():
        for layout in loaders(plain, job, tracer.lib):
            yield _PublicLoader(job, tracer, layout)
    for pair in pairs_in(job, tracer.lib):
        if not pair.is_public and pair.loader(tracer.lib):
            yield _OwnLoader(job, tracer, pair)


class _SteeredLoader:
    """A subclass says how tensors become a file."""

    support: Support
    least_tensors = 1

    def __init__(self, job: Job, tracer: Tracer, layout: Layout, prefix: str) -> None:
        self.job, self.tracer, self.layout, self.prefix = job, tracer, layout, prefix

    def usual_samples(self) -> Iterable[ParamsSample]:
        raise NotImplementedError

    def files_of(self, many: Sequence[_Items]) -> list[bytes | None]:
        raise NotImplementedError

    def damaged(self, loaded: Sequence[tuple[ParamsSample, bytes]]) -> Iterable[Case]:
        raise NotImplementedError

    def holds(self, items: _Items) -> bool:
        return self.layout.holds(items)

    def is_within_dialect(self, file: bytes) -> bool:
        return True

    def other_styles(self, items: _Items) -> list[bytes]:
        return []

    def load_call(self, file: bytes) -> ExportCall:
        return Case("", self.layout.export, (self.layout.argument(file),), Survives()).call

    def traces(self, many: Sequence[_Items], *, in_detail: bool) -> list[CallTrace]:
        calls = (self.load_call(file or b"") for file in self.files_of(many))
        return self.tracer.traces(calls, in_detail=in_detail)

    def usual_blocks(self, many: Sequence[_Items], files: Iterable[bytes]) -> set[int]:
        return self.tracer.blocks_of(map(self.load_call, files))

    def search(self, tensors: list[_Tensors], files: list[bytes]) -> None:
        """Adds to what was found before. Raises UsualCallDied."""
        job, starts = self.job, list(self._starts())
        usual = [sample for sample in self.usual_samples() if _is_small(sample.items)]
        usual += [ParamsSample("", "", items_of(each, job.seed)) for each in tensors]
        many = [sample.items for sample in usual]
        made = zip(usual, self.files_of(many), strict=True)
        loaded = [(sample, file) for sample, file in made if file is not None]
        reached = self.usual_blocks(many, (file for _, file in loaded))
        if not starts:
            return
        tensors += Search(_TensorSpace(self), reached, job.profile, job.seed).run(starts)

        # What the damaged files reach is sought again, since devices are not compared on those.
        self.tracer.blocks_of(case.call for case in self.damaged(loaded))
        reached |= self.tracer.blocks_of(map(self.load_call, files))
        first_items = [items_of(each, job.seed) for each in starts[:2]]
        first_files = [
            *filter(None, self.files_of(first_items)),
            *self.other_styles(first_items[0]),
        ]
        short = [file for file in first_files if len(file) <= _LONGEST_FILE]
        searching = Search(_FileSpace(self), reached, job.profile, job.seed)
        found = searching.run(short[:_FILES_TO_START_FROM], _with_flags(short[0]) if short else ())
        files += filter(self.is_within_dialect, found)

    def _starts(self) -> Iterator[_Tensors]:
        """One for each dtype. The first also comes with a neighbour, and with a long name."""
        support = self.support
        kinds = [kind for kind in support.kinds if kind not in QUANTISED]
        for kind in kinds:
            ranks = support.ranks[kind]
            shape = support.plain(kind, 2 if 2 in ranks else ranks[0])
            names = ["w", *(f"w{at}" for at in range(self.least_tensors))]
            choices = [names[:-1]]
            if kind == kinds[0]:
                choices += [names, [string.ascii_lowercase[:12], *names[1:-1]]]
            for chosen in choices:
                tensors = tuple(SteeredTensor(name, kind, shape) for name in chosen)
                if self.holds(items_of(tensors, self.job.seed)):
                    yield tensors


class _PublicLoader(_SteeredLoader):
    def __init__(self, job: Job, tracer: Tracer, layout: Layout) -> None:
        super().__init__(job, tracer, layout, layout.steered_prefix)
        self.support = probe_loader(FormatProbe(job, tracer.lib), layout)

    def usual_samples(self) -> Samples:
        return Samples(self.job, self.support)

    def files_of(self, many: Sequence[_Items]) -> list[bytes | None]:
        return [self.layout.encode(self.layout.entries(items)) for items in many]

    def damaged(self, loaded: Sequence[tuple[ParamsSample, bytes]]) -> Iterable[Case]:
        samples = self.usual_samples()
        return damage.damaged_cases(
            self.layout, self.job, samples, lambda _: True, lambda _: False, narrow=False
        )

    def other_styles(self, items: _Items) -> list[bytes]:
        return [style.file for style in self.layout.dialects(self.layout.entries(items))]

    def is_within_dialect(self, file: bytes) -> bool:
        """A change may have made a valid file of a sort that the library says it does not take."""
        try:
            with open_params(file, format=self.layout.format) as opened:
                # Only their shapes are looked at.
                return self.layout.holds(cast(_Items, {x.name: x for x in opened.tensors}))
        except FormatError:
            return True


class _OwnLoader(_SteeredLoader):
    """Its saver is instrumented too, so the search reaches the rare branches of both."""

    def __init__(self, job: Job, tracer: Tracer, pair: Pair) -> None:
        self._terms = survey(pair, tracer.lib)
        self._pair = pair.with_names(self._terms.named is not False)
        self._saver = pair.saver(tracer.lib)
        super().__init__(job, tracer, pair.bound(pair.loader(tracer.lib)), pair.steered_prefix)
        self.support = Support(self._terms.ranks, self._pair.layout)
        self.least_tensors = self._terms.least

    def usual_samples(self) -> Iterable[ParamsSample]:
        return filter(self._terms.offers, samples_for(self._pair, self._terms))

    def holds(self, items: _Items) -> bool:
        too_many = self._terms.declines_more and len(items) > self.least_tensors
        is_counted_right = len(items) >= self.least_tensors and not too_many
        return is_counted_right and self._pair.holds(ParamsSample("", "", items))

    def _saves(self, many: Sequence[_Items]) -> Iterator[ExportCall]:
        for items in many:
            yield self._pair.save_case(self._saver, ParamsSample("", "", items)).call

    def files_of(self, many: Sequence[_Items]) -> list[bytes | None]:
        if not self._saver:
            return [self._pair.saved_by_host(ParamsSample("", "", items)) for items in many]
        files: list[bytes | None] = []
        for reply in self.tracer.lib.replies(self._saves(many)):
            if is_death(reply):
                break
            files.append(file_of(reply))
        return files + [None] * (len(many) - len(files))

    def damaged(self, loaded: Sequence[tuple[ParamsSample, bytes]]) -> Iterable[Case]:
        return blind_damage.damaged_cases(self._pair, self.layout.export, loaded)

    def usual_blocks(self, many: Sequence[_Items], files: Iterable[bytes]) -> set[int]:
        saves = self._saves(many if self._saver else ())
        return self.tracer.blocks_of([*saves, *map(self.load_call, files)])

    def traces(self, many: Sequence[_Items], *, in_detail: bool) -> list[CallTrace]:
        if not self._saver:
            return super().traces(many, in_detail=in_detail)
        found = self.tracer.traces(self._saves(many), in_detail=in_detail)
        files = {at: file for at, trace in enumerate(found) if (file := file_of(trace.reply))}
        loads = self.tracer.traces(map(self.load_call, files.values()), in_detail=in_detail)
        for at, load in zip(files, loads, strict=False):
            found[at] = found[at].then(load)
            if is_death(load.reply):
                return found[: at + 1]
        return found


def _with_flags(file: bytes) -> list[bytes]:
    """Each with one more bit set in its header. A test of a flag compares with nothing but zero."""
    return [
        overwritten(file, at, bytes([byte | 1 << bit]))
        for at, byte in enumerate(file[:_HEADER_BYTES])
        for bit in range(8)
        if not byte & 1 << bit
    ]


def _is_small(items: _Items) -> bool:
    few = len(items) <= MOST_TENSORS // 10 and all(len(name) <= _LONGEST_NAME for name in items)
    return few and sum(math.prod(item.shape) for item in items.values()) <= _USUAL_ELEMENTS


class _TensorSpace:
    def __init__(self, loader: _SteeredLoader) -> None:
        self._loader, self._seed = loader, loader.job.seed
        self._data: dict[SteeredTensor, bytes] = {}

    def traces(self, inputs: Sequence[_Tensors], *, in_detail: bool) -> list[CallTrace]:
        many = [items_of(tensors, self._seed) for tensors in inputs]
        return self._loader.traces(many, in_detail=in_detail)

    def _bytes_of(self, tensor: SteeredTensor) -> bytes:
        if tensor not in self._data:
            self._data[tensor] = tensor.data(self._seed)
        return self._data[tensor]

    def _each_changed(
        self,
        start: _Tensors,
        change: Callable[[SteeredTensor], Iterable[tuple[Hashable, SteeredTensor]]],
    ) -> Iterator[tuple[Hashable, _Tensors]]:
        """Of many tensors, only the first and the last are changed."""
        for at in sorted({0, len(start) - 1}):
            for where, tensor in change(start[at]):
                if self._is_valid(changed := (*start[:at], tensor, *start[at + 1 :])):
                    yield (at, tensor.kind, where), changed

    def _is_valid(self, tensors: _Tensors) -> bool:
        """Names stay printable, since formats differ in what else they can hold."""
        names = [tensor.name for tensor in tensors]
        return (
            len(set(names)) == len(names)
            and all(0 < len(x) <= _LONGEST_NAME and x.isascii() and x.isprintable() for x in names)
            and "__metadata__" not in names
            and sum(math.prod(tensor.shape) for tensor in tensors) <= _MOST_ELEMENTS
            and self._loader.holds(items_of(tensors, self._seed))
        )

    def swapped(self, start: _Tensors, swap: Swap) -> Iterator[tuple[Hashable, _Tensors]]:
        def change(tensor: SteeredTensor) -> Iterator[tuple[Hashable, SteeredTensor]]:
            name = tensor.name.encode()
            for at in swap.places_in(name, 1):
                new = name[:at] + swap.wanted + name[at + len(swap.has) :]
                yield ("name", at, len(new)), tensor._replace(name=new.decode("latin-1"))
            # One byte is found among any values by chance.
            if tensor.kind != "bool" and len(swap.has) >= min(value_bytes(tensor.kind), 2):
                for at in swap.places_in(self._bytes_of(tensor), _PLACES_IN_VALUES):
                    yield at, tensor._replace(patches=(*tensor.patches, (at, swap.wanted.hex())))

        return self._each_changed(start, change)

    def resized(self, start: _Tensors, resize: Resize) -> Iterator[tuple[Hashable, _Tensors]]:
        _, has, wanted = resize

        def change(tensor: SteeredTensor) -> Iterator[tuple[Hashable, SteeredTensor]]:
            shape, ones = tensor.shape, (1,) * len(tensor.shape)
            if len(tensor.name) == has and wanted <= _LONGEST_NAME:
                name = (tensor.name + string.ascii_lowercase * wanted)[:wanted]
                yield "name", tensor._replace(name=name)
            for axis in (axis for axis, extent in enumerate(shape) if extent == has):
                others = shape if math.prod(shape) * wanted <= _MOST_ELEMENTS * has else ones
                yield axis, tensor._replace(shape=(*others[:axis], wanted, *others[axis + 1 :]))
            for unit in {1, value_bytes(tensor.kind)} if shape else ():
                if math.prod(shape) * unit == has:
                    yield ("all", unit), tensor._replace(shape=(*ones[1:], wanted // unit))

        if 0 < wanted <= _MOST_ELEMENTS * 16:
            yield from self._each_changed(start, change)
        if len(start) == has and 0 < wanted <= MOST_TENSORS:
            more = (start[-1]._replace(name=f"t{at}") for at in range(has, wanted))
            if self._is_valid(changed := (*start, *more)[:wanted]):
                yield "count", changed

    def mutated(self, start: _Tensors, rng: random.Random) -> _Tensors:
        first, *others = start
        if first.kind == "bool" or not (data := self._bytes_of(first)):
            return start
        at, patch = random_patch(data, rng)
        return first._replace(patches=(*first.patches, (at, patch.hex()))), *others


class _FileSpace:
    def __init__(self, loader: _SteeredLoader) -> None:
        self._loader = loader

    def traces(self, inputs: Sequence[bytes], *, in_detail: bool) -> list[CallTrace]:
        return self._loader.tracer.traces(map(self._loader.load_call, inputs), in_detail=in_detail)

    def swapped(self, start: bytes, swap: Swap) -> Iterator[tuple[Hashable, bytes]]:
        for at in swap.places_in(start, _PLACES_IN_FILE):
            yield at, swap.written_at(start, at)

    def resized(self, start: bytes, resize: Resize) -> Iterator[tuple[Hashable, bytes]]:
        if resize.has == len(start) and resize.wanted <= _LONGEST_FILE:
            yield "size", start[: resize.wanted].ljust(resize.wanted, b"\0")

    def mutated(self, start: bytes, rng: random.Random) -> bytes:
        return overwritten(start, *random_patch(start, rng)) if start else start
