"""`ssh://[USER@]HOST[:PORT][/FOLDER]`, through the user's own ssh and its configuration."""

import os
import re
import secrets
import shutil
import stat
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from crossrig_devices import host_programs
from crossrig_devices.errors import DeviceUnavailable, InputError
from crossrig_devices.guard import Guard
from crossrig_devices.transports.remote.link import TOOL_TIMEOUT, Forward, checked_folder, run_tool

_OPTIONS = (
    "BatchMode=yes",  # Nobody is there to answer a prompt.
    "ClearAllForwardings=yes",
    "ConnectTimeout=20",
    "ControlPersist=no",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "ServerAliveCountMax=6",
    "ServerAliveInterval=5",
)

_REMEDIES = {
    "IDENTIFICATION HAS CHANGED|has changed and": (
        "If the device was reinstalled, remove its old key with `ssh-keygen -R`."
    ),
    "Host key verification failed": "Run `ssh {login}` once, to check and accept its key.",
    r"Permission denied \(|Too many authentication failures": (
        "crossrig cannot type a password: run `ssh-copy-id {login}`, "
        "or load your key with `ssh-add`."
    ),
    "Could not resolve": "Check the host's name.",
    "Connection refused": "Check the port, and that an ssh server runs on the device.",
    "timed out|No route|unreachable": "Check that the device is on, and on the network.",
}


class SshLink:
    def __init__(self, via: str, login: Sequence[str] = (), folder: str = "") -> None:
        """With `login`, which is ssh's own arguments, `via` only names the device in errors."""
        self.via = via
        self._login, self.folder = (list(login), folder) if login else _parse(via)
        self._control = ""

    def first_command(self, remote: str) -> list[str]:
        if not shutil.which("ssh"):
            raise DeviceUnavailable(
                f"{self.via} needs ssh on this host. Run: sudo apt-get install openssh-client"
            )
        # All calls share one connection. Prefer the user's own ControlMaster: it is logged in.
        theirs = self._users_master()
        self._control = theirs or _new_control_path()
        return [*self._ssh(self._control, master=not theirs), remote]

    def command(self, remote: str) -> list[str]:
        return [*self._ssh(self._control, master=False), remote]

    def remedy(self, complaint: str) -> str:
        remedies = (text for sign, text in _REMEDIES.items() if re.search(sign, complaint))
        remedy = next(remedies, "Check that `ssh {login} true` works.")
        return remedy.format(login=" ".join(self._login))

    def is_refusal(self, complaint: str) -> bool:
        return bool(re.search(r"Permission denied \(|authentication failures|Host key", complaint))

    def forward(self, device_port: int, port: int) -> Forward:
        route = ["-L", f"127.0.0.1:{port}:127.0.0.1:{device_port}"]
        if control := self._users_master():
            undo = _control(control, "cancel", *route)
            guard = Guard(undo)
        else:
            control = _new_control_path()
            undo = _control(control, "exit")
            guard = self._start_master(control)
        try:
            done = run_tool(_control(control, "forward", *route))
            if done.returncode:
                raise self._no_tunnel(done.stdout)
        except BaseException:
            guard.fire()
            raise
        return Forward(port, undo, guard)

    def _start_master(self, control: str) -> Guard:
        """A login of its own, so that a tunnel can outlast the session."""
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            master = host_programs.start(
                self._ssh(control, "-N", master=True),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                start_new_session=True,
            )
            guard = Guard.of_group(master.pid, "TERM")
            threading.Thread(target=master.wait, daemon=True).start()
            deadline = time.monotonic() + TOOL_TIMEOUT
            try:
                while not Path(control).exists():
                    if master.returncode is not None or time.monotonic() > deadline:
                        log.seek(0)
                        raise self._no_tunnel(log.read() or "no answer")
                    time.sleep(0.02)
            except BaseException:
                guard.fire()
                raise
        return guard

    def _ssh(self, control: str, *flags: str, master: bool) -> list[str]:
        options = (*_OPTIONS, f"ControlMaster={'yes' if master else 'no'}")
        settings = [word for option in options for word in ("-o", option)]
        return ["ssh", "-T", "-a", "-x", *flags, "-S", _escaped(control), *settings, *self._login]

    def _users_master(self) -> str:
        settings = run_tool(["ssh", "-G", *self._login]).stdout
        path = re.search(r"(?m)^controlpath (.+)$", settings)
        return path[1] if path and run_tool(_control(path[1], "check")).returncode == 0 else ""

    def _no_tunnel(self, said: str) -> DeviceUnavailable:
        return DeviceUnavailable(f"cannot make a tunnel to {self.via}: {' '.join(said.split())}")


def _parse(via: str) -> tuple[list[str], str]:
    """ssh's arguments for the login, and the folder."""
    try:
        url = urlsplit(via)
        port = url.port
    except ValueError as error:
        raise InputError(f"bad ssh address: {error}") from None
    if url.password is not None:
        raise InputError("an ssh address must not hold a password. Use a key: `ssh-copy-id`.")
    # `url.hostname` is lower-cased, and `Host` aliases are not.
    host = re.sub(r":\d*$", "", url.netloc.rpartition("@")[2]).strip("[]")
    user = unquote(url.username or "")
    names_are_plain = re.fullmatch(r"[\w:][\w.:%-]*", host) and re.fullmatch(r"(\w[\w.@-]*)?", user)
    if not names_are_plain or url.query or url.fragment or port == 0 or not via.isprintable():
        raise InputError(f"{via!r} is not of the form ssh://[USER@]HOST[:PORT][/FOLDER]")
    login = [*(["-p", str(port)] if port else []), f"{user}@{host}" if user else host]
    return login, checked_folder(via, unquote(url.path))


def _control(path: str, request: str, *args: str) -> list[str]:
    # With no configuration, so that the forwards which that lists are left alone.
    return ["ssh", "-F", "none", "-S", _escaped(path), "-O", request, *args, "crossrig"]


def _escaped(path: str) -> str:
    return path.replace("%", "%%")


def _new_control_path() -> str:
    # A socket's path is limited to 108 bytes, and ssh adds 17.
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) < 40 else "/tmp"
    folder = Path(parent, f"crossrig-ssh-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise DeviceUnavailable(f"{folder} is not a private folder of yours. Remove it.")
    return str(folder / secrets.token_hex(6))
