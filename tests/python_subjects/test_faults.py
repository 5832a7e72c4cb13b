"""The suites against Python kernels and a Python loader: right, and with one fault each."""

from pathlib import Path
from typing import NamedTuple

import pytest

from crossrig.cases.dialect import Dialect
from crossrig.cases.suite import Job
from tests.checking import check_parts
from tests.support import sampled

pytestmark = pytest.mark.slow

KERNELS, LOADER = (Path(__file__).with_name(name) for name in ("kernels.py", "loader.py"))
CPUS = "s390x", "aarch64", "armv7"


class Fault(NamedTuple):
    device: str
    part: str
    right: str
    wrong: str
    cause: str


ADD, LOADS, SAVES = "_elementwise(np.add, a, b)", "safetensors", "safetensors-save"
FAULTS = {
    "little-endian result": Fault(
        "s390x", "int32", ADD, f'{ADD}.view(a.dtype.newbyteorder("<"))', "not-swapped"
    ),
    "operands in the wrong order": Fault(
        "aarch64", "int32", "(np.subtract, a, b)", "(np.subtract, b, a)", "operands-exchanged"
    ),
    "the sign of C's remainder": Fault(
        "aarch64", "int32", "np.remainder", "np.fmod", "truncated-division"
    ),
    "a native long": Fault(
        "armv7", "int64", ADD, f"{ADD}.astype(np.int_).astype(a.dtype)", "truncated-to-32-bits"
    ),
    "floats through float16": Fault(
        "aarch64", "float32", ADD,
        '_elementwise(lambda x, y: (x.astype("f2") + y.astype("f2")).astype("f4"), a, b)',
        "lost-precision",
    ),
    "a NaN is dropped": Fault("aarch64", "float32", "(x > y) | (x != x)", "x > y", "nan-lost"),
    "NEON's maximum": Fault(
        "armv7", "float32", "np.where((x > y) | (x != x), x, y)", "np.maximum(x, y)",
        "flushed-to-zero"
    ),
    "a sum saturates": Fault(
        "s390x", "uint8", ADD,
        '_elementwise(lambda x, y: np.minimum(x.astype("i4") + y, 255).astype("u1"), a, b)',
        "saturated",
    ),
    "axes of 1 are lost": Fault(
        "s390x", "int32", "result.reshape(shape)", "result.reshape(shape).squeeze()", "rank-lost"
    ),
    "an input is overwritten": Fault(
        "aarch64", "int32", ADD, f"({ADD}, b.fill(0))[0]", "input-changed"
    ),
    "a wider result": Fault("armv7", "uint8", ADD, f'{ADD}.astype("i8")', "wrong-dtype"),
    "data in the host's order": Fault(
        "s390x", LOADS, "data[start:end], dtype)", "data[start:end], dtype.name)", "not-swapped"
    ),
    "a header in the host's order": Fault(
        "s390x", LOADS, 'unpack_from("<Q"', 'unpack_from("=Q"', "header-in-host-order"
    ),
    "names in ASCII": Fault(
        "armv7", LOADS, "length].decode()", 'length].decode("ascii")', "refused"
    ),
    "a size is cut to 32 bits": Fault(
        "aarch64", LOADS, '("<Q", file)', '("<I", file)', "truncated-to-32-bits"
    ),
    "a saver that does not swap": Fault(
        "s390x", SAVES, "little.tobytes()", "array.tobytes()", "not-swapped"
    ),
}  # fmt: skip


def run(lab, device, subject, part):
    is_params = part in (LOADS, SAVES)
    dtypes = ("int16", "float32") if is_params else (part,)
    job = Job(subjects=(str(subject),), dialect=Dialect(settings=(("dtypes", dtypes),)), timeout=60)
    return check_parts(lab, device, job, "params" if is_params else "broadcast", [part])


def planted(folder, fault):
    source = LOADER if fault.part in (LOADS, SAVES) else KERNELS
    text = source.read_text()
    assert text.count(fault.right) == 1
    if source == KERNELS:  # The other ops have nothing to add.
        changed = text[: text.index(fault.right)].rpartition("\ndef ")[2].partition("(")[0]
        text += f'__all__ = ["{"add" if changed.startswith("_") else changed}"]\n'
    (folder / source.name).write_text(text.replace(fault.right, fault.wrong))
    return folder / source.name


def test_every_fault_can_be_planted(tmp_path):
    for fault in FAULTS.values():
        compile(planted(tmp_path, fault).read_text(), "", "exec")


@pytest.mark.parametrize(
    "name", sampled(FAULTS, 0, ["little-endian result", "data in the host's order"])
)
def test_a_fault_is_caught_with_its_cause(lab, tmp_path, name):
    fault = FAULTS[name]
    results = run(lab, fault.device, planted(tmp_path, fault), fault.part)
    assert [finding.cause for finding in results.findings] == [fault.cause]
    assert results.findings[0].replay


@pytest.mark.parametrize(
    ("device", "part"),
    sampled(
        [(cpu, part) for cpu in CPUS for part in ("float32", LOADS, SAVES)], 0, [("s390x", SAVES)]
    ),
)
def test_the_right_code_passes(lab, device, part):
    results = run(lab, device, KERNELS if part == "float32" else LOADER, part)
    assert (results.findings, results.bad_input) == ([], "")
    assert results.total("passed") > 100


@pytest.mark.exhaustive
def test_views_reach_python_as_views(lab, tmp_path):
    """This one reads every operand as if it were contiguous."""
    (tmp_path / "flat.py").write_text(
        "import numpy as np\n"
        "def add(a, b):\n"
        "    if a.size and min(a.strides, default=0) > 0:\n"
        "        a = np.ravel(a, order='K').reshape(a.shape)\n"
        "    return a + b\n"
        "def subtract(a, b): return a - b\n"
    )
    dialect = Dialect(settings=(("dtypes", ("int32",)), ("strides", True)))
    job = Job(subjects=(str(tmp_path / "flat.py"),), dialect=dialect)
    results = check_parts(lab, "s390x", job, "broadcast", ["int32"])
    assert {name for finding in results.findings for name in finding.functions} == {"add"}
