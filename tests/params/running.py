"""Runs parts of the params suite in this process, on the reference runtime or a changed copy."""

import contextlib
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import crossrig
from crossrig.calls.device import Device, Library
from crossrig.cases.suite import Job
from crossrig.suites.params import SUITE

SOURCES = Path(crossrig.__file__).parent / "c/runtime/params"
NARROW = Path(__file__).with_name("narrow.c")


@dataclass
class SuiteContext:
    job: Job
    device: Device
    lib: Library
    others: dict = field(default_factory=dict)
    notes: list = field(default_factory=list)

    @property
    def peers(self):
        return list(self.others)

    def peer(self, name):
        return contextlib.nullcontext(self.others[name])

    def note(self, text):
        self.notes.append(text)

    def run(self, *parts):
        return [outcome for part in parts for outcome in SUITE.run(self, part)]


def bench_for(device, sources=None, cflags=(), **job):
    artifact = crossrig.build(sources, target=device.target, cflags=cflags)
    return SuiteContext(Job(**job), device, device.load(artifact))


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


def with_status(outcomes, status):
    return [outcome for outcome in outcomes if outcome.status == status]
