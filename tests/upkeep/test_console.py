"""The console's log, `crossrig console`, and its last lines in reports."""

import contextlib
import json
import os
import pty
import socket
import subprocess
import sys
import termios
import threading
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from serial import rfc2217, serial_for_url

import crossrig
from crossrig.cases.suite import Job, Outcome
from crossrig.check.execute import Execution, Worker
from crossrig.check.verdict import judge
from crossrig.lab.groups import GroupLeaser
from crossrig.reports import html, json_report, junit, markdown, terminal
from crossrig_rpc import LEASE_BEGAN
from crossrig_rpc.agent.console import KEPT_BYTES, Console
from crossrig_rpc.agent.console_tail import LINES, last_lines
from crossrig_rpc.agent.journal import Journal
from tests.calls.fixtures import SUBJECT
from tests.checking import plan_for
from tests.support import wait_until

PANIC = "Kernel panic - not syncing: <b>&"


class Forever:
    """A call that is never cancelled."""

    def on_cancel(self, _):
        pass


def test_the_log_is_bounded_and_keeps_its_positions():
    console = Console(None, Journal())
    console.attach(print)
    console.mark_lease(1)
    console.append(b"old\n" * KEPT_BYTES + b"new\n")
    chunks = list(console.read(0, False, Forever()))
    assert chunks[0][0] == 3 * KEPT_BYTES + 4
    assert sum(len(data) for _, data in chunks) == KEPT_BYTES
    assert console.tail(1, False) == ["old"] * (LINES - 1) + ["new"]


def test_the_last_lines_say_where_the_lease_began_and_keep_a_crash():
    assert last_lines(b"a\r\n", b"\x1b[1;31mb\0\r\n\xff") == ["a", LEASE_BEGAN, "b", "\ufffd"]
    assert last_lines(b"", b"") == []
    rebooted = last_lines(b"Oops of another job\n", f"x\n{PANIC}\n".encode() + b"boot\n" * 500)
    assert rebooted == [PANIC, "[crossrig: lines left out]", *["boot"] * LINES]


@pytest.mark.parametrize("source", ["ttyUSB0", "socket://host", "/dev/ttyS0@fast", "tcp://h:99999"])
def test_a_wrong_source_is_named(source):
    with pytest.raises(crossrig.InputError, match="--console is a serial port"):
        Console(source, Journal())


def test_a_console_that_goes_away_is_opened_again():
    with socket.create_server(("127.0.0.1", 0)) as server:
        journal = Journal()
        source = f"socket://127.0.0.1:{server.getsockname()[1]}"
        with contextlib.closing(Console(source, journal)) as console:
            for opened, line in enumerate([b"last words\n", b"back\n"], 1):
                with server.accept()[0] as connection:
                    wait_until(lambda n=opened: journal.counts()["console_opened"] == n)
                    connection.sendall(line)
            wait_until(lambda: console.tail(0, False) == ["last words", "back"])


def test_what_a_server_sends_as_it_is_dialled_is_kept(monkeypatch):
    def dial(*args, real=socket.create_connection, **options):
        ours = real(*args, **options)
        stack.enter_context(server.accept()[0]).sendall(b"kept for us\n")
        ours.recv(1, socket.MSG_PEEK)
        return ours

    monkeypatch.setattr(socket, "create_connection", dial)
    with socket.create_server(("127.0.0.1", 0)) as server, contextlib.ExitStack() as stack:
        console = Console(f"socket://127.0.0.1:{server.getsockname()[1]}", Journal())
        stack.callback(console.close)
        wait_until(lambda: console.tail(0, False) == ["kept for us"])


@pytest.mark.filterwarnings("ignore::DeprecationWarning:serial")
def test_a_terminal_server_is_told_the_speed_and_read():
    def serve():
        with server.accept()[0] as connection:
            manager = rfc2217.PortManager(port, SimpleNamespace(write=connection.sendall))
            while data := connection.recv(4096):
                connection.sendall(b"".join(manager.filter(data)).upper())

    with socket.create_server(("127.0.0.1", 0)) as server, serial_for_url("loop://") as port:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        source = f"rfc2217://127.0.0.1:{server.getsockname()[1]}@57600"
        with contextlib.closing(Console(source, Journal())) as console:
            console.write(b"hello\n", lambda: None)
            wait_until(lambda: console.tail(0, False) == ["HELLO"])
        thread.join()
        assert port.baudrate == 57600


@pytest.mark.slow
def test_run_shows_the_console_of_a_device_that_it_loses(start_board, cli):
    board = start_board("--health-every", 0)
    board.print(PANIC)
    board.die()
    done = cli("run", "--lab", board.lab, "/bin/true")
    assert (done.returncode, f"console of board:\n  | {PANIC}" in done.stderr) == (3, True)


@pytest.mark.slow
def test_a_holder_types_on_a_serial_port_and_anybody_reads_the_log(start_board, cli):
    board = start_board(serial=True)
    board.print("\x1b]0;title\x07login: ")
    ours, theirs = pty.openpty()
    before = termios.tcgetattr(theirs)
    argv = [sys.executable, "-m", "crossrig", "console", "board", "--lab", board.lab]
    with subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs) as attached:
        try:
            shown = b""
            for wanted, typed in ((b"login: ", b"root\x03"), (b"ROOT", b"")):
                while wanted not in shown:
                    shown += os.read(ours, 4096)
                os.write(ours, typed)
            assert len(board.agent.describe().holders) == 1
            log = cli("console", "board", "--log", "--lab", board.lab).stdout
            assert log.startswith(r"\x1b]0;title\x07login: ROOT")
            os.write(ours, b"\x1d")
            assert attached.wait(60) == 0
        finally:
            attached.kill()
    assert (board.typed, termios.tcgetattr(theirs)) == (b"root\x03", before)
    assert not board.agent.describe().holders
    os.close(ours)
    os.close(theirs)
    piped = cli("console", "board", "--lab", board.lab, stdin="uname\n")
    assert (piped.returncode, piped.stdout) == (0, "UNAME\n"), piped.stderr


class Scripted(crossrig.Suite):
    name = "scripted"

    def __init__(self, board):
        self.board, self.struck = board, False

    def run(self, context, part):
        context.lib.call("tick")
        if part == "fails":
            self.board.print("alignment trap\x07\n")
            yield Outcome("wrong", "failed")
        elif not self.struck:
            self.struck = True
            self.board.print(f"{PANIC}\n")
            self.board.die()
            context.device.load(context.lib.artifact)
        yield Outcome(part, "passed")


@pytest.mark.slow
def test_every_report_of_check_has_the_panic_and_not_the_boot_after_it(start_board):
    board = start_board("--quarantine-after", 1)
    suite, parts = Scripted(board), ["dies", "fails", "passes"]
    with crossrig.Lab.open(board.lab) as lab:
        plan = plan_for(lab, [], Job(subjects=(str(SUBJECT),)))
        plan = replace(plan, suites=[suite], parts=[(suite.name, part) for part in parts])
        leaser = GroupLeaser(lab._inventory, 60, 0, "run")
        worker = Worker(plan.job, plan.cells, plan.builds, leaser)
        results = judge(plan, Execution([worker.run_part(suite, p, *plan.cells) for p in parts]))
    assert (results.total("passed"), results.total("not_run")) == (3, 0)
    lost, failed = json.loads(json_report.render(results))["consoles"]
    assert lost == {"device": "board", "suite": "scripted", "why": "lost", "lines": [PANIC]}
    assert (failed["why"], failed["lines"][-1]) == ("failed", "alignment trap\x07")
    xml = ElementTree.fromstring(junit.render(results))
    texts = [terminal.render(results), markdown.render(results)]
    for text in (*texts, xml.findtext(".//system-err"), xml.findtext(".//failure")):
        assert f"| {PANIC}\n" in text
        assert r"| alignment trap\x07" in text
    assert "not syncing: &lt;b&gt;&amp;</pre>" in html.render(results)


@pytest.mark.slow
def test_a_failed_pytest_test_has_the_console(start_board, pytester):
    board = start_board("--health-command", "false")
    pytester.makepyfile(f"""
        import pathlib, shutil

        def test_passes(device):
            pathlib.Path("{board.screen}").write_text("all is well\\n")

        def test_without_a_device():
            assert False

        def test_lost(device):
            pathlib.Path("{board.screen}").write_text("{PANIC}\\n")
            shutil.rmtree("{board.work}")
            pathlib.Path("{board.work}").touch()
            device.run("/bin/true")

        def test_quarantined(crossrig_lab):
            crossrig_lab.lease(timeout=0)
    """)
    result = pytester.runpytest_subprocess("--crossrig-lab", board.lab, "--junitxml=out.xml", "-n1")
    result.assert_outcomes(passed=1, failed=3)
    result.stdout.fnmatch_lines(["*- console of board -*", "all is well", "*lease began*", PANIC])
    cases = ElementTree.parse(pytester.path / "out.xml").iter("testcase")
    texts = {case.get("name"): case.findtext("failure", "") for case in cases}
    assert {name for name, text in texts.items() if text.endswith(PANIC)} == {
        "test_lost[board]",
        "test_quarantined",
    }
