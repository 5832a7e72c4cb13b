"""Names the cause of a function's wrong values, from which trials fail and from a few more.

Nothing is known of what the function computes, so most tests ask what sets the failing trials
apart: a size, an address, the fill, or the magnitude of the values. The first that holds is taken.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from crossrig.cases.case import Failed, Survives
from crossrig.cases.compare import float_limits, is_float, is_nan
from crossrig.core.dtypes import Array
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.explain import explain
from crossrig.suites.functions.calling import AT_START, EXPORT, FILLS, Trial
from crossrig.suites.functions.inputs import FLOAT_LIMITS, INTEGER_LIMITS
from crossrig.suites.functions.judging import Judge, Wrong
from crossrig.suites.functions.saved import FunctionCase
from crossrig.suites.functions.sizes import MOST_ELEMENTS

LOST_TAIL = Cause(
    "lost-tail",
    "it is wrong when a loop has a tail",
    "Check the elements after the last whole vector, and that their step keeps the sums so far.",
)
NARROW_ACCUMULATOR = Cause(
    "narrow-accumulator",
    "a sum or product wraps round in a type that is too narrow",
    "Widen before multiplying and adding. `long` has 32 bits on 32-bit targets.",
)
SATURATED_ACCUMULATOR = Cause(
    "saturated-accumulator",
    "a sum saturates in a type that is too narrow",
    "Look for a saturating add or multiply-add, such as pmaddubsw, vqadd or vec_adds.",
)
VECTOR_LENGTH = Cause(
    "vector-length",
    "it assumes a length of vector",
    "Step by the CPU's own length, from svcntw() or vsetvl, and size scratch arrays by it.",
)
ILLEGAL_INSTRUCTION = Cause(
    "illegal-instruction",
    "it runs an instruction that the CPU lacks (SIGILL)",
    "Check the feature that the dispatch tests, and -march. __builtin_trap() can raise it too.",
)
OVERLAP = Cause(
    "overlap",
    "it is wrong when the output overlaps an input",
    "A vector loop reads ahead of what it writes. Test for overlap, and take a plain loop then.",
)
ALIGNMENT = Cause(
    "alignment",
    "it is wrong at addresses that are not aligned",
    "Check the steps before the first aligned element. If callers must align, say so with `align`.",
)
READS_OUTPUT = Cause(
    "reads-output",
    "the result depends on what the output held before",
    "Clear the output first. If it is meant to be an input too, write inout(y[n]).",
)
WRONG_STRIDE = Cause(
    "wrong-stride",
    "one size is used in place of another",
    "Check each row's stride and each loop's bound against the size that it belongs to.",
)
CAST = Cause(
    "float-to-int",
    "a float is cast to an integer type that cannot hold it",
    "C leaves that undefined: x86 wraps, and ARM saturates. Clamp, or go through a wider type.",
)
LAST_BITS = Cause(
    "last-bits",
    "only the last bits differ",
    "Look at fused multiply-add (-ffp-contract=off), the order of sums, and calls to libm.",
    "arithmetic",
)
DEVICE_ORDER = Cause(
    "device-byte-order",
    "bytes are taken as words in the device's own byte order",
    "Put each word together from its bytes with shifts, and take it apart in the same way.",
    "byteorder",
)
UNWRITTEN = causes.UNWRITTEN._replace(title="part of the output is never written")

_WIDTHS = (2, 4, 8, 16, 32, 64, 128, 256, 512)
_PLAIN = ("signed", "exact")
_SAMPLE = 40
_Found = Iterator[tuple[Cause, str]]


def _arrays(wrong: Wrong) -> tuple[Array, Array, Array]:
    """The actual and the expected output, and where they differ."""
    mismatch = wrong.mismatch
    assert mismatch.actual is not None
    assert mismatch.expected is not None
    assert mismatch.wrong is not None
    return mismatch.actual, mismatch.expected, mismatch.wrong


def _first_pairs(wrong: Wrong) -> list[tuple[int, int]]:
    actual, expected, where = _arrays(wrong)
    return list(zip(actual[where][:8].tolist(), expected[where][:8].tolist(), strict=True))


def _with_words_reversed(data: Array, width: int) -> Array:
    flat = data.reshape(-1).copy()
    whole = flat.size // width * width
    flat[:whole] = flat[:whole].reshape(-1, width)[:, ::-1].reshape(-1)
    return flat.reshape(data.shape)


class Diagnosis:
    def __init__(
        self, judge: Judge, wrongs: Sequence[Wrong], passed: Sequence[Trial], example: Wrong
    ) -> None:
        self._judge, self._inputs, self._example = judge, judge.inputs, example
        self._failed = [each.trial for each in wrongs]
        self._passed = [x for x in passed if x.category in _PLAIN and all(x.sizes.values())]
        self._wrongs = [
            each
            for each in wrongs
            if each.confirmed and each.mismatch.name == example.mismatch.name
        ] or [example]
        self._dtype = _arrays(example)[1].dtype

    def cause(self, right_at_other_length: Callable[[], bool]) -> tuple[Cause, list[str]]:
        with np.errstate(all="ignore"):
            tests = itertools.chain(
                self._byte_order(),
                self._alignment(),
                self._tail(),
                ((VECTOR_LENGTH, "") for _ in [None] if right_at_other_length()),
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
        if {each.category for each in self._failed} <= {INTEGER_LIMITS, FLOAT_LIMITS, "wide"}:
            return "Only extreme values fail. If the function need not take them, set `values`."
        return ""

    def _byte_order(self) -> _Found:
        """Whether it is right once each word is reversed, in an input of bytes or in the output."""
        sample = self._wrongs[:: 1 + len(self._wrongs) // 6]
        output, pairs = self._example.mismatch.name or "", [_arrays(x)[:2] for x in sample]
        leaves = self._inputs.leaves.items()
        names = [name for name, x in leaves if x.dtype.itemsize == 1 and not x.scalar]
        for width in (2, 4, 8) if len(sample) > 2 else ():
            if self._dtype.itemsize == 1 and all(
                np.array_equal(_with_words_reversed(x, width), y) for x, y in pairs
            ):
                yield DEVICE_ORDER, f"Each word of {width} bytes in {output} is reversed."
            for name in names:
                trials = [
                    replace(
                        x, values={**x.values, name: _with_words_reversed(x.values[name], width)}
                    )
                    for x in (each.trial for each in sample)
                ]
                if all(
                    got.outputs and got.outputs[output].tobytes() == expected.tobytes()
                    for got, (_, expected) in zip(self._judge.subject(trials), pairs, strict=True)
                ):
                    note = f"It is right if each word of {width} bytes in {name} is reversed."
                    yield DEVICE_ORDER, note

    def _alignment(self) -> _Found:
        aligned = replace(self._example.trial, placement=AT_START)
        unaligned = all(each.placement != AT_START for each in self._failed)
        if unaligned and len(self._failed) > 8 and not self._judge.check([aligned]):
            yield ALIGNMENT, ""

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
        sizes = [{**x.sizes, **changed(x.sizes)} for x in failed[:: 1 + len(failed) // 8]]
        fair = [x for x in sizes if rules.allows(x) and rules.largest_buffer(x) <= MOST_ELEMENTS]
        return bool(fair) and not self._judge.check([self._inputs.trial(x, "signed") for x in fair])

    def _is_tail(self, name: str, width: int) -> bool:
        least = min(each.sizes[name] for each in self._failed)
        divides = self._divides(
            lambda x: x.sizes[name] % width > 0, lambda x: x.sizes[name] >= least
        )
        return divides and self._passes_with(lambda x: {name: x[name] + -x[name] % width})

    def _tail(self) -> _Found:
        for width, name in itertools.product(_WIDTHS, self._inputs.rules.names):
            if self._is_tail(name, width):
                yield LOST_TAIL, f"It is right wherever {name} is a multiple of {width}."

    def _is_mixed_up(self, one: str, other: str) -> bool:
        divides = self._divides(
            lambda x: x.sizes[one] != x.sizes[other], lambda x: min(x.sizes.values()) > 1
        )
        return divides and self._passes_with(
            lambda x: dict.fromkeys((one, other), min(max(x[one], x[other]), 200))
        )

    def _stride(self) -> _Found:
        for one, other in itertools.combinations(self._inputs.rules.names, 2):
            if self._is_mixed_up(one, other):
                yield WRONG_STRIDE, f"It is right wherever {one} equals {other}."

    def _large_sizes(self) -> _Found:
        largest = self._inputs.rules.largest_buffer
        least = min(largest(each.sizes) for each in (*self._failed, self._example.trial))
        small_values = any(each.category == "exact" for each in self._failed)
        for bits in (16, 15):
            if small_values and 0 <= least - 2**bits <= 2:
                yield causes.INDEX_WIDTH, f"It is right while a count fits {bits} bits."

    def _fill(self) -> _Found:
        trial, name = self._example.trial, self._example.mismatch.name or ""
        results = self._judge.subject([replace(trial, fill=fill) for fill in (*FILLS, FILLS[0])])
        outputs = [each.outputs[name] for each in results if each.outputs]
        where, data = _arrays(self._example)[2], [each.tobytes() for each in outputs]
        if len(data) == 3 and data[0] == data[2] != data[1]:
            written = (
                x[where].tobytes().strip(bytes([y])) for x, y in zip(outputs, FILLS, strict=False)
            )
            yield READS_OUTPUT if any(written) else UNWRITTEN, ""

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
            yield LAST_BITS, ""
        elif typical < 2**-8 and max(self._example.trial.sizes.values(), default=0) <= 64:
            yield causes.THROUGH_FLOAT, f"Results are off by about {typical:.0e} of themselves."

    def _integers(self) -> _Found:
        limits = np.iinfo(self._dtype)
        for name in (name for name, leaf in self._inputs.leaves.items() if leaf.is_float):
            given = [(x.trial.values[name], _arrays(x)[2]) for x in self._wrongs]
            if all(values.shape == where.shape for values, where in given):
                cast = np.concatenate([values[where] for values, where in given]).astype(float)
                # It may round first, so that 127.6 does not fit an int8.
                if not ((cast > limits.min - 0.5) & (cast < limits.max + 0.5)).any():
                    yield CAST, ""
        small = any(each.category == "exact" and each.elements < 200 for each in self._failed)
        if small or not self._inputs.rules.names:
            return
        pairs = [pair for wrong in self._wrongs for pair in _first_pairs(wrong)]
        one_byte = all(-128 <= actual < 256 for actual, _ in pairs) and self._dtype.itemsize > 1
        for bits in (32, 16, 8)[: 2 + one_byte]:
            if all((actual - expected) % 2**bits == 0 for actual, expected in pairs):
                trait = "pointer_bits" if bits == 32 else ""
                note = f"Every error is a multiple of 2^{bits}."
                yield NARROW_ACCUMULATOR._replace(trait=trait), note
        alike = [x for x in self._wrongs if {*x.trial.patterns.values()} <= {"max", "min"}]
        pairs = [pair for wrong in alike for pair in _first_pairs(wrong)]
        shrunk = sum(abs(actual) < abs(expected) for actual, expected in pairs)
        for bits in (32, 16):
            ends = 2 ** (bits - 1), 2 ** (bits - 1) - 1, 2**bits - 1
            stuck = {x for x, _ in pairs if x and any(x % end == 0 for end in ends)}
            if stuck and 3 * shrunk > 2 * len(pairs):
                yield SATURATED_ACCUMULATOR, f"Sums stick at the limits of {bits} bits."

    def _plain_char(self) -> _Found:
        leaves = {name: x for name, x in self._inputs.leaves.items() if x.dtype == np.int8}
        if not all(any((x.values[name] < 0).any() for name in leaves) for x in self._failed):
            return
        trial = self._example.trial
        by_256 = not is_float(self._dtype) and all(
            (x - y) % 256 == 0 for wrong in self._wrongs for x, y in _first_pairs(wrong)
        )
        small = any(each.category == "exact" and each.elements < 40 for each in self._failed)
        values = {**trial.values, **{name: trial.values[name] & 127 for name in leaves}}
        likely = small and (by_256 or any(leaf.field.note == "char" for leaf in leaves.values()))
        if likely and not self._judge.check([replace(trial, values=values)]):
            yield causes.UNSIGNED_CHAR, ""

    def _by_bytes(self) -> _Found:
        """The hypotheses that all suites share."""
        sample = self._wrongs[:: 1 + len(self._wrongs) // _SAMPLE]
        failures = [
            Failed(FunctionCase("", EXPORT, (), Survives(), trial=x.trial), x.mismatch)
            for x in sample
        ]
        found = next(explain(failures))
        if found.cause != causes.UNKNOWN and 5 * len(found.failures) >= 4 * len(failures):
            yield found.cause, " ".join(found.notes)
