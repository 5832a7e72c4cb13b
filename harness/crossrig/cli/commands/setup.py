"""`crossrig setup`."""

import argparse
import contextlib

from crossrig.cli import options
from crossrig.cli.outcome import INCOMPLETE, PASSED, say
from crossrig.core.errors import DeviceUnavailable
from crossrig.core.text import printable

HELP = "fetch the emulators, compilers and build tools that this machine lacks, with no root"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_lab(parser)
    options.add_devices(parser)
    parser.add_argument(
        "--minimal", action="store_true", help="only emulators and C compilers, as `check` needs"
    )


def run(args: argparse.Namespace) -> int:
    from crossrig.check import tools_needed
    from crossrig.core.threads import in_parallel
    from crossrig.lab.inventory import Inventory
    from crossrig.toolchain import fetching
    from crossrig_devices.fetched_tools import tools_dir

    def progress(text: str) -> None:
        print(printable(f"  {text}"), flush=True)

    with contextlib.closing(Inventory.open(args.lab, args.agent)) as inventory:
        devices = inventory.choose(args.device) or inventory.select(None)
        unknown = [device for device in devices if not device.target]
        errors = in_parallel(lambda device: device.probe_error(), unknown)
    problems = [
        f"the target of {device.name} is not known: {error}"
        for device, error in zip(unknown, errors, strict=True)
        if not device.target
    ]
    tools = tools_needed.emulators(devices)
    tools += tools_needed.compilers(devices, for_host=not args.minimal)
    if not args.minimal:
        tools += tools_needed.compilers(devices, for_host=False, cxx=True)
        tools += fetching.BUILD_TOOLS.values()
    with fetching.fetcher(progress) as fetcher:
        for number, tool in enumerate(tools, start=1):
            is_there = tool.is_there()
            state = "is there" if is_there else "is missing"
            print(f"[{number}/{len(tools)}] {tool.name} {state}", flush=True)
            try:
                if not is_there:
                    fetcher.fetch(tool)
            except DeviceUnavailable as error:
                problems.append(f"cannot fetch {tool.name}: {error}")
    for problem in problems:
        say(problem)
    if problems:
        return INCOMPLETE
    names = ", ".join(device.name for device in devices)
    print(printable(f"Ready for {names}. What was fetched is in {tools_dir()}."))
    return PASSED
