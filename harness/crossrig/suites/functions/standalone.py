"""Writes one failing call as a C program that needs nothing of crossrig."""

import math
import re
import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from crossrig.calls.device import Library
from crossrig.cases.compare import is_float
from crossrig.cases.suite import Job
from crossrig.core import dtypes
from crossrig.core.dtypes import Array
from crossrig.subjects.functions.shim import render
from crossrig.subjects.functions.signature import RETURNED, Argument, Field, Signature, Variable
from crossrig.subjects.inputs import needs_cxx, sort_inputs
from crossrig.suites.functions.calling import Caller, argument_value, lay_out
from crossrig.suites.functions.saved import FunctionOutputs
from crossrig.toolchain.linking import INCLUDE
from crossrig.toolchain.prebuilt import for_target
from crossrig.toolchain.toolchains import find_toolchain
from crossrig_devices.probe import runs_natively
from crossrig_devices.transports.qemu import sysroot

NAME = "repro.c"
"""It is C++ too, and is compiled as that if the subject is."""

_C_TYPES = {"float32": "float", "float64": "double", "float16": "uint16_t", "bfloat16": "uint16_t"}


class _Leaf(NamedTuple):
    label: str
    """As the user knows it."""
    name: str
    place: str
    """Where its first value lies, and how the others follow: a `struct place`."""
    c_type: str
    dtype: str
    values: str
    allowed: str = ""


def _literal(value: float) -> str:
    if isinstance(value, int):
        return "INT64_MIN" if value == -(2**63) else f"{value}{'u' * (value >= 2**63)}"
    return "NAN" if math.isnan(value) else repr(value).replace("inf", "INFINITY")


def _literals(values: Array) -> list[str]:
    flat = values.reshape(-1)
    if is_float(flat.dtype) and flat.itemsize == 2:
        return [f"{each:#06x}" for each in flat.view(np.uint16).tolist()]
    if flat.dtype == np.float32:
        return [f"{x!s}f" if np.isfinite(x) else _literal(float(x)) for x in flat]
    return list(map(_literal, flat.tolist()))


def _initialiser(values: Array) -> str:
    return "\n    ".join(textwrap.wrap(", ".join(_literals(values)), 92, break_on_hyphens=False))


def _comment(text: str) -> str:
    return re.sub(r"\*/|/\*|\?\?|[\x00-\x1f]", " ", text)


def _commands(job: Job, lib: Library, includes: list[Path], cxx: bool) -> list[str]:
    device, inputs = lib.device, sort_inputs(job.subjects)
    target, prebuilt = device.target, for_target(inputs.prebuilt, device.target)
    cxx_files = any(file.needs_cxx for file in prebuilt) or needs_cxx(inputs.sources)
    tools = find_toolchain(target, job.toolchain, cxx=cxx or cxx_files)
    others = [path for path in inputs.sources if path.absolute() not in includes]
    libraries = [str(file.path) for file in prebuilt]
    build = [*tools.cc, "-O2", *["-static"] * (job.link == "static")]
    build += ["-fsanitize=undefined", "-fno-sanitize-recover"] * job.sanitize
    build += [
        *dict.fromkeys(f"-I{each.parent}" for each in includes),
        *[INCLUDE] * bool(lib.exports),
    ]
    build += ["-x", "c++", NAME, "-x", "none"] if cxx else [NAME]
    build += [*map(str, others), *libraries * (1 + (len(libraries) > 1))]
    build += [f"-Wl,-rpath,{file.path.parent}" for file in prebuilt if file.kind == "shared"]
    build += [*tools.spelled(job.cflags), *["-lstdc++"] * (cxx or cxx_files), "-lm", "-o", "repro"]
    run = ["./repro"]
    if device.emulated or not runs_natively(target):
        model = target.find_cpu(device.cpu or "")
        cpu = model.qemu if model else device.qemu_cpu
        root = ["-L", str(sysroot(target))] * (job.link == "dynamic")
        run[:0] = [f"qemu-{target.qemu}-static", *(["-cpu", cpu] if cpu else []), *root]
    return [_comment(shlex.join(each)) for each in (build, run)]


class _Writer:
    def __init__(self, caller: Caller, expect: FunctionOutputs) -> None:
        self.signature, self.expect, self.trial = caller.signature, expect, expect.trial
        self.regions, self.places = lay_out(self.signature, self.trial, caller.align)

    def _leaf(
        self, variable: Variable, label: str, field: Field, values: Array, name: str
    ) -> _Leaf:
        values = values.astype(dtypes.native(field.dtype), copy=False)
        place = (
            f"arg_{variable.name} + {field.offset}, {variable.type.size}, {math.prod(field.shape)}"
        )
        c_type = _C_TYPES.get(field.dtype, f"{field.dtype}_t")
        return _Leaf(label, name, place, c_type, field.dtype, _initialiser(values))

    def inputs(self) -> Iterator[_Leaf]:
        for variable in self.signature.inputs:
            for at, (label, field) in enumerate(variable.leaves()):
                values = self.trial.values[label]
                if values.size and not self._is_literal(variable):
                    name = f"given_{variable.name}{f'_{at}' * bool(field.path)}"
                    yield self._leaf(variable, label, field, values, name)

    def outputs(self, which: int) -> Iterator[_Leaf]:
        for variable in self.signature.outputs:
            for at, (label, field) in enumerate(variable.leaves()):
                values = self.expect.expected[which][label]
                name = f"{variable.name}{f'_{at}' * bool(field.path)}{f'_or_{which}' * bool(which)}"
                allowed = np.array(self.expect.allowed[label], np.float64)
                if values.size:
                    leaf = self._leaf(variable, label, field, values, name)
                    yield leaf._replace(allowed=_initialiser(allowed) if allowed.any() else "")

    @staticmethod
    def _is_literal(variable: Variable) -> bool:
        number = variable.type.number
        return (
            not variable.extents
            and bool(number)
            and not variable.type.fields[0].dtype.endswith("float16")
        )

    def in_memory(self) -> list[Variable]:
        """Those that are no buffers, but are passed or returned through one."""
        return [
            each
            for each in self.signature.variables
            if each.name == RETURNED or not (each.extents or self._is_literal(each))
        ]

    def argument(self, argument: Argument) -> str:
        if argument.kind == "null":
            return f"{argument.cast}0"
        if argument.kind == "buffer":
            return f"{argument.cast or '(void *)'}arg_{argument.text}"
        if argument.kind == "value":
            value = argument_value(self.signature, argument, self.trial)
        elif self._is_literal(self.signature.variable(argument.text)):
            value = self.trial.values[argument.text]
        else:
            return f"{argument.cast}arg_{argument.text}"
        (text,) = _literals(value)
        if is_float(value.dtype) and value.itemsize == 2:
            return f"{argument.cast}repro_half({text})"
        return f"({argument.type.spelling}){text}"


def _result_type(signature: Signature) -> str:
    if signature.returns_pointer:
        return "const volatile void *"
    first = signature.variables[0]
    return first.type.spelling if first.name == RETURNED else ""


def program(
    job: Job, lib: Library, caller: Caller, expect: FunctionOutputs, title: str, calls: int
) -> str:
    writer, signature = _Writer(caller, expect), caller.signature
    includes, overlap = list(map(Path, signature.includes)), writer.trial.overlap
    return render(
        "repro.c.in",
        title=_comment(f"{title}, on {lib.device.name}{' (emulated)' * lib.device.emulated}."),
        commands=_commands(job, lib, includes, signature.cxx),
        includes=[each.name for each in includes],
        has_exports=bool(lib.exports),
        regions=list(enumerate(writer.regions))[1:],
        places=writer.places,
        fill=expect.fill,
        in_memory=writer.in_memory(),
        inputs=list(writer.inputs()),
        read_only=[
            each.name
            for each in signature.inputs
            if each.extents and not each.writable and not (overlap and overlap.input == each.name)
        ]
        * (not expect.expected),
        steps=[
            (step.function, list(map(writer.argument, step.arguments))) for step in signature.steps
        ],
        returns=_result_type(signature),
        pointed_to=caller.buffer_names if signature.returns_pointer else None,
        answers=[list(writer.outputs(at)) for at in range(len(expect.expected))],
        exact=expect.exact,
        cxx=signature.cxx,
        calls=calls,
    )
