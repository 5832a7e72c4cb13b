"""How well a shared lab serves: hand-over after a fault, a pool's speed-up, and an agent's wear.

python -m benchmarks.lab_service [handover] [pool] [wear]
"""

import contextlib
import io
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import crossrig
from tests import support
from tests.agents import Agent
from tests.calls.fixtures import program, subject
from tests.shared_lab.network import Network
from tests.shared_lab.slowed import slowed

HEARTBEAT_TIMEOUT = 5
HOLDER = Path(support.__file__).with_name("shared_lab") / "holder.py"


def handover(folder: Path, undo: contextlib.ExitStack) -> None:
    """From the fault to the next grant, with the holder's program printing as fast as it can."""
    network = undo.enter_context(contextlib.closing(Network()))
    flags = "--insecure", "--heartbeat-timeout", HEARTBEAT_TIMEOUT
    agent = Agent(folder, *flags, listen=f"{network.hub.address}:7357", prefix=network.hub.enter)
    undo.callback(agent.stop)
    lab_file = support.write_lab(folder / "lab.toml", board=agent.entry())
    waiter = f"import crossrig, time; crossrig.Lab.open('{lab_file}').lease(); print(time.time())"
    for fault in ("killed", "frozen", "cut off"):
        times = []
        for _ in range(3):
            desk = network.add_host()
            argv = [*desk.enter, sys.executable, HOLDER, lab_file, program(), "spew"]
            with (
                subprocess.Popen(argv, stdout=subprocess.PIPE) as holder,
                ThreadPoolExecutor() as pool,
            ):
                holder.stdout.readline()
                asked = len(agent.events("lease_requested"))
                argv = [*network.hub.enter, sys.executable, "-c", waiter]
                granted = pool.submit(subprocess.check_output, argv, stderr=subprocess.DEVNULL)
                support.wait_until(lambda n=asked: len(agent.events("lease_requested")) > n)
                struck = time.time()
                if fault == "cut off":
                    desk.cut_off()
                else:
                    holder.send_signal(signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
                times.append(float(granted.result()) - struck)
                holder.kill()
        print(f"holder {fault}: granted again after {min(times):.2f} to {max(times):.2f} s")
    print(f"(the heartbeat timeout was {HEARTBEAT_TIMEOUT} s)")


def pool(folder: Path, undo: contextlib.ExitStack) -> None:
    """The whole of `crossrig check --suite broadcast`, on devices that sleep 6 ms an answer."""
    agents = [Agent(folder / f"board{n}") for n in range(4)]
    for agent in agents:
        undo.callback(agent.stop)
    argv = [sys.executable, "-m", "crossrig", "check", "--lab=lab.toml"]
    argv.append(slowed(6000))
    seconds = {}
    # The first run only builds.
    for count, suite in ((4, "system-lib"), (4, "broadcast"), (1, "broadcast")):
        boards = {f"board{n}": agents[n].entry(pool="boards") for n in range(count)}
        support.write_lab(folder / "lab.toml", **boards)
        started = time.perf_counter()
        subprocess.run([*argv, "--suite", suite], cwd=folder, check=True, capture_output=True)
        seconds[count] = time.perf_counter() - started
    print(f"one device {seconds[1]:.1f} s, four {seconds[4]:.1f} s: {seconds[1] / seconds[4]:.2f}×")


def wear(folder: Path, undo: contextlib.ExitStack) -> None:
    """Each lease uploads a new file and calls a runner. Every tenth also crashes it."""
    agent = Agent(folder, "--store-quota", "4M")
    undo.callback(agent.stop)
    process = psutil.Process(agent.process.pid)
    # The subject prints a line each time that it starts.
    undo.enter_context(contextlib.redirect_stderr(io.StringIO()))
    with crossrig.Lab.open(support.write_lab(folder / "lab.toml", board=agent.entry())) as lab:
        for count in range(1, 5001):
            with lab.lease() as device:
                device.put(os.urandom(16384))
                lib = device.load(subject()).options(errors="return")
                assert lib.call("tick") == 1
                if count % 10 == 5:
                    assert isinstance(lib.call("act", "abort", 0), crossrig.Crashed)
                    assert device.run(program()).returncode == 0
            if count in (500, 2500, 5000):
                time.sleep(1)  # For the last lease's threads to end.
                disk = sum(f.stat().st_size for f in agent.state.rglob("*") if f.is_file())
                print(
                    f"after {count} leases: {process.memory_info().rss / 2**20:.1f} MiB, "
                    f"{process.num_threads()} threads, {process.num_fds()} open files, "
                    f"{len(process.children())} children, {disk / 2**20:.2f} MiB on disk"
                )


def main() -> None:
    parts = {part.__name__: part for part in (handover, pool, wear)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as undo:
            parts[name](Path(folder), undo)


if __name__ == "__main__":
    main()
