"""`crossrig doctor`"""

import argparse
import contextlib

from crossrig.cli import options
from crossrig.cli.outcome import INCOMPLETE, PASSED
from crossrig.core.text import printable

HELP = "try each step that a run needs, and name the first that fails, with its remedy"

_MARKS = {True: "ok", False: "FAILED", None: "-"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_lab(parser)
    options.add_devices(parser)


def run(args: argparse.Namespace) -> int:
    from crossrig.check.doctor import examine
    from crossrig.core.threads import in_parallel
    from crossrig.lab.inventory import Inventory

    with contextlib.closing(Inventory.open(args.lab, args.agent)) as inventory:
        lab_devices = inventory.choose(args.device) or inventory.select(None)
        findings = in_parallel(examine, lab_devices)
    failing = []
    for lab_device, steps in zip(lab_devices, findings, strict=True):
        print(lab_device.name)
        for step in steps:
            detail = step.detail.removeprefix(f"{lab_device.name}: ")
            print(printable(f"  {_MARKS[step.passed]:<7}{step.name:<13}{detail}"))
        if steps[-1].passed is False:
            failing.append(f"{lab_device.name} ({steps[-1].name})")
    if failing:
        print(f"\nNot ready: {', '.join(failing)}. Each remedy is on the line that failed.")
        return INCOMPLETE
    print(f"\nReady: {', '.join(lab_device.name for lab_device in lab_devices)}.")
    return PASSED
