"""Reading a real device's features. The lines are typed in the kernel's formats, not captured."""

import errno
import os

import pytest

from crossrig_devices import probe
from crossrig_devices.targets import TARGETS
from crossrig_devices.transports.local import LocalTransport
from crossrig_devices.transports.qemu import sysroot
from crossrig_devices.transports.remote.probing import as_target, facts_from


@pytest.mark.parametrize(
    ("target", "text", "features"),
    [
        ("aarch64", "Features\t: fp asimd aes crc32 cpuid\nCPU part\t: 0xd03", "neon"),
        ("aarch64", "Features\t: asimd asimddp sve svei8mm svebf16", "neon dotprod sve"),
        ("armv7", "Features\t: half thumb vfp vfpv3 vfpv3d16 tls", ""),
        ("armv7", "Features\t: neon vfpv4 idiva idivt", "neon vfpv4 idiv"),
        ("powerpc64", "cpu\t\t: PPC970MP, altivec supported", "altivec"),
        ("powerpc64", "cpu\t\t: POWER8E (raw), altivec supported", "altivec vsx arch_2_07"),
        ("powerpc64le", "cpu : POWER10 (architected)", "vsx arch_2_07 arch_3_00 arch_3_1 mma"),
        ("s390x", "features\t: esan3 zarch vx vxd vxe gs", "vx vxe"),
        ("riscv64", "isa\t\t: rv64imafdcv_zicsr_zve32f", "rvv"),
        ("riscv64", "isa\t\t: rv64imafdc_svpbmt_svinval", ""),
        ("x86_64", "model name\t: avx2\nflags\t\t: sse4_2 avx fma4", "sse4.2 avx"),
    ],
)
def test_features_are_read_from_their_line(target, text, features):
    assert probe.features_in(text, [TARGETS[target]]) == tuple(features.split())


def test_a_phone_has_the_features_of_the_target_that_it_is_used_as():
    report = {
        "machine": "aarch64",
        "abis": "arm64-v8a,armeabi-v7a",
        "cpuinfo-features": "Features: fp asimd asimddp sve",
        "vector-bytes": "16",
    }
    facts = facts_from("adb://x", report, probe.exit_42(TARGETS["aarch64"]))
    wide, narrow = (as_target("adb://x", facts, TARGETS[name]) for name in ("aarch64", "armv7"))
    assert (wide.features, wide.vector_bits) == (("neon", "dotprod", "sve"), 128)
    assert (narrow.features, narrow.vector_bits) == (("neon", "vfpv4", "idiv"), 0)


def test_no_probe_dies_where_a_policy_denies_a_look(tmp_path, monkeypatch):
    """SELinux refuses even stat, and even to root. Only a patch can play that here."""

    def denying(real):
        def call(path, *args, **keywords):
            if str(path).startswith(("/proc/", "/usr/powerpc")):
                raise PermissionError(errno.EACCES, "Permission denied", str(path))
            return real(path, *args, **keywords)

        return call

    before = LocalTransport(None, tmp_path).probe()
    probe._kernel_runs.cache_clear()
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", denying(os.stat))
        patch.setattr("io.open", denying(open))
        facts, root = LocalTransport(None, tmp_path).probe(), sysroot(TARGETS["powerpc"])
    probe._kernel_runs.cache_clear()
    assert before.features
    assert (facts.target, facts.features, str(root)) == (before.target, (), "/")
