"""The CPUs that differ in more than their features, `diverse`, and a lab's own emulator."""

import pytest

import crossrig
from crossrig_devices.targets import TARGETS
from tests.subjects.support import check
from tests.support import sampled

pytestmark = pytest.mark.slow

FACTS = """\
#include <stdio.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif
int main(void) {
  printf("pages %ld", sysconf(_SC_PAGESIZE));
#ifdef __x86_64__
  unsigned a, b, c, d;
  __get_cpuid_count(7, 0, &a, &b, &c, &d);
  printf(", bit %u, usable %d", b >> 5 & 1, !!__builtin_cpu_supports("avx2"));
#endif
  return 0;
}
"""


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("aarch64@pages16k", b"pages 16384"),
        ("x86_64@haswell-noavx", b"pages 4096, bit 1, usable 0"),
    ],
)
def test_a_cpu_has_its_oddity(lab, tmp_path, name, said):
    (source := tmp_path / "facts.c").write_text(FACTS)
    with lab.lease(name) as device:
        assert device.run(crossrig.build(source, target=device.target, program=True)).stdout == said


MAPS_A_SECOND_PAGE = """\
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
int main(void) {
  FILE *file = tmpfile();
  for (int i = 0; i < 1 << 16; i++) fputc('a', file);
  fflush(file);
  const char *page = mmap(0, 1, PROT_READ, MAP_SHARED, fileno(file), PAGE);
  return page == MAP_FAILED || *page != 'a';
}
"""
CHOOSES_AVX2 = """\
#include <cpuid.h>
static int has_the_bit(void) {
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && b & bit_AVX2;
}
int same(int x) {
  if (USABLE) __asm__ volatile("vpxor %%ymm1, %%ymm1, %%ymm1" ::: "xmm1");
  return x;
}
"""


def test_a_test_that_assumes_small_pages_fails(cli, tmp_path):
    (tmp_path / "neon.c").write_text("#include <arm_neon.h>\n")  # It is no part of the program.
    for page, status in (("4096", 1), ("sysconf(_SC_PAGESIZE)", 0)):
        (tmp_path / "t.c").write_text(MAPS_A_SECOND_PAGE.replace("PAGE)", f"{page})"))
        done = cli("test", "-n1", "--program=t.c", "--device=aarch64@pages16k", cwd=tmp_path)
        assert done.returncode == status, done.stdout
        assert "never ran" not in done.stdout


def test_dispatch_by_the_bit_of_avx2_alone_fails(cli, tmp_path):
    arguments = "--subject=f.c", "--suite=functions", "--function=same(x)", "--no-steer"
    for usable, failing in (
        ("has_the_bit()", {"x86_64@haswell-noavx"}),
        ('__builtin_cpu_supports("avx2")', set()),
    ):
        (tmp_path / "f.c").write_text(CHOOSES_AVX2.replace("USABLE", usable))
        done, report = check(cli, tmp_path, *arguments, devices=["x86_64@all"])
        assert {failure["device"] for failure in report["failures"]} == failing
        assert done.returncode == len(failing)


INSTRUCTIONS = {
    "pclmul": "pclmulqdq $0, %xmm1, %xmm1",
    "aes": "aesenc %xmm1, %xmm1",
    "crypto": ".arch armv8-a+crypto; aese v1.16b, v1.16b; pmull v1.1q, v1.1d, v1.1d",
    "sha3": ".arch armv8.2-a+sha3; eor3 v1.16b, v1.16b, v1.16b, v1.16b",
    "sm4": ".arch armv8.2-a+sm4; sm4e v1.4s, v1.4s",
}
EXTENDED = [f"{t}@{cpu}" for t in TARGETS.values() for cpu in t.cpus if cpu.extensions]


@pytest.mark.parametrize("name", sampled(EXTENDED, 0, ["x86_64@haswell-noavx", "aarch64@sve128"]))
def test_a_model_has_the_extensions_of_its_row(lab, tmp_path, name):
    with lab.lease(name) as device:
        code = "; ".join(INSTRUCTIONS[x] for x in device.target.get_cpu(device.cpu).extensions)
        (source := tmp_path / "f.c").write_text(f'int main(void) {{ __asm__("{code}"); }}')
        built = crossrig.build(source, target=device.target, program=True)
        assert device.run(built).returncode == 0


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_an_emulator_is_probed_as_any_device_is(open_lab, tmp_path):
    # Like Intel's SDE, this takes none of qemu's options, and exits at an unknown instruction.
    script(
        tmp_path / "other", '[ "$1" = -- ] || exit 2\nqemu-x86_64-static -cpu Nehalem "$2"\nexit'
    )
    script(tmp_path / "no-pages", 'exec qemu-aarch64-static $(echo "$@" | sed "s/-p 16384//")')
    lab = open_lab(
        newer={"target": "aarch64", "emulator": "qemu-aarch64-static -cpu cortex-a53"},
        other={"target": "x86_64", "emulator": "./other --"},
        absent={"target": "x86_64", "emulator": "no-such-emulator"},
        paged={"target": "aarch64", "cpu": "pages16k", "emulator": "./no-pages"},
    )
    for name, features in (("newer", {"neon"}), ("other", {"sse4.2"})):
        with lab.lease(name) as device:
            assert (device.features, device.emulated) == (features, True)
    for name, words in (("absent", "there is no emulator"), ("paged", "pages of 16 KiB")):
        with pytest.raises(crossrig.DeviceUnavailable, match=words):
            lab.lease(name)


@pytest.mark.parametrize(
    ("keys", "words"),
    [({"via": "local", "emulator": "x"}, "goes with via"), ({"emulator": "'x"}, "cannot read")],
)
def test_a_bad_emulator_is_refused(open_lab, keys, words):
    with pytest.raises(crossrig.InputError, match=words):
        open_lab(one={"target": "aarch64", **keys})


def test_diverse_chooses_among_a_labs_devices(lab, open_lab):
    assert {"i686", "aarch64@pages16k", "riscv64@rvv1024"} <= set(lab.names("diverse"))
    assert lab.names("diverse and big-endian and 32-bit") == ["mips"]
    emulated = {"via": "qemu", "target": "powerpc"}
    own = open_lab(g3={**emulated, "cpu": "g3"}, g4={**emulated, "cpu": "g4"}, pc={"via": "local"})
    assert own.names("diverse") == ["g4", "pc"]
