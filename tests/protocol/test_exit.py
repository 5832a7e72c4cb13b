"""A client's process ends, whatever gRPC's threads were doing at that moment."""

import subprocess
import sys

# A thread that ends while it holds a call's lock is like one that Python stops at exit.
LEAVES_A_LOCK_HELD = """
import sys, threading, crossrig
from crossrig_rpc.v1 import agent_pb2 as pb

with crossrig.Lab.open(sys.argv[1]) as lab:
    [device] = lab._inventory.select("board")
    call = device.connect().begin("Describe", pb.DescribeRequest())
    print(call.result().target)
holder = threading.Thread(target=call._state.condition.acquire)
holder.start()
holder.join()
"""


def test_a_lock_that_a_stopped_thread_holds_does_not_hang_the_exit(start_agent, open_lab):
    open_lab(board=start_agent().entry())
    command = [sys.executable, "-c", LEAVES_A_LOCK_HELD, open_lab.path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "x86_64\n", "")
