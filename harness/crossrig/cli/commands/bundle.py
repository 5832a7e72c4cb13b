"""`crossrig bundle`"""

import argparse
import shutil
from pathlib import Path

from crossrig_devices.errors import InputError

HELP = "write the agent as one file, which any Python from 3.11 on can run"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="such as crossrig-agent.pyz")


def run(args: argparse.Namespace) -> int:
    from crossrig_rpc.deploy.bundle import bundle

    try:
        print(shutil.copy(bundle(), args.file))
    except OSError as error:
        raise InputError(f"cannot write {args.file}: {error.strerror}") from None
    return 0
