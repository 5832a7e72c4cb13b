"""`crossrig agent`."""

import argparse

from crossrig_rpc.agent.arguments import add_arguments as add_arguments

HELP = "serve a device over gRPC"


def run(args: argparse.Namespace) -> int:
    from crossrig_rpc.agent.main import serve

    serve(args)
