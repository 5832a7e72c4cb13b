"""Spreads tasks over workers on this machine, which the warm parent forks.

Each worker has one connection to the controller, where a thread serves it. The thread sends the
orders, and then the index of one task at a time. Until the task's result comes, it answers the
worker's questions about the lab. A worker that crashes costs its task, and another takes its place.
"""

import contextlib
import functools
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection

from crossrig.cases.suite import all_suites
from crossrig.check.execute import PartResult, has_nothing_to_test
from crossrig.check.orders import MOST_RESTARTS, TaskBoard, TaskRunner
from crossrig.core.errors import describe_error
from crossrig.lab.coordinator import Coordinator, Participant, answer
from crossrig.lab.dealing import Dealer
from crossrig_devices import host_programs
from crossrig_rpc.launch.warm_parent import ChildRole, ForkedProcess

_WORKER = ChildRole("crossrig-worker", __name__, orphan_signal=signal.SIGKILL)
_STOP_SECONDS = 2.0
_IDLE_SECONDS = 1.0
_RELEASE_SECONDS = 120.0


def main(import_path: Sequence[str]) -> int:
    """A worker's whole life. Its connection comes as standard input."""
    sys.path[:] = import_path
    controller = Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    host_programs.show_commands_if_asked()
    sys.stderr = sys.stdout  # What subjects print is dropped: a crash's message has the end of it.
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        orders, index = controller.recv()
        runner = TaskRunner(orders, Participant.as_worker(controller.send, controller.recv))
        while index is not None:
            controller.send(runner.run(index))
            if not controller.poll(_IDLE_SECONDS):  # The controller may have been suspended.
                runner.leaser.give_way()
            index = controller.recv()
        runner.close()
    return 0


class _Pool:
    def __init__(self, board: TaskBoard, coordinator: Coordinator) -> None:
        self.problem = ""
        """Why the latest worker to end early did so."""
        self._board, self._coordinator = board, coordinator
        self._tasks = board.orders.tasks()
        self._dealer = Dealer([task.route for task in self._tasks])
        sure = board.orders.sure_suites
        self._later = [at for at, task in enumerate(self._tasks) if task.suite not in sure]
        """Dealt after the others, since by then most are known to have nothing to test."""
        self._dealer.set_waiting([at for at, task in enumerate(self._tasks) if task.suite in sure])
        self._lock = threading.Lock()
        self._held: dict[int, int] = {}
        """The task of each seat. A seat is a worker, and those that replace it."""
        self._processes: list[ForkedProcess] = []
        self._restarts = 0
        self._idle_suites: dict[str, set[str]] = {}
        """By cell, once a result has told its exports: the suites that test none of them."""
        self._stopping = False
        self._events: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        """What the main thread is to do to the board. None says that a seat is done."""

    def run(self, count: int) -> None:
        try:
            for seat in range(count):
                threading.Thread(target=self._fill_seat, args=[seat], daemon=True).start()
            for _ in range(count):
                for event in iter(self._events.get, None):
                    event()
        except BaseException:
            self._stop()
            raise

    def _stop(self) -> None:
        with self._lock:
            self._stopping = True
        self._signal_all(signal.SIGINT)
        killer = threading.Timer(_STOP_SECONDS, self._signal_all, [signal.SIGKILL])
        killer.start()
        try:
            for process in self._processes:
                process.wait()
        finally:
            killer.cancel()

    def _signal_all(self, number: int) -> None:
        for process in self._processes:
            process.send_signal(number)

    def _fill_seat(self, seat: int) -> None:
        try:
            while (index := self._next_task(seat)) is not None:
                if self._serve_worker(seat, index):
                    break
                with self._lock:
                    self._restarts += 1
                    if self._restarts > MOST_RESTARTS:
                        break
        except Exception as error:
            self.problem = describe_error(error)
        finally:
            self._events.put(None)

    def _next_task(self, seat: int) -> int | None:
        with self._lock:
            self._held.pop(seat, None)
            while (self._dealer.waiting or self._later) and not self._stopping:
                if not self._dealer.waiting:
                    self._dealer.set_waiting(self._later)
                    self._later = []
                index = self._dealer.deal(seat, ([held] for held in self._held.values()))
                cell, suite, part = self._tasks[index]
                if suite not in self._idle_suites.get(cell.name, ()):
                    self._held[seat] = index
                    self._events.put(functools.partial(self._board.start, index))
                    return index
                self._finish(index, PartResult(cell.name, suite, part))
        return None

    def _finish(self, index: int, result: PartResult) -> None:
        self._events.put(functools.partial(self._board.finish, index, result))

    def _learn_exports(self, result: PartResult) -> None:
        exports = result.tallies[-1].exports if result.tallies else None
        if exports is not None and result.cell not in self._idle_suites:
            job, suites = self._board.orders.job, all_suites()
            self._idle_suites[result.cell] = {
                name
                for name in {task.suite for task in self._tasks}
                if has_nothing_to_test(suites[name], job, frozenset(exports))
            }

    def _serve_worker(self, seat: int, first: int) -> bool:
        """False if the worker crashed."""
        near_end, far_end = socket.socketpair()
        with far_end, open(os.devnull, "wb") as nothing, self._lock:  # noqa: PTH123
            if self._stopping:
                near_end.close()
                return True
            process = ForkedProcess(_WORKER, sys.path, [far_end.fileno(), nothing.fileno(), 2])
            self._processes.append(process)
        index: int | None = first
        with (
            Connection(near_end.detach()) as worker,
            contextlib.suppress(EOFError, ConnectionError),
        ):
            worker.send((self._board.orders, index))
            while index is not None:
                self._await_result(worker, index)
                index = self._next_task(seat)
                worker.send(index)
        status = _wait_or_kill(process)
        if index is None or self._stopping:
            return True
        self.problem = f"a worker {_ending(status)}"
        lost, problem = index, f"crossrig itself failed: {self.problem}"
        self._events.put(lambda: self._board.give_up(lost, problem))
        return False

    def _await_result(self, worker: Connection, index: int) -> None:
        while not isinstance(message := worker.recv(), PartResult):
            worker.send(answer(lambda: self._coordinator, message))
        self._learn_exports(message)
        self._finish(index, message)


def _wait_or_kill(process: ForkedProcess) -> int:
    try:
        return process.wait(_RELEASE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        return process.wait()


def _ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


def run_tasks(board: TaskBoard, coordinator: Coordinator, count: int) -> str:
    """Gives the reason for any task that is left unfinished."""
    pool = _Pool(board, coordinator)
    pool.run(count)
    return pool.problem
