"""Trials from the user's own files: the key `samples`."""

import glob
import math
import os
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from crossrig.core import dtypes
from crossrig.core.errors import InputError
from crossrig.subjects.functions.spec import FunctionSpec
from crossrig.suites.functions.inputs import CHANGED_SAMPLE, SAMPLE, Inputs
from crossrig.suites.functions.sizes import Sizes, solve_sizes
from crossrig.suites.functions.trial import AT_END, AT_START, FILLS, Trial

MOST_FILES = 100_000
MOST_BYTES = 256 << 20
"""Of one input's files together."""
_CHANGED = 96
_LONGEST_CHANGED = 1 << 16


def sample_files(spec: FunctionSpec) -> dict[str, list[Path]]:
    """By input. A folder stands for the files in it."""
    found = {}
    for name, pattern in spec.samples:
        matches = [Path(each) for each in glob.glob(pattern, recursive=True)]  # noqa: PTH207
        inside = [path for folder in matches if folder.is_dir() for path in folder.rglob("[!.]*")]
        files = found[name] = sorted({path for path in matches + inside if path.is_file()})
        if not files:
            raise InputError(f"for {spec.name}, no file matches the samples of {name}: {pattern}")
        if len(files) > MOST_FILES or sum(path.stat().st_size for path in files) > MOST_BYTES:
            raise InputError(
                f"for {spec.name}, the samples of {name} are over {MOST_FILES:,} files or "
                f"{MOST_BYTES >> 20} MiB. Choose some with a narrower glob."
            )
    return found


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the sample {path}: {error.strerror}") from None


def _sizes_for(inputs: Inputs, counts: Mapping[str, int]) -> Sizes | None:
    """Those at which each of these buffers has so many elements."""
    signature, sizes = inputs.signature, Sizes()
    products = {
        name: " * ".join(f"({x})" for x in signature.variable(name).extents) for name in counts
    }
    solve_sizes(signature, sizes, [(products[name], count) for name, count in counts.items()])
    usual = inputs.moderate_sizes or {}
    sizes = {name: sizes.get(name, usual.get(name, 1)) for name in signature.sizes}
    if not inputs.rules.allows(sizes):
        return None
    shapes = inputs.shapes(sizes)
    return sizes if all(math.prod(shapes[name]) == n for name, n in counts.items()) else None


def trial_with(inputs: Inputs, contents: Mapping[str, bytes], category: str) -> Trial | None:
    """None if they fit no sizes. Numbers in a file are little-endian."""
    kinds = {name: inputs.leaves[name].dtype for name in contents}
    if any(len(data) % kinds[name].itemsize for name, data in contents.items()):
        return None
    counts = {name: len(data) // kinds[name].itemsize for name, data in contents.items()}
    if (sizes := _sizes_for(inputs, counts)) is None:
        return None
    rng = np.random.default_rng([inputs.seed, *map(zlib.crc32, contents.values())])
    trial = inputs.stack(sizes, 1, {}, rng).row(0)
    given = {
        name: dtypes.from_bytes(data, kinds[name], trial.values[name].shape, "little")
        for name, data in contents.items()
    }
    return replace(trial, values={**trial.values, **given}, category=category)


def _changed(data: bytes, rng: np.random.Generator) -> bytes:
    """Cut short, or with one byte changed. Headers come first, so early places are favoured."""
    at = int(len(data) * rng.random() ** 2)
    if not data or rng.random() < 0.25:
        return data[:at]
    byte = rng.choice([0, 0x7F, 0x80, 0xFF, data[at] ^ 1 << int(rng.integers(8))])
    return data[:at] + bytes([byte]) + data[at + 1 :]


def _named_contents(spec: FunctionSpec) -> Iterator[tuple[str, dict[str, bytes]]]:
    """Several inputs take their files side by side, in the order of their names."""
    files = sample_files(spec)
    most = max(files.values(), key=len)
    folder = os.path.commonpath([path.parent for path in most])
    for at, path in enumerate(most):
        contents = {name: _read(paths[at % len(paths)]) for name, paths in files.items()}
        yield path.relative_to(folder).as_posix(), contents


def sample_trials(inputs: Inputs) -> tuple[list[Trial], list[str]]:
    """Each file as it is, and some of them changed. Then the files that fit no sizes."""
    spec, trials, unfit, short = inputs.spec, [], [], []
    if not spec.samples:
        return [], []
    for name, contents in _named_contents(spec):
        if not (trial := trial_with(inputs, contents, SAMPLE)):
            unfit.append(name)
            continue
        trials.append(replace(trial, id=f"{spec.name}/{SAMPLE}/{name}", placement=AT_END))
        if trial.elements <= _LONGEST_CHANGED:
            short.append(contents)
    rng = np.random.default_rng(inputs.seed)
    for at in range(_CHANGED if short else 0):
        contents = dict(short[rng.integers(len(short))])
        name = list(contents)[at % len(contents)]
        contents[name] = _changed(contents[name], rng)
        trial = trial_with(inputs, contents, CHANGED_SAMPLE)
        if trial and inputs.leaf(name, trial.sizes).allows(trial.values[name]):
            place = AT_END if at % 4 else AT_START
            trials.append(replace(trial, id=f"{spec.name}/{CHANGED_SAMPLE}/{at}", placement=place))
    return [replace(trial, fill=FILLS[at % 2]) for at, trial in enumerate(trials)], unfit
