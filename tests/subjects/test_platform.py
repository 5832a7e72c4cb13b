import pytest

from tests.subjects.support import check
from tests.support import ALL_TARGETS

pytestmark = pytest.mark.slow


def test_traits_are_those_of_each_cpu(cli, tmp_path):
    done, report = check(cli, tmp_path, "--suite=platform", devices=ALL_TARGETS)
    assert done.returncode == 0, done.stdout

    def having(trait, value):
        return {device["name"] for device in report["devices"] if device["traits"][trait] == value}

    assert having("byte_order", "big") == {"powerpc64", "powerpc", "s390x", "mips"}
    assert having("char", "signed") == {"x86_64", "i686", "mips"}
    assert having("long_bits", 32) == {"i686", "armv7", "powerpc", "mips"}
    assert having("flush_to_zero", True) == set()
    assert having("vector_flush_to_zero", True) - {"powerpc"} == {"armv7", "powerpc64"}
    fused = {"aarch64", "powerpc64", "powerpc64le", "powerpc", "s390x", "riscv64"}
    assert having("fused_multiply_add", True) == fused
    assert having("excess_precision", True) == {"i686"}
    assert having("infinity_to_int", "INT_MIN") == {"x86_64", "i686"}
    assert having("int64_alignment", 4) == {"i686"}
    assert having("page_size", 4096) >= {"s390x", "armv7"}
    assert "fused multiply add" in done.stdout


def test_traits_follow_the_flags(cli, tmp_path):
    flags = "--cflags=-funsigned-char -ffast-math"
    _, report = check(cli, tmp_path, "--suite=platform", flags)
    traits = report["devices"][0]["traits"]
    assert (traits["char"], traits["flush_to_zero"]) == ("unsigned", True)


def test_an_answer_that_no_platform_gives_fails(cli, tmp_path):
    (tmp_path / "wrong.h").write_text(
        "#include <crossrig.h>\n#define CROSSRIG_INT CROSSRIG_FLOAT\n"
    )
    mine = tmp_path / "mine.c"
    mine.write_text("")
    flags = f"--cflags=-include {tmp_path / 'wrong.h'}"
    done, report = check(cli, tmp_path, "--suite=platform", f"--subject={mine}", flags)
    assert done.returncode == 1
    assert "char" in {failure["case"] for failure in report["failures"]}
