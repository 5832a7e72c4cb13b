"""Names the cause of a function's wrong values, from which trials fail and from a few more.

Nothing is known of what the function computes, so most tests ask what sets the failing trials
apart: a size, an address, the fill, or the magnitude of the values. The first that holds is taken.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from crossrig.cases.case import FailedCall
from crossrig.cases.compare import float_limits, is_float, is_nan
from crossrig.core.dtypes import Array
from crossrig.core.sequences import evenly_spaced
from crossrig.diagnosis import causes
from crossrig.diagnosis.byte_guesses import flush
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.explain import explain
from crossrig.subjects.functions.signature import RETURNED
from crossrig.suites.functions.conversion_causes import conversion_causes
from crossrig.suites.functions.inputs import EXTREME, FLOAT_LIMITS, SUBNORMAL
from crossrig.suites.functions.judging import FunctionJudge
from crossrig.suites.functions.saved import trial_of
from crossrig.suites.functions.sizes import MOST_ELEMENTS
from crossrig.suites.functions.trial import AT_START, FILLS, Oracle, Trial, Values

# These are the causes of every suite, in words that suit a plain function.
_DEVICE_ORDER = causes.NOT_SWAPPED._replace(
    title="bytes are taken as words in the device's own byte order",
    advice="Put each word together from its bytes with shifts, and take it apart in the same way.",
)
_WRONG_STRIDE = causes.MISINDEXED._replace(
    title="one size is used in place of another",
    advice="Check each row's stride and each loop's bound against the size that it belongs to.",
)
_UNWRITTEN = causes.UNWRITTEN._replace(title="part of the output is never written")
_NARROW = {
    bits: cause._replace(
        title=f"a value, sum or product wraps round at {bits} bits",
        advice="Widen before multiplying and adding. `long` has 32 bits on 32-bit targets.",
    )
    for bits, cause in ((32, causes.TRUNCATED_32), (16, causes.NARROW), (8, causes.TRUNCATED_8))
}

_WIDTHS = (2, 4, 8, 16, 32, 64, 128, 256, 512)
_PLAIN = ("signed", "exact")
_SAMPLE, _PROBES = 40, 12
_Found = Iterator[tuple[Cause, str]]


def _arrays(wrong: FailedCall) -> tuple[Array, Array, Array]:
    """The actual and the expected output, and where they differ."""
    mismatch = wrong.mismatch
    assert mismatch.actual is not None
    assert mismatch.expected is not None
    assert mismatch.wrong is not None
    return mismatch.actual, mismatch.expected, mismatch.wrong


def _first_pairs(wrong: FailedCall) -> list[tuple[int, int]]:
    actual, expected, where = _arrays(wrong)
    return list(zip(actual[where][:8].tolist(), expected[where][:8].tolist(), strict=True))


def _with_words_reversed(data: Array, width: int) -> Array:
    flat = data.reshape(-1).copy()
    whole = flat.size // width * width
    flat[:whole] = flat[:whole].reshape(-1, width)[:, ::-1].reshape(-1)
    return flat.reshape(data.shape)


class Hypotheses:
    def __init__(
        self,
        judge: FunctionJudge,
        wrongs: Sequence[FailedCall],
        passed: Sequence[Trial],
        example: FailedCall,
        right_at_other_length: Callable[[], bool],
    ) -> None:
        self._judge, self._inputs = judge, judge.inputs
        self._example, self._trial = example, trial_of(example)
        self._right_at_other_length = right_at_other_length
        self._failed = [trial_of(each) for each in wrongs]
        self._passed = [x for x in passed if x.category in _PLAIN and all(x.sizes.values())]
        self._wrongs = [
            each
            for each in wrongs
            if each.confirmed and each.mismatch.name == example.mismatch.name
        ] or [example]
        self._dtype = _arrays(example)[1].dtype
        self._output = example.mismatch.name or ""
        self._is_pointer = self._output == RETURNED and self._inputs.signature.returns_pointer
        """If so, its numbers only stand for places, and their bits show nothing."""

    def cause(self) -> tuple[Cause, list[str]]:
        with np.errstate(all="ignore"):
            tests = itertools.chain(
                self._conversion(),
                self._flushed(),
                self._byte_order(),
                self._alignment(),
                self._tail(),
                self._vector_length(),
                self._stride(),
                self._large_sizes(),
                self._fill(),
                self._floats() if is_float(self._dtype) else self._integers(),
                self._plain_char(),
                self._by_bytes(),
            )
            cause, note = next(tests, (causes.UNKNOWN, ""))
        return cause, list(filter(None, [note, self._only_at_limits()]))

    def _only_at_limits(self) -> str:
        categories = {each.category for each in self._failed}
        if SUBNORMAL in categories and categories <= {SUBNORMAL, FLOAT_LIMITS}:
            return "If the function need not take subnormal floats, set `extremes = false`."
        if categories <= {*EXTREME, "wide"}:
            return "Only extreme values fail. If the function need not take them, set `values`."
        return ""

    def _conversion(self) -> _Found:
        conversion = self._inputs.conversion
        if not conversion or conversion.is_fixed_point:
            return
        if conversion.output != self._example.mismatch.name:
            return
        columns = []
        for wrong in self._wrongs:
            actual, expected, where = _arrays(wrong)
            given = trial_of(wrong).values[conversion.input].view(conversion.source)
            made = (each.view(conversion.target)[where] for each in (actual, expected))
            columns.append((given.reshape(where.shape)[where], *made))
        given, actual, expected = map(np.concatenate, zip(*columns, strict=True))
        yield from conversion_causes(given, actual, expected, np.dtype(conversion.narrow))

    def _flushed(self) -> _Found:
        """Whether its answer is the judge's for zeros in place of the subnormal inputs."""
        if all(each.category in (SUBNORMAL, FLOAT_LIMITS) for each in self._failed):
            values = {name: flush(each) for name, each in self._trial.values.items()}
            (result,) = self._judge.judge([replace(self._trial, values=values)])
            name, actual = self._example.mismatch.name or "", _arrays(self._example)[0]
            if result.outputs and np.array_equal(result.outputs[name], actual):
                yield causes.FLUSHED, "The inputs are flushed."

    def _byte_order(self) -> _Found:
        """Whether it is right once each word is reversed, in an input of bytes or in the output."""
        sample = evenly_spaced(self._wrongs, 6)
        output, pairs = self._example.mismatch.name or "", [_arrays(x)[:2] for x in sample]
        leaves = self._inputs.leaves.items()
        names = [name for name, x in leaves if x.dtype.itemsize == 1 and not x.scalar]
        for width in (2, 4, 8) if len(sample) > 2 else ():
            if self._dtype.itemsize == 1 and all(
                np.array_equal(_with_words_reversed(x, width), y) for x, y in pairs
            ):
                yield _DEVICE_ORDER, f"Each word of {width} bytes in {output} is reversed."
            for name in names:
                trials = [
                    replace(
                        x, values={**x.values, name: _with_words_reversed(x.values[name], width)}
                    )
                    for x in (trial_of(each) for each in sample)
                ]
                if all(
                    got.outputs and got.outputs[output].tobytes() == expected.tobytes()
                    for got, (_, expected) in zip(self._judge.subject(trials), pairs, strict=True)
                ):
                    note = (
                        f"The answer is right if each word of {width} bytes in {name} is reversed."
                    )
                    yield _DEVICE_ORDER, note

    def _vector_length(self) -> _Found:
        if self._right_at_other_length():
            yield causes.VECTOR_LENGTH, ""

    def _alignment(self) -> _Found:
        aligned = replace(self._trial, placement=AT_START)
        unaligned = all(each.placement != AT_START for each in self._failed)
        if unaligned and len(self._failed) > 8 and not self._judge.check([aligned]):
            yield causes.ALIGNMENT, ""

    def _divides(self, is_suspect: Callable[[Trial], bool], among: Callable[[Trial], bool]) -> bool:
        """Whether only suspects fail, many of them do, and others of those `among` pass."""
        if not all(map(is_suspect, self._failed)):
            return False
        failed = [each for each in self._failed if each.category in _PLAIN]
        passed = list(filter(among, self._passed))
        spared = [each for each in passed if not is_suspect(each)]
        return (
            len(failed) >= 6 and len(spared) >= 4 and 3 * len(failed) >= len(passed) - len(spared)
        )

    def _passes_with(self, changed: Callable[[Mapping[str, int]], Mapping[str, int]]) -> bool:
        """Whether failing sizes pass once they are changed, which no coincidence would survive."""
        rules, failed = self._inputs.rules, [x for x in self._failed if x.category in _PLAIN]
        sizes = [{**x.sizes, **changed(x.sizes)} for x in evenly_spaced(failed, 8)]
        fair = [x for x in sizes if rules.allows(x) and rules.largest_buffer(x) <= MOST_ELEMENTS]
        return bool(fair) and not self._judge.check([self._inputs.trial(x, "signed") for x in fair])

    def _is_tail(self, name: str, width: int) -> bool:
        least = min(each.sizes[name] for each in self._failed)
        divides = self._divides(
            lambda x: x.sizes[name] % width > 0, lambda x: x.sizes[name] >= least
        )
        if not divides or self._spares_the_end(name, width):
            return False
        return self._passes_with(lambda x: {name: x[name] + -x[name] % width})

    def _spares_the_end(self, name: str, width: int) -> bool:
        """Whether an output of that length is mostly right in its last elements."""
        wrong = [
            _arrays(each)[2]
            for each in self._wrongs
            if _arrays(each)[2].shape == (trial_of(each).sizes[name],)
        ]
        return 2 * sum(not each[-width:].any() for each in wrong) > len(wrong)

    def _tail(self) -> _Found:
        for width, name in itertools.product(_WIDTHS, self._inputs.rules.names):
            if self._is_tail(name, width):
                yield causes.TAIL, f"The answer is right wherever {name} is a multiple of {width}."

    def _is_mixed_up(self, one: str, other: str) -> bool:
        divides = self._divides(
            lambda x: x.sizes[one] != x.sizes[other], lambda x: min(x.sizes.values()) > 1
        )
        # One size in place of the other goes wrong, or crashes, whichever of them is larger.
        spared = Counter(
            x.sizes[one] > x.sizes[other]
            for x in self._passed
            if x.sizes[one] != x.sizes[other] and min(x.sizes.values()) > 1
        )
        failed = Counter(x.sizes[one] > x.sizes[other] for x in self._failed)
        if any(count >= 6 and not failed[side] for side, count in spared.items()):
            return False
        return divides and self._passes_with(
            lambda x: dict.fromkeys((one, other), min(max(x[one], x[other]), 200))
        )

    def _stride(self) -> _Found:
        for one, other in itertools.combinations(self._inputs.rules.names, 2):
            if self._is_mixed_up(one, other):
                yield _WRONG_STRIDE, f"The answer is right wherever {one} equals {other}."

    def _large_sizes(self) -> _Found:
        largest = self._inputs.rules.largest_buffer
        least = min(largest(each.sizes) for each in (*self._failed, self._trial))
        small_values = any(each.category == "exact" for each in self._failed)
        for bits in (16, 15):
            if small_values and 0 <= least - 2**bits <= 2:
                yield causes.INDEX_WIDTH, f"The answer is right while a count fits {bits} bits."

    def _fill(self) -> _Found:
        trial, name = self._trial, self._example.mismatch.name or ""
        results = self._judge.subject([replace(trial, fill=fill) for fill in (*FILLS, FILLS[0])])
        outputs = [each.outputs[name] for each in results if each.outputs]
        where, data = _arrays(self._example)[2], [each.tobytes() for each in outputs]
        if len(data) == 3 and data[0] == data[2] != data[1]:
            written = (
                x[where].tobytes().strip(bytes([y])) for x, y in zip(outputs, FILLS, strict=False)
            )
            yield causes.READS_OUTPUT if any(written) else _UNWRITTEN, ""

    def _floats(self) -> _Found:
        pairs = [(x[where], y[where]) for x, y, where in map(_arrays, self._wrongs)]
        at_limits = all(each.category == FLOAT_LIMITS for each in self._failed)
        if at_limits and all((is_nan(x) != is_nan(y)).all() for x, y in pairs):
            yield causes.NAN_LOST, ""
        errors = [
            np.median(np.abs(actual.astype(float) / expected.astype(float) - 1))
            for actual, expected in pairs
        ]
        typical = float(np.median(np.nan_to_num(errors, nan=1)))
        if typical < 16 * float_limits(self._dtype).eps and self._inputs.spec.exact:
            yield causes.LAST_BITS, ""
        elif typical < 2**-8 and max(self._trial.sizes.values(), default=0) <= 64:
            is_rounding = self._scatters(16 * typical)
            cause = causes.THROUGH_FLOAT if is_rounding else causes.UNKNOWN
            yield cause, f"Results are off by about {typical:.0e} of themselves."

    def _outputs(self, oracle: Oracle, values: Sequence[Values]) -> Array:
        """Of the example with other values. It is empty unless they are all answered."""
        results = oracle([replace(self._trial, values=each) for each in values])
        found = [each.outputs[self._output] for each in results if each.outputs]
        return np.array(found if len(found) == len(values) else [], np.float64)

    def _scatters(self, step: float) -> bool:
        """Whether its error changes with each small move of the inputs, as rounding's does.

        That of a wrong constant, or of an approximation, stays.
        """
        if not self._inputs.has_floats:
            return True
        rng, trial = np.random.default_rng(0), self._trial
        moved = [
            {
                name: self._inputs.leaf(name, trial.sizes).moved(x, rng.uniform(0, step, x.shape))
                for name, x in trial.values.items()
            }
            for _ in range(_PROBES)
        ]
        own, right = (self._outputs(x, moved) for x in (self._judge.subject, self._judge.judge))
        if not (own.size and right.size):
            return False
        errors = (own - right).reshape(_PROBES, -1)[:, _arrays(self._example)[2].reshape(-1)]
        return bool(np.median(errors.std(axis=0) / np.abs(errors).max(axis=0)) > 0.15)

    def _follows(self, name: str) -> bool:
        """Whether the output grows with that input, as a cast's does and a test's does not."""
        leaf, given = self._inputs.leaf(name, self._trial.sizes), self._trial.values
        ramp = np.linspace(1, 100, _PROBES).clip(*leaf.limits)
        values = [{**given, name: np.full_like(given[name], each)} for each in ramp]
        return 2 * np.unique(self._outputs(self._judge.judge, values)).size > np.unique(ramp).size

    def _integers(self) -> _Found:
        if self._is_pointer:
            return
        limits = np.iinfo(self._dtype)
        for name in (name for name, leaf in self._inputs.leaves.items() if leaf.is_float):
            given = [(trial_of(x).values[name], _arrays(x)[2]) for x in self._wrongs]
            if all(values.shape == where.shape for values, where in given):
                cast = np.concatenate([values[where] for values, where in given]).astype(float)
                # It may round first, so that 127.6 does not fit an int8.
                fits = (cast > limits.min - 0.5) & (cast < limits.max + 0.5)
                if not fits.any() and self._follows(name):
                    yield causes.FLOAT_TO_INT, ""
        small = any(each.category == "exact" and each.elements < 200 for each in self._failed)
        if small or not self._inputs.rules.names:
            return
        pairs = [pair for wrong in self._wrongs for pair in _first_pairs(wrong)]
        one_byte = all(-128 <= actual < 256 for actual, _ in pairs) and self._dtype.itemsize > 1
        # What is lost to wrapping grows with the values. A wrong bit or constant stays as it is.
        grows = len({abs(actual - expected) for actual, expected in pairs}) > 1
        for bits in (32, 16, 8)[: 2 + one_byte] if grows else ():
            if all((actual - expected) % 2**bits == 0 for actual, expected in pairs):
                yield _NARROW[bits], f"Every error is a multiple of 2^{bits}."
        alike = [x for x in self._wrongs if {*trial_of(x).patterns.values()} <= {"max", "min"}]
        pairs = [pair for wrong in alike for pair in _first_pairs(wrong)]
        shrunk = sum(abs(actual) < abs(expected) for actual, expected in pairs)
        for bits in (32, 16):
            ends = 2 ** (bits - 1), 2 ** (bits - 1) - 1, 2**bits - 1
            stuck = {x for x, _ in pairs if x and any(x % end == 0 for end in ends)}
            if stuck and 3 * shrunk > 2 * len(pairs) and len({y for _, y in pairs}) > 1:
                yield causes.SATURATED, f"Sums stick at the limits of {bits} bits."

    def _plain_char(self) -> _Found:
        leaves = {name: x for name, x in self._inputs.leaves.items() if x.dtype == np.int8}
        if not all(any((x.values[name] < 0).any() for name in leaves) for x in self._failed):
            return
        trial = self._trial
        by_256 = not is_float(self._dtype) and all(
            (x - y) % 256 == 0 for wrong in self._wrongs for x, y in _first_pairs(wrong)
        )
        small = any(each.category == "exact" and each.elements < 40 for each in self._failed)
        values = {**trial.values, **{name: trial.values[name] & 127 for name in leaves}}
        target = self._judge.subject.lib().device.target
        may_be_unsigned = self._judge.kind == "device" or not target.signed_char
        is_plain = may_be_unsigned and any(leaf.field.note == "char" for leaf in leaves.values())
        likely = small and (by_256 or is_plain)
        if likely and not self._judge.check([replace(trial, values=values)]):
            yield causes.UNSIGNED_CHAR, ""

    def _by_bytes(self) -> _Found:
        """The hypotheses that all suites share."""
        if self._is_pointer:
            return
        sample = evenly_spaced(self._wrongs, _SAMPLE)
        failures = [x._replace(mismatch=replace(x.mismatch, cause=None)) for x in sample]
        found = next(explain(failures))
        if found.cause != causes.UNKNOWN and 5 * len(found.failures) >= 4 * len(failures):
            yield found.cause, " ".join(found.notes)
