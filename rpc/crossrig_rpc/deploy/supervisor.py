"""Starts and stops the one agent in crossrig's folder on a device. It runs there, briefly.

The agent runs for as long as a session uses it, or it is pinned. A session uses it while its
folder holds the script `at-end`, which calls `leave` however the session ends. A pin is taken
back if the session that made it ends with its file `unconfirmed` still there.

`deployed.json` has the version and the flags of the latest deploy. It outlasts the agent, so that a
deploy after a reboot keeps the flags too.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from crossrig_devices import host_programs
from crossrig_devices.errors import DeviceUnavailable, Error
from crossrig_rpc import VERSION
from crossrig_rpc.addresses import split_address
from crossrig_rpc.agent.arguments import READY
from crossrig_rpc.deploy import replacing

SCHEMA = 1
START_SECONDS = 240.0
_STOP_SECONDS = 20.0
_HANG_UP_SECONDS = 1.0
"""A client that has just ended may still have its connection."""

Record = dict[str, Any]


def main(argv: Sequence[str]) -> int:
    action, home = argv
    # A link that drops must not end this halfway, with an agent running that nobody knows of.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        request = json.load(sys.stdin) if action == "join" else None
        supervisor = Supervisor(Path(home))
        with (supervisor.folder / "control.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if request:
                print(json.dumps(supervisor.join(request)))
            else:
                getattr(supervisor, action)()
    except (Error, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


def _all_flags(request: Record) -> list[str]:
    return [*(f"--{flag}=tls/{flag}" for flag in request["tls"]), *request["flags"]]


def _fingerprint(request: Record) -> str:
    """Equal for the same bundle with the same settings."""
    settings = {key: request[key] for key in ("flags", "tls", "env")}
    bundle = Path(request["command"][-1]).name
    return hashlib.sha256(json.dumps([bundle, settings]).encode()).hexdigest()


class Supervisor:
    def __init__(self, home: Path) -> None:
        self._home = home
        self.folder = home / "agent"
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self._record = self.folder / "running.json"
        self._pin = self.folder / "pinned"
        self._deployed = self.folder / "deployed.json"

    def join(self, request: Record) -> Record:
        """Starts the agent unless one runs. With "replace", restarts one that differs."""
        own = self._home / "sessions" / request["session"] / "at-end"
        if not own.exists():
            raise DeviceUnavailable("the session has ended")
        record = self._running()
        if record and "address" not in record:  # Whoever was starting it was killed.
            self.stop()
            record = None
        started = False
        notes: list[str] = []
        if request["replace"]:
            request, notes = self._follow_earlier_deploy(request, record)
            if record and record["fingerprint"] != _fingerprint(request):
                if not request["force"]:
                    self._require_unused(record, own)
                notes.insert(0, "It replaces an agent of another version or with other flags.")
                self.stop()
                record = None
        if record is None:
            started, record = True, self._start(request)
        if request["replace"]:
            deployed = {"schema": SCHEMA, "version": VERSION, "flags": _all_flags(request)}
            draft = self._deployed.with_suffix(".partial")
            draft.write_text(json.dumps(deployed))
            draft.replace(self._deployed)
        token = (self.folder / "token").read_text().strip()
        answer = {"started": started, "pinned": self._pin.exists(), "token": token, "notes": notes}
        return record | answer

    def _follow_earlier_deploy(
        self, request: Record, record: Record | None
    ) -> tuple[Record, list[str]]:
        """The request with the flags that it inherits, and what to tell the user of them."""
        earlier = json.loads(self._deployed.read_bytes()) if self._deployed.exists() else {}
        flags = earlier.get("flags", [])
        if record and self._pin.exists():
            flags = replacing.flags_of_process(record["pid"])
        notes = []
        if request["keeps_flags"] and (kept := replacing.users_flags(flags)):
            request = request | {"flags": [*kept, *request["flags"]]}
            names = " ".join(replacing.dropped_flags(kept, []))
            notes.append(f"It keeps the earlier flags {names}. --agent-args='' drops them.")
        targets = [flag for flag in flags if flag.startswith("--target=")]
        if targets and targets[-1].removeprefix("--target=") in request["other_targets"]:
            request = request | {"flags": [*request["flags"][:-1], targets[-1]]}
        dropped = replacing.dropped_flags(flags, _all_flags(request))
        if not request["force"]:
            replacing.refuse_losses(dropped, earlier.get("version", ""), VERSION)
        if dropped:
            notes.append(f"It no longer has the earlier flags {' '.join(dropped)}.")
        return request, notes

    def _require_unused(self, record: Record, own_hook: Path) -> None:
        port, deadline = split_address(record["address"])[1], time.monotonic() + _HANG_UP_SECONDS
        while (clients := replacing.clients_of(port)) and time.monotonic() < deadline:
            time.sleep(0.05)
        if clients or self._users() != [own_hook]:
            raise DeviceUnavailable(
                "an agent of another version, or with other flags, is in use: a client is "
                "connected to it, and may hold it. Run `crossrig devices drain NAME --wait`, and "
                "try again once its clients have ended. --force replaces it now."
            )

    def leave(self) -> None:
        if any(self._home.glob("sessions/*.ending/unconfirmed")):
            self.unpin()
        if not self._users() and not self._pin.exists():
            self.stop()

    def pin(self) -> None:
        self._pin.touch()

    def unpin(self) -> None:
        self._pin.unlink(missing_ok=True)

    def stop(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            if record := self._running():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(record["pid"], number)
                deadline = time.monotonic() + _STOP_SECONDS
                while self._running() and time.monotonic() < deadline:
                    time.sleep(0.02)
        if self._running():
            raise DeviceUnavailable("the agent does not die. Restart the device.")
        self.unpin()

    def _users(self) -> list[Path]:
        hooks = self._home.glob("sessions/*/at-end")
        return [hook for hook in hooks if hook.parent.suffix != ".ending"]

    def _running(self) -> Record | None:
        """Goes by the agent's file lock, since after a reboot its pid may be another's."""
        with (self.folder / "agent.lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                record: Record = json.loads(self._record.read_bytes())
            else:
                return None
        if record["schema"] != SCHEMA:
            raise DeviceUnavailable("a newer crossrig started the agent. Upgrade this one.")
        return record

    def _start(self, request: Record) -> Record:
        self.unpin()
        bundle = Path(request["command"][-1])
        self._prune(bundle)
        control = shlex.join([*request["command"], "--supervise"])
        (self.folder / "control").write_text(
            f'exec {control} "$1" {shlex.quote(str(self._home))}\n'
        )
        flags = ["--listen=127.0.0.1:0", "--token-file=token", "--state-dir=state"]
        shutil.rmtree(self.folder / "tls", ignore_errors=True)
        for flag, pem in request["tls"].items():
            (self.folder / "tls").mkdir(exist_ok=True)
            (self.folder / "tls" / flag).write_text(pem)
        with (
            (self.folder / "agent.lock").open("a") as lock,
            (self.folder / "output").open("w") as output,
            (self.folder / "log").open("w") as log,
        ):
            fcntl.flock(lock, fcntl.LOCK_EX)
            agent = host_programs.start(
                [*request["command"], *flags, *_all_flags(request)],
                cwd=self.folder,
                env=os.environ | request["env"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        record = {
            "schema": SCHEMA,
            "pid": agent.pid,
            "fingerprint": _fingerprint(request),
            "tls": bool(request["tls"]),
        }
        try:
            self._record.write_text(json.dumps(record))
            record["address"] = self._await_address(agent)
            self._record.write_text(json.dumps(record))
        except BaseException:
            agent.kill()
            agent.wait()
            raise
        return record

    def _await_address(self, agent: subprocess.Popen[bytes]) -> str:
        deadline = time.monotonic() + START_SECONDS
        while agent.poll() is None and time.monotonic() < deadline:
            line, complete, _ = (self.folder / "output").read_text().partition("\n")
            if complete and line.startswith(READY):
                return line.removeprefix(READY)
            if not (self._users() or self._pin.exists()):
                raise DeviceUnavailable("the session has ended")
            time.sleep(0.05)
        said = (self.folder / "log").read_text(errors="replace").strip().splitlines()[-1:]
        ending = "is still silent" if agent.returncode is None else f"exited {agent.returncode}"
        raise DeviceUnavailable(f"the agent did not start: {said[0] if said else 'it ' + ending}")

    def _prune(self, current: Path) -> None:
        hooks = "".join(hook.read_text() for hook in self._users())
        for bundle in current.parent.glob("agent-*.pyz"):
            if bundle != current and bundle.name not in hooks:
                bundle.unlink()
