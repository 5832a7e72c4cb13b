"""Decides which hypothesis, if any, explains a set of wrong outputs.

One small case proves little: a flipped bool fits half the hypotheses there are. So a hypothesis is
scored over many cases, by the distinct wrong values that it predicts exactly (hits) and by those
that it says should be wrong and are right (misses).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from crossrig.calls.wire import POISON
from crossrig.cases.compare import EXACT, bits, differing
from crossrig.core import plugins
from crossrig.core.dtypes import Array
from crossrig.core.sequences import evenly_spaced
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause, Guess, Observation

_SAMPLE = 16
_ELEMENTS = 400
"""How many of an output's elements are counted as hits, and how many as misses."""
_CONVINCING = 6
"""So many distinct, non-zero values are not predicted by chance."""
_LONG_ENOUGH = 16
"""Nor are so many bools."""
_CHOOSERS = {"maximum", "minimum", "fmax", "fmin", "where", "copysign"}
_REARRANGEMENTS = (causes.EXCHANGED, causes.NOT_SWAPPED, causes.WRONG_UNIT, causes.SHIFTED)


class Hypothesis(NamedTuple):
    cause: Cause
    detail: str

    def fits(self, seen: Observation) -> bool:
        """Once it is believed, most of an output's wrong values are enough: libms differ."""
        with np.errstate(all="ignore"):
            guess = next((each for each in _guesses(seen) if each[:2] == self), None)
            if guess is None or _fits(guess, seen):
                return guess is not None
            met = seen.wrong & ~differing(guess.predicted, seen.actual, EXACT)
        return not _has_two_answers(seen) and 2 * int(met.sum()) > int(seen.wrong.sum())


@dataclass
class _Score:
    cases: int = 0
    hits: set[bytes] = field(default_factory=set)
    misses: set[bytes] = field(default_factory=set)
    telling: set[bytes] = field(default_factory=set)
    """The distinct non-zero values among the hits."""
    whole: int = 0
    """The size of the largest output that it predicts in full."""
    partial: int = 0
    """How many outputs it fits with misses."""

    @property
    def refuted(self) -> int:
        """A fault on one path only hits a value there and misses it elsewhere. That is no miss."""
        return len(self.misses - self.hits)


def _has_two_answers(seen: Observation) -> bool:
    """If so, any wrong one fits something."""
    return seen.expected.dtype.kind == "b" or seen.op in _CHOOSERS


def _guesses(seen: Observation) -> Iterator[Guess]:
    for cause, detail, predicted in plugins.call("crossrig_causes", observation=seen):
        if np.shape(predicted) == seen.expected.shape:
            yield Guess(cause, detail, np.asarray(predicted, seen.expected.dtype))


def _fits(guess: Guess, seen: Observation) -> bool:
    predicted, actual = guess.predicted[seen.wrong], seen.actual[seen.wrong]
    if guess.cause == causes.UNWRITTEN:
        # A copy may stop in the middle of a value.
        left, wanted = actual.view(np.uint8), seen.expected[seen.wrong].view(np.uint8)
        unwritten = left == predicted.view(np.uint8)
        whole = unwritten.reshape(actual.size, -1).all(axis=1)
        return bool((unwritten | (left == wanted)).all() and (~whole).sum() <= 1)
    # A computed NaN has any payload, but one that was only moved is evidence like other bytes.
    return not differing(predicted, actual, EXACT if seen.operands else None).any()


def _elements(arrays: Sequence[Array], where: Array) -> set[bytes]:
    places = np.flatnonzero(where)
    places = evenly_spaced(places, _ELEMENTS)
    columns = [np.broadcast_to(bits(each), where.shape).flat[places] for each in arrays]
    rows = np.hstack([each.view(np.uint8).reshape(places.size, each.itemsize) for each in columns])
    return set(rows.view(f"V{rows.shape[1]}").ravel().tolist())


def _scores(sample: Sequence[Observation]) -> dict[Hypothesis, _Score]:
    scores: dict[Hypothesis, _Score] = {}
    for seen in sample:
        inputs = seen.operands or (seen.expected,)
        for guess in _guesses(seen):
            score = scores.setdefault(Hypothesis(guess.cause, guess.detail), _Score())
            if _fits(guess, seen):
                score.cases += 1
                score.hits |= _elements(inputs, seen.wrong)
                score.telling |= _elements([seen.actual], seen.wrong & (seen.actual != 0))
                missed = differing(guess.predicted, seen.expected, EXACT) & ~seen.wrong
                score.misses |= _elements(inputs, missed)
                score.partial += bool(missed.any())
                score.whole = max(score.whole, 0 if missed.any() else missed.size)
    return scores


def _convinces(cause: Cause, score: _Score, seen: Observation, everywhere: bool) -> bool:
    """`everywhere` says that it fits every failure, which makes up for few distinct values."""
    hits, telling = len(score.hits), len(score.telling)
    if cause == causes.UNWRITTEN:
        # One byte may be the fill by chance, but hardly a whole value of several.
        fill = bytes([POISON]) * seen.expected.itemsize
        return everywhere or (len(fill) > 1 and fill in score.telling) or hits >= _CONVINCING
    if cause == causes.TILED:
        # Other mistakes with strides agree with it on some shapes.
        return everywhere and not score.refuted and hits >= _CONVINCING
    if _has_two_answers(seen):
        if cause in (causes.NAN_LOST, causes.FLUSHED):  # Rare operands are evidence themselves.
            return hits >= (1 if everywhere else 4 * _CONVINCING)
        if cause in causes.WAYS_TO_MISREAD_A_VIEW:  # The evidence is in the places, not the values.
            return score.whole >= _LONG_ENOUGH and not score.partial and hits >= 2
        enough = hits >= 2 if everywhere else hits >= 4 * _CONVINCING and score.cases >= _SAMPLE / 2
        return enough and score.whole >= _LONG_ENOUGH and not score.partial
    consistent = score.refuted <= hits
    if not everywhere:
        return consistent and telling >= 2 * _CONVINCING
    if cause.key.startswith("computes-"):
        return consistent and telling >= _CONVINCING
    if cause in _REARRANGEMENTS and not telling:  # Zeros look the same in any order.
        return False
    if cause == causes.NOT_SWAPPED and not seen.operands:
        telling *= seen.expected.itemsize  # Each byte that was only moved is evidence.
    return consistent or telling >= _CONVINCING


def _sample(observations: Sequence[Observation]) -> list[Observation]:
    """Spread over the sizes, but with no more than one that is large."""
    ordered = sorted(observations, key=lambda seen: seen.expected.size)
    small = sum(seen.expected.size <= 5000 for seen in ordered)
    ordered = ordered[: max(small, 2)]
    return evenly_spaced(ordered[::-1], _SAMPLE)


def best_hypothesis(observations: Sequence[Observation], complete: bool) -> Hypothesis | None:
    """For outputs of one function and dtype. It may explain only some of them.

    `complete` says that they are all of the failures, not those that another cause left over.
    """
    sample = _sample(observations)
    with np.errstate(all="ignore"):
        scores = _scores(sample)
    convincing = [
        each
        for each, score in scores.items()
        if score.cases
        and _convinces(each.cause, score, sample[0], complete and score.cases == len(sample))
    ]

    def rank(hypothesis: Hypothesis) -> tuple[int, int]:
        # Two that both miss more than they hit are confined to some path, and misses say nothing.
        score = scores[hypothesis]
        return -score.cases, min(score.refuted, len(score.hits) + 1)

    # Among equals, min() keeps the one guessed first, which is the plainer.
    return min(convincing, key=rank, default=None)
