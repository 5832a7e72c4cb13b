"""The survey of a subject's sources, which is kept in the build cache until one of them changes."""

import os
import pickle
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from crossrig.reach.sites import Survey
from crossrig.subjects.inputs import sort_inputs
from crossrig.subjects.settings import BuildSettings
from crossrig.subjects.variants import BASELINE, Recipe
from crossrig.toolchain import cache
from crossrig_devices.targets import TARGETS

_VARIABLES = re.compile(r"CROSSRIG_(CC_\w+|TOOLCHAIN)|CPATH|C(PLUS)?_INCLUDE_PATH")


def can_be_surveyed(settings: BuildSettings) -> bool:
    """True if the run itself compiles some of the subject."""
    if not settings.subjects:
        return False
    inputs = sort_inputs(settings.subjects)
    if any(name.endswith(".py") for name in settings.subjects):
        return False
    return bool(inputs.sources or (inputs.headers and settings.functions and not inputs.prebuilt))


def survey(settings: BuildSettings, recipes: Sequence[Recipe]) -> Survey:
    """`recipes` are the run's own. The subject must compile for the first."""
    inputs = sort_inputs(settings.subjects)
    own = sorted({recipe.name for recipe in recipes if recipe.variant != BASELINE})
    compilers = [
        shutil.which(f"{t.gnu_triple}-{c}") for t in TARGETS.values() for c in ("gcc", "g++")
    ]
    compilers += [shutil.which("gcc"), shutil.which("clang")]
    variables = sorted(item for item in os.environ.items() if _VARIABLES.fullmatch(item[0]))
    # A compiler that the user names may be for one target alone.
    named = settings.toolchain not in (None, "gcc", "clang", "zig") or bool(variables)
    calls = [(spec.call, spec.c_reference) for spec in settings.functions]
    key = (
        ("survey", [cache.signature(path) for path in sorted(Path(__file__).parent.glob("*.py"))]),
        (settings.subjects, settings.cflags, settings.toolchain, calls, own),
        ([cache.signature(path) for path in compilers if path], variables, str(Path.cwd())),
        named and sorted({recipe.target.name for recipe in recipes}),
    )

    def make(output: Path) -> cache.Made:
        from crossrig.reach.surveyor import Surveyor

        surveyor = Surveyor(settings, inputs, recipes)
        output.write_bytes(pickle.dumps(surveyor.survey()))
        return cache.Made([*surveyor.files_that_matter(), *(x.path for x in inputs.prebuilt)])

    found: Survey = pickle.loads(cache.cached(key, "survey", make).read_bytes())
    return found
