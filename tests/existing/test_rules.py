"""The rules of `crossrig test` that need no device."""

import hashlib
import resource
import subprocess
import sys

import numpy as np
import pytest

from crossrig.calls.programs import Command, Ended
from crossrig.core.errors import InputError
from crossrig.packing import debian, requirements
from crossrig.packing.sources import ProjectFiles
from crossrig.packing.undeclared import ProjectCode
from crossrig.suites.projects import comparing, evidence, session, tap
from crossrig.suites.projects.frameworks import unless_idle
from crossrig.suites.projects.kinds import KINDS, kinds_in, subfolder_to_build
from crossrig.suites.projects.make_rules import MakeRules
from crossrig.suites.projects.results import Result, excerpt
from crossrig_devices.images import apt
from crossrig_devices.targets import get_target
from tests.existing.support import written


@pytest.mark.parametrize(
    ("printed", "status", "how"),
    [
        ("1..0\n", 0, "skipped"),
        ("1..0\n", 1, "failed"),
        ("1..1\nnot ok 1 # TODO later\n", 0, "skipped"),
        ("1..1\nnot ok 1 # todos are counted\n", 0, "failed"),
        ("1..1\nnot ok 1 issue #4 # TODO\n", 0, "failed"),
        ("1..1\nnot ok 1 \\# TODO\n", 0, "failed"),
        ("1..1\nok 1\n1..1\n", 0, "crashed"),
    ],
)
def test_tap(printed, status, how):
    test = session.Test("t", Command(["t"]), tap.judge_program)
    assert test.judge(test, Ended(status, stdout=printed.encode()))[-1].how == how


@pytest.mark.parametrize(
    ("printed", "how"),
    [
        ("[doctest] test cases: 0 | 0 passed | 0 failed | 3 skipped", "skipped"),
        ("[doctest] test cases: 3 | 3 passed | 0 failed | 0 skipped", "passed"),
        ("No test cases matched 'x'\nNo tests ran", "skipped"),
        ("[----------] Global test environment set-up.\n[  PASSED  ] 1 test.", "skipped"),
        ("[----------] Global test environment set-up.\n[ RUN      ] A.B", "passed"),
    ],
)
def test_a_framework_that_ran_nothing_has_skipped(printed, how):
    assert unless_idle(Result("t", "passed", output=printed)).how == how


@pytest.mark.parametrize("place", [0, 40, 199])
def test_cutting_keeps_the_failing_line(place):
    lines = [f"frame {number} decoded without error, 0 failed {'.' * 90}" for number in range(200)]
    lines[place] = "check failed: crc 0x11 != 0x22"
    shown = excerpt("\n".join(lines)).split("\n")
    assert lines[place] in shown
    assert lines[-1] in shown
    assert len(shown) < 35


@pytest.mark.parametrize(
    ("own", "other", "agree"),
    [
        ("x=0.30000001 -nan", "x=0.3 nan", True),
        ("x=0.3001", "x=0.3", False),
        ("1000000001", "1000000002", False),
        ("1234567e10", "1234568e10", False),  # A hash
        ("v1.0000001.2", "v1.0000002.2", False),
        ("a\n", "a", False),
    ],
)
def test_only_floats_have_a_tolerance(own, other, agree):
    assert (not comparing.of_bytes(own.encode(), other.encode(), "other", None)[0]) == agree


def test_params_files_are_compared_by_their_values(tmp_path):
    values = np.linspace(1, 2, 8, dtype="<f4")
    arrays = {"near": (values + 1e-6).astype(">f4"), "far": values + 0.01, "expected": values}
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    expected = tmp_path / "expected.npy"
    assert not comparing.of_files(tmp_path / "near.npy", expected, "other", None)[0]
    assert "8 of 8" in comparing.of_files(tmp_path / "far.npy", expected, "other", None)[1]


def test_outside_a_repository_ignored_files_serve_only_the_build(tmp_path):
    files = {"a/.gitignore": "*.key\n!public.key\n", ".env": "", "docs/x": "", "a/docs/x": ""}
    folder = written(tmp_path, files | {"a/my.key": "", "a/public.key": "", "b.key": ""})
    sources = ProjectFiles(folder, excluded=["/docs"])
    kept = {
        str(p.relative_to(folder)) for p in sources.regular_files() if sources.files[p] == "build"
    }
    assert kept == {".env", "a/my.key", "docs/x"}


def test_a_python_projects_test_requirements(tmp_path):
    document = {
        "project": {"name": "me", "optional-dependencies": {"test": ["me[io]"], "io": ["six"]}},
        "dependency-groups": {"tests": [{"include-group": "base"}], "base": ["pytest>=8"]},
        "tool": {"pytest": {"strict": True}},
    }
    assert requirements.for_tests(tmp_path, document) == ["six", "pytest>=8"]
    assert requirements.of_pytest(document) == "pytest>=9"


def test_tox_gives_the_test_requirements_that_every_environment_has(tmp_path):
    tox = "[testenv]\ndeps =\n  six>=1\n  lint: ruff\n  -r more.txt\n"
    assert requirements.for_tests(written(tmp_path, {"tox.ini": tox}), {}) == ["six>=1"]


def test_what_tests_use_is_taken_only_from_what_the_project_names(tmp_path):
    files = {
        "pytest.ini": "[pytest]\naddopts = --cov=me\n",
        "me/__init__.py": "def pack():\n    import lz4.frame, requests, torch\n",
        "mock.py": "",
        "docs/conf.py": "import sphinx\n",
        "tests/test_a.py": "import mock, stranger, tkinter\nfrom yaml import load\n"
        "try:\n    import torch\nexcept ImportError: pass\n"
        "def test_a(benchmark):\n    import numpy as np\n",
    }
    folder = written(tmp_path, files)
    code = ProjectCode.read(folder, folder.rglob("*.*"))
    extras = {"formats": ["PyYAML>=6", "lz4", "unused"], "learning": ["torch"]}
    taken = code.packages(extras, ["sphinx", "requests"])
    assert taken == ["requests", "PyYAML>=6", "lz4", "numpy"]
    assert code.plugins() == ["pytest-benchmark", "pytest-cov"]
    assert code.debian_packages() == ["python3-tk"]


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        ({"CMakeLists.txt": "add_library(a)", "Makefile": "test: a\n"}, "make"),
        ({"CMakeLists.txt": "enable_testing()", "Makefile": "test: a\n"}, "cmake"),
        ({"meson.build": "", "pyproject.toml": "mesonpy", "test_a.py": ""}, "pytest"),
        ({"a_test.go": ""}, "go"),
    ],
)
def test_the_kind_that_has_the_tests_is_taken(tmp_path, files, kind):
    assert kinds_in(written(tmp_path, files))[0] == kind


def test_a_missing_part_of_autotools_is_named_unless_it_is_installed(monkeypatch):
    said, target = "error: Libtool library used but 'LIBTOOL' is undefined", get_target("s390x")
    monkeypatch.setattr(debian, "is_installed", lambda _: False)
    assert debian.advice_for(said, target).endswith("apt-get install libtool")
    monkeypatch.setattr(debian, "is_installed", lambda _: True)
    assert not debian.advice_for(said, target)


def test_a_missing_library_names_its_package_and_a_target_that_has_it():
    advice = debian.advice_for("a.c:1:10: fatal error: zlib.h: No such", get_target("powerpc"))
    assert "--with zlib1g-dev" in advice
    assert "s390x" in advice
    assert "s390x" in KINDS["cmake"].default_targets(with_packages=True)


def test_ubuntu_has_other_cpus_on_its_ports_mirror(monkeypatch):
    index = {"Origin": "Ubuntu", "Repo-URI": "http://mirror/", "Architecture": "amd64"}
    index |= {"Release": "noble", "Component": "main", "Sourcesentry": ""}
    monkeypatch.setattr(apt, "_indexes", lambda: [index])
    monkeypatch.setattr(apt, "_keyrings", lambda _: ())
    assert [mirror.uri for mirror in apt.system_mirrors("i386")] == ["http://mirror/"]
    assert "ubuntu-ports" in apt.system_mirrors("s390x")[0].uri
    index["Architecture"] = "arm64"  # Later releases have it beside x86.
    assert "ubuntu-ports" in apt.system_mirrors("s390x")[0].uri
    index["Repo-URI"] = "http://mirror/ubuntu-ports/"
    assert [mirror.uri for mirror in apt.system_mirrors("s390x")] == [index["Repo-URI"]]


@pytest.mark.slow
def test_an_init_that_cannot_write_leaves_the_file_as_it_was(tmp_path):
    folder = written(tmp_path, {"go.mod": "", "pyproject.toml": "#" * 4090})
    done = subprocess.run(
        [sys.executable, "-B", "-m", "crossrig", "init", folder],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        capture_output=True,
        text=True,
    )
    assert "It is as it was" in done.stderr
    assert {path.name: path.stat().st_size for path in folder.iterdir()} == {
        "go.mod": 0,
        "pyproject.toml": 4090,
    }


@pytest.mark.parametrize(
    ("printed", "how"),
    [
        ("FATAL: ThreadSanitizer: unsupported VMA range", "unstarted"),
        (
            "ThreadSanitizer failed to allocate 0x7e0000 (8257536) bytes at address 9000",
            "unstarted",
        ),
        ("WARNING: ThreadSanitizer: data race", "no-start"),
    ],
)
def test_a_sanitizer_that_the_emulator_cannot_start_is_a_gap(printed, how):
    started, result = evidence.Started.read(b"T t\n"), Result("t/start", "no-start", "", printed)
    assert evidence.weighed(result, started, get_target("s390x"), True).how == how


@pytest.mark.parametrize(
    ("makefile", "goals"),
    [
        ("check:\n\t./a\ntest:\n\t./b\n", ["check", "test"]),
        ("check: test\ntest:\n\t./b\n", ["check"]),
        ("check:\n\t./a\ntest: all check\n\t@echo done\nall:\n", ["check"]),
        ("check:\n\t./a\ntest:\n\t$(MAKE) check\n", ["check"]),
        ("check: quick\nquick: tests\ntests:\n\t./a\n", ["check"]),
        ("check:\n\t./a\ntest: check more\nmore:\n\t./b\n", ["check", "test"]),
        ("check:\n\t./a $(N)\ntest: N = 9\ntest: check\n", ["check", "test"]),
        ("check:\n\t./a $(N)\ntest:\n\t$(MAKE) check N=9\n", ["check", "test"]),
        ("check:\n\t./a\ntest:\n\techo 1 | ./b\n", ["check", "test"]),
        ("check:\n\t./a\ntest-unit:\n\t./b\ntest-arm:\n\t./c\n", ["check", "test-unit"]),
        (".PHONY: check\ntest:\n\t./b\n", ["test"]),
    ],
)
def test_every_test_target_runs_unless_it_only_repeats_another(tmp_path, makefile, goals):
    assert rules_of(tmp_path, makefile).test_goals() == goals


@pytest.mark.parametrize(
    ("rule", "has_other_tests"),
    [
        ("test-more: wire\n\t@./wire", True),
        ("test-more: wire\n\t./$(WIRE)", True),
        ("test-more: more.c\n\tcc $< -o $@ && ./$@", True),
        ("test-more:\n\tsh tests/more.sh", True),
        ("test-more: test_a\n\t./test_a", True),
        ("test-more: unit\n\tvalgrind ./unit", False),
        ("test-more: unit\n\t./unit --verbose", False),
        ("test-more: tool\n\t./tool --version", False),
        ("test-more:\n\t$(MAKE) check CC=clang", False),
        ("all: test-more\ntest-more: wire\n\t./wire", False),
        ("test-bench: speed\n\t./speed", False),
    ],
)
def test_a_further_target_counts_if_it_starts_other_tests(tmp_path, rule, has_other_tests):
    rules = rules_of(tmp_path, f"all: tool test_a\ncheck: unit\n\t./unit\n{rule}\n")
    assert rules.goals_with_other_tests(["check"]) == ["test-more"] * has_other_tests


def rules_of(tmp_path, makefile):
    folder = written(tmp_path, {"Makefile": makefile})
    argv = ["env", "LC_ALL=C", "make", "-pqr", ".none"]
    return MakeRules(subprocess.run(argv, cwd=folder, capture_output=True, text=True).stdout)


def test_examples_are_not_taken_for_tests_and_a_script_of_tests_is_named(tmp_path):
    folder = written(tmp_path, {"examples/Makefile": "", "tools/unit.sh": "#!/bin/sh\n"})
    assert subfolder_to_build(folder) == ("", "")
    with pytest.raises(InputError, match=r"--command \./tools/unit\.sh"):
        kinds_in(folder)


def test_apt_on_a_github_runner_of_ubuntu_leads_to_the_ports_mirror(tmp_path, monkeypatch):
    """Such a runner names a list of mirrors, which have only x86."""
    for suite in ("noble", "noble-security"):
        release = tmp_path / "archive/dists" / suite
        (release / "main/binary-amd64").mkdir(parents=True)
        packages = b"Package: a\nVersion: 1\nArchitecture: amd64\n"
        (release / "main/binary-amd64/Packages").write_bytes(packages)
        entry = f"{hashlib.sha256(packages).hexdigest()} {len(packages)} main/binary-amd64/Packages"
        (release / "Release").write_text(
            f"Origin: Ubuntu\nSuite: {suite}\nCodename: noble\nArchitectures: amd64 s390x\n"
            f"Components: main\nSHA256:\n {entry}\n"
        )
    (tmp_path / "mirrors.txt").write_text(f"file:{tmp_path}/archive\tpriority:1\n")
    uri = f"mirror+file:{tmp_path}/mirrors.txt"
    entries = [f"deb [trusted=yes] {uri} {suite} main" for suite in ("noble", "noble-security")]
    apt.PrivateApt(tmp_path / "apt", entries, "amd64").update()
    # apt reads its own folder of settings after this file, and that must not undo them.
    with (tmp_path / "apt/apt.conf").open("a") as settings:
        settings.write(f'Dir::Etc::Parts "{tmp_path}/apt/empty";\n')
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt/apt.conf"))
    assert {mirror.uri.rstrip("/") for mirror in apt.system_mirrors("amd64")} == {uri}
    assert [mirror.entry("deb") for mirror in apt.system_mirrors("s390x")] == [
        "deb http://ports.ubuntu.com/ubuntu-ports/ noble main",
        "deb http://ports.ubuntu.com/ubuntu-ports/ noble-security main",
    ]
