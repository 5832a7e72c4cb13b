"""Variants: other ways to build the same sources.

A variant is a change to a run's build settings, which `BuildSettings.for_cell` applies. The
baseline is the variant that changes nothing. It always runs beside the others, so that a report
can tell a failure that follows the build from one that follows the CPU.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from crossrig.core.errors import InputError
from crossrig.core.text import suggestion
from crossrig_devices.targets import Cpu, Target

THREAD_SANITIZER = "-fsanitize=thread"
COVERAGE = "--coverage"
STEERING = "-fsanitize-coverage=trace-pc,trace-cmp"
COMPARING_FUNCTIONS = "memcmp", "memmem", "strcmp", "strncmp", "strcasecmp", "strncasecmp", "strstr"
"""Those that c/coverage/steering.c stands before."""
WITH_INLINE_BODIES = "-fgnu89-inline", "-Wl,-z,muldefs"
"""C99's plain `inline` links only where it is inlined. These let it link at -O0."""
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,39}")
BASELINE_NAME = "baseline"
"""What users call the variant that has no name, as in a known-failures file."""


@dataclass(frozen=True)
class Variant:
    """Each field but the name is a key of `[tool.crossrig.variants.NAME]`."""

    name: str
    """Empty for the baseline."""
    cflags: tuple[str, ...] = ()
    """They follow the run's own flags, and so win."""
    toolchain: str | None = None
    link: Literal["static", "dynamic"] | None = None
    sanitize: bool | None = None
    build_for_cpu: bool | None = None
    """This and the three before it replace the run's settings, unless they are None."""

    @property
    def finds_races(self) -> bool:
        return THREAD_SANITIZER in self.cflags


BASELINE = Variant("")
BUILT_IN = (
    Variant("O0", cflags=("-O0",)),
    Variant("O1", cflags=("-O1", "-fno-strict-aliasing")),
    Variant("O3", cflags=("-O3",)),
    Variant("clang", toolchain="clang"),
    Variant("sanitize", sanitize=True),
    # ThreadSanitizer cannot be linked statically, nor together with another sanitizer.
    Variant(
        "threads",
        cflags=("-fno-sanitize=all", THREAD_SANITIZER, "-g"),
        link="dynamic",
        sanitize=False,
    ),
    Variant("cpu", build_for_cpu=True),
)


class Recipe(NamedTuple):
    """What to compile for, and how. With no CPU, it is for every CPU of the target."""

    target: Target
    cpu: Cpu | None = None
    variant: Variant = BASELINE

    @property
    def name(self) -> str:
        """Equal for two recipes that give the compiler the same."""
        variant = self.variant
        words = *(self.cpu.flags if self.cpu else ()), *variant.cflags, variant.toolchain or ""
        return " ".join([self.target.name, *words]).strip()


def choose_variants(names: Iterable[str], defined: Iterable[Variant] = ()) -> tuple[Variant, ...]:
    """The variants that `--variant` names. The user's `defined` ones replace built-in ones."""
    known = {variant.name: variant for variant in BUILT_IN}
    for variant in defined:
        if not _NAME.fullmatch(variant.name) or variant.name == BASELINE_NAME:
            raise InputError(
                f"a variant cannot be called {variant.name!r}. Use up to 40 letters, digits, "
                f"'_', '.' and '-', and not {BASELINE_NAME!r}."
            )
        if variant == Variant(variant.name):
            raise InputError(
                f"the variant {variant.name} changes nothing. Give it cflags or a toolchain."
            )
        known[variant.name] = variant
    chosen = {}
    for name in names:
        if name not in known:
            raise InputError(
                f"there is no variant {name!r}.{suggestion(name, known)} The variants are "
                f"{', '.join(known)}. [tool.crossrig.variants.NAME] in pyproject.toml adds one."
            )
        chosen[name] = known[name]
    return tuple(chosen.values())


def family_of(variant: str) -> str:
    """The added builds for several CPUs often take the same branch, and so have the same faults."""
    return "cpu" if variant.startswith("cpu-") else variant


def label(name: str, variant: str) -> str:
    """How a device or a pool is shown with a variant, as in `powerpc+O0`."""
    return f"{name}+{variant}" if variant else name
