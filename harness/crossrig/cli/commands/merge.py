"""`crossrig merge`."""

import argparse
import os
from dataclasses import replace
from pathlib import Path

from crossrig.cli import flow, gating, schema, settings
from crossrig.core.errors import InputError

HELP = "judge the JSON reports of a run's shards as one run, and exit as check does"

_KEYS = ("known", "update_known")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reports", nargs="+", type=Path, metavar="REPORT.json")
    own = [setting for setting in schema.settings_of("check") if setting.key in _KEYS]
    chosen = [*schema.settings_of("check", "reports"), *own]
    for setting in chosen:
        setting.add_flag(parser.add_argument, with_default=False)
    parser.set_defaults(settings=chosen, saves_replays=True, lab=os.environ.get("CROSSRIG_LAB"))


def run(args: argparse.Namespace) -> int:
    from crossrig.check.merging import merge
    from crossrig.check.run import conclude
    from crossrig.reports.files import ReportFiles

    settings.settle(args.settings, args, {})
    files = ReportFiles({name: getattr(args, name) for name in ReportFiles.FORMATS})
    files.clear(inputs=[*map(str, args.reports), *map(str, filter(None, [args.known]))])
    hub = flow.hub_to_send_to(args)
    known = gating.known_file(args)
    plan, execution = merge(args.reports)
    if known is None and plan.request.known:
        # Only this command's own flags may have a file written.
        known = replace(plan.request.known, update=False)
    if known and known.update and execution.problems:
        raise InputError(f"{known.path} is not updated, since {execution.problems[0]}")
    results = conclude(replace(plan, request=replace(plan.request, known=known)), execution)
    return flow.report(args, files, results, hub, lambda: execution.seconds)
