"""`crossrig bundle`"""

import argparse
import shutil
from pathlib import Path

HELP = "write the agent as one file, which any Python from 3.11 on can run"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="such as crossrig-agent.pyz")


def run(args: argparse.Namespace) -> int:
    from crossrig_rpc.deploy.bundle import bundle

    print(shutil.copy(bundle(), args.file))
    return 0
