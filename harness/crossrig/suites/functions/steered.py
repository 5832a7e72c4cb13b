"""The trials that `steering` found, as they are kept with the build and sent to every device."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from crossrig.cases.suite import Job
from crossrig.core import dtypes
from crossrig.core.version import VERSION
from crossrig.suites.functions.inputs import STEERED, Inputs
from crossrig.suites.functions.samples import sample_files
from crossrig.suites.functions.trial import FILLS, Trial
from crossrig.toolchain import cache


def steer(job: Job, sources: Sequence[str]) -> Job:
    """The job with its `steered` trials. They are sought again when one of `sources` changes."""
    samples = [path for x in job.functions for each in sample_files(x).values() for path in each]

    def make() -> tuple[dict[str, str], cache.Made]:
        from crossrig.suites.functions.steering import search

        found = {name: json.dumps(list(map(_plain, x))) for name, x in search(job).items() if x}
        return found, cache.Made([*map(Path, (*sources, *job.subjects)), *samples])

    build = job.subjects, job.cflags, job.toolchain, job.link, job.sanitize
    key = "steered trials", VERSION, build, job.functions, samples, job.seed, job.profile
    found = cache.cached_value(key, "steered", make)
    return replace(job, steered=tuple(found.items()))


def _plain(trial: Trial) -> object:
    values = {
        name: (array.dtype.name, dtypes.to_bytes(array, "little").tobytes().hex())
        for name, array in trial.values.items()
    }
    return dict(trial.sizes), values


def steered_trials(job: Job, inputs: Inputs) -> list[Trial]:
    """Those that fit the types and bounds which the function has on this target."""
    name, trials = inputs.spec.name, []
    for at, (sizes, found) in enumerate(json.loads(dict(job.steered).get(name, "[]"))):
        if sizes.keys() != set(inputs.rules.names) or not inputs.rules.allows(sizes):
            continue
        trial = inputs.stack(sizes, 1, {}, np.random.default_rng([inputs.seed, at])).row(0)
        values = dict(trial.values)
        for leaf in values.keys() & found.keys():
            dtype, data = dtypes.native(found[leaf][0]), bytes.fromhex(found[leaf][1])
            if len(data) == values[leaf].size * dtype.itemsize:
                array = dtypes.from_bytes(data, dtype, values[leaf].shape, "little")
                if inputs.leaf(leaf, sizes).allows(array := array.astype(values[leaf].dtype)):
                    values[leaf] = array
        trial = replace(trial, values=values, category=STEERED, fill=FILLS[at % 2])
        trials.append(replace(trial, id=f"{name}/{STEERED}/{at}"))
    return trials
