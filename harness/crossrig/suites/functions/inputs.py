"""The trials of one function: which values meet which sizes, and where the buffers lie."""

import itertools
import random
import zlib
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from crossrig.cases.compare import float_limits, is_float
from crossrig.core import dtypes
from crossrig.core.errors import InputError
from crossrig.subjects.functions.grammar import names_in
from crossrig.subjects.functions.signature import Signature, Variable
from crossrig.subjects.functions.spec import FunctionSpec, ValueBound
from crossrig.suites.functions.sizes import SizeRules, Sizes, bound_at
from crossrig.suites.functions.trial import (
    AT_END,
    AT_START,
    FILLS,
    Conversion,
    Overlap,
    Trial,
    Values,
    shape_of,
)
from crossrig.suites.functions.values import Leaf

INTEGER_LIMITS, FLOAT_LIMITS, OVERLAPPING = "integer limits", "float limits", "overlap"
NEEDLE, SUBNORMAL, TINY = "needle", "subnormal", "tiny"
ROUNDING, SAMPLE, CHANGED_SAMPLE = "rounding", "sample", "changed sample"
STEERED = "steered"
EXTREME = (INTEGER_LIMITS, FLOAT_LIMITS, SUBNORMAL, ROUNDING, CHANGED_SAMPLE, STEERED)
"""A function may fairly not take these, and a reference may have no answer."""
REPETITIVE = ("exact", "ones", "ties", INTEGER_LIMITS, NEEDLE)
"""Their values repeat, so rounding errors may all lean one way."""

_OTHERS = ("positive", "spike", "wide", "negative", "ones", "wide", "ties", "sparse")
_LIMIT_LENGTHS = (1, 2, 3, 9, 17, 33, 65, 130, 260, 1025, 4096)
_SHIFTS = (0, 1, -1, 2, 3, -3, 4, 7, -8, 8, 15, 16, 31, 33)
_HAY_AND_NEEDLE = (("zeros", "ones"), ("ones", "zeros"), ("ones", "top bit"))
_HAYSTACK = 67
"""The length at which a needle takes every place: a block of 64, and a tail."""
_MOST_COMBINATIONS = 16
_LONGEST_SPECIAL = 300
_DRAWS_WITHOUT_SIZES = 60


class Inputs:
    """The same spec, types and seed give the same trials on every device."""

    def __init__(
        self, spec: FunctionSpec, signature: Signature, seed: int, *, portable: bool = False
    ) -> None:
        """If `portable`, values fit their C types on every target, so that two can be compared."""
        self.portable = portable
        self.spec, self.signature, self.rules = spec, signature, SizeRules(spec, signature)
        self.seed, self._seed = seed, [seed, zlib.crc32(spec.call.encode())]
        self._rng = np.random.default_rng(self._seed)
        kinds = [dtypes.native(f.dtype) for x in signature.variables for f in x.type.fields]
        self.eps = max((float_limits(each).eps for each in kinds if is_float(each)), default=0.0)
        """That of the coarsest float in the call."""
        fields = [f for x in (*signature.inputs, *signature.outputs) for f in x.type.fields]
        self.dtype = next((f.dtype for f in fields if f.note != "long"), "")
        """For reports: that of the first input, unless it differs between targets."""
        bounds = dict(spec.values)
        self.leaves = {
            name: Leaf(
                name,
                field,
                bounds.get(name) or bounds.get(variable.name) or ValueBound(),
                scalar=not variable.extents,
                portable=portable,
                coarse=self.eps > 1e-4,
            )
            for variable in signature.inputs
            for name, field in variable.leaves()
        }
        self.conversion: Conversion | None = None
        """Set by whoever has asked the judge: see `conversions`."""
        self.has_floats = any(each.is_float for each in self.leaves.values())
        self._gives_integers = any(
            "int" in f.dtype for x in signature.outputs for f in x.type.fields
        )

    def leaf(self, name: str, sizes: Mapping[str, int]) -> Leaf:
        leaf = self.leaves[name]
        if not leaf.bound.by_sizes:
            return leaf
        return replace(leaf, bound=bound_at(leaf.bound, {**self.signature.constants, **sizes}))

    @property
    def outline(self) -> Hashable:
        """Equal for two targets if they can take the same trials, and give like outputs."""
        signature = self.signature
        texts = [text for each in signature.variables for text in each.extents]
        named = {name for text in texts for name in names_in(text)}
        return (
            signature.sizes,
            tuple(each for each in signature.constants.items() if each[0] in named),
            tuple(
                (x.name, x.dtype, x.field.shape, x.choices, x.bit_count)
                for x in self.leaves.values()
            ),
            tuple(
                (name, field.shape, "int" in field.dtype or field.dtype)
                for each in signature.outputs
                for name, field in each.leaves()
            ),
        )

    @property
    def moderate_sizes(self) -> Sizes | None:
        """For trials that ask what kind of function this is. None if the bounds forbid them."""
        names = self.rules.names
        return self.rules.from_counts(dict.fromkeys(names, 32 if len(names) < 3 else 4))

    def shapes(self, sizes: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        return {
            name: (*shape_of(self.signature, variable, sizes), *field.shape)
            for variable in self.signature.inputs
            for name, field in variable.leaves()
        }

    def trial(
        self, sizes: Sizes, category: str, patterns: Mapping[str, str] | None = None
    ) -> Trial:
        """Leaves that `patterns` does not name take the category's own."""
        usual = {INTEGER_LIMITS: "positive", FLOAT_LIMITS: "signed", OVERLAPPING: "signed"}
        drawn = dict.fromkeys(self.leaves, usual.get(category, category))
        if category == "exact" and not self._gives_integers:
            # A scale of 0 has a path of its own in many kernels. But it may be divided by, and
            # to cast the infinity is undefined.
            drawn |= {name: "exact or 0" for name, each in self.leaves.items() if each.is_float}
        drawn |= patterns or {}
        values = {
            name: self.leaf(name, sizes).draw(drawn[name], shape, self._rng)
            for name, shape in self.shapes(sizes).items()
        }
        return Trial(sizes, values, "", category, drawn)

    def stack(self, sizes: Sizes, rows: int, given: Values, rng: np.random.Generator) -> Trial:
        """Many trials as one. Leaves that are not `given` get usual values."""
        patterns = {name: "positive" if x.scalar else "signed" for name, x in self.leaves.items()}
        values = {
            name: np.resize(given[name], (rows, *shape))
            if name in given
            else self.leaf(name, sizes).draw(patterns[name], (rows, *shape), rng)
            for name, shape in self.shapes(sizes).items()
        }
        return Trial(sizes, values, patterns=patterns, placement=AT_START, rows=rows)

    def redrawn(self, trial: Trial, rng: np.random.Generator, pattern: str = "") -> Trial:
        """The same sizes and scalars, with other values in the buffers, by default of one kind."""
        buffers = any(not each.scalar for each in self.leaves.values())
        values = {
            name: each
            if buffers and self.leaves[name].scalar
            else self.leaf(name, trial.sizes).draw(pattern or trial.patterns[name], each.shape, rng)
            for name, each in trial.values.items()
        }
        return replace(trial, values=values)

    def trials(self, long: bool = False) -> list[Trial]:
        self._rng = np.random.default_rng(self._seed)
        chooser = random.Random(str(self._seed))
        chosen = self.rules.chosen(chooser, long)
        made = [*self._ordinary(chosen, chooser), *self._limits(chosen, chooser)]
        made += [*self._overlapping(chosen), *self._scaled(chosen), *self._needles(chosen)]
        made += [*self._subnormal(chosen), *self._tiny(chosen)]
        seen, trials = dict[str, int](), []
        for at, trial in enumerate(made):
            sizes = ",".join(f"{name}={size}" for name, size in trial.sizes.items())
            name = "/".join(filter(None, [self.spec.name, trial.category, sizes]))
            seen[name] = count = seen.get(name, 0) + 1
            name += f"/{count}" * (count > 1)
            trials.append(replace(trial, id=name, fill=FILLS[at % 2]))
        return trials

    def _ordinary(self, chosen: list[Sizes], chooser: random.Random) -> Iterator[Trial]:
        """Each size meets both guards, and an offset address."""
        others = itertools.cycle(_OTHERS)
        repeats = max(_DRAWS_WITHOUT_SIZES // (1 + bool(self.rules.names)) // len(chosen), 1)
        for sizes in (each for each in chosen for _ in range(repeats)):
            categories = ["signed", "exact", next(others)]
            categories += [next(others)] * (self.rules.largest_buffer(sizes) <= 300)
            places = [AT_END, AT_START, chooser.randint(1, 7)]
            chooser.shuffle(places)
            for category, place in zip(categories, [*places, AT_END], strict=False):
                yield replace(self.trial(sizes, category), placement=place)
        for sizes in chosen:
            if self.rules.names and (len(sizes) < 2 or chooser.random() < 0.3):
                yield from (self.trial(sizes, each) for each in ("peak", "trough"))
        for sizes in self.rules.in_between(chosen):
            yield replace(self.trial(sizes, "signed"), placement=chooser.choice([AT_END, AT_START]))
        yield from (self.trial(sizes, "zeros") for sizes in self._spread(chosen)[::2])
        yield from (self.trial(sizes, "exact") for sizes in self.rules.huge())

    def _scaled(self, chosen: list[Sizes]) -> Iterator[Trial]:
        """Small floats show a norm's epsilon, and ones far below 0 a softmax's shift."""
        names = [name for name, each in self.leaves.items() if each.is_float and not each.scalar]
        for sizes in self._spread(chosen)[::2] if names else ():
            for pattern in ("small", "far below"):
                trial = self.trial(sizes, "signed", dict.fromkeys(names, pattern))
                yield replace(trial, category=pattern)

    def _subnormal(self, chosen: list[Sizes]) -> Iterator[Trial]:
        """A float that is flushed to zero is hardly off. An integer that is made of it may be."""
        if self._gives_integers and self.spec.extremes is not False:
            yield from self._with_floats(SUBNORMAL, chosen)

    def _tiny(self, chosen: list[Sizes]) -> Iterator[Trial]:
        """Near zero a formula such as exp(x) - 1 loses its digits, which only a reference shows."""
        if self.spec.has_reference:
            yield from self._with_floats(TINY, chosen)
            # Usual scalars are near 1, as they scale the buffers. Here there are none to scale.
            if not self._gives_integers and not self.signature.buffers:
                yield from self._with_floats("large", chosen)

    def _with_floats(self, pattern: str, chosen: list[Sizes]) -> Iterator[Trial]:
        """The float buffers take the pattern, or the float scalars if there are no such buffers."""
        floats = [name for name, each in self.leaves.items() if each.is_float]
        names = [name for name in floats if not self.leaves[name].scalar] or floats
        short = [
            x for x in self._spread(chosen) if self.rules.largest_buffer(x) <= _LONGEST_SPECIAL
        ]
        for sizes in short * (1 if self.rules.names else 24) if names else ():
            trial = self.trial(sizes, "signed", dict.fromkeys(names, pattern))
            yield replace(trial, category=pattern)

    def _needles(self, chosen: list[Sizes]) -> Iterator[Trial]:
        """Buffers that are all one value but for one element, if a whole number sums them up.

        On random values a search, a comparison or a test such as `is_sorted` has its answer within
        a few elements, and the rest of its loop never matters.
        """
        if not (buffers := self._searched()):
            return
        spread, turns = self._spread(chosen), itertools.cycle(buffers)
        full = min(spread, key=lambda sizes: abs(self.rules.largest_buffer(sizes) - _HAYSTACK))
        places = [(full, at) for at in range(min(self.rules.largest_buffer(full), _HAYSTACK))]
        for sizes in (*spread, *self.rules.huge()):
            places += [(sizes, -1), (sizes, self.rules.largest_buffer(sizes) * 7 // 8)]
        for sizes, at in places:
            yield from self.needles_at(sizes, next(turns), at)

    def _searched(self) -> list[str]:
        sums_up = any(
            not is_float(dtypes.native(field.dtype))
            for each in self.signature.outputs
            if not {name for text in each.extents for name in names_in(text)} & {*self.rules.names}
            for field in each.type.fields
        )
        return [name for name, each in self.leaves.items() if sums_up and not each.scalar]

    def needles_at(self, sizes: Sizes, name: str = "", at: int = -1) -> Iterator[Trial]:
        """By default, at the end of the first buffer."""
        buffers = self._searched()
        for hay, needle in _HAY_AND_NEEDLE if buffers else ():
            # Scalars are 1, which is what is sought among zeros, and is safe to divide by.
            trial = self.trial(sizes, "ones", dict.fromkeys(buffers, hay))
            if (values := trial.values[name := name or buffers[0]]).size:
                drawn = self.leaf(name, sizes).draw(needle, (1,), self._rng)
                values.flat[at % values.size] = drawn[0]
                yield replace(trial, category=NEEDLE)

    def _spread(self, chosen: list[Sizes]) -> list[Sizes]:
        """A few: for each size, those where it is nearest to each of some lengths."""
        filled = [sizes for sizes in chosen if all(sizes.values())]
        lengths = _LIMIT_LENGTHS[:: 1 if len(self.rules.names) < 2 else 2]
        near = [
            min(filled, key=lambda sizes: abs(sizes[name] - length))
            for name in self.rules.names
            for length in lengths
        ]
        return list({tuple(each.values()): each for each in near}.values()) or filled

    def _limits(self, chosen: list[Sizes], chooser: random.Random) -> Iterator[Trial]:
        spread = self._spread(chosen)
        for category, floats in ((INTEGER_LIMITS, False), (FLOAT_LIMITS, True)):
            names = [name for name, each in self.leaves.items() if each.is_float == floats]
            if not names or (floats and self.spec.extremes is False):
                continue
            ends = itertools.product(("max", "min"), repeat=len(names))
            combinations = [dict(zip(names, x, strict=True)) for x in itertools.islice(ends, 16)]
            if 2 ** len(names) > _MOST_COMBINATIONS:
                combinations[1:] = [dict.fromkeys(names, "min")] + [
                    {name: chooser.choice(("max", "min")) for name in names} for _ in range(14)
                ]
            buffers = [name for name in names if not self.leaves[name].scalar]
            mixed = [dict.fromkeys(names, "limits"), *({name: "limits"} for name in names[:6])]
            if buffers and buffers != names:
                # Extreme scalars may hide what the buffers would show.
                mixed += [dict.fromkeys(buffers, end) for end in ("max", "min")]
            mixed *= 1 if self.rules.names else 12 if buffers else 40
            for patterns in () if floats else self._traps(names):
                yield self.trial(spread[len(spread) // 2], category, patterns)
            for sizes in spread:
                for patterns in (*combinations[: 4 if floats else None], *mixed):
                    yield self.trial(sizes, category, patterns)
            for sizes in () if floats or not buffers else self.rules.huge():
                for end in ("max", "min"):
                    yield self.trial(sizes, category, dict.fromkeys(buffers, end))

    def _traps(self, names: list[str]) -> Iterator[dict[str, str]]:
        """Each integer as 0, 1 and -1, against the others' extremes."""
        for name, small, end in itertools.product(
            names[:6], ("zeros", "ones", "minus ones"), ("max", "min")
        ):
            yield dict.fromkeys(names, end) | {name: small}

    def overlap_rule(self, name: str) -> str | None:
        rules = dict(self.spec.overlap)
        return rules.get(name, rules.get(""))

    def _overlapping(self, chosen: list[Sizes]) -> Iterator[Trial]:
        def alike(one: Variable, other: Variable) -> bool:
            return (one.extents, one.type.fields) == (other.extents, other.type.fields)

        pairs = [
            (output, given)
            for output in self.signature.outputs
            for given in self.signature.inputs
            if output.extents and not output.given and not given.writable and alike(output, given)
            if self.overlap_rule(given.name)
        ]
        if self.spec.overlap and not pairs:
            raise InputError(
                f"{self.spec.name} has `overlap`, but no output has the type and extents of an "
                "input that it names. An inout buffer is never overlapped."
            )
        for (output, given), sizes in itertools.product(pairs, self._spread(chosen)):
            in_place = self.overlap_rule(given.name) == "in-place"
            for shift in (0, 0) if in_place else _SHIFTS:
                aligned = not shift * given.type.size % self.spec.align
                if aligned and abs(shift) < self.rules.largest_buffer(sizes) <= 1100:
                    overlap = Overlap(output.name, given.name, shift)
                    yield replace(self.trial(sizes, OVERLAPPING), overlap=overlap)
