"""pytest's harder endings. Those with NumPy share the Python of samples/pytest."""

import pytest

from tests.existing.support import run_tests, written

pytestmark = pytest.mark.slow
ENDINGS = """
import os, pathlib, pytest

@pytest.fixture
def bad_teardown():
    yield
    raise OSError("in teardown")

@pytest.mark.parametrize("thing", [object(), object()], ids=repr)
def test_address(thing): pass

def test_exits(): os._exit(0)
def test_teardown(bad_teardown): pass
def test_clean(): assert "OF_THE_HOST" not in os.environ and os.environ["GIVEN"] == "1"

@pytest.mark.xfail
def test_xfail(): assert False

def test_flaky():
    seen = pathlib.Path("seen").exists()
    pathlib.Path("seen").touch()
    assert seen
"""


@pytest.mark.exhaustive
def test_each_test_gets_a_result_however_others_end(cli, tmp_path):
    device = "s390x"
    files = {
        "pytest.ini": "[pytest]\naddopts = -x\n",
        "test_a.py": ENDINGS,
        "test_b.py": "import no_such_module",
    }
    flags = "--with=numpy", "--env=GIVEN=1", "--known=k.toml", "--update-known"
    folder = written(tmp_path, files)
    ran = run_tests(cli, folder, *flags, on=[device], env={"OF_THE_HOST": "1"})
    known = {each["case"]: each["cause"] for each in ran.report["known_failures"]}
    assert known == {
        "test_a.py::test_exits": "test-crashed",
        "test_a.py::test_teardown": "test-failed",
        "test_a.py::test_flaky": "test-flaky",
    }
    assert ran.matrix["test_a.py::test_clean"] == "passed"
    assert ran.matrix["test_a.py::test_address[<object object>] #2"] == "passed"
    assert ran.matrix["test_a.py::test_xfail"] == "skipped"
    # No entry excuses tests that never ran.
    assert list(ran.failures) == [("test_b.py/start", device)]
    assert "No module named 'no_such_module'" in ran.out


@pytest.mark.exhaustive
def test_filters_hangs_and_crashes_on_import(cli, tmp_path):
    files = {
        "test_a.py": "import time\ndef test_hangs(): time.sleep(600)\ndef test_after(): pass\n",
        "test_b.py": "import os; os.abort()",
    }
    folder = written(tmp_path, files)
    ran = run_tests(cli, folder, "--with=numpy", "--timeout=10", "--retries=0")
    assert ran.matrix == {
        "test_a.py::test_hangs": "timed out",
        "test_a.py::test_after": "passed",
        "test_b.py/start": "failed",
    }
    ran = run_tests(cli, folder, "--with=numpy", "--case=*after", "--", "test_a.py", status=0)
    assert ran.matrix == {"test_a.py::test_after": "passed"}
    ran = run_tests(cli, folder, "--with=numpy", "--", "test_a.py", "-k", "nothing", status=3)
    assert "no test was found to run" in ran.out
    ran = run_tests(cli, folder, "--with=numpy", "--", "--no-such-flag")
    assert "unrecognized arguments" in ran.failures["pytest/start", "x86_64"]


@pytest.mark.exhaustive
def test_a_wheel_that_one_target_lacks(cli, tmp_path):
    test = "import ml_dtypes\ndef test_it(): assert ml_dtypes.bfloat16(1.5) == 1.5\n"
    folder = written(tmp_path, {"test_it.py": test})
    ran = run_tests(cli, folder, "--with=ml-dtypes<0.6", on=["x86_64", "s390x"], status=3)
    assert ran.matrix == {"test_it.py::test_it": "passed"}
    (gap,) = ran.report["incomplete"]
    assert "neither a Debian package nor a wheel for s390x. aarch64 has it" in gap["message"]


@pytest.mark.exhaustive
def test_pure_python_on_the_powerpc_image(cli, tmp_path):
    test = (
        "import struct, subprocess, sys\n"
        "def test_order(): assert struct.pack('H', 1) == bytes([1, 0])\n"
        "def test_child(): subprocess.run([sys.executable, '-c', 'import json'], check=True)\n"
    )
    folder = written(tmp_path, {"test_it.py": test})
    ran = run_tests(cli, folder, "--retries=0", on=["powerpc64"])
    assert ran.matrix == {"test_it.py::test_order": "failed", "test_it.py::test_child": "passed"}
    ran = run_tests(cli, folder, "--with=numpy", on=["powerpc64"], status=3)
    assert "s390x, which is big-endian, has it" in ran.out


@pytest.mark.exhaustive
def test_a_package_that_debian_built_for_an_older_numpy(cli, tmp_path):
    test = "import bottleneck\ndef test_it(): assert bottleneck.nansum([1.0]) == 1\n"
    folder = written(tmp_path, {"test_it.py": test})
    run_tests(cli, folder, "--with=numpy>=2", "--with=bottleneck", status=0)


@pytest.mark.exhaustive
def test_a_package_that_the_target_lacks_is_a_gap_and_no_failure(cli, tmp_path):
    test = "def test_fine(): pass\ndef test_it():\n    import ml_dtypes\n"
    folder = written(tmp_path, {"test_it.py": test, "test-requirements.txt": "ml-dtypes<0.6"})
    ran = run_tests(cli, folder, "--retries=0", on=["s390x"], status=3)
    assert ran.matrix == {"test_it.py::test_fine": "passed", "test_it.py::test_it": "not run"}
    assert "it needs ml-dtypes<0.6, which s390x has no package of" in ran.out


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "modules", ["cythonize('low.pyx')", "[Extension('low', ['low.c'])]"], ids=["in_build", "before"]
)
def test_cython(cli, tmp_path, modules):
    files = {
        "pyproject.toml": '[build-system]\nrequires = ["setuptools", "cython"]\n',
        "setup.py": "from setuptools import Extension, setup\nfrom Cython.Build import cythonize\n"
        f'setup(name="low", version="1", ext_modules={modules})\n',
        "low.pyx": "def byte():\n    cdef int one = 1\n    return (<char *>&one)[0]\n",
        "test_low.py": "import low\ndef test_it(): assert low.byte() == 1\n",
    }
    ran = run_tests(cli, written(tmp_path, files), "--retries=0", on=["x86_64", "s390x"])
    assert ran.matrix == {"test_low.py::test_it": "passed failed"}


@pytest.mark.exhaustive
def test_an_optional_extension_that_does_not_compile_is_a_gap(cli, tmp_path):
    files = {
        "setup.py": "from setuptools import Extension, setup\n"
        'setup(name="p", py_modules=[], '
        'ext_modules=[Extension("fast", ["fast.c"], optional=True)])',
        "fast.c": "#include <emmintrin.h>\nvoid *PyInit_fast(void) { return 0; }\n",
        "test_it.py": "def test_it(): pass\n",
    }
    folder = written(tmp_path, files)
    ran = run_tests(cli, folder, on=["s390x"], status=3)
    assert "the extension fast did not run" in ran.out
    assert "emmintrin.h: No such file" in ran.out
    run_tests(cli, folder, "--exclude=fast.c", on=["s390x"], status=0)
