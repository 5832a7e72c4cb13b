"""Starts this machine's programs, and keeps the log of commands that `--verbose` shows.

Every program goes through `start`. A command is logged as a line for a shell, with its folder and
the variables that crossrig set. What is not part of the command, such as the time, follows a `#`,
so that the whole line can be pasted.
"""

import json
import logging
import os
import shlex
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from crossrig_devices.guard import Guard

Argv = Sequence[str | Path]

log = logging.getLogger("crossrig.commands")
_VERBOSE = "CROSSRIG_VERBOSE"
"""Tells workers to log as well. It holds the names of the secret variables, as a JSON list."""


def show_commands(secret_names: Iterable[str] = ()) -> None:
    """Turns the log on, for this process and for the workers that it starts."""
    os.environ[_VERBOSE] = json.dumps(list(secret_names))
    show_commands_if_asked()


def show_commands_if_asked() -> None:
    """Turns the log on in a worker, if it is on in the process that started the worker."""
    if _VERBOSE in os.environ and not log.handlers:
        # The log has its own descriptor, since pytest redirects standard error in a worker.
        stream = os.fdopen(os.dup(2), "w", errors="backslashreplace")
        log.addHandler(logging.StreamHandler(stream))
        log.setLevel(logging.DEBUG)
        log.propagate = False


def _escaped(byte: int) -> str:
    is_plain = 0x20 <= byte < 0x7F and chr(byte) not in "'\\"
    return chr(byte) if is_plain else f"\\x{byte:02x}"


def log_command(
    where: str, argv: Argv, cwd: str | Path | None = None, env: Mapping[str, str] | None = None
) -> None:
    """`where` is "host" or a device's name. `env` has the variables that are set for it."""
    if not log.isEnabledFor(logging.DEBUG):
        return
    secret_names = json.loads(os.environ.get(_VERBOSE, "[]"))

    def quoted(word: str) -> str:
        name, equals, _ = word.partition("=")
        if equals and name in secret_names:
            return f'{shlex.quote(name)}="${name}"'
        if word.isprintable():
            return shlex.quote(word)
        # Control characters must not reach the terminal. Bash reads this form back.
        return "$'" + "".join(map(_escaped, os.fsencode(word))) + "'"

    variables = [f"{name}={value}" for name, value in (env or {}).items()]
    words = ["env", *variables, *argv] if variables else argv
    line = " ".join(quoted(str(word)) for word in words)
    if cwd:
        line = f"(cd {quoted(str(cwd))} && {line})"
    log.debug("%s  # on %s at %s", line, where, time.strftime("%H:%M:%S"))


def log_end(where: str, program: str | Path, outcome: object, started: float) -> None:
    """`started` is from `time.monotonic`."""
    seconds = time.monotonic() - started
    log.debug("# %r on %s ended after %.3f s: %s", Path(program).name, where, seconds, outcome)


class _Process(subprocess.Popen[bytes]):
    def __init__(self, argv: Argv, **options: Any) -> None:
        self._program = argv[0]
        self._started: float | None = time.monotonic()
        super().__init__(argv, **options)

    def wait(self, timeout: float | None = None) -> int:
        status = super().wait(timeout)
        if self._started is not None:
            log_end("host", self._program, f"exit status {status}", self._started)
            self._started = None
        return status


def start(argv: Argv, **options: Any) -> subprocess.Popen[bytes]:
    """Takes the options of `subprocess.Popen`, but for those of text mode."""
    env = options.get("env") or {}
    changed = {name: value for name, value in env.items() if os.environ.get(name) != value}
    log_command("host", argv, options.get("cwd"), changed)
    return _Process(argv, **options)


def run(
    argv: Argv,
    *,
    input: bytes | None = None,
    timeout: float | None = None,
    check: bool = False,
    guarded: bool = False,
    **options: Any,
) -> subprocess.CompletedProcess[bytes]:
    """Like `subprocess.run`, but by default the input is empty and the output is captured.

    If `guarded`, neither the program nor its children outlive this call or this process.
    """
    stdin = subprocess.DEVNULL if input is None else subprocess.PIPE
    defaults = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with start(argv, **{**defaults, "start_new_session": guarded, **options}) as process:
        guards = []
        if guarded:
            # Ctrl-C interrupts only the main thread, which would then wait for this one.
            guards = [Guard.of_group(process.pid, on_ctrl_c=each) for each in (False, True)]
        try:
            output, errors = process.communicate(input, timeout)
            for guard in guards:
                guard.disarm()
        except BaseException:
            process.kill()
            raise
        finally:
            for guard in guards:
                guard.fire()
    done = subprocess.CompletedProcess(argv, process.returncode, output, errors)
    if check:
        done.check_returncode()
    return done


def run_for_text(argv: Argv, **options: Any) -> subprocess.CompletedProcess[str]:
    """Like `run`, with the output as text."""
    done = run(argv, **options)
    output, errors = (
        (data or b"").decode(errors="replace").replace("\r\n", "\n")
        for data in (done.stdout, done.stderr)
    )
    return subprocess.CompletedProcess(argv, done.returncode, output, errors)
