"""`crossrig check`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from crossrig.cli import flow, options
from crossrig.core.errors import InputError

if TYPE_CHECKING:
    from crossrig.cases.suite import Job

HELP = "check C functions, loaders, kernels or a model runtime on each device"
_PYTHON_SECONDS = 60.0
"""For one case. An emulated Python takes over 10 s to parse the longest valid headers."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flow.add_flags(parser, "check")


def run(args: argparse.Namespace) -> int:
    from crossrig.cli.project_file import find_settings

    files = flow.begin(args, find_settings)
    plugins = options.load_plugins(args.plugin, not args.no_settings)
    is_python = any(name.endswith(".py") for name in args.subject)
    if is_python and args.timeout is None:
        args.timeout = _PYTHON_SECONDS
    request = flow.request_for(args, _job(args, plugins), args.suite)
    if is_python and not (args.device or args.lab):
        args.device = _devices_with_numpy()
    return flow.execute(args, files, request)


def _devices_with_numpy() -> list[str]:
    from crossrig.suites.projects.kinds import KINDS

    names = [target.name for target in KINDS["pytest"].default_targets(with_packages=True)]
    flow.note(f"Checking on {', '.join(names)}, which have NumPy. --device chooses others.")
    return [f"target={name}" for name in names]


def _job(args: argparse.Namespace, plugins: tuple[str, ...]) -> "Job":
    from crossrig.cases.dialect import Dialect
    from crossrig.check.dialect_settings import apply_flags
    from crossrig.params.checkpoints import checkpoint_files, left_out
    from crossrig.subjects.functions.spec import function_spec, with_distinct_names
    from crossrig.subjects.inputs import sort_inputs
    from crossrig.tvm.named import NamedModule

    def paths(names: list[str]) -> tuple[str, ...]:
        return tuple(str(Path(name).absolute()) for name in names)

    for text in args.tvm:
        if not NamedModule.parse(text):
            raise InputError(f"--tvm takes FILE.py:NAME, such as kernels.py:module, not {text!r}")
    if subjects := [*args.subject, *args.tvm]:
        sort_inputs(subjects)  # A wrong name shows at once, before any device is woken.
    params = checkpoint_files(paths(args.params))
    return flow.job_of(
        args,
        subjects=paths(subjects),
        models=paths(args.model),
        params=tuple(params),
        params_left_out=tuple(left_out(paths(args.params), params).items()),
        plugins=plugins,
        dialect=apply_flags(Dialect(), args.dialect),
        functions=with_distinct_names(
            function_spec(function, Path()) if isinstance(function, str) else function
            for function in args.function
        ),
        speeds=_speeds(args),
    )


def _speeds(args: argparse.Namespace) -> str:
    from crossrig.calls.speed_gate import read_speeds

    if not args.speeds:
        if args.update_speeds:
            raise InputError("--update-speeds needs --speeds FILE")
        return ""
    if not args.function:
        raise InputError("--speeds times functions, so it needs --function")
    if args.tx:
        raise InputError("--speeds needs every worker on this host. Leave out --tx.")
    if not read_speeds(args.speeds) and not args.update_speeds:
        raise InputError(f"{args.speeds} holds no times. Save them first, with --update-speeds.")
    return str(args.speeds.absolute())
