"""`crossrig test`."""

import argparse
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from crossrig.cli import flow, options, settings
from crossrig.core.errors import InputError
from crossrig.core.text import suggestion

if TYPE_CHECKING:
    from crossrig.cases.compare import Tolerance
    from crossrig.cases.project import Project
    from crossrig.check.plan import Request
    from crossrig.lab.coordinator import Coordinator

HELP = "run a project's own tests on every device: CMake, Meson, Make, pytest, Cargo, Go or more"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", type=Path, metavar="FOLDER", help="the project; default: this folder")
    add("args", nargs="*", metavar="-- ARG", help="for pytest, or for each test program")
    flow.add_flags(parser, "test")
    parser.set_defaults(trailing="args", command_file=None)


def run(args: argparse.Namespace) -> int:
    files = flow.begin(args, lambda: _project_file(args))
    from crossrig.suites.projects import SUITE  # Only now: see `startup`.

    _keep_findings_out_of_project(args)
    with tempfile.TemporaryDirectory(prefix="crossrig-") as exchange:
        project = replace(_project(args, args.folder), exchange=Path(exchange))
        job = flow.job_of(args, project=replace(project, command_file=args.command_file))
        if args.command_file:
            job = replace(job, cflags=(*job.cflags, "-g"))
        request = flow.request_for(args, job, [SUITE.name])
        args.device = _devices(args, project)
        return flow.execute(args, files, request, _dealt_into_shards)


def _keep_findings_out_of_project(args: argparse.Namespace) -> None:
    """The project's folder stays as it is, unless the user asks for files."""
    from crossrig.packing.host_tools import results_folder

    is_asked_for = args.keep or any(word.startswith("--find") for word in args.command_line)
    is_default = not args.findings.is_absolute()  # A key of pyproject.toml gives a whole path.
    if is_default and not is_asked_for and Path.cwd().is_relative_to(args.folder):
        args.findings = results_folder(args.folder) / "findings"


def _dealt_into_shards(request: "Request", coordinator: "Coordinator") -> "Request":
    """The devices of a pool share the tests, and so do the machines that run the run's shards."""
    from crossrig_devices.probe import own_target

    assert request.job.project
    specs = [spec for group in coordinator.groups(()) for spec in group.specs]
    machines = request.shard.total if request.shard else 1
    project = replace(
        request.job.project,
        shards=machines * max((group.capacity for group in coordinator.groups(())), default=1),
        has_other_host_cpus=any(
            s.target in (own_target(), None) and s.via != "local" for s in specs
        ),
        has_boards=any(spec.via not in ("local", "qemu") for spec in specs),
        filtered=bool(request.case_filter),
        picks=bool(request.case_filter.globs),
    )
    return replace(request, job=replace(request.job, project=project))


def _project_file(args: argparse.Namespace) -> Path | None:
    """It also parts `args.folder` from `args.args`, which argparse mixes up."""
    args.folder = options.project_folder(args)
    path: Path = args.folder / "pyproject.toml"
    return path if path.is_file() else None


def _kind(args: argparse.Namespace, folder: Path, of_subfolder: str) -> str:
    from crossrig.suites.projects.kinds import KINDS, kinds_in

    implied = {"command": args.command, "cmake": args.build_dir, "programs": args.program}
    name: str = args.kind or of_subfolder
    name = name or next((kind for kind, flag in implied.items() if flag), "")
    if not name:
        name, *others = kinds_in(folder)
        if others:
            flow.note(
                f"Running the {name} tests. For the others, give --kind {' or '.join(others)}."
            )
    if name not in KINDS:
        raise InputError(
            f"there is no kind {name!r}.{suggestion(name, KINDS)} The kinds are {', '.join(KINDS)}."
        )
    for key in dict.fromkeys(key for kind in KINDS.values() for key in kind.flags):
        if getattr(args, key) and key not in KINDS[name].flags:
            flag = "what follows --" if key == "args" else f"--{key.replace('_', '-')}"
            owners = ", ".join(other for other, kind in KINDS.items() if key in kind.flags)
            raise InputError(f"{flag} is for {owners}, and this project's kind is {name}")
    if name == "programs" and not args.program:
        raise InputError("name the test programs with --program GLOB")
    if name == "command" and not args.command:
        raise InputError("give the line that runs the tests with --command")
    if args.tolerance and not args.compare:
        raise InputError("--tolerance is for what --compare names")
    return name


def _project(args: argparse.Namespace, folder: Path) -> "Project":
    from crossrig.cases.project import Project
    from crossrig.suites.projects.cmake import target_of_build
    from crossrig.suites.projects.kinds import kinds_in, subfolder_to_build

    build_dirs: dict[str, Path] = {}
    for path in (Path(each).resolve() for each in args.build_dir or ()):
        target = target_of_build(path).name
        if (first := build_dirs.setdefault(target, path)) != path:
            raise InputError(f"{first} and {path} are both for {target}. Test one at a time.")
    for key in (
        ("with", "build_arg", "cflags", "build_for_cpu", "sanitize", "variant")
        if build_dirs
        else ()
    ):
        if getattr(args, key):
            raise InputError(f"--{key.replace('_', '-')} changes no --build-dir, which is yours")
    if args.tx and (build_dirs or args.keep):
        flag = "--build-dir" if build_dirs else "--keep"
        raise InputError(f"{flag} needs every worker on this host. Leave out --tx.")
    fields = settings.fields_of(Project, args)
    is_told_what_to_run = args.command or args.program or build_dirs
    subfolder, kind = ("", "") if is_told_what_to_run else subfolder_to_build(folder, args.kind)
    if subfolder:
        flow.note(f"Building {subfolder}/, as the project's top has nothing to build.")
    fields["subfolder"], fields["kind"] = subfolder, _kind(args, folder, kind)
    if not (args.kind or is_told_what_to_run):
        fields["other_kinds"] = tuple(kinds_in(folder / subfolder)[1:])
    fields["env"] = dict(map(options.variable, args.env))
    fields["findings"] = args.findings.absolute()
    fields["own_files"] = _own_files(args)
    if args.tolerance:
        fields["tolerance"] = _tolerance(args.tolerance)
    return Project(folder=folder, build_dirs=build_dirs, **fields)


def _own_files(args: argparse.Namespace) -> tuple[Path, ...]:
    """What this run writes. In the project, it would make every build look out of date."""
    from crossrig.reports.files import ReportFiles

    named = [getattr(args, key) for key in (*ReportFiles.FORMATS, "findings", "known")]
    streams = [f"/proc/self/fd/{descriptor}" for descriptor in (1, 2)]
    return tuple(Path(os.path.realpath(path)) for path in (*filter(None, named), *streams))


def _tolerance(text: str) -> "Tolerance":
    from crossrig.cases.compare import Tolerance, check_tolerance

    try:
        bounds = {
            key.strip(): float(value) for key, value in (x.split("=") for x in text.split(","))
        }
        tolerance = Tolerance(
            int(bounds.pop("ulps", 0)), bounds.pop("rtol", 0), bounds.pop("atol", 0)
        )
    except (ValueError, OverflowError):
        bounds = {text: 0}
    if bounds:
        raise InputError(
            f"--tolerance takes rtol, atol or ulps, as in rtol=1e-4,atol=0, not {text!r}"
        )
    check_tolerance(tolerance, "--compare")
    return tolerance


def _devices(args: argparse.Namespace, project: "Project") -> tuple[str, ...]:
    from crossrig.suites.projects.kinds import KINDS

    if args.device or (args.lab and not project.build_dirs):
        return tuple(args.device)
    targets = KINDS[project.kind].default_targets(with_packages=bool(project.packages))
    names = list(project.build_dirs) or [target.name for target in targets]
    flow.note(
        f"Testing this {project.kind} project on {', '.join(names)}. --device chooses others."
    )
    return tuple(f"target={name}" for name in names)
