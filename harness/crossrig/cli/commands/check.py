"""`crossrig check`."""

import argparse
import contextlib
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from crossrig.cli import gating, options
from crossrig.cli.outcome import say
from crossrig.core.errors import InputError
from crossrig.core.text import printable
from crossrig_rpc.agent.arguments import count, seconds

if TYPE_CHECKING:
    from crossrig.cases.suite import Job

HELP = "check C functions, loaders, kernels or a model runtime on each device"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_lab(parser)
    options.add_devices(parser)
    options.add_queueing(parser)
    add = parser.add_argument
    add("--allow-missing", action="store_true",
        help="skip a device or compiler that is missing, instead of ending incomplete")  # fmt: skip
    add("--allow-unsupported", action="store_true",
        help="skip the tensors and models of your files that cannot be loaded")  # fmt: skip
    add("-n", "--jobs", type=count, metavar="N", help="workers on this machine")
    add("--tx", action="append", default=[], metavar="SPEC",
        help="add an xdist worker, such as ssh=HOST or socket=HOST:PORT")  # fmt: skip

    add = parser.add_argument_group("what to test").add_argument
    add("--suite", action="append", metavar="NAME", help="default: all that apply")
    add("--subject", action="extend", nargs="+", metavar="FILE",
        help="your sources, objects, libraries or finished artifacts; "
        "default: crossrig's reference runtime")  # fmt: skip
    add("--cflags", action="append", metavar="FLAGS", help="write --cflags='-O3 -Iinc'")
    add("--toolchain", help="gcc, clang, zig, an Android NDK's folder or a compiler's command")
    add("--link", choices=["static", "dynamic"], help="default: static")
    add("--sanitize", action=argparse.BooleanOptionalAction,
        help="trap unaligned access and other undefined behaviour")  # fmt: skip
    add("--build-for-cpu", action=argparse.BooleanOptionalAction,
        help="compile for each CPU's own features, not once for its target")  # fmt: skip
    add("--function", action="append", metavar="CALL",
        help="a plain function of the subject, such as 'dot(a[n], b[n], n)'")  # fmt: skip
    add("--speeds", type=Path, metavar="FILE",
        help="fail if a function is slower on a real device than this file says")  # fmt: skip
    add("--update-speeds", action="store_true", help="save the functions' times to that file")
    add("--require", action="append", metavar="EXPORT", help="fail if it is not exported")
    add("--dialect", action="append", default=[], metavar="RULE",
        help="the library's rules: ggml, onnx, [EXPORT.]KEY=VALUE or FILE.toml")  # fmt: skip
    add("--model", action="append", metavar="PATH", help="a model's file, or a folder of models")
    add("--against", metavar="DEVICE", help="take its outputs as the expected ones")
    add("--params", action="append", metavar="FILE", help="a checkpoint to load")
    add("--seed", type=_seed, metavar="N", help="default: 0")
    add("--profile", choices=["default", "long"])
    add("--timeout", type=seconds, metavar="SECONDS", help="for one case (default: 10)")
    options.add_plugins(add)
    add("--no-settings", action="store_true", help="ignore [tool.crossrig] in pyproject.toml")

    gating.add_arguments(parser)

    add = options.add_reports(parser).add_argument
    add("--findings", type=Path, default=Path("crossrig-findings"), metavar="FOLDER",
        help="for the files that `crossrig replay` takes (default: %(default)s)")  # fmt: skip
    parser.set_defaults(flags=options.flags_by_key(parser))


def run(args: argparse.Namespace) -> int:
    from crossrig.cases.dialect import Dialect
    from crossrig.check.plan import Request
    from crossrig.check.provenance import provenance_of
    from crossrig.check.run import run_check
    from crossrig.lab.coordinator import Coordinator, LeaseOptions
    from crossrig.lab.inventory import Inventory
    from crossrig.reports import terminal
    from crossrig.reports.files import ReportFiles

    args.project_dialect = Dialect
    try:
        if not args.no_settings:
            _apply_settings(args)
    finally:  # Bad settings must not leave an earlier verdict behind either.
        files = ReportFiles({name: getattr(args, name) for name in ReportFiles.FORMATS})
        inputs = (
            gating.inputs(args),
            args.speeds and [args.speeds],
            args.subject,
            args.params,
            args.model,
            args.lab and [args.lab],
        )
        files.clear(inputs=[name for names in inputs for name in names or ()])
    hub = None
    if args.send not in (None, False):
        from crossrig.hub import sending

        hub = sending.destination(args.send, args.lab)
    loaded = options.load_plugins(args.plugin, not args.no_settings)
    request = Request(
        _job(args, loaded),
        args.suite or (),
        args.allow_missing,
        args.allow_unsupported,
        provenance_of(args.command_line),
    )
    request = gating.gated(request, args)
    leasing = LeaseOptions(tuple(args.device), args.queue_timeout, args.priority)
    with contextlib.closing(Inventory.open(args.lab, args.agent)) as inventory:
        results = run_check(request, Coordinator(inventory, leasing), args.jobs, args.tx)
    try:
        files.write(results, args.findings)
    finally:
        print(terminal.render(results))
    if results.interrupted:
        raise KeyboardInterrupt
    if hub:
        sys.stdout.flush()
        say(sending.send(hub, results))
    return gating.exit_status(results)


def _apply_settings(args: argparse.Namespace) -> None:
    from crossrig.check.settings import KEYS, find_settings, read_settings

    # --dialect changes single keys of the project's dialect.
    given = options.given_keys(args, KEYS) - {"dialect"}
    if (path := find_settings()) and (settings := read_settings(path, given)):
        print(printable(f"Taking {', '.join(settings)} from {path}"), file=sys.stderr)
        args.project_dialect = settings.pop("dialect", args.project_dialect)
        vars(args).update(settings, from_settings=set(settings))


def _job(args: argparse.Namespace, plugins: tuple[str, ...]) -> "Job":
    from crossrig.cases.suite import Job
    from crossrig.check.dialect_settings import apply_flags
    from crossrig.params.checkpoints import checkpoint_files, left_out
    from crossrig.subjects.functions.spec import function_spec, with_distinct_names
    from crossrig.subjects.inputs import sort_inputs
    from crossrig.toolchain.toolchains import anchored

    def paths(names: list[str] | None) -> tuple[str, ...]:
        return tuple(str(Path(name).absolute()) for name in names or ())

    if args.subject:
        sort_inputs(args.subject)  # A wrong name shows at once, before any device is woken.
    chosen = {key: getattr(args, key) for key in ("seed", "profile", "link", "sanitize", "timeout")}
    params = checkpoint_files(paths(args.params))
    return Job(
        subjects=paths(args.subject),
        cflags=options.compiler_flags(args.cflags or []),
        toolchain=args.toolchain and anchored(args.toolchain),
        models=paths(args.model),
        against=args.against or "",
        params=tuple(params),
        params_left_out=tuple(left_out(paths(args.params), params).items()),
        plugins=plugins,
        dialect=apply_flags(args.project_dialect(), args.dialect),
        build_for_cpu=bool(args.build_for_cpu),
        functions=with_distinct_names(
            function_spec(each, Path()) if isinstance(each, str) else each
            for each in args.function or ()
        ),
        speeds=_speeds(args),
        update_speeds=args.update_speeds,
        require=tuple(args.require or ()),
        **{key: value for key, value in chosen.items() if value is not None},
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


def _seed(text: str) -> int:
    if not re.fullmatch("[0-9]{1,20}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)
