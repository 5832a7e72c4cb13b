"""The correct subject, and its faulty variants."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from crossrig.cases.suite import Job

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
