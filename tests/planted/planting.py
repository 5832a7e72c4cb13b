"""The correct subject, its faulty variants, and a way to run a suite's parts on one device."""

import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from crossrig.cases.suite import Job
from crossrig.diagnosis.findings import DeviceFacts, Failure, findings
from crossrig.subjects.settings import subject_artifact
from crossrig.suites import all_suites
from crossrig.suites.broadcast.by_dtype import PIECE

SUBJECT = Path(__file__).with_name("subject")
KERNELS = (str(SUBJECT / "engine.c"), str(SUBJECT / "ops.c"))
LOADER = (str(SUBJECT / "params.c"),)
EVERYTHING = (*KERNELS, str(SUBJECT / "more_ops.c"), *LOADER)

# These say what was seen and make no claim about why, so they are neither right nor wrong.
SYMPTOMS = ("unknown", "crash", "refused", "out-of-bounds", "wrong-shape", "wrong-outputs")


@dataclass(frozen=True)
class Fault:
    name: str
    kind: str
    file: str
    at: str
    before: str = ""
    after: str = ""
    instead: str | None = None
    dtype: str = ""
    device: str = "x86_64"
    part: str = ""
    cause: str = ""

    @property
    def suite(self):
        return "params" if self.file == "params.c" else "broadcast"

    @property
    def parts(self):
        """Those of the default run in which it is looked for."""
        return [self.dtype or self.part] if self.dtype or self.part else ["tvm", "tvm-save"]

    @property
    def op(self):
        """The one to which it is confined, if it says."""
        found = re.search(r"ONLY\((\w+),", f"{self.before} {self.instead} {self.after}")
        return found and found[1]

    def plant(self, folder):
        """Writes the faulty file into `folder`, and returns the job that tests it."""
        source = (SUBJECT / self.file).read_text()
        assert source.count(self.at) == 1, f"{self.name}: {self.at!r} must occur once"
        middle = self.at if self.instead is None else self.instead
        faulty = folder / self.file
        faulty.write_text(source.replace(self.at, f"{self.before} {middle} {self.after}"))
        files = LOADER if self.suite == "params" else KERNELS
        subjects = tuple(str(faulty) if Path(each).name == self.file else each for each in files)
        return Job(subjects=subjects, cflags=(f"-I{SUBJECT}",))

    def is_named_by(self, causes):
        return bool(self.cause) and any(each.startswith(self.cause) for each in causes)

    def wrong_among(self, causes):
        return [
            each for each in causes if not each.startswith((*SYMPTOMS, self.cause or "unknown"))
        ]


FAULTS = {
    name: Fault(name, **fields)
    for name, fields in tomllib.loads(Path(__file__).with_name("faults.toml").read_text()).items()
}


@dataclass
class OneDevice:
    """A `SuiteContext` with no peers."""

    job: Job
    device: object
    lib: object
    peers: tuple = ()
    notes: list = field(default_factory=list)

    def note(self, text):
        self.notes.append(text)


def run_parts(lab, selector, job, suite, parts=None):
    """The outcomes of some parts of a suite, by default all."""
    chosen = all_suites()[suite]
    known = chosen.parts(job)
    assert set(parts or ()) <= {part.partition(PIECE)[0] for part in known}
    parts = [part for part in known if not parts or part.partition(PIECE)[0] in parts]
    with lab.lease(selector) as device:
        lib = device.load(subject_artifact(job, device.target)).options(timeout=job.timeout)
        bench = OneDevice(job, device, lib)
        return [outcome for part in parts for outcome in chosen.run(bench, part)]


def findings_of(outcomes, suite, device):
    failures = [Failure(device, suite, each) for each in outcomes if each.status == "failed"]
    return findings(failures, [DeviceFacts(device, device, frozenset([suite]))])
