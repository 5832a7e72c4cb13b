"""Looks for a bound that would leave out every crash, since a crash may only be a broken contract.

The trials that died suggest bounds. One is offered only after the function has lived through all
the trials that a run with it would make.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from crossrig.cases.case import FailedCall
from crossrig.core.errors import InputError, Timeout
from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause
from crossrig.subjects.functions.spec import FunctionSpec, SizeBound, ValueBound
from crossrig.suites.functions.calling import Caller
from crossrig.suites.functions.inputs import FLOAT_LIMITS, Inputs
from crossrig.suites.functions.samples import sample_trials
from crossrig.suites.functions.saved import trial_of
from crossrig.suites.functions.sweeps import sweeps
from crossrig.suites.functions.trial import AT_START, Trial

_MOST_TRIED = 8
_SMALL = 64
_SizeKeys = dict[str, dict[str, int | str]]


def _inline(table: object) -> str:
    if isinstance(table, dict):
        keys = (f'"{key}"' if "." in key else key for key in table)
        pairs = (f"{key} = {_inline(x)}" for key, x in zip(keys, table.values(), strict=True))
        return f"{{ {', '.join(pairs)} }}"
    return f'"{table}"' if isinstance(table, str) else str(table)


def _size_bounds(inputs: Inputs, dead: Sequence[Trial]) -> Iterator[_SizeKeys]:
    names = inputs.rules.names
    for name in names:
        sizes = {each.sizes[name] for each in dead}
        if max(sizes) < _SMALL:
            yield {name: {"min": max(sizes) + 1}}
        if width := next((w for w in (2, 4, 8, 16, 32, 64) if all(n % w for n in sizes)), 0):
            yield {name: {"multiple_of": width}}
            yield {name: {"multiple_of": 2 * width}}
        if min(sizes) > 8:
            yield {name: {"max": 1 << (min(sizes) - 1).bit_length() - 1}}
    for name, other in itertools.permutations(names, 2):
        if all(each.sizes[name] < each.sizes[other] for each in dead):
            yield {name: {"min": other}}


def _value_bounds(inputs: Inputs, dead: Sequence[Trial]) -> Iterator[_SizeKeys]:
    for name in (name for name, leaf in inputs.leaves.items() if not leaf.is_float):
        if not all(each.values[name].size for each in dead):
            continue
        ends = [(int(x.values[name].min()), int(x.values[name].max()), x.sizes) for x in dead]
        for least in (0, 1):
            if all(low < least for low, _, _ in ends):
                yield {name: {"min": least}}
        for size in inputs.rules.names:
            if all(low < 0 or high >= sizes[size] for low, high, sizes in ends):
                yield {name: {"min": 0, "max": f"{size} - 1"}}
    floats = [name for name, leaf in inputs.leaves.items() if leaf.is_float]
    for name in floats:
        if all((each.values[name] < 0).any() for each in dead):
            yield {name: {"min": 0}}
    for most in (100, 4) if floats else ():
        if all(any(not (abs(x.values[name]) <= most).all() for name in floats) for x in dead):
            yield {name: {"min": -most, "max": most} for name in floats}


def _with_sizes(spec: FunctionSpec, keys: _SizeKeys) -> FunctionSpec:
    bounds = dict(spec.sizes)
    for name, ends in keys.items():
        texts = {key: str(each) for key, each in ends.items()}
        bounds[name] = bounds.get(name, SizeBound())._replace(**texts)
    return replace(spec, sizes=tuple(bounds.items()))


def _with_values(spec: FunctionSpec, keys: _SizeKeys) -> FunctionSpec:
    bounds = dict(spec.values)
    for name, ends in keys.items():
        by_sizes = tuple((key, str(each)) for key, each in ends.items())
        bounds[name] = bounds.get(name, ValueBound())._replace(by_sizes=by_sizes)
    return replace(spec, values=tuple(bounds.items()))


def _candidates(inputs: Inputs, dead: Sequence[Trial]) -> Iterator[tuple[FunctionSpec, str]]:
    spec, filled = inputs.spec, [each for each in dead if all(each.sizes.values())]
    empty = [name for name in inputs.rules.names if any(not each.sizes[name] for each in dead)]
    if all(each.category == FLOAT_LIMITS for each in dead):
        yield replace(spec, extremes=False), "`extremes = false`"
    if not filled:
        for names in (*([x] for x in empty if not any(each.sizes[x] for each in dead)), empty):
            keys: _SizeKeys = {name: {"min": 1} for name in names}
            yield _with_sizes(spec, keys), f"`sizes = {_inline(keys)}`"
        return
    for keys in _size_bounds(inputs, filled):
        keys |= {name: {"min": 1} | keys.get(name, {}) for name in empty}
        yield _with_sizes(spec, keys), f"`sizes = {_inline(keys)}`"
    for keys in _value_bounds(inputs, filled):
        yield _with_values(spec, keys), f"`values = {_inline(keys)}`"


def precondition(
    inputs: Inputs, caller: Caller, deaths: Sequence[FailedCall], cause: Cause
) -> list[str]:
    """A note, if there is such a bound."""
    dead, spec = [trial_of(each) for each in deaths], inputs.spec
    # No contract allows these, so a bound that avoids them would only hide the bug.
    if cause == causes.INPUT_CHANGED or cause.key.startswith("crash-sigill"):
        return []
    candidates = list(_candidates(inputs, dead))
    if cause != causes.OUT_OF_BOUNDS and all(each.placement != AT_START for each in dead):
        candidates[:0] = [(replace(spec, align=n), f"`align = {n}`") for n in (16, 32, 64)]
    hangs = any(isinstance(each.error, Timeout) for each in deaths)
    for bounded, text in candidates[: 1 if hangs else _MOST_TRIED]:
        try:
            narrower = Inputs(bounded, inputs.signature, inputs.seed, portable=inputs.portable)
            narrower.conversion = inputs.conversion
            trials = [*narrower.trials(), *sample_trials(narrower)[0], *sweeps(narrower)]
        except InputError:
            continue
        again = Caller(caller.lib, caller.name, caller.signature, bounded.align)
        if all(each.outputs for each in again(trials, most_deaths=1)):
            return [f"If the function does not promise to take such input, {text} leaves it out."]
    return []
