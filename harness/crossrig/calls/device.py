"""A leased device, and an artifact that is loaded on it. Each refers to the other."""

import dataclasses
import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from crossrig.calls import programs, speed_gate, wire
from crossrig.calls.folder import Folder, key_of
from crossrig.calls.pipeline import Pipeline
from crossrig.calls.process import Process
from crossrig.calls.programs import Completed, Content, Program, Stream
from crossrig.calls.raw import RawCalls
from crossrig.calls.runner import Batch, Runner
from crossrig.calls.timing import Timing, check_seconds, timing_of
from crossrig.calls.wire import Arguments, BulkCall, Keyword, Reply
from crossrig.core.errors import BuildError, CallError, InputError
from crossrig.core.text import suggestion
from crossrig.toolchain.artifact import Artifact, read_artifact
from crossrig_devices.targets import ByteOrder, Target, get_target
from crossrig_rpc.client.console import console_tail
from crossrig_rpc.client.forwarding import ForwardedPort
from crossrig_rpc.client.lease import Lease

if TYPE_CHECKING:
    from crossrig.models.session import Session

_BUILT_IN = "crossrig."
_SEVERAL = (tuple, list, Mapping)


class Device:
    """`Lab.lease` gives one. The lease ends with the `with` block, or at `release`."""

    def __init__(
        self, name: str, tags: Iterable[str], pool: str | None, lease: Lease, cpu: str | None = None
    ) -> None:
        assert lease.event
        facts = lease.event.device
        self.name = name
        self.pool = pool
        self.target: Target = get_target(facts.target)
        self.cpu: str | None = cpu or facts.cpu or None
        """The model, if the lab or the agent names one."""
        self.features = frozenset(facts.features)
        self.vector_bits: int | None = facts.vector_bits or None
        self.qemu_cpu: str | None = facts.qemu_cpu or None
        self.emulated = facts.emulated
        self.tags = frozenset(tags)
        self.system = facts.system
        self.memory_bytes = facts.memory_bytes
        self.agent_machine = facts.agent_machine
        self.agent_stack = facts.agent_stack
        self.folder = Folder(lease, "lease")
        """It lasts as long as the lease."""
        self._lease, self._granted = lease, lease.event
        self._pythons: dict[object, Library] = {}

    @property
    def byteorder(self) -> ByteOrder:
        return self.target.byteorder

    @property
    def pointer_bits(self) -> int:
        return self.target.pointer_bits

    def __repr__(self) -> str:
        return f"<Device {self.name}: {self.target}{', emulated' if self.emulated else ''}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._lease.abandon()
        self.release()

    def release(self) -> None:
        """Kills what still runs, and returns once the device is free for the next holder."""
        self._lease.release()

    def console(self) -> list[str]:
        """The last lines of its console, even once it is lost. Empty if it has none."""
        event = self._granted
        return console_tail(self._lease.connection, event.device, event.serial)

    def put(self, content: Content) -> str:
        """Stores a file on the device, unless it is there already. Returns its SHA-256."""
        return programs.put(self._lease, content)

    def load(self, artifact: Artifact | str | os.PathLike[str]) -> "Library":
        """Starts an artifact's runner. Each load has its own process, and so its own globals."""
        if not isinstance(artifact, Artifact):
            artifact = read_artifact(artifact)
        if artifact.target != self.target:
            raise BuildError(
                f"the artifact is built for {artifact.target}, but {self.name} is {self.target}. "
                "Build it with target=device.target."
            )
        return Library(self, artifact, Runner(self._lease, artifact))

    def call(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        """Runs a module-level Python function on the device's own CPython.

        Its arguments and its result are arrays, numbers, text, bytes and None, or lists, tuples,
        sets and dicts of those. Raises CallError if it raises, and Crashed if Python dies.
        """
        from crossrig.subjects.python.calling import call_function

        return call_function(self, self._pythons, function, args, keywords)

    def run(
        self,
        program: Program,
        args: programs.Arguments = (),
        *,
        env: Mapping[str, str] | None = None,
        stdin: Content | None = None,
        inputs: programs.Inputs = (),
        outputs: Iterable[str] = (),
        timeout: float = 600.0,
        on_output: Callable[[Stream, bytes], object] | None = None,
        folder: Folder | None = None,
    ) -> Completed:
        """Sends an executable, and runs it in `folder`, or else in a new one.

        In place of a path, the program may be a `StoredFile`, or an `OnDevice` command.
        `inputs` maps names in that folder to files, or lists paths. `outputs` names the files to
        bring back. Either may name a folder or a glob.

        With `on_output`, what it prints goes there as it comes, and is not kept.
        Raises Timeout, which carries the `stdout`, `stderr` and `files` so far.
        """
        lease, timeout = self._lease, check_seconds("timeout", timeout)
        request = programs.prepare(lease, program, args, env, stdin, inputs, outputs, timeout)
        request.folder = key_of(folder, lease)
        ended = programs.Running(lease, request).finish(on_output)
        return programs.completed(ended, f"{request.name} on {self.name}", timeout)

    def start(
        self,
        program: Program,
        args: programs.Arguments = (),
        *,
        env: Mapping[str, str] | None = None,
        inputs: programs.Inputs = (),
        timeout: float | None = None,
        folder: Folder | None = None,
    ) -> Process:
        """Like `run`, but returns once the program has started. Use the result in a `with` block.

        With no `timeout`, it may run for as long as the agent allows.
        """
        request = programs.prepare(self._lease, program, args, env, None, inputs, (), timeout)
        return Process(self._lease, request, folder)

    def forward(self, port: int) -> tuple[str, int]:
        """An address on this machine that leads to a TCP port on the device's loopback."""
        return ForwardedPort(self._lease, port).address


def lease_of(device: Device) -> Lease:
    return device._lease


@dataclass(frozen=True)
class _Options:
    timeout: float = 60.0
    errors: Literal["raise", "return"] = "raise"
    generation: int | None = None


class Library:
    """An artifact loaded on a device. `Device.load` makes one."""

    def __init__(self, device: Device, artifact: Artifact, runner: Runner) -> None:
        self.device = device
        self.artifact = artifact
        self.exports = tuple(name for name in runner.exports if not name.startswith(_BUILT_IN))
        self._runner = runner
        self._callable = frozenset(runner.exports)
        self._encoder = wire.Encoder(artifact.target.byteorder)
        self._options = _Options()

    def __repr__(self) -> str:
        return f"<Library {self.artifact.digest[:12]} on {self.device.name}>"

    def has(self, function: str) -> bool:
        """Whether it can be called. Unlike `exports`, this knows the runner's built-ins."""
        return function in self._callable

    def options(
        self, *, timeout: float | None = None, errors: Literal["raise", "return"] | None = None
    ) -> Self:
        """The same library with other options.

        `timeout` is the seconds that each call may take, 60 at first. With `errors="return"`, a
        call that is refused, crashes or hangs gives its exception as its result.
        """
        if errors not in (None, "raise", "return"):
            raise InputError(f'errors is "raise" or "return", not {errors!r}')
        if timeout is not None:
            check_seconds("timeout", timeout)
        return self._view(
            timeout=timeout or self._options.timeout, errors=errors or self._options.errors
        )

    def pinned(self) -> Self:
        """The same library, for calls that rely on the subject's globals.

        Once the runner that holds those has died, they raise Crashed.
        """
        return self._view(generation=self._runner.generation)

    def call(self, function: str, /, *args: Any, **named: Any) -> Any:
        """Returns an array; a tuple for several; a dict if they are named or there are none.

        An argument is an array, a number, bytes, text or an `Out`. Keywords are tensor names, and
        so are the keys of a mapping.
        """
        return self._result(self._one(function, self._encode(function, _flatten(args, named))))

    def map(self, function: str, cases: Iterable[Any], /) -> Iterator[Any]:
        """Calls a function once a case, batched and pipelined, and gives the results in order.

        A case is a tuple or list of arguments, a mapping, or a lone argument. A case that fails
        raises when its turn comes, and the iterator can go on to the next.
        """
        self._require(function)
        encode = self._encoder.encode
        calls = (
            (function, encode(function, case if isinstance(case, _SEVERAL) else (case,)))
            for case in cases
        )
        return map(self._result, self._stream(calls, numbered=True))

    def benchmark(
        self,
        function: str,
        /,
        *args: Any,
        warmup: int = 3,
        repeat: int = 20,
        speeds: str | os.PathLike[str] | None = None,
        update: bool = False,
        label: str = "",
    ) -> Timing:
        """Times a function on the device itself, with no transfer in the figure.

        After `warmup` calls it takes `repeat` samples of at least a millisecond each, all within
        one timeout. Pass named tensors as a mapping. Warns if the device is emulated.

        With a file as `speeds`, it takes as many samples as it needs, and raises AssertionError if
        the function is slower than the file says. `update` saves the time there instead. A time is
        filed under `label`, or else under the function's name and its arguments.
        """
        __tracebackhide__ = True
        self._require(function)
        for name, count, least in (("warmup", warmup, 0), ("repeat", repeat, 1)):
            if not isinstance(count, int) or not least <= count <= 1_000_000:
                raise InputError(
                    f"{name} is a whole number from {least} to a million, not {count!r}"
                )
        given = _flatten(args, {})

        def sample(count: int) -> Timing:
            arguments = (function, np.array([warmup, count], np.int64), *given)
            reply = self._one(function, self._encode("crossrig.benchmark", arguments))
            if reply.error:
                raise reply.error
            return timing_of(reply.arrays[0].tolist(), self.device.emulated)

        if speeds is not None:
            name = label or f"{function}({', '.join(map(_outline, given))})"
            machine = machine_of(self.device)
            return speed_gate.enforce(speed_gate.gate(Path(speeds), machine, name, sample, update))
        if update or label:
            raise InputError("update and label need speeds, the file that holds the times")
        timing = sample(repeat)
        if self.device.emulated:
            message = f"{self.device.name} is emulated, so its timings say nothing of the hardware"
            warnings.warn(message, stacklevel=2)
        return timing

    def replies(self, calls: Iterable[tuple[str, Arguments]]) -> Iterator[Reply]:
        """Like `map`, for suites: any mix of functions, and outputs and errors as they came."""
        encoded = ((function, self._encode(function, arguments)) for function, arguments in calls)
        return self._stream(encoded, numbered=False)

    @property
    def raw(self) -> RawCalls:
        options = self._options
        return RawCalls(self._runner, self._encoder, options.timeout, options.generation)

    def session(self, model: str) -> "Session":
        """A new session of one of the models that the artifact was built with."""
        from crossrig.models.session import Session

        return Session(self, model)

    def close(self) -> None:
        """Stops the runner. The end of the lease does so too."""
        self._runner.close()

    def _view(self, **changes: Any) -> Self:
        view = object.__new__(type(self))
        view.__dict__.update(self.__dict__, _options=dataclasses.replace(self._options, **changes))
        return view

    def _require(self, function: str) -> None:
        if not isinstance(function, str):
            raise InputError(f"a function's name is text, not {function!r:.80}")
        if function not in self._callable:
            raise CallError(
                f"{function!r} is not exported on {self.device.name}."
                f"{suggestion(function, self.exports)} "
                f"The exports are: {', '.join(self.exports) or 'none'}."
            )

    def _encode(self, function: str, arguments: Arguments) -> bytes | BulkCall:
        self._require(function)
        return self._encoder.encode(function, arguments)

    def _one(self, function: str, call: bytes | BulkCall) -> Reply:
        batch = Batch([call], [function], self._options.timeout, None, self._options.generation)
        self._runner.submit(batch)
        reply: Reply = self._runner.take(batch)[0]
        return reply

    def _result(self, reply: Reply) -> Any:
        error, arrays, names = reply
        if error:
            if self._options.errors == "return":
                return error
            raise error
        if names == [None]:
            return arrays[0]
        if None in names:
            return tuple(arrays)
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            error = CallError(f"two outputs on {self.device.name} are named {twice!r}")
            return self._result(Reply(error, [], []))
        return dict(zip(names, arrays, strict=True))

    def _stream(
        self, calls: Iterator[tuple[str, bytes | BulkCall]], *, numbered: bool
    ) -> Iterator[Reply]:
        timeout, generation = self._options.timeout, self._options.generation
        return Pipeline(self._runner, timeout, generation, numbered=numbered).replies(calls)


def _flatten(args: tuple[Any, ...], named: Mapping[str, Any]) -> tuple[Any, ...]:
    flat: list[Any] = []
    for arg in (*args, named) if named else args:
        if type(arg) is not np.ndarray and isinstance(arg, Mapping):
            flat += itertools.starmap(Keyword, arg.items())
        else:
            flat.append(arg)
    return tuple(flat)


def machine_of(device: Device) -> speed_gate.TimedMachine:
    name = device.pool or device.name
    return speed_gate.TimedMachine(name, device.target.name, device.features, device.emulated)


def _outline(value: Any) -> str:
    """What of an argument tells one benchmark from another."""
    if isinstance(value, Keyword):
        return f"{value.name}={_outline(value.value)}"
    if isinstance(value, bytes | bytearray | memoryview):
        return f"{len(value)} bytes"
    if isinstance(value, np.ndarray | np.generic | list | tuple):
        array = np.asarray(value)
        return f"{array.dtype}{list(array.shape)}" if array.ndim else f"{array.dtype} {array}"
    return repr(value)[:80]
