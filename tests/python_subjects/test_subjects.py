"""How Python files become a subject, and how their functions are called."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import crossrig
from crossrig.core.errors import UnusableReply
from crossrig.subjects.python.imports import Imports
from tests.subjects.support import EXAMPLES, check

SUBJECT = Path(__file__).with_name("subject.py")
X = np.arange(6, dtype="f4").reshape(2, 3)
slow = pytest.mark.slow


@slow
def test_calls_on_a_big_endian_python(lab):
    with lab.lease("s390x") as device:
        lib = device.load(crossrig.build(SUBJECT, target="s390x"))
        assert {"negative", "kinds", "dumps"} & set(lib.exports) == {"negative", "kinds"}
        kinds = lib.call("kinds", X, b"bytes", crossrig.OnDisk(b""), 1, scale=X)
        assert kinds.tobytes() == b"ndarray bytes str ndarray scale"
        both = lib.call("in_both_orders", X)
        assert (both["big"].tolist(), both["little"].tolist()) == (X.tolist(), X.T.tolist())
        assert (lib.call("fill", X, crossrig.Out((2, 3), "float64")) == X).all()
        lib.call("hold", X)
        assert [each.sum() for each in lib.call("hold", -X)] == [15, -15]
        assert lib.call("size_of", crossrig.OnDisk(crossrig.StoredFile(device.put(b"four")))) == 4

        error = lib.options(errors="return")
        assert "changed its read-only input 0" in str(error.call("scribble", X))
        for call, said in (
            (("poke", b"bytes", 1), "changed its read-only input 0"),
            (("poke", X, X.nbytes), "wrote past the end of input 0"),
            (("poke", X, -1), "wrote before the start of input 0"),
            (("poke", crossrig.Out((3,), "int8"), 3), "wrote past the end of output 0"),
            (("peek", X, 64), "read or wrote past the end of input 0"),
            (("poke_own", False, 5), "write past the end of an array"),
            (("poke_own", False, -1), "write before the start of an array"),
            (("poke_own", True, 5), "write past the end of bytes"),
            (("poke", b"bytes", 5), "wrote past the end of input 0"),
            (("peek", b"7 bytes", 8), "read or wrote past the end of input 0"),
            (("load_params_far", np.ones(3, "u1")), "read or wrote past the end of input 0"),
        ):
            assert said in str(error.call(*call))
        assert [lib.call("peek", b"x" * n, n).tobytes() for n in range(9)] == [b"\0"] * 9
        assert lib.call("poke_own", False, 4).tolist() == [0, 0, 0, 0, 7]
        held = []
        for at, size in enumerate([0, 1, 7, 8, 5000, 1 << 21] * 6):
            drops, file = at % 10 == 9, bytes([at]) * size
            held = list(dict.fromkeys([file] if drops else [*held, file]))
            assert lib.call("hold_file", file, drops).tobytes() == b"|".join(held)
        assert isinstance(error.call("decline"), crossrig.Unsupported)
        assert isinstance(error.call("negative", X.astype("bfloat16")), crossrig.Unsupported)
        assert isinstance(error.call("no_array"), UnusableReply)
        reason = error.call("refuse", X).reason
        assert reason.startswith("ValueError: cannot reshape")
        assert "refuse (subject.py:44): return np.reshape(x, 7)" in reason

        calls = [("negative", (X,)), ("crash", ()), ("negative", (X,))]
        before, died, after = lib.replies(calls)
        assert (before.error, after.error) == (None, None)
        assert "crashed with SIGSEGV in crash (subject.py:48)" in str(died.error)
        with pytest.raises(crossrig.Timeout):
            lib.options(timeout=0.2).call("hang")


@slow
def test_a_model_runtime_and_its_replay(cli, tmp_path):
    """It reads the weight in the CPU's own order."""
    (tmp_path / "m.scale").write_bytes(np.float32(1.5).tobytes())
    (tmp_path / "m.data.json").write_text('{"inputs": {"x": {"dtype": "float32", "shape": [4]}}}')
    flags = "--suite=models", "--model=m.scale", "--against=x86_64"
    done, report = check(cli, tmp_path, "--subject", SUBJECT, *flags, devices=["s390x"])
    assert done.returncode == 1, done.stdout + done.stderr
    replay = tmp_path / report["findings"][0]["replay"]
    assert cli("replay", replay).returncode == 1
    (tmp_path / "fixed.py").write_text(SUBJECT.read_text().replace('file, "f4"', 'file, "<f4"'))
    assert cli("replay", replay, "--subject", tmp_path / "fixed.py").returncode == 0


@slow
def test_what_is_missing_is_named(cli, tmp_path):
    (tmp_path / "glue.py").write_text("import numpy\ndef add(a, b): return a + b\n")
    flags = "--subject=glue.py", "--suite=broadcast", "--case=add/int8/length/*"
    done, _ = check(cli, tmp_path, *flags, devices=["x86_64", "powerpc"])
    assert done.returncode == 3, done.stdout + done.stderr
    assert "numpy has neither a Debian package nor a wheel for powerpc" in done.stdout
    (tmp_path / "glue.py").write_text("\nimport yaml\n")
    done, _ = check(cli, tmp_path, *flags)
    assert done.returncode == 2
    assert "No module named 'yaml' [in <module> (glue.py:2)" in done.stdout + done.stderr
    assert "--with" in done.stdout + done.stderr


@slow
def test_a_module_that_is_missing_in_a_call_is_no_failure_and_no_pass(cli, tmp_path):
    (tmp_path / "glue.py").write_text(
        "def add(a, b):\n    if a.dtype.name == 'int16':\n        import yaml\n    return a + b\n"
    )
    flags = "--subject=glue.py", "--suite=broadcast", "--case=add/int*/length/*"
    done, report = check(cli, tmp_path, *flags)
    assert (done.returncode, report["failures"]) == (3, []), done.stdout + done.stderr
    assert "No module named 'yaml' [in add (glue.py:3)" in str(report["incomplete"])


@pytest.mark.parametrize(
    ("text", "others", "message"),
    [
        ("def add(:", [], "glue.py, line 1: invalid syntax"),
        ("", [EXAMPLES / "kernels/fixed.c"], "cannot be linked with compiled code"),
    ],
)
def test_bad_subjects_are_refused_before_anything_is_fetched(tmp_path, text, others, message):
    (tmp_path / "glue.py").write_text(text)
    with pytest.raises(crossrig.BuildError, match=message):
        crossrig.build([tmp_path / "glue.py", *others], target="s390x")
    with pytest.raises(crossrig.InputError, match=r"needs a subject that ends in \.py"):
        crossrig.build(target="s390x", packages="gguf")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_imports_are_followed(tmp_path):
    files = {
        "glue.py": "import os, helper, yaml\nfrom pkg.inner import name\nTABLE = 'table.txt'",
        "helper.py": "def late():\n    import space.part",
        "pkg/__init__.py": "",
        "pkg/inner.py": "from . import sibling",
        "pkg/sibling.py": "import gguf.quants",
        "space/part.py": "",
    }
    write(tmp_path, {**files, "unused.py": "import torch", "table.txt": "", "yaml/notes.txt": ""})
    imports = Imports([tmp_path])
    imports.add_file(tmp_path / "glue.py")
    assert imports.modules == {tmp_path / name for name in files}
    assert (imports.outside, imports.data) == ({"yaml", "gguf"}, {tmp_path / "table.txt"})


@slow
def test_only_the_files_that_it_needs_and_may_share_are_sent(tmp_path):
    files = {
        "glue.py": "import pkg\nNAMES = 'table.txt', 'token.txt'",
        "pkg/__init__.py": "",
        "pkg/weights.bin": "sent with its package",
        "pkg/local.key": "hunter2",
        "table.txt": "sent by its name",
        "token.txt": "hunter2",
        "notes.txt": "hunter2",
        ".gitignore": "token.txt\n*.key\n",
    }
    write(tmp_path, files)
    packs = [path for path, _ in crossrig.build(tmp_path / "glue.py", target="x86_64").files]
    found = {
        text
        for content in map(Path.read_bytes, packs)
        for text in (b"sent with its package", b"sent by its name", b"hunter2")
        if text in content
    }
    assert found == {b"sent with its package", b"sent by its name"}


@slow
def test_the_project_and_its_extension_are_built_for_the_target(lab, tmp_path):
    project = tmp_path / "project"
    shutil.copytree(Path(__file__).parents[1] / "existing/samples/pytest", project)
    (project / "glue.py").write_text(
        "from packing import _native\ndef where(): return _native.__file__.encode()"
    )
    with lab.lease("s390x") as device:
        lib = device.load(crossrig.build(project / "glue.py", target="s390x"))
        assert lib.call("where").tobytes().endswith(b"s390x-linux-gnu.so")


@slow
def test_the_gguf_example_finds_the_fault_in_q4_k_and_knows_it(cli, tmp_path):
    flags = (
        "--device=s390x",
        '--dialect=dtypes=["Q4_K", "float32"]',
        "--case=*little*Q4_K/ranks/*",
        f"--json={tmp_path}/r.json",
    )
    done = cli("check", "-n1", *flags, f"--findings={tmp_path}/found", cwd=EXAMPLES / "gguf")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "scales-not-swapped" in done.stdout
    assert json.loads((tmp_path / "r.json").read_text())["known_failures"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["gguf", "safetensors"])
def test_an_example_passes_with_its_known_failures(tmp_path, name):
    command = [sys.executable, "-m", "crossrig", "check", f"--findings={tmp_path}"]
    done = subprocess.run(command, cwd=EXAMPLES / name, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
