"""Inside `hold`, `crossrig exec` is a thin client, and behaves as it does alone."""

import contextlib
import os
import subprocess
import sys

import pytest

from crossrig.core import exec_client
from tests.calls.fixtures import program
from tests.support import descendants, is_running, wait_until

pytestmark = pytest.mark.slow
CROSSRIG = [sys.executable, "-m", "crossrig"]


def held(script, folder, **options):
    """In the script, `run ARG...` is `crossrig exec` of the test program."""
    function = f'run() {{ {" ".join(CROSSRIG)} exec {program("powerpc")} "$@"; }}\n'
    argv = [*CROSSRIG, "hold", "powerpc", "--", "sh", "-c", function + script]
    return subprocess.Popen(argv, cwd=folder, stdout=subprocess.PIPE, text=True, **options)


SCRIPT = """
exec 2>&1
echo text > a; mkdir -p inner
(export SET=1; run env SET); run env SET; echo
(cd inner; echo other > a; run copy a b; cat b); run copy a b; cat b
run exit 7; echo "status $?"
run cat < a
run bus; echo "status $?"
run copy a c & run copy a d & wait; cat c d
"""


def test_it_gives_what_it_gives_alone_and_imports_next_to_nothing(tmp_path):
    said = []
    for first in f"unset {exec_client.VARIABLE}", "":
        (folder := tmp_path / str(len(said))).mkdir()
        last = "echo IMPORTS; PYTHONPROFILEIMPORTTIME=1 run exit 0"
        with held(first + SCRIPT + last, folder) as holder:
            said.append(holder.stdout.read().split("IMPORTS"))
    (alone, its_imports), (served, imports) = said
    assert served == alone
    for line in "1unset", "other", "text", "status 7", "status 135":
        assert line in served.splitlines()
    assert "grpc" in its_imports
    assert "grpc" not in imports
    assert "argparse" not in imports


def test_a_driver_that_dies_between_two_commands_costs_neither(tmp_path):
    script = "run exit 0; echo first; read _; run exit 4; echo $?; read _; run exit 5; echo $?"

    def drivers():
        return [pid for pid, line in descendants(holder.pid).items() if "crossrig-runner" in line]

    def go_on():
        print(file=holder.stdin, flush=True)
        return holder.stdout.readline().strip()

    with held(script, tmp_path, stdin=subprocess.PIPE) as holder:
        wait_until(lambda: holder.stdout.readline() == "first\n")
        assert go_on() == "4"
        for pid in wait_until(drivers):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, 9)
        assert go_on() == "5"


def programs_of(holder):
    return [
        pid for pid, line in descendants(holder.pid).items() if "qemu" in line and "hang" in line
    ]


def test_the_program_ends_with_its_client_and_all_ends_with_a_killed_holder(tmp_path):
    script = f"{' '.join(CROSSRIG)} exec {program('powerpc')} hang & echo $!; wait; run hang"
    with held(script, tmp_path, stderr=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            client = int(holder.stdout.readline())
            first = wait_until(lambda: programs_of(holder))
            os.kill(client, 9)
            wait_until(lambda: not any(map(is_running, first)))
            wait_until(lambda: programs_of(holder))
            started = descendants(holder.pid)
        finally:
            holder.kill()
        assert "around this command has ended" in holder.stderr.read()
    wait_until(lambda: not any(map(is_running, started)))


def test_with_no_server_left_it_works_alone(cli):
    done = cli("exec", program(), "exit", 5, env={exec_client.VARIABLE: "crossrig-exec-gone"})
    assert done.returncode == 5
