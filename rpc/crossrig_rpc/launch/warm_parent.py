"""Starts agents and workers by forking a process that has their modules imported already.

A new interpreter spends far longer on imports than a small run spends on its cases. A fork takes
a few milliseconds, but a process that has threads, or has used gRPC, cannot be forked safely. So
the forking is done by a process that never does either: the warm parent. The `crossrig` command
forks it from itself while that is still safe. In any other program it is a new interpreter.

The owner sends the parent a socket for each child. Over it go the request, then signals for the
child, and in the end the child's exit status. The kernel closes the owner's end however the owner
dies, and the parent then signals the child. The parent ends with the last of its children.
"""

import atexit
import contextlib
import gc
import importlib
import os
import pickle
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from crossrig_devices import host_programs
from crossrig_rpc.client import grpc_is_in_use

_NUMBER = struct.Struct("i")
_DESCRIPTORS = 5
"""A child's socket, its folder and its three streams."""
_EXIT_SECONDS = 1.0
_M_ARENA_MAX = -8


class ChildRole(NamedTuple):
    """What a child is to be."""

    name: str
    """As `ps` and `top` show it. The kernel keeps 15 characters."""
    module: str
    """Its `main` takes a list of arguments, and gives the exit status."""
    orphan_signal: int
    """What the child is sent if its owner dies."""
    own_session: bool = False
    """True to be out of the reach of Ctrl-C."""
    needs: tuple[str, ...] = ()
    """Modules that `main` imports as it runs, which the parent then imports once for all."""


class _Request(NamedTuple):
    role: ChildRole
    arguments: Sequence[str]
    environment: dict[str, str]


class ForkedProcess:
    """A child of the warm parent. Its methods are those of `subprocess.Popen`."""

    def __init__(self, role: ChildRole, arguments: Sequence[str], streams: Sequence[int]) -> None:
        """`streams` are the descriptors of its standard input, output and error."""
        self.returncode: int | None = None
        self._name = role.name
        self._lock = threading.Lock()
        self._line, far_end = socket.socketpair()
        folder = os.open("." if os.access(".", os.X_OK) else "/", os.O_PATH)
        try:
            with far_end:
                self._parent = _send_to_parent([far_end.fileno(), folder, *streams])
        finally:
            os.close(folder)
        request = pickle.dumps(_Request(role, arguments, dict(os.environ)))
        with contextlib.suppress(ConnectionError):  # `wait` will say that it is gone.
            self._line.sendall(_NUMBER.pack(len(request)) + request)

    def poll(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        with self._lock:
            if self.returncode is None:
                if not readable([self._line.fileno()], timeout):
                    raise subprocess.TimeoutExpired(self._name, timeout or 0)
                self.returncode = self._read_status()
                self._line.close()
                self._parent.child_ended()
            return self.returncode

    def _read_status(self) -> int:
        with contextlib.suppress(ConnectionError, struct.error):
            return int(_NUMBER.unpack(self._line.recv(_NUMBER.size))[0])
        return -signal.SIGKILL  # The parent itself was killed.

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            self._line.send(bytes([number]))

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


class _Parent:
    """The owner's handle on a warm parent."""

    def __init__(self, control: socket.socket, reap: Callable[[], object], lasting: bool) -> None:
        """Unless it is `lasting`, it is closed as soon as it has no child."""
        self.control, self.children = control, 0
        self._reap, self._lasting = reap, lasting

    def retire(self) -> None:
        self._lasting = False
        if not self.children:
            self.close()

    def child_ended(self) -> None:
        with _lock:
            self.children -= 1
            if not (self.children or self._lasting):
                self.close()

    def close(self) -> None:
        global _parent
        if _parent is self:
            _parent = None
        if self.control.fileno() < 0:
            return
        with self.control, contextlib.suppress(OSError):
            self.control.shutdown(socket.SHUT_WR)
            # Its end of the socket closes as it exits. Children that still run would delay that.
            if not self.children and readable([self.control.fileno()], _EXIT_SECONDS):
                self._reap()


_lock = threading.RLock()
_parent: _Parent | None = None


def fork_parent(modules: Sequence[str]) -> None:
    """Forks the warm parent from this process, unless that has threads or has used gRPC.

    The parent imports `modules` whenever it has no child to start, while this process goes on.
    It takes over from any earlier parent, which lacks what has been imported since.
    """
    global _parent
    if threading.active_count() > 1 or grpc_is_in_use.is_set():
        return
    if _parent:
        _parent.retire()
    control, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
    sys.stdout.flush()
    sys.stderr.flush()
    gc.freeze()  # A collection would write to every object, and so copy the pages that are shared.
    if not (pid := os.fork()):
        _exit_after(lambda: _Forker(far_end, modules).serve())
    far_end.close()
    _parent = _Parent(control, lambda: os.waitpid(pid, 0), lasting=True)


def _spawn_parent() -> _Parent:
    control, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with far_end:
        # -P keeps a user's own modules, in the current folder, from shadowing ours.
        process = host_programs.start(
            [sys.executable, "-P", "-c", f"import {__name__} as m; m.serve({far_end.fileno()})"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[far_end.fileno()],
        )
    return _Parent(control, process.wait, lasting=False)


def _send_to_parent(descriptors: Sequence[int]) -> _Parent:
    global _parent
    with _lock:
        if _parent and readable([_parent.control.fileno()], 0):  # It has been killed.
            _parent.close()
        _parent = _parent or _spawn_parent()
        socket.send_fds(_parent.control, [b"+"], descriptors)
        _parent.children += 1
        return _parent


@atexit.register
def _close_parent() -> None:
    with _lock:
        if _parent:
            _parent.close()


def _forget_parent() -> None:
    global _lock, _parent
    _lock, _parent = threading.RLock(), None


os.register_at_fork(after_in_child=_forget_parent)


def serve(control: int) -> NoReturn:
    """What a warm parent that is a new interpreter runs."""
    _exit_after(lambda: _Forker(socket.socket(fileno=control), ()).serve())


class _Child(NamedTuple):
    line: socket.socket
    orphan_signal: int


class _Forker:
    """The warm parent's own side. It has one thread."""

    def __init__(self, control: socket.socket, modules: Sequence[str]) -> None:
        _let_go_of_descriptors(but=control.fileno())
        _name_process("crossrig-parent")
        _use_one_heap()
        host_programs.log.handlers.clear()
        self._control = control
        self._modules = list(modules)
        self._children: dict[int, _Child] = {}
        self._listening: dict[int, int] = {}
        """The process id of each child whose owner is still there, by its socket."""
        self._on_ctrl_c = signal.signal(signal.SIGINT, signal.SIG_IGN)
        self._signalled, self._wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._wakeup)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def serve(self) -> int:
        requests = [self._control.fileno()]
        while requests or self._children:
            watched = [*requests, self._signalled, *self._listening]
            ready = readable(watched, 0 if self._modules else None)
            for descriptor in set(ready).intersection(self._listening):
                self._pass_signal_on(descriptor)
            if self._signalled in ready:
                os.read(self._signalled, 4096)
                self._reap()
            if self._control.fileno() in ready and not self._start_child():
                requests = []
            if not ready and self._modules:
                _import_quietly(self._modules.pop(0))
        return 0

    def _start_child(self) -> bool:
        """False once the owner will ask for no more."""
        message, descriptors, _, _ = socket.recv_fds(self._control, 1, _DESCRIPTORS)
        if not message:
            return False
        line, folder, *streams = socket.socket(fileno=descriptors[0]), *descriptors[1:]
        try:
            (size,) = _NUMBER.unpack(line.recv(_NUMBER.size, socket.MSG_WAITALL))
            request: _Request = pickle.loads(line.recv(size, socket.MSG_WAITALL))
            for module in (request.role.module, *request.role.needs):
                _import_quietly(module)
            gc.freeze()
            if not (pid := os.fork()):
                line.close()
                _exit_after(lambda: self._be_child(request, folder, streams))
        except (OSError, EOFError, struct.error, pickle.UnpicklingError):
            line.close()
        else:
            self._children[pid] = _Child(line, request.role.orphan_signal)
            self._listening[line.fileno()] = pid
        for descriptor in (folder, *streams):
            os.close(descriptor)
        return True

    def _be_child(self, request: _Request, folder: int, streams: Sequence[int]) -> int:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGINT, self._on_ctrl_c)
        if request.role.own_session:
            os.setsid()
        os.fchdir(folder)
        for line in (self._control, *(child.line for child in self._children.values())):
            line.close()
        for descriptor in (folder, self._signalled, self._wakeup):
            os.close(descriptor)
        take_streams(streams)
        _name_process(request.role.name)
        take_variables(request.environment)
        gc.enable()
        status: int = importlib.import_module(request.role.module).main(request.arguments)
        return status

    def _pass_signal_on(self, descriptor: int) -> None:
        pid = self._listening[descriptor]
        child, number = self._children[pid], b""
        with contextlib.suppress(ConnectionError):
            number = child.line.recv(1)
        if not number:
            del self._listening[descriptor]
        # It is not reaped yet, so no other process can have its id.
        os.kill(pid, number[0] if number else child.orphan_signal)

    def _reap(self) -> None:
        for pid in list(self._children):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                with self._children.pop(pid).line as line, contextlib.suppress(OSError):
                    self._listening.pop(line.fileno(), None)
                    line.send(_NUMBER.pack(os.waitstatus_to_exitcode(status)))


def readable(descriptors: Sequence[int], timeout: float | None) -> list[int]:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return [each for each, _ in poller.poll(None if timeout is None else timeout * 1000)]


def _import_quietly(module: str) -> None:
    """A child that needs a broken module imports it again, and can say what is wrong."""
    with contextlib.suppress(Exception):
        importlib.import_module(module)


def _use_one_heap() -> None:
    """glibc gives each thread a heap, and each would keep the megabytes of its largest batch."""
    with contextlib.suppress(ImportError, AttributeError):
        import ctypes

        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _name_process(name: str) -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/comm").write_text(name)


def _let_go_of_descriptors(but: int) -> None:
    """Whoever reads the owner's pipes must see them close when the owner ends.

    The numbers stay taken, since objects that were copied from the owner still have them.
    """
    nothing = os.open(os.devnull, os.O_RDWR)
    inherited = {int(each.name) for each in Path("/proc/self/fd").iterdir()}
    for descriptor in (inherited | {0, 1, 2}) - {but, nothing}:
        os.dup2(nothing, descriptor, inheritable=False)


def take_variables(variables: Mapping[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update({k: v for k, v in variables.items() if os.environ.get(k) != v})
    tempfile.tempdir = None


def take_streams(streams: Sequence[int]) -> None:
    """Makes three descriptors this process's standard streams, and closes them."""
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        stream = os.fdopen(
            number, "w" if number else "r", buffering=1, errors="backslashreplace", closefd=False
        )
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def _exit_after(work: Callable[[], int]) -> NoReturn:
    """A fork must neither return into its owner's code nor run its owner's clean-up."""
    status = 1
    try:
        status = work()
    except SystemExit as request:
        status = request.code if isinstance(request.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(BaseException):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)
