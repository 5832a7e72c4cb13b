"""The process that holds a place for an agent, and gives it back however the agent ends.

It reads one request a line, the name of a method of `LabgridPlace`, and answers in a line of JSON.
The kernel closes its input even if the agent is killed with -9. labgrid keeps global state and an
event loop, which is a second reason to keep it out of the agent.
"""

import json
import os
import select
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import grpc

from crossrig_devices.errors import Error
from crossrig_devices.transports.labgrid.address import parse_address
from crossrig_devices.transports.labgrid.place import LabgridPlace

_TICK_SECONDS = 0.5
_QUEUE_SECONDS = 5.0
"""An agent that still wants the place asks more often than this."""
_CLEAN_UP_SECONDS = 2.0
"""For the board to kill a dead agent's programs, before its next user comes."""
_RELEASE_SECONDS = 60.0


def main(via: str, marker: str, console_fd: str) -> int:
    # labgrid prints, and some of its drivers ask questions.
    requests, answers = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # A service manager signals the whole group, and the agent needs the place for its clean-up.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    place = LabgridPlace(parse_address(via), socket.socket(fileno=int(console_fd)))
    # labgrid leaves a folder for each failed login. A socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="crossrig-", dir="/tmp") as tempfile.tempdir:
        orphaned = False
        try:
            orphaned = _serve(place, requests, answers)
            time.sleep(_CLEAN_UP_SECONDS if orphaned else 0)
        finally:
            released = _release(place)
    if orphaned and released:
        Path(marker).unlink(missing_ok=True)
    return 0 if released else 1


def _serve(place: LabgridPlace, requests: int, answers: int) -> bool:
    """True if the agent has died."""
    asked = time.monotonic()
    while not place.was_taken():
        if not select.select([requests], [], [], _TICK_SECONDS)[0]:
            if time.monotonic() - asked > _QUEUE_SECONDS:
                place.leave_queue()
            continue
        words = os.read(requests, 100).decode().split()
        if not words or words[-1] == "release":
            return not words
        try:
            os.write(answers, json.dumps(_answer(place, words[0])).encode() + b"\n")
        except BrokenPipeError:
            return True
        asked = time.monotonic()
    return False


def _answer(place: LabgridPlace, request: str) -> dict[str, Any]:
    try:
        return {"value": getattr(place, request)()}
    except Error as error:
        return {"error": str(error)}
    except grpc.aio.AioRpcError as error:
        return {"error": f"the coordinator says: {error.details()}"}
    except Exception as error:  # labgrid's errors, and its drivers', have no common base.
        return {"error": f"labgrid says: {getattr(error, 'msg', error) or repr(error)}"}


def _release(place: LabgridPlace) -> bool:
    deadline = time.monotonic() + _RELEASE_SECONDS
    while "error" in _answer(place, "release"):
        if not place.reached_coordinator or time.monotonic() > deadline:
            return False
        time.sleep(1)
    return True


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
