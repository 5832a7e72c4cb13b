"""Plugins, as an installed package and as a project's own files."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.subjects.support import EXAMPLES, check
from tests.support import free_port, sampled

EXAMPLE = EXAMPLES / "plugin"
SUBJECT = EXAMPLE / "activations.c"
(FORMAT,) = re.findall(
    r"^```python\n(import json\n.*?)^```",
    (EXAMPLES.parent / "docs/guides/plugins.md").read_text(),
    re.MULTILINE | re.DOTALL,
)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment in which the example is installed, and no other test sees it."""
    folder = tmp_path_factory.mktemp("site")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, EXAMPLE]
    subprocess.run(pip, check=True, capture_output=True)
    return {"PYTHONPATH": str(folder)}


def check_on_two_workers(cli, folder, *args, env):
    devices = "x86_64", "powerpc64"
    return check(cli, folder, "-n2", "--subject", SUBJECT, *args, devices=devices, env=env)


@pytest.mark.slow
def test_an_installed_plugins_op_and_suite_run_on_two_workers(cli, tmp_path, installed):
    done, report = check_on_two_workers(cli, tmp_path, env=installed)
    assert done.returncode == 0, done.stdout + done.stderr
    assert report["tested"] == {"gelu": ["float32"], "softmax": ["float32"]}
    assert report["plugins"] == ["crossrig_activations"]
    for device in report["devices"]:
        assert device["suites"]["softmax"]["passed"] == 72
        assert device["suites"]["broadcast"]["passed"] > 300


@pytest.mark.slow
def test_faults_in_its_op_and_suite_are_diagnosed_and_replay(cli, tmp_path, installed):
    flags = "--cflags=-DTANH_GELU -DNO_MAXIMUM", "--suite=broadcast", "--suite=softmax"
    done, report = check_on_two_workers(cli, tmp_path, *flags, env=installed)
    assert done.returncode == 1, done.stdout + done.stderr
    gelu, softmax = report["findings"]
    assert (gelu["cause"], gelu["functions"]) == ("tanh-gelu", ["gelu"])
    assert gelu["example"]["shrunk"]
    assert list(softmax["classes"]) == ["past exp's range"]
    for finding in (gelu, softmax):
        replay = "replay", finding["replay"], "--device=x86_64"
        assert cli(*replay, cwd=tmp_path, env=installed).returncode == 1
        assert cli(*replay, "--cflags=-O1", cwd=tmp_path, env=installed).returncode == 0
    without = cli("replay", gelu["replay"], cwd=tmp_path)
    assert without.returncode == 2
    assert "cannot load the plugin crossrig_activations" in without.stderr


@pytest.mark.slow
def test_a_worker_that_lacks_an_installed_plugin_makes_the_run_incomplete(cli, tmp_path, installed):
    address = f"127.0.0.1:{free_port()}"
    server = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
    argv = ["check", "--device=x86_64", "--suite=softmax", "--subject", SUBJECT]
    with subprocess.Popen(server, stdout=subprocess.PIPE, text=True, cwd=tmp_path) as worker:
        try:
            assert any("Accept" in line for line in worker.stdout)
            done = cli(*argv, f"--tx=socket={address}", cwd=tmp_path, env=installed)
        finally:
            worker.kill()
    assert done.returncode == 3, done.stdout + done.stderr
    assert "Every worker needs the run's plugins" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("way", ["conftest", "settings"])
def test_a_projects_own_plugin_reaches_workers_and_replay(cli, tmp_path, way):
    name = "conftest.py" if way == "conftest" else "mine.py"
    shutil.copy(EXAMPLE / "crossrig_activations.py", tmp_path / name)
    if way == "settings":
        (tmp_path / "pyproject.toml").write_text('[tool.crossrig]\nplugin = "mine.py"\n')
    worker = f"--tx=popen//chdir={tmp_path / 'elsewhere'}"
    flags = "--cflags=-DTANH_GELU", "--suite=broadcast", "--subject", SUBJECT
    done, report = check(cli, tmp_path, worker, *flags)
    assert [each["cause"] for each in report["findings"]] == ["tanh-gelu"], done.stdout
    assert cli("replay", tmp_path / report["findings"][0]["replay"]).returncode == 1


def test_a_conftests_causes_serve_assert_matches(pytester):
    pytester.makeconftest((EXAMPLE / "crossrig_activations.py").read_text())
    pytester.makepyfile(
        """
        import crossrig, numpy as np
        from conftest import gelu

        def test_it():
            x = np.linspace(-3, 3, 50)
            near = 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
            crossrig.assert_matches(near, gelu, inputs=(x,), rtol=1e-6)
        """
    )
    pytester.runpytest_subprocess().stdout.fnmatch_lines(["*gelu is the tanh approximation*"])


@pytest.mark.slow
def test_the_params_format_in_the_docs_is_read_written_and_checked(cli, tmp_path):
    (tmp_path / "conftest.py").write_text(FORMAT)
    (tmp_path / "w.lists").write_text("LISTS" + json.dumps({"w": [[1.5, 2], [3, 4]], "b": [7]}))
    for command in ("convert w.lists w.npz", "convert w.npz again.lists", "diff w.npz again.lists"):
        done = cli("params", *command.split(), cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    done, report = check(cli, tmp_path, "--suite=params", "--params=w.lists")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "transcoded on the host from lists to tvm" in report["devices"][0]["notes"][0]


HOOK = "import crossrig, numpy\n@crossrig.hookimpl\n"


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("x = 1\n1 / 0", "ZeroDivisionError: division by zero ({path}, line 2)"),
        ("x = 1", "has no hook"),
        ("def crossrig_suites(): return []", "needs @crossrig.hookimpl"),
        (HOOK + "def crossrig_suite(): return []", "Did you mean 'crossrig_suites'?"),
        (HOOK + "def crossrig_suites(job): return []", "{{'job'}}"),
        (HOOK + "def crossrig_suites(): pass", "gave no list"),
        (HOOK + "def crossrig_suites(): return [3]", "gave 3, not a named Suite"),
        (
            HOOK + "def crossrig_operators(): return [crossrig.Operator('add', numpy.add)]",
            "both have",
        ),
        (
            HOOK + "def crossrig_operators(): return [crossrig.Operator('f', abs, arity=4)]",
            "an arity of 1, 2 or 3",
        ),
    ],
)
def test_a_bad_plugin_is_refused_with_the_cause(cli, tmp_path, source, said):
    path = tmp_path / "bad.py"
    path.write_text(source + os.linesep)
    done, _ = check(cli, tmp_path, "--plugin=bad.py", "--suite=broadcast")
    assert done.returncode == 2
    assert said.format(path=path) in done.stderr


@pytest.mark.slow
def test_a_reference_that_raises_is_not_blamed_on_the_subject(cli, tmp_path):
    hook = "def crossrig_operators(): return [crossrig.Operator('gelu', lambda x: 1 / 0, arity=1)]"
    (tmp_path / "conftest.py").write_text(HOOK + hook)
    done, report = check(cli, tmp_path, "--suite=broadcast", "--subject", SUBJECT)
    assert (done.returncode, report["failures"]) == (2, [])
    assert "the reference of gelu fails on float32" in report["error"]


SUITE = """
import crossrig, numpy as np
from crossrig import Case, Returns, Tolerance
x = np.zeros((1, 1), "f4")
good = Case("a", "softmax", (x,), Returns(x + 1))
class Mine(crossrig.Suite):
    name, exports = "mine", {exports}
    def parts(self, job): return ["first", "second"]
    def cases(self, job, part): return [good] if part == "first" else {cases}
@crossrig.hookimpl
def crossrig_suites(): return [Mine()]
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("exports", "cases", "said"),
    sampled(
        [
            ("'softmax'", "[good]", "needs a set as its exports"),
            ("{'softmx'}", "[good]", "among the suite's exports, not 'softmax'"),
            ("{'softmax'}", "[Case('b', 'softmx', (x,), Returns(x))]", "not 'softmx'"),
            ("{'softmax'}", "[]", "gave no case for its part 'second'"),
            ("{'softmax'}", "[good, good]", "an id of its own"),
            ("{'softmax'}", "[Case('b', 'softmax', x, Returns(x))]", "such as (x,)"),
            ("{'softmax'}", "[Case('b', 'softmax', (x,), x)]", "Returns(...) or Refuses(...)"),
            ("{'softmax'}", "[Case('b', 'softmax', (x,), Returns(x), np.float32)]", "needs text"),
            ("{'softmax'}", "[Returns(x, Tolerance(atol=np.inf))]", "infinite tolerance"),
            ("{'softmax'}", "[Returns(x, 1e-5)]", "needs a crossrig.Tolerance"),
        ],
        3,
    ),
)
def test_a_slip_in_a_suite_is_neither_a_pass_nor_the_subjects_fault(
    cli, tmp_path, exports, cases, said
):
    (tmp_path / "conftest.py").write_text(SUITE.format(exports=exports, cases=cases))
    done, _ = check(cli, tmp_path, "--suite=mine", "--subject", SUBJECT)
    assert done.returncode == 2
    assert said in done.stdout + done.stderr
