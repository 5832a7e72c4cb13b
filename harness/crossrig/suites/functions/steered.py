"""The trials that `steering` found, as they are kept with the build and sent to every device."""

import json
from dataclasses import replace

import numpy as np

from crossrig.cases.suite import Job
from crossrig.core import dtypes
from crossrig.reach.steered import GAVE_UP, SteeredCode, kept_inputs
from crossrig.suites.functions.inputs import STEERED, Inputs
from crossrig.suites.functions.samples import sample_files
from crossrig.suites.functions.trial import FILLS, Trial


def steer(job: Job, code: SteeredCode) -> Job:
    """The job with its `steered` trials."""
    samples = [path for x in job.functions for each in sample_files(x).values() for path in each]

    def search() -> dict[str, list[object]]:
        from crossrig.suites.functions import steering

        found, given_up = steering.search(job, code)
        plain = {name: list(map(_plain, trials)) for name, trials in found.items()}
        return {**plain, GAVE_UP: list(given_up)}

    key = job.functions, samples, job.seed, job.profile
    return replace(job, steered=(*job.steered, *kept_inputs(job, code, key, search, samples)))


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
