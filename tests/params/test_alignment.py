"""Where unaligned accesses are looked for, and what the report says where they are not."""

import shutil
from pathlib import Path

import pytest

from crossrig.cases.dialect import Dialect
from crossrig.cases.suite import Job
from tests.checking import check_parts
from tests.subjects.support import EXAMPLES, compile_with_gcc
from tests.support import sampled

HERE = Path(__file__).parent
LOADER = EXAMPLES / "loader/fixed.c"
FLOAT32 = Dialect(settings=(("dtypes", ("float32",)),))
REFUSED_BY_THE_CPU = {
    ("armv7", '"r2","r3"'): [
        *("ldrd r2,r3,[%0]", "strd r2,r3,[%0]", "ldm %0,{r2,r3}", "ldrex r2,[%0]"),
        *("vldr s0,[%0]", "vldr d0,[%0]", ".fpu neon; vld1.32 {d0,d1},[%0:128]"),
    ],
    ("aarch64", '"x2"'): ["ldxr x2,[%0]", "ldar x2,[%0]", ".arch armv8.1-a; ldadd x2,x2,[%0]"],
    ("x86_64@haswell", '"xmm0"'): [
        "movaps (%0),%%xmm0",
        "vmovaps (%0),%%ymm0",
        "paddd (%0),%%xmm0",
    ],
    ("mips", '"$2"'): ["lw $2,0(%0)", "lh $2,0(%0)", "ldc1 $f0,0(%0)"],
    ("powerpc", '"r5","r0"'): ["lwarx 5,0,%0"],
    ("s390x", '"r0","r2","r3"'): ["cs %%r2,%%r3,0(%0)"],
    ("riscv64", '"t0"'): ["amoadd.w t0,t0,(%0)"],
}
INSTRUCTIONS = [(*key, text) for key, texts in REFUSED_BY_THE_CPU.items() for text in texts]


@pytest.mark.parametrize(
    ("cpu", "clobbers", "instruction"), sampled(INSTRUCTIONS, 0, INSTRUCTIONS[:1])
)
def test_qemu_refuses_what_the_cpu_does(lab, tmp_path, cpu, clobbers, instruction):
    """Prebuilt code is judged by nothing else."""
    flags = "-static", f'-DINSTRUCTION="{instruction}"', f"-DCLOBBERS={clobbers}"
    with lab.lease(cpu) as device:
        for offset in (0, 1):
            where = device.target.name, HERE / "unaligned.c", tmp_path / "program"
            program = compile_with_gcc(*where, *flags, f"-DOFFSET={offset}")
            assert bool(device.run(program).signal) == bool(offset)


def alignment(lab, device, *subjects, cflags=()):
    job = Job(subjects=tuple(map(str, subjects)), cflags=cflags, dialect=FLOAT32, timeout=60)
    return check_parts(lab, device, job, "params", ["alignment"])


def test_a_run_with_no_strict_cpu_says_that_it_did_not_look(lab):
    results = alignment(lab, "x86_64", LOADER)
    assert "unaligned accesses were not looked for" in results.devices["x86_64"].notes[0]


def test_prebuilt_code_gets_no_alignment_case_and_the_report_says_why(lab, tmp_path):
    results = alignment(lab, "armv7", compile_with_gcc("armv7", LOADER, tmp_path / "l.o", "-c"))
    assert not results.total("passed")
    assert "prebuilt code cannot be given the alignment check" in results.devices["armv7"].notes[0]


def test_a_trapping_build_that_fails_is_a_gap(lab, tmp_path):
    """Only that build links the handler whose name this file has taken."""
    clash = "void __ubsan_handle_shift_out_of_bounds(void *a, void *b, void *c) {}\n"
    (tmp_path / "clash.c").write_text(clash)
    results = alignment(lab, "armv7", LOADER, tmp_path / "clash.c", cflags=("-w",))
    assert any("unaligned accesses are not trapped" in gap.message for gap in results.gaps)


@pytest.mark.exhaustive
def test_a_cast_in_a_python_subjects_extension_is_trapped(lab, tmp_path):
    project = tmp_path / "project"
    shutil.copytree(HERE.parent / "existing/samples/pytest", project)
    native = project / "src/packing/native.c"
    cast = "length = *(uint32_t *)(PyBytes_AsString(header) + PyBytes_Size(header) % 4);"
    copying = "memcpy(&length, PyBytes_AsString(header), sizeof length);"
    native.write_text(native.read_text().replace(copying, cast))
    loader = (HERE.parent / "python_subjects/loader.py").read_text()
    first = "    (length,) = "
    calling = loader.replace(first, f"    _native.read_length(file)\n{first}")
    (project / "glue.py").write_text(f"{calling}\nfrom packing import _native\n")
    (finding,) = alignment(lab, "armv7", project / "glue.py").findings
    assert finding.cause.startswith("undefined-unaligned-access")
    assert "native.c:6" in finding.message
