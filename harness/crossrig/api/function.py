"""`crossrig.Function`: one plain C function, for a test to check or to call."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from crossrig.calls.device import Device, Library
from crossrig.cases.suite import Job
from crossrig.check.in_process import check_held, check_selected
from crossrig.check.plan import Request
from crossrig.core.errors import DeviceUnavailable, Inconclusive, InputError
from crossrig.core.text import says_yes
from crossrig.diagnosis.findings import save_replays
from crossrig.lab.api import Lab
from crossrig.reports import terminal
from crossrig.subjects.functions.signature import Signature
from crossrig.subjects.functions.spec import function_spec
from crossrig.subjects.inputs import StrPath, sort_inputs
from crossrig.subjects.settings import subject_artifact
from crossrig.subjects.variants import BASELINE, choose_variants
from crossrig.suites.functions import SUITE
from crossrig.suites.functions.calling import Caller, signatures_in
from crossrig.suites.functions.references import from_python, python_outputs
from crossrig.suites.functions.sizes import solve_sizes
from crossrig.suites.functions.trial import Trial, shape_of
from crossrig.toolchain.linking import Link, split_flags
from crossrig.toolchain.toolchains import anchored


class Function:
    """`call` is as for `--function`, and `keys` are those of `[[tool.crossrig.function]]`.

    `reference` may also be a Python function. `variants` names built-in variants, which `check`
    tests beside the baseline. `added_builds`, `steer` and `allow_unchecked_races` are as the flags
    of `crossrig check`, and the other arguments as for `crossrig.build`.
    """

    def __init__(
        self,
        call: str,
        sources: StrPath | Iterable[StrPath],
        *,
        cflags: str | Sequence[str] = (),
        toolchain: StrPath | None = None,
        link: Link = "static",
        sanitize: bool = False,
        build_for_cpu: bool = False,
        variants: Iterable[str] = (),
        timeout: float = 10.0,
        added_builds: bool | None = None,
        steer: bool | None = None,
        allow_unchecked_races: bool = False,
        **keys: Any,
    ) -> None:
        files = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
        sort_inputs(files)
        self._spec = function_spec({"call": call, **keys}, Path())
        self._job = Job(
            subjects=tuple(str(Path(each).absolute()) for each in files),
            cflags=split_flags(cflags),
            toolchain=anchored(toolchain) if toolchain else None,
            link=link,
            sanitize=sanitize,
            build_for_cpu=build_for_cpu,
            variants=choose_variants([variants] if isinstance(variants, str) else variants),
            functions=(self._spec,),
            timeout=timeout,
        )
        self._request = Request(
            self._job,
            added_builds=_is_on(added_builds, "CROSSRIG_ADDED_BUILDS"),
            steers=_is_on(steer, "CROSSRIG_STEER"),
            allow_unchecked_races=allow_unchecked_races,
        )
        self._loaded: WeakKeyDictionary[Device, Library] = WeakKeyDictionary()

    def __repr__(self) -> str:
        return f"<Function {self._spec.call}>"

    def check(
        self,
        *devices: Device | str,
        lab: Lab | None = None,
        seed: int = 0,
        findings: StrPath | None = None,
    ) -> None:
        """Does what `crossrig check` does, and raises AssertionError with its findings.

        `devices` are all leased devices, or all selectors. With none, it takes those of `lab`, or
        of the pytest run. A check that is incomplete raises DeviceUnavailable. Replays and
        stand-alone C files go in the folder `findings`, if it is given.
        """
        __tracebackhide__ = True
        request = replace(self._request, job=replace(self._job, seed=seed))
        held = [each for each in devices if isinstance(each, Device)]
        selectors = [each for each in devices if isinstance(each, str)]
        if len(devices) not in (len(held), len(selectors)):
            raise InputError("check takes leased devices or selectors, and not some of each")
        results = (
            check_held(request, SUITE, held)
            if held
            else check_selected(request, SUITE, lab, selectors)
        )
        if findings is not None:
            saved = save_replays(results.findings, Path(findings))
            results.replays = {index: path for index, path in enumerate(saved) if path}
        if results.verdict == "fail":
            raise AssertionError(terminal.render(results).lstrip())
        if results.bad_input:
            raise InputError(results.bad_input)
        if results.verdict != "pass":
            absent = (
                any(each.problem for each in results.devices.values())
                or any(part.problem_kind == "missing" for part in results.parts)
                or any(gap.device in {*selectors} - {*results.devices} for gap in results.gaps)
            )
            error = DeviceUnavailable if absent else Inconclusive
            raise error("\n".join(gap.message for gap in results.gaps))

    def __call__(self, device: Device, /, *inputs: Any, **named: Any) -> Any:
        """Takes the inputs in order or by name, and returns what a reference would.

        Sizes follow from the arrays' shapes. Give by name any that do not.
        """
        if not isinstance(device, Device):
            raise InputError(f"{self._spec.name} takes a leased device first, not {device!r:.60}")
        if device not in self._loaded:
            job = self._job.for_cell(BASELINE, device.target.find_cpu(device.cpu or ""))
            self._loaded.clear()
            self._loaded[device] = device.load(subject_artifact(job, device.target))
        lib = self._loaded[device].options(timeout=self._job.timeout)
        signature = signatures_in(lib, self._spec.name)[0]
        try:
            trial = _trial(signature, inputs, named)
        except (ValueError, TypeError, KeyError, IndexError, ArithmeticError) as error:
            raise InputError(f"cannot call {self._spec.call}: {error}") from None
        (result,) = Caller(lambda: lib, self._spec.name, signature, self._spec.align)([trial])
        if result.error:
            raise result.error
        return python_outputs(signature, result.outputs or {})


def _is_on(given: bool | None, variable: str) -> bool:
    return says_yes(os.environ.get(variable) or "yes") if given is None else given


def _trial(signature: Signature, inputs: Sequence[Any], named: Mapping[str, Any]) -> Trial:
    names = [each.name for each in signature.inputs]
    given = dict(zip(names, inputs, strict=False)) | dict(named)
    if len(given) < len(inputs) + len(named) or given.keys() - set(signature.sizes) != set(names):
        raise ValueError(f"it takes {', '.join(names) or 'no input'}, once each")
    shapes = {each.extents: np.shape(given[each.name]) for each in signature.inputs}
    sizes = {name: given[name].__index__() for name in signature.sizes if name in given}
    solve_sizes(
        signature, sizes, [pair for each in shapes.items() for pair in zip(*each, strict=False)]
    )
    if missing := [name for name in signature.sizes if sizes.get(name, -1) < 0]:
        raise ValueError(f"no input's shape tells {missing[0]}. Give it, as in {missing[0]}=8")
    values = dict[str, Any]()
    for variable in signature.variables:
        shape = shape_of(signature, variable, sizes)
        if min(shape, default=0) < 0:
            raise ValueError(f"{variable.name} would have the shape {shape}")
        if variable.given:
            leaves, unfit = from_python(variable, given[variable.name], shape)
            if any(each.any() for each in unfit.values()):
                raise ValueError(f"{variable.name} has values that its type cannot hold")
            for name, field in variable.leaves():
                part = given[variable.name][field.path] if field.path else given[variable.name]
                floats = np.asarray(part).dtype.kind == "f"
                if floats and leaves[name].dtype.kind in "iu" and np.any(np.mod(part, 1)):
                    raise ValueError(f"{name} takes whole numbers, and was given a fraction")
            values |= leaves
    return Trial(sizes, values)
