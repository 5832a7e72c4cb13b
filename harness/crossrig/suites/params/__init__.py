"""The params suite: does each device load and save exactly the bits that NumPy has?"""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from crossrig.calls.files import PATH_SUFFIX
from crossrig.cases.suite import Job, Outcome, Suite, SuiteContext
from crossrig.params.formats import all_formats
from crossrig.reach.steered import SteeredCode, kept_inputs
from crossrig.suites.models.exports import ONNX, run_exports
from crossrig.suites.params import trapping
from crossrig.suites.params.layouts import FORMATS, LAYOUTS, format_of
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.targets import Target

if TYPE_CHECKING:
    from crossrig.suites.params.checkpoint import Contents

EXCHANGE, ALIGNMENT, FILE = "exchange", "alignment", "file-"
SAVERS = {f"{format}-save": format for format in FORMATS}
REFERENCE_PARTS = ("tvm", "safetensors", "gguf-little", "gguf-big", "tvm-save")
"""Those for which the reference runtime has an export."""
ONNX_WEIGHTS = "onnx-weights"


class ParamsSuite(Suite):
    name = "params"
    late_modules = ("crossrig.suites.params.parts",)

    @property
    def exports(self) -> frozenset[str]:
        names = [f"{verb}_params_{name}" for verb in ("load", "save") for name in all_formats()]
        return frozenset(name + end for name in names for end in ("", PATH_SUFFIX))

    def exports_for(self, job: Job) -> frozenset[str]:
        return self.exports.union(run_exports(ONNX))

    def exports_among(self, exported: Set[str]) -> frozenset[str]:
        return frozenset(filter(format_of, exported))

    def needs_other_devices(self, case: str) -> bool:
        return any(step in case for step in (f"-{EXCHANGE}/", "-steered/", "/steered-files/"))

    def files(self, job: Job) -> Sequence[Path]:
        return [path for name in job.params for path in _contents(name).paths]

    def builds(self, job: Job, target: Target) -> Mapping[str, Callable[[], Artifact]]:
        return trapping.builds(job, target)

    def steer(self, job: Job, code: SteeredCode) -> Job:
        def search() -> Mapping[str, Sequence[object]]:
            if not any(b"load_params_" in Path(file).read_bytes() for file in code.files):
                return {}
            from crossrig.suites.params import steering

            return steering.search(job, code)

        key = self.name, job.dialect.to_json(), job.plugins, job.seed, job.profile
        return replace(job, steered=(*job.steered, *kept_inputs(job, code, key, search)))

    def parts(self, job: Job) -> Sequence[str]:
        sections = [
            f"{FILE}{job.params.index(name)}-{section}"
            for name in dict.fromkeys(job.params)
            for section in range(_contents(name).sections)
        ]
        own = [*LAYOUTS, *SAVERS, ONNX_WEIGHTS] if job.subjects else REFERENCE_PARTS
        return [*sections, *[ALIGNMENT] * trapping.applies(job), *own, EXCHANGE]

    def run(self, context: SuiteContext, part: str) -> Iterator[Outcome]:
        from crossrig.suites.params import parts

        return parts.run(context, part)


def _contents(name: str) -> "Contents":
    from crossrig.suites.params.checkpoint import contents

    return contents(name)


SUITE = ParamsSuite()
