"""Scores the suites against the correct subject in tests/planted, and against its faulty variants.

    python -m benchmarks.planted_faults faults
    python -m benchmarks.planted_faults correct [--toolchain NAME]... [--target NAME]...

`faults` runs each variant on a built-in device where it shows, and if that is not x86_64, there
too. A kernel's fault is looked for only in the default run's part for its dtype, but x86_64 is said
to miss it only after the whole suite. `correct` runs both whole suites on every target, with
GCC and with Clang. It exits with 1 after any miss, wrong cause or false alarm.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import crossrig
from crossrig.cases.suite import Job
from crossrig_devices.targets import TARGETS
from tests.checking import check_parts, run_parts
from tests.planted.planting import EVERYTHING, FAULTS


def score_faults(lab: crossrig.Lab) -> bool:
    score = Counter[str]()
    for fault in FAULTS.values():
        with tempfile.TemporaryDirectory() as folder:
            job = fault.plant(Path(folder))
            results = check_parts(lab, fault.device, job, fault.suite, fault.parts)
            causes = [each.cause for each in results.findings]
            if fault.device != "x86_64":
                results = check_parts(lab, "x86_64", job, fault.suite)
        marks = {
            "caught": bool(causes),
            "missed by x86_64 alone": not results.failures,
            "true cause named": fault.is_named_by(causes),
            "wrong cause named": bool(fault.wrong_among(causes)),
        }
        score.update({mark: int(holds) for mark, holds in marks.items()})
        print(f"{fault.name:36} {fault.device:10} {', '.join(causes) or 'MISSED'}", flush=True)
    print(f"{len(FAULTS)} faults:", ", ".join(f"{count} {mark}" for mark, count in score.items()))
    return score["caught"] == len(FAULTS) and not score["wrong cause named"]


def score_correct(lab: crossrig.Lab, toolchains: list[str], targets: list[str]) -> bool:
    clean = True
    for toolchain in toolchains:
        job = Job(subjects=EVERYTHING, toolchain=toolchain)
        for target in targets:
            outcomes = [
                each
                for suite in ("params", "broadcast")
                for each in run_parts(lab, target, job, suite)
            ]
            counts = Counter(each.status for each in outcomes)
            print(f"{toolchain:6} {target:10} {dict(counts)}", flush=True)
            for failed in [each for each in outcomes if each.status == "failed"][:3]:
                print(f"    {failed.case}: {failed.message}")
            clean &= counts["passed"] > 0 and not counts["failed"] and not counts["not_run"]
    return clean


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("what", choices=["faults", "correct"])
    parser.add_argument("--toolchain", action="append")
    parser.add_argument("--target", action="append", choices=TARGETS)
    args = parser.parse_args()
    with crossrig.Lab.open() as lab:
        if args.what == "faults":
            return 0 if score_faults(lab) else 1
        toolchains, targets = args.toolchain or ["gcc", "clang"], args.target or list(TARGETS)
        return 0 if score_correct(lab, toolchains, targets) else 1


if __name__ == "__main__":
    sys.exit(main())
