"""Works out what a device is from what its shell reports."""

import io
import re
from dataclasses import replace

from crossrig_devices.elf import elf_cpu
from crossrig_devices.errors import DeviceLost, DeviceUnavailable
from crossrig_devices.probe import features_in, narrower, vector_bits_in
from crossrig_devices.targets import TARGETS, Target, find_target
from crossrig_devices.transports.base import Facts
from crossrig_devices.transports.remote.session import BadFolder, RemoteSession, name_another_folder

_TOO_OLD = tuple(prefix for row in TARGETS.values() for prefix in row.older_machines)
_ORDERS = {"0001": "little", "0100": "big"}


def probe(session: RemoteSession) -> Facts:
    lines, _, header = _answer(session).partition(b"\n\n")
    pairs = (line.partition("=") for line in lines.decode(errors="replace").splitlines())
    report = {key: "".join(filter(str.isprintable, value)) for key, _, value in pairs}
    via = session.link.via
    if "noexec" in report:
        raise BadFolder(
            f"{via} does not run programs from {session.home}: it is mounted noexec, or a "
            f"security policy forbids it. {name_another_folder(session.link)}"
        )
    if "missing" in report:
        raise DeviceUnavailable(
            f"{via} has no `{report['missing']}` command. Install BusyBox, toybox or coreutils."
        )
    _check_endings(via, report)
    return facts_from(via, report, header)


def _answer(session: RemoteSession) -> bytes:
    answer = io.BytesIO()
    try:
        session.transfer("probe", sink=answer)
    except DeviceLost:
        if b"\n\n" not in answer.getvalue() or not session.alive:
            raise
        raise DeviceLost(
            f"{session.link.via} answers, but a command's exit status does not come back, so a "
            "crash could pass. Check that `exit 7` there gives 7 here: a wrapper around ssh or "
            "adb, a forced command or a gateway may hide it."
        ) from None
    return answer.getvalue()


def _check_endings(via: str, report: dict[str, str]) -> None:
    """A device that hides how programs end would pass every crash."""
    exited, killed = (
        report.get(key, "").replace("SIG", "").split() for key in ("exited", "killed")
    )
    if exited != ["7"] or killed[1:] != ["KILL"]:
        raise DeviceUnavailable(
            f"{via} does not report how programs end, so a crash could pass: `exit 7` came back "
            f"as {' '.join(exited)!r}, and SIGKILL as {' '.join(killed)!r}. Check that its `sh` "
            "and `env` pass on a program's status, and that its disk is not full."
        )


def facts_from(via: str, report: dict[str, str], header: bytes) -> Facts:
    runs = _runnable(report, header)
    if not runs:
        raise DeviceUnavailable(
            f"{via} is {report.get('machine')!r}, {elf_cpu(header) or 'with no ELF to read'}, "
            f"which is none of the targets: {', '.join(TARGETS)}"
        )
    android = f"Android {report['android']}, " if report.get("android") else ""
    kilobytes = re.search(r"\d+", report.get("memory", ""))
    cpuinfo = "\n".join(line for key, line in report.items() if key.startswith("cpuinfo-"))
    return Facts(
        runs[0],
        emulated="qemu" in report,
        also_runs=tuple(runs[1:]),
        system=android + report.get("kernel", ""),
        memory_bytes=int(kilobytes[0]) * 1024 if kilobytes else 0,
        features=features_in(cpuinfo, runs),
        vector_bits=vector_bits_in(report.get("vector-bytes", "")),
    )


def as_target(via: str, facts: Facts, wanted: Target | None) -> Facts:
    """The facts of a device that is used as `wanted`, which it must be able to run."""
    runs = (facts.target, *facts.also_runs)
    target = wanted or facts.target
    if target not in runs:
        raise DeviceUnavailable(
            f"{via} is {facts.target}, not {target}. Correct the target, or the address."
        )
    features = [feature for feature in target.features if feature.name in facts.features]
    return replace(
        facts,
        target=target,
        also_runs=tuple(t for t in runs if t != target),
        features=tuple(feature.name for feature in features),
        vector_bits=facts.vector_bits if any(f.length_file for f in features) else 0,
    )


def _runnable(report: dict[str, str], header: bytes) -> list[Target]:
    """The kernel's own target first. Artifacts are static, so the userland need not match."""
    machine, userland = report.get("machine", ""), elf_cpu(header)
    if (header and not userland) or machine.startswith(_TOO_OLD):
        return []
    # `uname -m` says "mips" for either byte order. An executable can tell, or else, where those
    # may be run but not read, how `od` takes the bytes 1 and 0.
    order = userland.byteorder if userland else _ORDERS.get(report.get("one", "").strip())
    native = [t for t in (find_target(machine), userland and userland.target) if t]
    native = [t for t in native if t.byteorder == order]
    # An x86 Android also lists the ARM ABIs, but translates only apps' libraries.
    listed = [find_target(abi) for abi in report.get("abis", "").split(",")]
    return list(dict.fromkeys([*native, *(t for t in map(narrower, native) if t and t in listed)]))
