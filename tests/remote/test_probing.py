"""Reports of devices that the tests have no emulated system for."""

import pytest

from crossrig_devices.errors import DeviceUnavailable
from crossrig_devices.targets import TARGETS
from crossrig_devices.transports.remote.probing import as_target, facts_from


def header(bits, order, machine):
    start = b"\x7fELF" + bytes([bits // 32, 2 if order == "big" else 1])
    return start.ljust(18, b"\0") + machine.to_bytes(2, order)


@pytest.mark.parametrize(
    ("machine", "userland", "abis", "runs"),
    [
        ("ppc64", header(64, "big", 21), "", ["powerpc64"]),
        ("ppc64", header(32, "big", 20), "", ["powerpc64", "powerpc"]),
        ("mips64", header(32, "big", 8), "", ["mips"]),
        ("aarch64", header(64, "little", 183), "arm64-v8a,armeabi-v7a", ["aarch64", "armv7"]),
        ("aarch64", header(64, "little", 183), "arm64-v8a", ["aarch64"]),
        ("armv8l", header(32, "little", 40), "armeabi-v7a,armeabi", ["armv7"]),
        ("x86_64", header(64, "little", 62), "x86_64,arm64-v8a,armeabi-v7a", ["x86_64"]),
    ],
)
def test_the_kernel_and_the_userland_together_give_the_targets(machine, userland, abis, runs):
    facts = facts_from("adb://x", {"machine": machine, "abis": abis}, userland)
    assert [target.name for target in (facts.target, *facts.also_runs)] == runs
    assert as_target("adb://x", facts, TARGETS[runs[-1]]).target.name == runs[-1]


@pytest.mark.parametrize(
    ("machine", "userland"),
    [
        ("ppcle", header(32, "little", 20)),
        ("mips", header(32, "little", 8)),
        ("armv6l", header(32, "little", 40)),
        ("arm64", b"\xcf\xfa\xed\xfe" + bytes(16)),
    ],
)
def test_a_near_miss_is_no_target(machine, userland):
    with pytest.raises(DeviceUnavailable, match=f"{machine}.*none of the targets"):
        facts_from("ssh://x", {"machine": machine}, userland)


def test_a_phone_emulator_is_labelled():
    report = {"machine": "x86_64", "qemu": "1", "android": "14", "memory": "MemTotal: 2048 kB"}
    facts = facts_from("adb://x", report | {"kernel": "Linux 6.1"}, header(64, "little", 62))
    assert (facts.emulated, facts.system) == (True, "Android 14, Linux 6.1")
    assert facts.memory_bytes == 2 << 20
