"""The survey of the user's sources, which is kept in the build cache until one of them changes."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from crossrig.reach.sites import Survey
from crossrig.reach.sources import Sources
from crossrig.subjects import cpu_flags
from crossrig.subjects.settings import BuildSettings
from crossrig.subjects.variants import BASELINE, Recipe
from crossrig.toolchain import cache
from crossrig_devices import targets

_VARIABLES = re.compile(r"CROSSRIG_(CC_\w+|TOOLCHAIN)|CPATH|C(PLUS)?_INCLUDE_PATH")


def survey(settings: BuildSettings, sources: Sources, recipes: Sequence[Recipe]) -> Survey:
    """`recipes` are the run's own."""
    own = sorted({recipe.name for recipe in recipes if recipe.variant != BASELINE})
    names = [f"{t.gnu_triple}-{c}" for t in targets.TARGETS.values() for c in ("gcc", "g++")]
    compilers = [cache.signature(p) for p in map(shutil.which, [*names, "gcc", "clang"]) if p]
    variables = sorted(item for item in os.environ.items() if _VARIABLES.fullmatch(item[0]))
    code = [*sorted(Path(__file__).parent.glob("*.py")), Path(targets.__file__)]
    code.append(Path(cpu_flags.__file__))
    ours = [cache.signature(path) for path in code], compilers, variables
    key: list[object] = ["survey", ours, sources, settings.cflags, settings.toolchain, own]
    if settings.toolchain not in (None, "gcc", "clang", "zig") or variables:
        # A compiler that the user names may be for one target alone.
        key.append(sorted({recipe.target.name for recipe in recipes}))

    def make() -> tuple[Survey, cache.Made]:
        from crossrig.reach.surveyor import Surveyor

        surveyor = Surveyor(settings, sources, recipes, ours)
        return surveyor.survey(), cache.Made(surveyor.files_that_matter)

    return cache.cached_value(key, "survey", make)
