"""The `platform` suite: measures where CPUs and compilers may rightly differ.

A case fails only on an answer that no correct platform gives.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from crossrig.cases.suite import Job, Outcome, Suite, SuiteContext
from crossrig.core.errors import BuildError, Crashed, ToolchainMissing
from crossrig.toolchain import compiler
from crossrig.toolchain.artifact import Artifact
from crossrig.toolchain.compiler import C_DIR, Source
from crossrig.toolchain.linking import SUBJECT_FLAGS, link_artifact
from crossrig.toolchain.toolchains import find_toolchain
from crossrig_devices.targets import Target

Trait = str | int | bool
_BUILD = "probes"
_VECTORS = "multiply_vectors"
_TINY, _NEAR_ONE = 2.0**-126, 1 + 2.0**-40
_INT32_NAMES = {-(2**31): "INT_MIN", 2**31 - 1: "INT_MAX"}


class TraitProbe(NamedTuple):
    trait: str
    export: str
    arguments: tuple[Any, ...]
    read: Callable[[list[Any], Target], Trait | None]
    """Gives None for an answer that cannot be right."""


def _floats(*values: float) -> Any:
    return np.array(values, np.float32)


def _one_of(meanings: Mapping[float, Trait]) -> Callable[[list[Any], Target], Trait | None]:
    return lambda values, _: meanings.get(values[0]) if len(set(values)) == 1 else None


def _byte_order(values: list[int], target: Target) -> Trait | None:
    return target.byteorder if bytes(values) == 0x01020304.to_bytes(4, target.byteorder) else None


def _pointer_sized(index: int) -> Callable[[list[int], Target], Trait | None]:
    return lambda values, target: values[index] if values[index] == target.pointer_bits else None


def _any_int(values: list[int], _: Target) -> Trait:
    return _INT32_NAMES.get(values[0], values[0])


_FLUSHES = _one_of({_TINY / 2: False, 0.0: True})
PROBES = (
    TraitProbe("byte_order", "bytes_of_number", (b"\1\2\3\4",), _byte_order),
    TraitProbe("char", "widen_char", (b"\xf6",), _one_of({-10: "signed", 246: "unsigned"})),
    TraitProbe("pointer_bits", "widths", (), _pointer_sized(0)),
    TraitProbe("long_bits", "widths", (), _pointer_sized(1)),
    TraitProbe("flush_to_zero", "multiply_scalars", (_floats(_TINY, 0.5),), _FLUSHES),
    TraitProbe(
        "vector_flush_to_zero",
        _VECTORS,
        (_floats(*[_TINY] * 4), _floats(*[0.5] * 4)),
        _FLUSHES,
    ),
    TraitProbe(
        "fused_multiply_add",
        "multiply_subtract",
        (np.array([_NEAR_ONE, _NEAR_ONE, 1 + 2.0**-39]),),
        _one_of({0.0: False, 2.0**-80: True}),
    ),
    TraitProbe(
        "excess_precision",
        "add_subtract",
        (_floats(2.0**24, 1, 2.0**24),),
        _one_of({0.0: False, 1.0: True}),
    ),
    TraitProbe("float_to_int", "float_to_int", (_floats(-2.75),), _one_of({-2: "toward zero"})),
    TraitProbe("infinity_to_int", "float_to_int", (_floats(np.inf),), _any_int),
    TraitProbe("minus_infinity_to_int", "float_to_int", (_floats(-np.inf),), _any_int),
    TraitProbe("nan_to_int", "float_to_int", (_floats(np.nan),), _any_int),
    TraitProbe("long_double_mantissa_bits", "widths", (), lambda values, _: values[2]),
    TraitProbe("int64_alignment", "widths", (), lambda values, _: values[3]),
    TraitProbe("page_size", "page_size", (), _one_of({1 << n: 1 << n for n in range(12, 21)})),
)


def _build(job: Job, target: Target, flags: Sequence[str]) -> Artifact:
    tools = find_toolchain(target, job.toolchain)
    own = (*SUBJECT_FLAGS, *flags, "-w")
    sources = [
        Source(C_DIR / "platform/probes.c", own),
        Source(C_DIR / "platform/vector.c", (*own, *target.vector_flags)),
    ]
    return link_artifact(tools, compiler.compile_all(tools, sources), flags=flags, link=job.link)


def _probes_for(context: SuiteContext) -> Artifact:
    try:
        return context.artifact(_BUILD)
    except BuildError:
        artifact = _build(context.job, context.cell.target, ())
        context.note(
            "its traits were measured without --cflags, which the probes do not build with"
        )
        return artifact


class PlatformSuite(Suite):
    name = "platform"
    only_measures = True

    def tests_subject(self, job: Job) -> bool:
        return False

    def parts(self, job: Job) -> Sequence[str]:
        return ["traits"]

    def builds(self, job: Job, target: Target) -> Mapping[str, Callable[[], Artifact]]:
        """Flags such as -ffast-math change the traits, so the subject's are used if they can be."""
        flags = [flag for flag in job.cflags if "-fsanitize" not in flag]
        return {_BUILD: functools.partial(_build, job, target, flags)}

    def run(self, context: SuiteContext, part: str) -> Iterator[Outcome]:
        try:
            lib = context.device.load(_probes_for(context)).options(timeout=context.job.timeout)
        except ToolchainMissing as missing:  # A finished artifact is tested with no compiler.
            context.note(f"its traits were not measured: {missing}")
            return
        # On a CPU with no vector unit, that probe kills the runner. So it goes last.
        lib.raw.runner.locates_crashes = False
        in_turn = sorted(PROBES, key=lambda probe: probe.export == _VECTORS)
        answers = lib.replies((probe.export, probe.arguments) for probe in in_turn)
        replies = dict(zip([probe.trait for probe in in_turn], answers, strict=True))
        lib.close()
        for probe in PROBES:
            reply = replies[probe.trait]
            error = reply.error
            no_unit = isinstance(error, Crashed) and error.signal == "SIGILL"
            if no_unit and probe.export == _VECTORS:
                context.trait(probe.trait, "no vector unit")
                yield Outcome(probe.trait, "passed")
            elif error:
                yield Outcome(probe.trait, "failed", str(error))
            elif (value := probe.read(reply.arrays[0].tolist(), lib.device.target)) is None:
                message = f"{probe.trait}: no correct platform answers {reply.arrays[0].tolist()}"
                yield Outcome(probe.trait, "failed", message)
            else:
                context.trait(probe.trait, value)
                yield Outcome(probe.trait, "passed")


SUITE = PlatformSuite()
