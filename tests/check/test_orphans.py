"""However the harness ends, nothing that it started is left."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support import descendants, is_running, wait_until

pytestmark = pytest.mark.slow

HANGS = """
#include "crossrig.h"
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
static crossrig_status add(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, 0);
  fclose(fopen(MARKER, "w"));
  for (;;) pause();
}
CROSSRIG_EXPORT("add", add)
"""
USER_TEST = """
import crossrig

def test_it(device):
    built = crossrig.build(["hangs.c"], target=device.target)
    device.load(built).options(timeout=9999).call("add")
"""
HARNESSES = {
    "check": "crossrig check -n 2 --subject hangs.c --timeout 9999 --device powerpc --device armv7",
    "pytest": "pytest -n 2 --crossrig-device powerpc",
}
BLOWS = {
    "ctrl-c": lambda pid: os.killpg(pid, signal.SIGINT),
    "kill -9": lambda pid: os.kill(pid, signal.SIGKILL),
    "kill -9 of the group": lambda pid: os.killpg(pid, signal.SIGKILL),
}


@pytest.mark.parametrize(
    ("harness", "blow"), [*(("check", blow) for blow in BLOWS), ("pytest", "kill -9")]
)
def test_nothing_is_left(tmp_path, harness, blow):
    marker = tmp_path / "hanging"
    (tmp_path / "hangs.c").write_text(HANGS.replace("MARKER", f'"{marker}"'))
    (tmp_path / "test_user.py").write_text(USER_TEST)
    with (tmp_path / "output").open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *HARNESSES[harness].split()],
            cwd=tmp_path,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        wait_until(lambda: marker.exists() or process.poll() is not None, 300)
        started = descendants(process.pid)
        for word in ("crossrig-agent", "qemu-", "crossrig-runner"):
            assert any(word in command for command in started.values())
        BLOWS[blow](process.pid)
        status = process.wait(120)
    finally:
        process.kill()
    wait_until(lambda: not any(map(is_running, started)), 120)
    if blow == "ctrl-c":
        assert status == 130
        assert "Traceback" not in (tmp_path / "output").read_text()


def waiting_guards(pid, group):
    guards = [each for each, command in descendants(pid).items() if command.endswith(f" -{group}")]
    return sum(psutil.Process(each).status() == psutil.STATUS_SLEEPING for each in guards)


@pytest.mark.parametrize(("step", "blow"), [("-E", "SIGTERM"), ("-c", "SIGTERM"), ("-c", "ctrl-c")])
def test_no_compiler_is_left(tmp_path, step, blow):
    marker, compiler = tmp_path / "compiling", tmp_path / "slow-gcc"
    compiler.write_text(
        '#!/bin/sh\ncase "$*" in *"-###"*) ;;\n'
        f'*" {step} "*slow.c*) sleep 600 & echo $! > {marker}; wait;; esac\n'
        'exec gcc "$@"\n'
    )
    compiler.chmod(0o755)
    (tmp_path / "slow.c").write_text(HANGS)
    command = "crossrig", "check", "--subject=slow.c", "--device=x86_64", f"--toolchain={compiler}"
    process = subprocess.Popen(
        [sys.executable, "-m", *command], cwd=tmp_path, start_new_session=True
    )
    try:
        wait_until(lambda: marker.exists() or process.poll() is not None, 300)
        sleeper = int(wait_until(marker.read_text))
        wait_until(lambda: waiting_guards(process.pid, os.getpgid(sleeper)) == 2)
        started = descendants(process.pid)
        assert sleeper in started
        BLOWS.get(blow, lambda _: process.terminate())(process.pid)
        process.wait(120)
    finally:
        process.kill()
    wait_until(lambda: not any(map(is_running, started)), 120)
