"""A model runtime and a Python extension get a line, and prebuilt code what needs no source."""

import json
import shutil
import subprocess

import numpy as np
import pytest

from crossrig.toolchain.toolchains import find_toolchain
from crossrig_devices.targets import TARGETS
from tests.runtimes.support import EXAMPLE, saved

pytestmark = pytest.mark.slow

# qemu has no robust futexes, on any target.
NEEDS_THE_KERNEL = """\
#include <sys/syscall.h>
#include <unistd.h>
int lacks_futexes(int number) {
  void *head;
  size_t size;
  return number ^ (syscall(SYS_get_robust_list, 0, &head, &size) != 0);
}
"""
EXTENSION = """\
#include <Python.h>
static PyObject *count(PyObject *self, PyObject *file) {
  unsigned number;
  memcpy(&number, PyBytes_AsString(file), 4);
  return PyLong_FromUnsignedLong(number);
}
static PyMethodDef methods[] = {{"count", count, METH_O}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "reader", NULL, -1, methods};
PyMODINIT_FUNC PyInit_reader(void) { return PyModule_Create(&module); }
"""
SETUP = """\
from setuptools import Extension, setup
setup(name="reader", py_modules=[], ext_modules=[Extension("reader", ["reader.c"])])
"""
TESTS = """\
import struct
import reader
def test_in_c():
    assert reader.count(b"\\3\\0\\0\\0") == 3
def test_in_python():
    assert struct.pack("h", 3) == b"\\3\\0"
"""


def findings_of(cli, folder, *words):
    done = cli(*words, "--explain=300", "--json=r.json", cwd=folder)
    assert done.returncode == 1, done.stdout + done.stderr
    return json.loads((folder / "r.json").read_text())["findings"]


def test_a_model_runtime_gets_the_line_that_misreads_its_weights(cli, tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    source = (tmp_path / "load.c").read_text()
    by_shifts = "for (size_t i = 0; i < size; i++) value |= (uint64_t)*from->at++ << 8 * i;"
    copied = "memcpy(&value, from->at, size), from->at += size;"
    (tmp_path / "load.c").write_text(source.replace(by_shifts, copied))
    graph = "scale (float[2] x) => (float[2] y) { y = Mul(x, w) }"
    model = saved(tmp_path / "scale.onnx", graph, w=np.float32([1.5, 3.25]))
    words = "--subject", "export.c", "load.c", "ops.c", f"--model={model}", "--suite=models"
    first, *_ = findings_of(cli, tmp_path, "check", *words, "--device=x86_64", "--device=powerpc64")
    line = source[: source.index(by_shifts)].count("\n") + 1
    assert (first["location"]["file"], first["location"]["line"]) == ("load.c", line)


def test_prebuilt_code_that_fails_under_x86_qemu_too_points_at_the_emulator(cli, tmp_path):
    (tmp_path / "futex.h").write_text("int lacks_futexes(int number);\n")
    for name in ("x86_64", "armv7"):
        argv = [*find_toolchain(TARGETS[name], None).cc, "-c", "-xc", "-", f"-o{name}.o"]
        subprocess.run(argv, input=NEEDS_THE_KERNEL, text=True, cwd=tmp_path, check=True)
    words = ["--subject", "futex.h", "x86_64.o", "armv7.o", "--function=lacks_futexes(number)"]
    words += ["--suite=functions", "--device=x86_64", "--device=armv7"]
    (finding,) = findings_of(cli, tmp_path, "check", *words)
    assert (finding["cause"], finding["location"]) == ("emulator", None)
    assert finding["proof"] == "one build passes on x86_64 and fails under qemu"
    assert not any("-O0" in each["change"] for each in finding["experiments"])


def test_a_test_that_fails_under_x86_qemu_too_is_not_built_again(cli, tmp_path):
    (tmp_path / "t.c").write_text(NEEDS_THE_KERNEL + "int main(void) { return lacks_futexes(0); }")
    words = "--program=t.c", "--device=x86_64", "--device=powerpc"
    (finding,) = findings_of(cli, tmp_path, "test", *words)
    assert finding["cause"] == "emulator"
    assert finding["experiments"][-1]["change"] == "x86_64's own build under qemu"


@pytest.mark.exhaustive
def test_a_python_test_gets_the_line_in_its_extension_or_else_its_own(cli, tmp_path):
    for name, text in {"reader.c": EXTENSION, "setup.py": SETUP, "test_it.py": TESTS}.items():
        (tmp_path / name).write_text(text)
    findings = findings_of(cli, tmp_path, "test", "--device=x86_64", "--device=s390x")
    places = {(each["location"]["file"], each["location"]["line"]) for each in findings}
    assert places == {("reader.c", 4), ("test_it.py", 6)}
