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
from crossrig.cases.compare import bits, is_float
from crossrig.cases.suite import Job
from crossrig.core import dtypes
from crossrig.core.dtypes import Array, DType
from crossrig.subjects.functions.shim import render
from crossrig.subjects.functions.signature import PLACE, Argument, Field, Member, Variable
from crossrig.subjects.inputs import needs_cxx, sort_inputs
from crossrig.suites.functions import memory
from crossrig.suites.functions.calling import Caller
from crossrig.suites.functions.saved import FunctionOutputs
from crossrig.suites.functions.table import argument_value, lay_out
from crossrig.suites.functions.trial import Values, shape_of
from crossrig.toolchain.linking import INCLUDE
from crossrig.toolchain.prebuilt import for_target
from crossrig.toolchain.toolchains import find_toolchain
from crossrig_devices.probe import runs_natively
from crossrig_devices.transports.qemu import sysroot

NAME = "repro.c"
"""It is C++ too, and is compiled as that if the subject is."""

_C_TYPES = {"float32": "float", "float64": "double"}


class _Leaf(NamedTuple):
    label: str
    """As the user knows it."""
    name: str
    place: str
    """Where its first value lies, and how the others follow: a `struct place`."""
    c_type: str
    dtype: str
    values: str
    is_long_double: bool
    bit_field: str
    """Its value number i, as C names it, if it is a bit-field."""
    allowed: str = ""


class _Step(NamedTuple):
    function: str
    before: list[str]
    """Statements that fill the structs which it is the first to take."""
    arguments: list[str]
    result: str
    """The variable that takes what it returns."""
    result_type: str
    gives: str
    """Either "value", "place" or "handle"."""
    arrived: list[_Leaf]
    """What another device wrote in this step."""
    returns_text: bool


def _is_written_as_bits(dtype: DType) -> bool:
    return is_float(dtype) and dtype.itemsize <= 2


def _c_type(dtype: DType) -> str:
    if _is_written_as_bits(dtype):
        return f"uint{8 * dtype.itemsize}_t"
    return _C_TYPES.get(dtype.name, f"{dtype}_t")


def _literal(value: float) -> str:
    if isinstance(value, int):
        return "INT64_MIN" if value == -(2**63) else f"{value}{'u' * (value >= 2**63)}"
    return "NAN" if math.isnan(value) else repr(value).replace("inf", "INFINITY")


def _literals(values: Array) -> list[str]:
    flat = values.reshape(-1)
    if _is_written_as_bits(flat.dtype):
        return [f"{each:#06x}" for each in bits(flat).tolist()]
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
        self._built: set[str] = set()

    def _leaf(
        self, variable: Variable, label: str, field: Field, values: Array, name: str
    ) -> _Leaf:
        if is_float(values.dtype) == is_float(own := dtypes.native(field.dtype)):
            values = values.astype(own, copy=False)
        start, kind = f"arg_{variable.name}", variable.type
        return _Leaf(
            label,
            name,
            f"{start} + {field.offset}, {kind.size}, {math.prod(field.shape)}",
            _c_type(values.dtype),
            values.dtype.name,
            _initialiser(values),
            bool(field.long_double),
            f"(({kind.spelling} *){start})[i].{field.path}" if field.bit_count else "",
        )

    def _leaves(self, values: Values, name: str) -> Iterator[_Leaf]:
        """`name` has {} for the variable's."""
        for variable in self.signature.variables:
            for at, (label, field) in enumerate(variable.leaves()):
                if label in values and values[label].size:
                    own = name.format(variable.name + f"_{at}" * bool(field.path))
                    yield self._leaf(variable, label, field, values[label], own)

    def inputs(self) -> list[_Leaf]:
        literals = [each.name for each in self.signature.inputs if self._is_literal(each)]
        given = {x: values for x, values in self.trial.values.items() if x not in literals}
        given |= self._unwritten_bit_fields()
        given |= {name: bits(given[name]) for name in self._with_nans()}
        return list(self._leaves(given, "given_{}"))

    def _with_nans(self) -> Iterator[str]:
        """A literal would lose a NaN's payload, on which a conversion may depend."""
        for variable in self.signature.inputs:
            for name, field in variable.leaves():
                values = self.trial.values[name]
                if field.dtype in _C_TYPES and not field.long_double and np.isnan(values).any():
                    yield name

    def _unwritten_bit_fields(self) -> dict[str, Array]:
        found = {}
        for variable in (each for each in self.signature.buffers if not each.given):
            count = math.prod(shape_of(self.signature, variable, self.trial.sizes))
            for name, field in (each for each in variable.leaves() if each[1].bit_count):
                rows = memory.unwritten(variable.type, count, self.trial.fill, "little")
                found[name] = memory.field_of(rows, field, (count,), "little")
        return found

    def outputs(self, which: int) -> Iterator[_Leaf]:
        for leaf in self._leaves(self.expect.expected[which], "{}" + f"_or_{which}" * bool(which)):
            allowed = np.array(self.expect.allowed[leaf.label], np.float64)
            yield leaf._replace(allowed=_initialiser(allowed) if allowed.any() else "")

    def _is_literal(self, variable: Variable) -> bool:
        number = variable.type.number
        if not number or variable.extents or not variable.given or number.note == "bits":
            return False
        value = self.trial.values[variable.name]
        return not _is_written_as_bits(value.dtype) and not np.isnan(value)

    def in_memory(self) -> list[Variable]:
        """Those that are no buffers, but are passed or returned through one."""
        return [x for x in self.signature.variables if not (x.extents or self._is_literal(x))]

    def _address(self, argument: Argument) -> str:
        """A `void *`, for an argument that is a pointer or lies in memory. Otherwise empty."""
        if argument.kind == "null":
            return "0"
        if argument.kind == "handle":
            return f"*(void **)arg_{argument.text}"
        if argument.kind == "value":
            value = argument_value(self.signature, argument, self.trial)
            is_half = _is_written_as_bits(value.dtype) or argument.type.fields[0].note == "bits"
            return f"repro_bits({bits(value)}u, {value.itemsize})" if is_half else ""
        in_place = self._is_literal(self.signature.variable(argument.text)) or argument.conversion
        return "" if in_place else f"(void *)arg_{argument.text}"

    def _argument(self, argument: Argument) -> str:
        if address := self._address(argument):
            return argument.cast + address
        if argument.conversion:
            scale, shift = argument.conversion
            source = dtypes.native(self.signature.variable(argument.text).type.fields[0].dtype)
            text = f"({scale}LL * *({_c_type(source)} *)arg_{argument.text} + {shift})"
        elif argument.kind == "value":
            (text,) = _literals(argument_value(self.signature, argument, self.trial))
        else:
            (text,) = _literals(self.trial.values[argument.text])
        return f"({argument.type.spelling}){text}"

    def _statement(self, struct: Argument, member: Member) -> str:
        argument, place = member.argument, f"arg_{struct.text} + {member.offset}"
        if argument.type.number and argument.type.number.bit_count:
            field = f"(({struct.type.spelling} *)arg_{struct.text})->{member.path}"
            return f"{field} = {self._argument(argument)};"
        if member.by_address:
            value = f"void *value = {self._address(argument)}"
        elif address := self._address(argument):
            return f"memcpy({place}, {address}, {argument.type.size}); /* {member.path} */"
        else:
            value = f"{argument.type.spelling} value = {self._argument(argument)}"
        return f"{{ {value}; memcpy({place}, &value, sizeof value); }} /* {member.path} */"

    def steps(self) -> Iterator[_Step]:
        signature, arrived = self.signature, self.trial.arrived
        for at, step in enumerate(signature.steps):
            before = []
            for struct in step.all_arguments():
                if struct.kind == "struct" and struct.text not in self._built:
                    self._built.add(struct.text)
                    before.append(f"memset(arg_{struct.text}, 0, {struct.type.size});")
                    before += [self._statement(struct, member) for member in struct.members]
            kind = signature.variable(step.result).type if step.result else None
            gives = "handle" if step.gives_handle else "place" if kind == PLACE else "value"
            spelling = kind.spelling if kind and gives == "value" else "const volatile void *"
            arrives = arrived and signature.crossings[arrived.crossing].after == at
            leaves = list(self._leaves(arrived.values, "arrived_{}")) if arrived and arrives else []
            arguments = list(map(self._argument, step.arguments))
            yield _Step(
                step.function,
                before,
                arguments,
                step.result,
                spelling,
                gives,
                leaves,
                step.returns_text,
            )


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
        inputs=writer.inputs(),
        read_only=[
            each.name
            for each in signature.inputs
            if each.extents and not each.writable and not (overlap and overlap.input == each.name)
        ]
        * (not expect.expected),
        steps=list(writer.steps()),
        saver=_comment(writer.trial.arrived.saver) if writer.trial.arrived else "",
        pointed_to=caller.buffer_names,
        broken=expect.condition if expect.as_seen else "",
        answers=[list(writer.outputs(at)) for at in range(len(expect.expected))],
        exact=expect.exact,
        cxx=signature.cxx,
        calls=calls,
    )
