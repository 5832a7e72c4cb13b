"""The export `astype`, which gets a tensor and a 0-d tensor of the dtype that is wanted."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from crossrig.calls.views import View
from crossrig.cases.case import Answer, Case, Expectation, Operation, check_one_output, size_topics
from crossrig.cases.compare import EXACT, Mismatch, compare, is_nan, with_rank_of
from crossrig.cases.crash_budget import probed
from crossrig.cases.dialect import Rules
from crossrig.cases.suite import KeptCases, Outcome, SuiteContext
from crossrig.core.dtypes import Array, DType, native
from crossrig.core.sequences import evenly_spaced
from crossrig.suites.broadcast import values
from crossrig.suites.broadcast.cast_values import cast, is_defined, telling_values
from crossrig.suites.broadcast.ops import CAST, DTYPES
from crossrig.suites.broadcast.shapes import MAX_RANK, Shape
from crossrig.suites.broadcast.views import ARRANGEMENTS, Arrangement

_LENGTHS = (0, 1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 255, 257, 1025)
_LARGE = 65573
_VIEWED: tuple[Shape, ...] = ((67,), (5, 19), (3, 4, 5))
_LONGEST_ROW = 8191
"""Of telling values, so that a failure's example starts from few of them."""
_MOST_ROWS = 256


@dataclass(eq=False)
class Converts(Expectation, kind="converts"):
    source: Array | View
    dtype: str
    keeps_rank: bool = True
    bounded = True

    def _convert(self, operands: Sequence[Array]) -> Array:
        return cast(operands[0], native(self.dtype))

    def operation(self) -> Operation:
        given = (self.source,) if isinstance(self.source, View) else ()
        return Operation(CAST, (np.asarray(self.source),), self._convert, given)

    def exact_output(self) -> Array:
        return self._convert([np.asarray(self.source)])

    def check(self, answer: Answer) -> Mismatch | None:
        if mismatch := check_one_output(answer):
            return mismatch
        actual, expected = answer.arrays[0], self.exact_output()
        return compare(
            actual if self.keeps_rank else with_rank_of(actual, expected), expected, EXACT
        )


@dataclass(frozen=True)
class _Conversion:
    source: DType
    target: DType
    rules: Rules
    least_rank: int = 0

    def case(
        self, category: str, array: Array, label: str = "", how: Arrangement | None = None
    ) -> Case:
        array = np.array(array, ndmin=self.least_rank)
        given = how.view(array) if how else array
        shape = ",".join(map(str, array.shape))
        name = f"{CAST}/{self.source}/to_{self.target}/{category}/[{shape}]/{label}".rstrip("/")
        expect = Converts(given, self.target.name, self.rules.keeps_rank)
        case = Case(name, CAST, (given, np.zeros((), self.target)), expect, self.source.name)
        case.category, case.op, case.source = (
            category,
            f"to_{self.target}",
            {"x": np.asarray(given)},
        )
        case.covers = (how.topic,) if how else size_topics(array.size)

        def rebuild(source: Mapping[str, Array]) -> Case:
            if not (self.rules.holds(source["x"].shape) and self._is_sent(source["x"]).all()):
                raise ValueError("the result is not defined, or the dialect leaves it out")
            return self.case(category, source["x"], label, how)

        case.rebuild = rebuild
        return case

    def _is_sent(self, array: Array) -> Array:
        defined = is_defined(array, self.target)
        if self.rules.nan == "unspecified" and array.dtype.kind not in "biu":
            return defined & ~is_nan(array)
        return defined

    def _ordinary(self) -> Array:
        pool = values.pool(self.source, "plain", 0).values[:2003]
        if self.source.kind in "iu":  # Few values that use every byte are within a float8's range.
            pool = np.where(self._is_sent(pool), pool, pool % 100)
        return np.asarray(pool[self._is_sent(pool)])

    def probes(self) -> Iterator[Case]:
        ordinary = self._ordinary()
        for rank in range(MAX_RANK + 1):
            for shape in [shape for shape in ((2,) * rank, (1,) * rank) if self.rules.holds(shape)][
                :1
            ]:
                yield self.case("each rank", np.resize(ordinary, shape))

    def cases(self, seed: int) -> Iterator[Case]:
        ordinary, holds = self._ordinary(), self.rules.holds
        for length in (length for length in (*_LENGTHS, _LARGE) if holds((length,))):
            category = "large" if length == _LARGE else "length"
            yield self.case(category, np.resize(np.roll(ordinary, length), length))
        random = values.random_bits(np.random.default_rng(seed % 2**64), self.source, 259)
        yield from self._rows("seeded", random, str(seed))
        category = "every value" if self.source.itemsize <= 2 else "ties and edges"
        yield from self._rows(category, telling_values(self.source, self.target))
        for shape in filter(holds, _VIEWED if self.rules.strides else ()):
            for how in ARRANGEMENTS:
                yield self.case(how.category, np.resize(ordinary, shape), how.label, how)

    def _rows(self, category: str, array: Array, label: str = "") -> Iterator[Case]:
        array = array[self._is_sent(array)]
        length = min(_LONGEST_ROW, self.rules.max_elements or _LONGEST_ROW)
        starts = range(0, array.size, length) if self.rules.holds((length,)) else range(0)
        for start in evenly_spaced(starts, _MOST_ROWS):
            yield self.case(category, array[start : start + length], f"{label}@{start}")


def run(context: SuiteContext, source: DType) -> Iterator[Outcome]:
    """Converts one dtype to each."""
    job, rules = context.job, context.job.dialect.rules(CAST)
    if CAST not in context.lib.exports or not rules.takes(source.name):
        return
    if not context.may_run(f"{CAST}/{source}/"):
        return
    every = [_Conversion(source, target, rules) for target in DTYPES if rules.takes(target.name)]
    probes = list(context.batch(CAST, lambda: (list(each.probes()) for each in every)))
    asked = [case for cases in probes for case in cases]
    answers = dict(probed(job, context.lib, asked))
    taken = []
    for conversion, cases in zip(every, probes, strict=True):
        ranks = [c.operands[0].ndim for c in cases if not c.expect.declines(answers[c])]
        if ranks:
            taken.append(replace(conversion, least_rank=min(ranks)))

    def make() -> Iterator[Case]:
        yield from asked
        for conversion in taken:
            yield from conversion.cases(job.seed)

    yield from context.run_kept(KeptCases((CAST, tuple(taken)), make))
