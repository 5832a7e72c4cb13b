"""Applies known failures, --case and --rerun to a request, and gives a run's exit status."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING

from crossrig.cli import options
from crossrig.cli.outcome import BAD_INPUT, FAILED, INCOMPLETE, PASSED
from crossrig.core.errors import InputError
from crossrig.subjects.variants import choose_variants

if TYPE_CHECKING:
    from crossrig.check.known_file import KnownFile
    from crossrig.check.plan import Request
    from crossrig.check.results import Results
    from crossrig.check.shard import Shard


def gated(request: "Request", args: argparse.Namespace) -> "Request":
    """With --rerun it also chooses `args.device`, if no flag did, and those devices' QEMU_CPU."""
    from crossrig.check.case_filter import CaseFilter

    shard = _shard(args)
    request = replace(
        request,
        known=known_file(args),
        case_filter=CaseFilter(tuple(args.case or ())),
        only_differences=bool(args.only_differences),
        shard=shard,
    )
    return _rerun(request, args) if args.rerun else request


def _shard(args: argparse.Namespace) -> "Shard | None":
    from crossrig.check.shard import Shard

    if args.shard is None:
        return None
    shard = Shard.parse(args.shard)
    if not args.json:
        raise InputError("--shard needs --json FILE, since only `crossrig merge` judges the run")
    if args.update_known:
        raise InputError("a shard sees only some failures, so give --update-known to `merge`")
    if getattr(args, "update_speeds", False):
        raise InputError("each shard would save only its own times, so leave out --shard")
    return shard


def known_file(args: argparse.Namespace) -> "KnownFile | None":
    from crossrig.cases.suite import all_suites
    from crossrig.check.known_file import check_suites, read_known

    if args.update_known and not args.known:
        raise InputError("--update-known needs --known FILE, to say which file to write")
    known = read_known(args.known, bool(args.update_known)) if args.known else None
    if known:
        check_suites(known, all_suites())
    if args.update_known:
        from crossrig.check.known_update import check_writable

        check_writable(args.known)
    return known


def _rerun(request: "Request", args: argparse.Namespace) -> "Request":
    from crossrig.cases.suite import all_suites
    from crossrig.check.saved_report import read_report

    report, job = read_report(args.rerun), request.job
    if report.has_subject and not job.subjects and hasattr(args, "subject"):
        raise InputError(f"{args.rerun} is about a subject. Give its --subject and --cflags again.")
    for key in ("seed", "profile"):
        typed, had = getattr(args, key, None), getattr(report, key)
        if typed not in (None, had) and key not in getattr(args, "from_settings", ()):
            raise InputError(f"the cases of {args.rerun} are of {key} {had}. Leave --{key} out.")
    failures = [each for each in report.failures if not each.known]
    failed: dict[str, set[str]] = {}
    failed_on: dict[str, set[tuple[str, str]]] = {}
    whole, require = set[str](), list(job.require)
    for each in failures:
        if each.suite == "exports":
            require.append(each.case.removeprefix("require/"))
        elif each.case.endswith("/start"):
            whole.add(each.suite)
        else:
            failed.setdefault(each.suite, set()).add(each.case)
            failed_on.setdefault(each.device, set()).add((each.suite, each.case))
    cpus = [report.cpus[each.device] for each in failures if each.device in report.cpus]
    # pyproject.toml's devices give way: the cases may never have failed on those.
    chose = args.device and "device" not in getattr(args, "from_settings", ())
    suites = [suite for suite in all_suites().values() if suite.name in failed]
    compared = any(suite.needs_other_devices(c) for suite in suites for c in failed[suite.name])
    if failures and not (chose or compared or args.only_differences):
        args.device = list(dict.fromkeys(report.selectors[each.device] for each in failures))
        if cpus:
            options.set_qemu_cpu(max(each.qemu_cpu for each in cpus))
    # The baseline has what --build-for-cpu gave. A variant brings its own settings.
    baseline = [report.cpus[f.group] for f in failures if f.group in report.cpus]
    built = {"sanitize": report.sanitize, "build_for_cpu": any(cpu.built_for for cpu in baseline)}
    names = [variant.name for variant in job.variants]
    names += [each.variant for each in failures if each.variant in report.variants]
    for key, had in built.items():
        if had and (getattr(args, key, None) is None or key in getattr(args, "from_settings", ())):
            job = replace(job, **{key: True})  # type: ignore[arg-type]
    return replace(
        request,
        job=replace(
            job,
            seed=report.seed,
            profile="long" if report.profile == "long" else "default",
            require=tuple(require),
            variants=choose_variants(names, getattr(args, "variants", None) or ()),
        ),
        suites=request.suites or [name for name in all_suites() if name in {*failed, *whole}],
        case_filter=replace(
            request.case_filter,
            report=str(args.rerun),
            failed={suite: frozenset(cases) for suite, cases in failed.items()},
            failed_on={device: frozenset(cases) for device, cases in failed_on.items()},
            qemu_cpus={name: cpu.qemu_cpu for name, cpu in report.cpus.items() if cpu.qemu_cpu},
            whole_suites=frozenset(whole),
        ),
    )


def exit_status(results: "Results") -> int:
    if results.bad_input and not results.failures:
        return BAD_INPUT
    return {"pass": PASSED, "fail": FAILED, "incomplete": INCOMPLETE}[results.verdict]
