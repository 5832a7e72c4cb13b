"""`--verbose`, and the one function that starts the host's programs."""

import logging
import os
import re
import subprocess

import pytest

from crossrig_devices import host_programs


@pytest.fixture
def logged(caplog, monkeypatch):
    monkeypatch.setenv("CROSSRIG_VERBOSE", '["KEY"]')
    caplog.set_level(logging.DEBUG, host_programs.log.name)
    return caplog


def test_a_logged_line_can_be_pasted_and_hides_secrets(logged, tmp_path):
    (folder := tmp_path / "it's here").mkdir()
    argv = ["sh", "-c", 'printf "%s|" "$PWD" "$MODE" "$KEY" "$@"', "sh", "a b", "$x", "\x1b[2J\n"]
    env = {**os.environ, "MODE": "on; off", "KEY": "hunter2"}
    done = host_programs.run(argv, cwd=folder, env=env)
    command, ending = logged.messages
    assert "hunter2" not in command
    assert command.isprintable()
    assert re.fullmatch(r"# 'sh' on host ended after [\d.]+ s: exit status 0", ending)
    pasted = subprocess.check_output(
        ["bash", "-c", f"{command}\n{ending}"], env={**os.environ, "KEY": "hunter2"}
    )
    assert pasted == done.stdout
    assert b"|on; off|hunter2|a b|$x|" in pasted


def test_a_program_that_takes_too_long_is_killed(logged):
    with pytest.raises(subprocess.TimeoutExpired):
        host_programs.run(["sleep", "600"], timeout=0.05, guarded=True)
    assert logged.messages[-1].endswith("exit status -9")


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_check_logs_the_compiler_and_the_runner_on_each_device(cli, tmp_path, workers):
    (tmp_path / "f.c").write_text(f"/* {tmp_path} */ int twice(int x) {{ return x ^ 2; }}")
    devices = "--device=x86_64", "--device=powerpc"
    flags = "--subject=f.c", "--function=twice(x)", "--verbose", f"-n{workers}"
    done = cli("check", *devices, *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"powerpc-linux-gnu-gcc .*/f\.shim.*  # on host at \d\d:", done.stderr)
    assert "# on powerpc at" in done.stderr
    assert "# on x86_64 at" in done.stderr
    assert "# on" not in done.stdout
