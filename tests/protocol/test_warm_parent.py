"""Forked agents and workers behave as processes that were started afresh would."""

import signal
import subprocess
import sys

import pytest

from crossrig_rpc.launch.warm_parent import ChildRole, ForkedProcess
from tests.support import descendants, is_running, wait_until

CHILD = """
import os, sys, time
def main(arguments):
    print(arguments, os.getcwd(), os.environ.get("WORD"), sys.stdin.read(), flush=True)
    if arguments == ["hang"]:
        time.sleep(600)
    return 7
"""
OWNER = """
import os, signal, sys, time
from crossrig_rpc.launch import warm_parent
warm_parent.fork_parent(())
role = warm_parent.ChildRole("child", "child", orphan_signal=signal.SIGKILL)
nothing = os.open(os.devnull, os.O_RDWR)
warm_parent.ForkedProcess(role, [], [nothing] * 3).wait()
os.mkdir("later")
os.chdir("later")
os.environ["WORD"] = "set since the fork"
reader, writer = os.pipe()
os.write(writer, b"input")
os.close(writer)
print(warm_parent.ForkedProcess(role, sys.argv[1:], [reader, 1, 2]).wait())
"""


@pytest.fixture
def owner(tmp_path):
    (tmp_path / "child.py").write_text(CHILD)
    (tmp_path / "owner.py").write_text(OWNER)
    return lambda *args: subprocess.Popen(
        [sys.executable, tmp_path / "owner.py", *args],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
    )


def test_a_child_has_the_folder_variables_and_streams_of_now_and_gives_its_status(owner, tmp_path):
    with owner("a b") as process:
        assert process.stdout.read() == f"['a b'] {tmp_path}/later set since the fork input\n7\n"


def test_neither_child_nor_parent_outlives_a_killed_owner(owner):
    with owner("hang") as process:
        process.stdout.readline()
        started = descendants(process.pid)
        process.kill()
    assert len(started) == 2
    wait_until(lambda: not any(map(is_running, started)))


def test_a_module_that_does_not_import_fails_its_child_alone(tmp_path):
    with (tmp_path / "said").open("w+") as said:
        role = ChildRole("child", "no_such_module", orphan_signal=signal.SIGKILL)
        assert ForkedProcess(role, [], [said.fileno()] * 3).wait(60) == 1
    assert "no_such_module" in (tmp_path / "said").read_text()


LAB = """
import os, psutil, crossrig
from tests.support import is_running, wait_until
with crossrig.Lab.open() as lab:
    lab.lease("x86_64").release()
    (parent,) = psutil.Process().children()
    (agent,) = parent.children()
    parent.kill()
    wait_until(lambda: not is_running(parent.pid))
    lab.lease("x86_64").release()
    wait_until(lambda: not is_running(agent.pid))
print(psutil.Process().children())
"""


def test_a_lab_outlasts_a_killed_parent_and_leaves_no_process_once_closed(pytestconfig):
    said = subprocess.check_output(
        [sys.executable, "-c", LAB], cwd=pytestconfig.rootpath, text=True
    )
    assert said == "[]\n"
