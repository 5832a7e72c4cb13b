"""Decides whether `crossrig deploy` may replace a device's agent, and with which flags.

It runs on the device, and must work with a running agent of any release.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from crossrig_devices.errors import DeviceUnavailable

_ESTABLISHED = "01"
_OWN_FLAGS = {"--listen": "--address", "--tls-cert": "--tls"}
"""The agent's flags that come from options of `deploy` itself."""


def clients_of(port: int) -> int:
    """How many connections the agent has. Each holder and each waiter keeps one open."""
    count = 0
    for table in ("tcp", "tcp6"):
        try:
            rows = Path("/proc/net", table).read_text().splitlines()[1:]
        except OSError:
            if table == "tcp6":  # The kernel may have no IPv6.
                continue
            raise DeviceUnavailable(
                "this device does not show whether its agent is in use. See `crossrig devices`, "
                "then deploy with --force."
            ) from None
        for _, local, _, state, *_ in map(str.split, rows):
            count += state == _ESTABLISHED and int(local.rpartition(":")[2], 16) == port
    return count


def flags_of_process(pid: int) -> list[str]:
    """Those that follow the supervisor's own, for an agent whose flags were not written down."""
    words = Path(f"/proc/{pid}/cmdline").read_text(errors="surrogateescape").split("\0")[:-1]
    return words[words.index("--state-dir=state") + 1 :] if "--state-dir=state" in words else []


def users_flags(flags: Sequence[str]) -> list[str]:
    """Those that came from --agent-args."""
    return [flag for flag in flags if not re.match("--(listen|target|tls-[a-z-]+)=", flag)]


def _names(flags: Sequence[str]) -> list[str]:
    return [flag.partition("=")[0] for flag in flags if flag.startswith("--")]


def dropped_flags(earlier: Sequence[str], flags: Sequence[str]) -> list[str]:
    return [name for name in dict.fromkeys(_names(earlier)) if name not in _names(flags)]


def refuse_losses(dropped: Sequence[str], earlier_version: str, version: str) -> None:
    if _numbers(earlier_version) > _numbers(version):
        raise DeviceUnavailable(
            f"the device's agent is of crossrig {earlier_version}, and this is {version}. "
            "Upgrade this crossrig, or downgrade the agent with --force."
        )
    if lost := [option for flag, option in _OWN_FLAGS.items() if flag in dropped]:
        raise DeviceUnavailable(
            f"the device's agent was deployed with {' and '.join(lost)}, which its clients rely "
            "on. Give that again, or drop it with --force."
        )


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall("[0-9]+", version)[:3]))
