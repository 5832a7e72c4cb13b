"""Each row of the table is true of the emulated CPU, and its flags build code that runs there."""

import os
import subprocess
from pathlib import Path

import pytest

import crossrig
from crossrig.toolchain.toolchains import find_toolchain
from crossrig_devices.targets import TARGETS
from tests.support import sampled

pytestmark = pytest.mark.slow

INSTRUCTIONS = Path(__file__).with_name("instructions.c")
CHECKSUM = Path(__file__).parents[2] / "examples/first/checksum.c"
MODELS = [f"{target}@{cpu}" for target in TARGETS.values() for cpu in target.cpus]
MACROS = {
    "sse4.2": "__SSE4_2__",
    "avx2": "__AVX2__",
    "avx512f": "__AVX512F__",
    "neon": "__ARM_NEON",
    "fp16": "__ARM_FEATURE_FP16_VECTOR_ARITHMETIC",
    "dotprod": "__ARM_FEATURE_DOTPROD",
    "sve": "__ARM_FEATURE_SVE",
    "i8mm": "__ARM_FEATURE_MATMUL_INT8",
    "sve2": "__ARM_FEATURE_SVE2",
    "vfpv4": "__ARM_FEATURE_FMA",
    "altivec": "__ALTIVEC__",
    "arch_3_00": "__POWER9_VECTOR__",
    "mma": "__MMA__",
    "vx": "__VX__",
    "rvv": "__riscv_vector",
}


def features_that_run(device):
    lib = device.load(crossrig.build(INSTRUCTIONS, target=device.target, toolchain="gcc"))
    replies = {f.name: lib.options(errors="return").call(f.name) for f in device.target.features}
    trapped = {name for name, reply in replies.items() if isinstance(reply, crossrig.Error)}
    assert all(replies[name].signal == "SIGILL" for name in trapped)
    found = replies.keys() - trapped
    return found, int(lib.call("vector_bits")) if found & {"sve", "rvv"} else None


@pytest.mark.parametrize("name", sampled(MODELS, 2, ["aarch64@a64fx", "powerpc64le@power8"]))
def test_a_model_has_and_lacks_what_its_row_says(lab, name):
    with lab.lease(name) as device:
        row = device.target.get_cpu(name.partition("@")[2])
        expected = set(row.features), row.vector_bits or None
        assert features_that_run(device) == expected
        assert (device.features, device.vector_bits) == expected
        assert (device.name, device.cpu, device.emulated) == (name, row.name, True)
        assert device.features <= device.tags


@pytest.mark.parametrize(
    "name", sampled([t.name for t in TARGETS.values() if t.cpus], 0, ["x86_64", "powerpc64"])
)
def test_a_device_of_no_named_model_has_what_probing_finds(lab, name):
    with lab.lease(name) as device:
        assert features_that_run(device) == (device.features, device.vector_bits)
        assert device.cpu is None


@pytest.mark.parametrize(
    ("name", "toolchain"),
    sampled(
        [(name, toolchain) for name in MODELS for toolchain in ("gcc", "clang")]
        # Zig builds its C library anew for each model.
        + [("aarch64@cortex-a76", "zig")],
        0,
        [("powerpc64le@power10", "gcc")],
    ),
)
def test_a_build_for_a_model_runs_on_it(lab, name, toolchain):
    with lab.lease(name) as device:
        built = crossrig.build(
            CHECKSUM, target=device.target, cpu=device.cpu, toolchain=toolchain, cflags="-O3"
        )
        assert (
            device.load(built).call("checksum", bytes([1, 0, 0, 2] * 99)) == 99 * 0x2000001 % 2**32
        )


@pytest.mark.parametrize("toolchain", sampled(["gcc", "clang", "zig"], 0, ["gcc"]))
@pytest.mark.parametrize("name", sampled(MODELS, 3))
def test_a_models_flags_turn_on_just_its_features(name, toolchain):
    target = TARGETS[name.partition("@")[0]]
    cpu, tools = target.get_cpu(name.partition("@")[2]), find_toolchain(target, toolchain)
    command = [*tools.cc, *tools.spelled(cpu.flags), "-dM", "-E", "-xc", os.devnull]
    defined = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    named = {feature.name for feature in target.features} & MACROS.keys()
    assert {each for each in named if MACROS[each] in defined} == named & {*cpu.features}


@pytest.mark.exhaustive
def test_an_agent_that_is_itself_emulated_starts_its_programs_on_the_model():
    with crossrig.Lab.open(agent="device") as lab, lab.lease("aarch64@cortex-a53") as device:
        assert device.agent_machine == "aarch64"
        assert features_that_run(device) == ({"neon"}, None)
