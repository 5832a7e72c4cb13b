"""The steps that `check` and `test` share, from the settings to the exit status.

A command calls `add_flags`. To run, it calls `begin`, makes a `Job` of its arguments, passes that
to `request_for`, and ends with `execute`.
"""

import argparse
import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crossrig.cli import gating, options, schema, settings, startup
from crossrig.cli.outcome import say
from crossrig.core.text import printable
from crossrig.subjects.variants import choose_variants

if TYPE_CHECKING:
    from crossrig.cases.suite import Job
    from crossrig.check.plan import Request
    from crossrig.check.results import Results
    from crossrig.lab.coordinator import Coordinator
    from crossrig.reports.files import ReportFiles
    from crossrig_rpc.hub.client import HubClient


def add_flags(parser: argparse.ArgumentParser, command: str) -> None:
    for title in schema.GROUPS:
        group = parser.add_argument_group(title)
        for setting in schema.settings_of(command, title):
            if setting.has_flag:
                setting.add_flag(group.add_argument, with_default=False)
    parser.set_defaults(command_name=command, settings=schema.settings_of(command))
    parser.set_defaults(ignored_keys=frozenset(), saves_replays=True)  # A replay changes these.


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def begin(args: argparse.Namespace, project_file: Callable[[], Path | None]) -> "ReportFiles":
    """Gives each setting its value in `args`, and empties the report files."""
    with startup.importing(args.command_name) as later:
        files = _settle(args, project_file)
        if not (args.lab or args.agent or args.rerun):
            startup.start_built_in_agents(args.device, slot_for_each_worker=_shares_devices(args))
        startup.import_numpy()
        later += _import_for_workers(args)
    return files


def _shares_devices(args: argparse.Namespace) -> bool:
    """Timings and a project's own tests are kept apart by leases, even on a built-in device."""
    return bool(args.command_name == "check" and not args.speeds)


def _import_for_workers(args: argparse.Namespace) -> list[str]:
    """Imports what the plan needs too. It gives the modules that only workers are likely to."""
    from crossrig.cases.suite import all_suites
    from crossrig.check import run  # noqa: F401
    from crossrig.core import plugins
    from crossrig.core.fingerprint import fingerprint

    suites = all_suites() if plugins.only_built_in_are_installed() else {}
    if args.command_name == "test":
        from crossrig.suites.projects import kinds  # noqa: F401

        return []
    fingerprint()
    for_functions = bool(args.function)
    likely = [suite for suite in suites.values() if suite.tests_functions == for_functions]
    late = [module for suite in likely for module in suite.late_modules]
    return late if for_functions else ["crossrig.diagnosis.investigate", *late]


def _settle(args: argparse.Namespace, project_file: Callable[[], Path | None]) -> "ReportFiles":
    from crossrig.cli.project_file import read_settings
    from crossrig.reports.files import ReportFiles
    from crossrig_devices import host_programs

    keys: dict[str, Any] = {}
    try:
        if (path := project_file()) and not args.no_settings:
            given = settings.overridden(args.settings, args) | args.ignored_keys
            keys = read_settings(path, given, args.command_name)
            if keys:
                note(f"Taking {', '.join(keys)} from {path}")
    finally:  # Bad settings must not leave an earlier verdict behind either.
        settings.settle(args.settings, args, keys)
        files = ReportFiles({name: getattr(args, name) for name in ReportFiles.FORMATS})
        files.clear(inputs=_inputs(args))
        args.on_error = functools.partial(_report_error, args, files)
    if args.verbose:
        host_programs.show_commands(settings.secret_names(args))
    return files


def _report_error(args: argparse.Namespace, files: "ReportFiles", error: Exception) -> None:
    """Puts the error that ended a run in its reports."""
    from crossrig.cases.suite import Job
    from crossrig.check.provenance import provenance_of
    from crossrig.check.results import Results

    job = Job(
        subjects=tuple(getattr(args, "subject", None) or ()), seed=getattr(args, "seed", 0) or 0
    )
    provenance = provenance_of(settings.without_secrets(args.settings, args.command_line))
    files.write_error(Results(job, [], bad_input=str(error), provenance=provenance))


def _inputs(args: argparse.Namespace) -> list[str]:
    names: list[str] = []
    for setting in args.settings:
        if setting.is_input and (value := getattr(args, setting.key)):
            names += value if setting.many else [str(value)]
    return names


def job_of(args: argparse.Namespace, **computed: Any) -> "Job":
    """`computed` has the fields that are not just the value of a setting."""
    from crossrig.cases.suite import Job
    from crossrig.toolchain.toolchains import anchored

    fields = settings.fields_of(Job, args)
    fields["cflags"] = options.compiler_flags(args.cflags)
    fields["toolchain"] = args.toolchain and anchored(args.toolchain)
    fields["variants"] = choose_variants(args.variant, args.variants or ())
    return Job(**fields | computed)


def request_for(args: argparse.Namespace, job: "Job", suites: Sequence[str]) -> "Request":
    from crossrig.check.plan import Request
    from crossrig.check.provenance import provenance_of

    words = settings.without_secrets(args.settings, args.command_line)
    request = Request(
        job,
        suites,
        bool(args.allow_missing),
        bool(getattr(args, "allow_unsupported", False)),
        provenance_of(words, job.project.folder if job.project else Path()),
        added_builds=args.added_builds is not False,
        steers=getattr(args, "steer", False) is not False,
        coverage=bool(args.coverage),
        require_coverage=bool(args.require_coverage),
        allow_unchecked_races=bool(args.allow_unchecked_races),
    )
    return gating.gated(request, args)


def execute(
    args: argparse.Namespace,
    files: "ReportFiles",
    request: "Request",
    fit_to_lab: Callable[["Request", "Coordinator"], "Request"] | None = None,
) -> int:
    """Runs the request on `args.device`, writes and sends the reports, and gives the status."""
    from crossrig.check.run import run_check
    from crossrig.lab.coordinator import Coordinator, LeaseOptions
    from crossrig.lab.inventory import Inventory

    hub = hub_to_send_to(args)
    leasing = LeaseOptions(tuple(args.device), args.queue_timeout, args.priority)
    with contextlib.closing(Inventory.open(args.lab, args.agent)) as inventory:
        inventory.slot_for_each_worker = _shares_devices(args)
        coordinator = Coordinator(inventory, leasing)
        if fit_to_lab:
            request = fit_to_lab(request, coordinator)
        results = run_check(request, coordinator, args.jobs, args.tx)
    return report(args, files, results, hub, startup.seconds_waited)


def hub_to_send_to(args: argparse.Namespace) -> "HubClient | None":
    if args.send in (None, False):
        return None
    from crossrig.hub import sending

    return sending.destination(args.send, args.lab)


def report(
    args: argparse.Namespace,
    files: "ReportFiles",
    results: "Results",
    hub: "HubClient | None",
    seconds_so_far: Callable[[], float],
) -> int:
    """Writes, prints and sends the results, and gives the exit status."""
    from crossrig.reports import annotations, terminal

    try:
        results.seconds = seconds_so_far()
        files.write(results, args.findings if args.saves_replays else None)
    finally:
        results.seconds = seconds_so_far()
        print(*annotations.github_commands(results), terminal.render(results), sep="\n")
    if results.interrupted:
        raise KeyboardInterrupt
    if hub:
        from crossrig.hub import sending

        sys.stdout.flush()
        say(sending.send_run(hub, sending.run_of(results)))
    return gating.exit_status(results)
