"""What a finding says that the failing devices share."""

import pytest

from crossrig.diagnosis import causes
from crossrig.diagnosis.sharing import DeviceFacts, what_they_share
from crossrig_devices.targets import TARGETS

NOT_X86 = ["aarch64", "armv7", "powerpc64"]


def models(*targets):
    return [
        DeviceFacts(f"{name}@{cpu}", name, features=cpu.features, vector_bits=cpu.vector_bits)
        for name in targets
        for cpu in TARGETS[name].cpus
        if not cpu.quirk
    ]


@pytest.mark.parametrize(
    ("failing", "text"),
    [
        ("a64fx sve128 sve256 sve512", "all have sve, and no other aarch64 does"),
        ("cortex-a76 sve128 sve256 sve512", "all have dotprod, and no other aarch64 does"),
        ("a64fx sve256 sve512", "all have vectors of 256 or 512 bits, and no other aarch64 does"),
        ("cortex-a53 a64fx", "all lack dotprod, and no other aarch64 does"),
        ("a64fx", "all have sve but lack dotprod, i8mm, bf16 and sve2, and no other aarch64 does"),
        ("power8", "all lack arch_3_00, and no other powerpc64 or powerpc64le does"),
        ("power10", "all have arch_3_1 and mma, and no other powerpc64 or powerpc64le does"),
        ("z13 z15", "every s390x device, and no other"),
        ("cortex-a53 sve256", "no one trait sets them apart"),
        ("cortex-a53 power8", "no one trait sets them apart"),
    ],
)
def test_what_cpus_share(failing, text):
    everyone = models("aarch64", "powerpc64", "powerpc64le", "s390x")
    bad = [each for each in everyone if each.name.partition("@")[2] in failing.split()]
    assert what_they_share(bad, [each for each in everyone if each not in bad]) == text


def test_unknown_features_are_not_lacking_ones():
    board = DeviceFacts("board", "aarch64")
    assert what_they_share([board], models("aarch64")) == "only board"


@pytest.mark.parametrize(
    ("cause", "dtypes", "text"),
    [
        (causes.UNKNOWN, ["int8", "float32"], "all unsigned-char, no signed-char"),
        (causes.UNSIGNED_CHAR, ["int32"], "all unsigned-char, no signed-char"),
        (causes.UNKNOWN, ["float32"], "all have fused_multiply_add = True, and no other does"),
        (causes.FUSED, [], "all have fused_multiply_add = True, and no other does"),
        (causes.UNKNOWN, ["int32"], "no one trait sets them apart"),
        (causes.NOT_SWAPPED, ["int8"], "no one trait sets them apart"),
    ],
)
def test_a_trait_is_named_only_where_it_could_explain_the_fault(cause, dtypes, text):
    traits = {"char": "unsigned", "fused_multiply_add": True}
    failing = [DeviceFacts(name, name, traits=traits) for name in NOT_X86]
    spared = DeviceFacts("pc", "x86_64", traits={"char": "signed", "fused_multiply_add": False})
    assert what_they_share(failing, [spared], cause.trait, dtypes) == text


def test_two_kernels_on_one_cpu_are_told_apart_by_their_pages():
    vm, user = (
        DeviceFacts(name, "powerpc64le", traits={"page_size": size}, features=["vsx"])
        for name, size in (("vm", 65536), ("user", 4096))
    )
    assert what_they_share([vm], [user]) == "all have page_size = 65536, and no other does"
    assert what_they_share([vm], [user], causes.FUSED.trait) == "only vm"
