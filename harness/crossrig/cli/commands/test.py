"""`crossrig test`."""

import argparse
import contextlib
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from crossrig.cli import gating, options
from crossrig.cli.outcome import say
from crossrig.core.errors import InputError
from crossrig.core.text import printable, suggestion
from crossrig_rpc.agent.arguments import count, seconds

if TYPE_CHECKING:
    from crossrig.cases.project import Project

HELP = "run a project's own tests on every device: CMake, pytest, Cargo, Go or plain programs"
_TIMEOUT = 600.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", type=Path, metavar="FOLDER", help="the project; default: this folder")
    add("args", nargs="*", metavar="-- ARG", help="for pytest, or for each test program")
    options.add_lab(parser)
    options.add_devices(parser)
    options.add_queueing(parser)
    add("--allow-missing", action="store_true",
        help="skip a device or compiler that is missing, instead of ending incomplete")  # fmt: skip
    add("-n", "--jobs", type=count, metavar="N", help="workers on this machine")

    add = parser.add_argument_group("building").add_argument
    add("--kind", help="cmake, pytest, cargo, go or programs; default: what the folder shows")
    add("--with", action="append", metavar="PACKAGE",
        help="a Python requirement; for CMake, a Debian package")  # fmt: skip
    add("--build-arg", action="append", metavar="FLAGS", help="one word for cmake, cargo or go")
    add("--build-dir", action="append", metavar="FOLDER", help="a CMake build of your own")
    add("--program", action="append", metavar="GLOB", help="test programs, or their C sources")
    add("--build", metavar="COMMAND", help="makes those programs, with $CC set for the target")
    add("--cflags", action="append", metavar="FLAGS", help="write --cflags='-O3 -Iinc'")
    add("--toolchain", help="gcc, clang, zig, an Android NDK's folder or a compiler's command")
    add("--build-for-cpu", action=argparse.BooleanOptionalAction,
        help="compile for each CPU's own features, not once for its target")  # fmt: skip
    add("--exclude", action="append", metavar="GLOB", help="files that the devices do not get")

    add = parser.add_argument_group("running").add_argument
    add("-L", "--label", action="append", metavar="REGEX", help="only CTest's tests with it")
    add("--exclude-label", action="append", metavar="REGEX")
    add("--env", action="append", metavar="NAME=VALUE", help="a variable for the tests")
    add("--timeout", type=seconds, metavar="SECONDS", help=f"for one test (default: {_TIMEOUT:g})")
    add("--retries", type=_retries, metavar="N", help="of a failed test (default: 1)")
    add("-j", "--parallel", type=count, metavar="N", help="tests at once on a device (default: 1)")
    add("--no-settings", action="store_true", help="ignore [tool.crossrig.test] in pyproject.toml")

    gating.add_arguments(parser)
    options.add_reports(parser)
    parser.set_defaults(flags=options.flags_by_key(parser), trailing="args")


def run(args: argparse.Namespace) -> int:
    from crossrig.cases.suite import Job
    from crossrig.check.plan import Request
    from crossrig.check.provenance import provenance_of
    from crossrig.check.run import run_check
    from crossrig.lab.coordinator import Coordinator, LeaseOptions
    from crossrig.lab.inventory import Inventory
    from crossrig.reports import terminal
    from crossrig.reports.files import ReportFiles
    from crossrig.suites.projects import SUITE
    from crossrig.toolchain.toolchains import anchored

    try:
        folder = _folder(args)
        if not args.no_settings:
            _apply_settings(args, folder)
    finally:  # Bad settings must not leave an earlier verdict behind.
        files = ReportFiles({name: getattr(args, name) for name in ReportFiles.FORMATS})
        files.clear(inputs=[*gating.inputs(args), *filter(None, [args.lab])])
    hub = None
    if args.send not in (None, False):
        from crossrig.hub import sending

        hub = sending.destination(args.send, args.lab)
    project = _project(args, folder)
    job = Job(
        cflags=options.compiler_flags(args.cflags or []),
        toolchain=args.toolchain and anchored(args.toolchain),
        build_for_cpu=bool(args.build_for_cpu),
        timeout=args.timeout or _TIMEOUT,
    )
    provenance = provenance_of(args.command_line)
    request = gating.gated(Request(job, [SUITE.name], args.allow_missing, False, provenance), args)
    leasing = LeaseOptions(_devices(args, project), args.queue_timeout, args.priority)
    with contextlib.closing(Inventory.open(args.lab, args.agent)) as inventory:
        coordinator = Coordinator(inventory, leasing)
        shards = max((group.capacity for group in coordinator.groups(())), default=1)
        chosen = request.case_filter
        project = replace(project, shards=shards, filtered=bool(chosen), picks=bool(chosen.globs))
        request = replace(request, job=replace(request.job, project=project))
        results = run_check(request, coordinator, args.jobs)
    try:
        files.write(results, Path())  # A test has no replay to save.
    finally:
        print(terminal.render(results))
    if results.interrupted:
        raise KeyboardInterrupt
    if hub:
        sys.stdout.flush()
        say(sending.send(hub, results))
    return gating.exit_status(results)


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _own_words(args: argparse.Namespace) -> list[str]:
    words: list[str] = args.command_line
    return words[: words.index("--")] if "--" in words else words


def _folder(args: argparse.Namespace) -> Path:
    passed_on = args.command_line[len(_own_words(args)) + 1 :]
    stray = args.args[: len(args.args) - len(passed_on)]
    if stray and not args.folder:  # argparse gives up on it at the first flag.
        args.folder = Path(stray.pop(0))
    if stray:
        raise InputError(
            f"there is one FOLDER. To pass {stray[0]!r} to the tests, put -- before it."
        )
    args.args = passed_on
    folder: Path = args.folder or Path()
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the project's, and its tests after --.")
    return folder.resolve()


def _apply_settings(args: argparse.Namespace, folder: Path) -> None:
    from crossrig.check.settings import TEST_KEYS, read_test_settings

    if (path := folder / "pyproject.toml").is_file():
        typed = argparse.Namespace(**{**vars(args), "command_line": _own_words(args)})
        given = options.given_keys(typed, TEST_KEYS) - {"args"} | ({"args"} if args.args else set())
        if settings := read_test_settings(path, given):
            _say(f"Taking {', '.join(settings)} from {path}")
            vars(args).update(settings, from_settings=set(settings))


def _kind(args: argparse.Namespace, folder: Path) -> str:
    from crossrig.suites.projects.kinds import KINDS, kinds_in

    name: str = args.kind or ("cmake" if args.build_dir else "programs" if args.program else "")
    if not name:
        name, *others = kinds_in(folder)
        if others:
            _say(f"Running the {name} tests. For the others, give --kind {' or '.join(others)}.")
    if name not in KINDS:
        raise InputError(
            f"there is no kind {name!r}.{suggestion(name, KINDS)} The kinds are {', '.join(KINDS)}."
        )
    for key in dict.fromkeys(key for kind in KINDS.values() for key in kind.flags):
        if getattr(args, key) and key not in KINDS[name].flags:
            flag = "what follows --" if key == "args" else f"--{key.replace('_', '-')}"
            owners = " and ".join(other for other, kind in KINDS.items() if key in kind.flags)
            raise InputError(f"{flag} is for {owners}, and this project's kind is {name}")
    if not KINDS[name].marks and not args.program:
        raise InputError("name the test programs with --program GLOB")
    return name


def _project(args: argparse.Namespace, folder: Path) -> "Project":
    from crossrig.cases.project import Project
    from crossrig.suites.projects.cmake import target_of_build

    build_dirs: dict[str, Path] = {}
    for path in (Path(each).resolve() for each in args.build_dir or ()):
        target = target_of_build(path).name
        if (first := build_dirs.setdefault(target, path)) != path:
            raise InputError(f"{first} and {path} are both for {target}. Test one at a time.")
    for key in ("with", "build_arg", "cflags", "build_for_cpu") if build_dirs else ():
        if getattr(args, key):
            raise InputError(f"--{key.replace('_', '-')} changes no --build-dir, which is yours")
    return Project(
        folder=folder,
        kind=_kind(args, folder),
        packages=tuple(getattr(args, "with") or ()),
        build_dirs=build_dirs,
        build_args=tuple(args.build_arg or ()),
        build_command=args.build or "",
        programs=tuple(args.program or ()),
        args=tuple(args.args),
        labels=tuple(args.label or ()),
        excluded_labels=tuple(args.exclude_label or ()),
        excluded_files=tuple(args.exclude or ()),
        env=dict(map(options.variable, args.env or ())),
        retries=1 if args.retries is None else args.retries,
        parallel=args.parallel or 1,
    )


def _devices(args: argparse.Namespace, project: "Project") -> tuple[str, ...]:
    from crossrig.suites.projects.kinds import KINDS

    if args.device or (args.lab and not project.build_dirs):
        return tuple(args.device)
    names = list(project.build_dirs) or [t.name for t in KINDS[project.kind].default_targets()]
    _say(f"Testing this {project.kind} project on {', '.join(names)}. --device chooses others.")
    return tuple(f"target={name}" for name in names)


def _retries(text: str) -> int:
    return 0 if text == "0" else count(text)
