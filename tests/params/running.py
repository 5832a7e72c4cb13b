"""Runs parts of the params suite in this process, on the reference runtime or a changed copy."""

import shutil
from pathlib import Path

import crossrig
from crossrig.cases.suite import Job
from crossrig.suites.params.damage import damaged_cases
from crossrig.suites.params.loading import valid_cases
from crossrig.suites.params.samples import Samples
from crossrig.suites.params.support import Support
from tests.checking import check_parts, outcomes_of

SOURCES = Path(crossrig.__file__).parent / "c/runtime/params"
NARROW = Path(__file__).with_name("narrow.c")


def check_params(lab, devices, *parts, runtime=None, **job):
    return check_parts(lab, devices, Job(**job), "params", parts, runtime)


def run_params(*args, **keywords):
    return outcomes_of(check_params(*args, **keywords))


def as_subject(sources, cflags=()):
    return {"subjects": tuple(map(str, sources)), "cflags": tuple(cflags)}


def changed(folder, *edits):
    """The reference runtime's params sources, with each (file, old, new) applied."""
    shutil.copytree(SOURCES, folder / "params")
    for name, old, new in edits:
        path = folder / "params" / name
        text = path.read_text()
        assert text.count(old) == 1, f"{name} has {old!r} {text.count(old)} times"
        path.write_text(text.replace(old, new))
    edited = {name for name, _, _ in edits}
    # The others keep their paths, and so their cached objects.
    paths = sorted(SOURCES.glob("*.c"))
    return [folder / "params" / path.name if path.name in edited else path for path in paths]


def loader_cases(layout, job):
    """The damaged and valid files for a loader that offers everything."""
    samples = Samples(job, Support.full(layout))
    yield from damaged_cases(layout, job, samples, lambda _: True, lambda _: False, narrow=False)
    yield from valid_cases(layout, "little", samples)
