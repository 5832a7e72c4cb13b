"""`adb://SERIAL[/FOLDER]`, for Android and for Linux boards that run adbd."""

import re
import shutil
from urllib.parse import unquote

from crossrig_devices.errors import DeviceUnavailable, InputError
from crossrig_devices.guard import Guard
from crossrig_devices.transports.remote.link import Forward, checked_folder, run_tool

DEFAULT_FOLDER = "/data/local/tmp"

_REMEDIES = {
    "unauthorized|still authorizing": (
        "Unlock the phone, and accept its 'Allow USB debugging?' prompt."
    ),
    "offline|still connecting": (
        "Run `adb reconnect offline`, or plug the cable in again, and unlock the phone."
    ),
    "permissions": (
        "Install udev rules (sudo apt-get install android-sdk-platform-tools-common), "
        "join the group plugdev, and plug the cable in again."
    ),
    "support PTY args|only supports allocating a pty": (
        "Its adbd is too old: it lacks the shell_v2 protocol, which carries exit statuses. "
        "On a Linux board, use ssh://HOST instead, or install a newer adbd. "
        "A phone needs Android 7 or later."
    ),
}


class AdbLink:
    def __init__(self, via: str) -> None:
        self.via = via
        self._serial, slash, path = via.partition("://")[2].partition("/")
        if not re.fullmatch(r"[^\s-]\S*", self._serial) or not via.isprintable():
            raise InputError(
                f"{via!r} is not of the form adb://SERIAL[/FOLDER]. `adb devices` lists serials."
            )
        self.folder = checked_folder(via, unquote(slash + path)) or DEFAULT_FOLDER

    def first_command(self, remote: str) -> list[str]:
        if not shutil.which("adb"):
            raise DeviceUnavailable(
                f"{self.via} needs adb on this host. Run: sudo apt-get install adb"
            )
        return self.command(remote)

    def command(self, remote: str) -> list[str]:
        # `exec-out` is binary-safe too, but has no input, standard error or exit status.
        return self._adb("shell", "-T", "-e", "none", remote)

    def remedy(self, complaint: str) -> str:
        for sign, remedy in _REMEDIES.items():
            if re.search(sign, complaint):
                return remedy
        if "not found" not in complaint:
            return f"Check that `adb -s {self._serial} shell true` works."
        if re.search(r":\d+$", self._serial):
            return f"Run `adb connect {self._serial}`."
        return "Plug it in, turn on USB debugging, and find its serial with `adb devices`."

    def is_refusal(self, complaint: str) -> bool:
        return "authoriz" in complaint

    def forward(self, device_port: int, port: int) -> Forward:
        undo = self._adb("forward", "--remove", f"tcp:{port}")
        guard = Guard(undo)
        try:
            done = run_tool(
                self._adb("forward", "--no-rebind", f"tcp:{port}", f"tcp:{device_port}")
            )
        except BaseException:
            guard.fire()
            raise
        if done.returncode:
            guard.disarm()  # The port may be someone else's forward.
            said = " ".join(done.stdout.split())
            raise DeviceUnavailable(f"cannot forward a port to {self.via}: {said}")
        return Forward(port, undo, guard)

    def _adb(self, *args: str) -> list[str]:
        return ["adb", "-s", self._serial, *args]
