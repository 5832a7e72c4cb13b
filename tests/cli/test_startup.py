"""A run starts once: what slows every start, or defeats the early forks, is caught here."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

WATCHED = """
import sys
from crossrig import cli
from crossrig_rpc.launch import warm_parent

forks, fork = [], warm_parent.fork_parent
warm_parent.fork_parent = lambda later: forks.append("numpy" in sys.modules) or fork(later)
status = cli.main()
heavy = {"pytest", "xdist", "elftools", "jinja2", "clang", "onnx", "http.client", "tomlkit"}
print(status, forks, sorted(heavy & sys.modules.keys()))
"""


@pytest.mark.parametrize(
    "words", [["check", "--subject=one.c", "--function=one(x)"], ["test", "--program=main.c"]]
)
def test_agents_start_before_numpy_loads_and_a_built_run_loads_nothing_heavy(tmp_path, words):
    (tmp_path / "one.c").write_text("int one(int x) { return x; }\n")
    (tmp_path / "main.c").write_text("int main(void) { return 0; }\n")
    argv = [sys.executable, "-c", WATCHED, *words, "--device=x86_64,powerpc", "-n2"]
    for _ in range(2):
        said = subprocess.check_output(argv, cwd=tmp_path, text=True)
    assert said.splitlines()[-1] == "0 [False, True] []"
