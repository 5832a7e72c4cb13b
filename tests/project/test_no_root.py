"""`crossrig setup`, for a user with no root, no qemu and no cross compiler."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from crossrig.toolchain import fetching
from crossrig_devices.images.apt import system_mirrors
from crossrig_devices.targets import get_target
from crossrig_devices.transports.folders import remove_tree

ROOT = Path(__file__).parents[2]
NOBODY = 65534
_HIDDEN = re.compile(r"qemu-.*|(?!x86_64-)\w+-linux-gnu.*|clang.*|zig|cmake|ctest|ninja|meson|sudo")

pytestmark = pytest.mark.slow


def bare_path(folder):
    """A PATH with this machine's own programs, but none of those that `setup` fetches."""
    folder.mkdir()
    for program in Path("/usr/bin").iterdir():
        if not _HIDDEN.fullmatch(program.name):
            (folder / program.name).symlink_to(program)
    return str(folder)


def test_a_run_names_all_that_it_lacks_and_the_one_command(cli, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['ziglang'] = None")
    env = {"PATH": bare_path(tmp_path / "bin"), "PYTHONPATH": str(tmp_path)}
    env["CROSSRIG_CACHE_DIR"] = str(tmp_path / "cache")
    done = cli("check", "--suite=platform", "--device=powerpc", "--device=s390x", env=env)
    assert done.returncode == 3, done.stdout + done.stderr
    assert (
        "this machine lacks qemu for powerpc, qemu for s390x, a C compiler for powerpc, a C "
        "compiler for s390x. To fetch them with no root, run: "
        "crossrig setup --device powerpc --device s390x"
    ) in done.stdout


def test_setup_fetches_nothing_that_is_there_and_says_what_it_cannot_fetch(cli, tmp_path):
    env = {"CROSSRIG_CACHE_DIR": str(tmp_path / "cache")}
    done = cli("setup", "--device=powerpc", "--minimal", env=env)
    assert (done.returncode, "missing" in done.stdout) == (0, False), done.stdout + done.stderr
    env["PATH"] = bare_path(tmp_path / "bin")
    (tmp_path / "bin/apt-get").unlink()
    done = cli("setup", "--device=powerpc", "--minimal", env=env)
    assert (done.returncode, "cannot fetch qemu for powerpc" in done.stderr) == (3, True)

    (tmp_path / "home/tools").mkdir(parents=True)
    (tmp_path / "home/tools/mine").touch()
    done = cli("setup", env={"CROSSRIG_CACHE_DIR": str(tmp_path / "home")})
    assert "is not crossrig's" in done.stderr
    assert [path.name for path in (tmp_path / "home/tools").iterdir()] == ["mine"]


class User:
    """Under root it is `nobody`. The system's cross toolchains are hidden from it by mounts."""

    def __init__(self, home):
        self.home = home
        inherited = {k: v for k, v in os.environ.items() if re.match("(?i)PIP_|.*_PROXY|SSL_", k)}
        self._env = {**inherited, "HOME": str(home), "PATH": bare_path(home / "bin")}
        foreign = [path for path in Path("/usr").glob("*-linux-*") if "x86_64" not in path.name]
        hidden = " ".join(map(str, [*foreign, *Path("/usr").glob("lib*/gcc-cross")]))
        hide = f'for each in {hidden}; do mount -t tmpfs none $each || exit; done; exec "$@"'
        if os.geteuid() == 0:
            become = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
            limit = ["prlimit", "--nproc=500"]
            self._prefix = [*limit, "unshare", "--mount", "sh", "-c", hide, "sh", *become]
        else:
            become = ["unshare", f"--map-user={NOBODY}", f"--map-group={NOBODY}"]
            self._prefix = ["unshare", "-rm", "sh", "-c", hide, "sh", *become]

    def take_over_its_home(self):
        if os.geteuid() == 0:
            subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", self.home], check=True)

    def run(self, *argv, status=0, cwd="."):
        done = subprocess.run(
            [*self._prefix, *argv],
            cwd=self.home / cwd,
            env=self._env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout


@pytest.fixture
def user():
    home = Path(tempfile.mkdtemp(prefix="crossrig-no-root-"))  # pytest's folder is private.
    yield User(home)
    remove_tree(home)


@pytest.mark.exhaustive
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_from_an_install_to_a_big_endian_check_and_test(user, source):
    """The git URL gives what is committed."""
    home = user.home
    if source == "wheel":
        argv = [sys.executable, "-m", "build", "--wheel", "--outdir", home, ROOT]
        subprocess.run(argv, check=True, capture_output=True)
        url = next(home.glob("*.whl")).as_uri()
    else:
        # Not a clone: pip's partial clone of a shallow repository makes git start itself for ever.
        (home / "git").mkdir()
        commit = "git -c user.name=a -c user.email=a@localhost commit -qm all"
        script = f'git -C "$0" archive HEAD | tar -x && git init -q && git add -Af && {commit}'
        subprocess.run(["sh", "-c", script, ROOT], cwd=home / "git", check=True)
        url = f"git+file://localhost{home}/git"
    shutil.copytree(ROOT / "tests/existing/samples/cmake", home / "project")
    (home / "twice.cc").write_text(
        '#include <vector>\nextern "C" unsigned twice(unsigned x) { '
        "return std::vector<unsigned>(2, x).size() * x; }"
    )
    (home / "t.c").write_text('int main(void) { return *(const short *)"\\0\\1" != 1; }')
    user.take_over_its_home()
    assert user.run("id", "-u") == f"{NOBODY}\n"
    user.run("python3", "-m", "venv", "venv")
    user.run("venv/bin/pip", "install", "--no-compile", f"crossrig @ {url}")
    crossrig, device = home / "venv/bin/crossrig", "--device=powerpc"

    lacking = user.run(crossrig, "test", device, status=3, cwd="project")
    assert "lacks qemu for powerpc, a C compiler for powerpc, cmake. To fetch" in lacking
    assert "downloading" in user.run(crossrig, "setup", device)
    assert "missing" not in user.run(crossrig, "setup", device)

    assert "PASS" in user.run(crossrig, "check", device)
    function = "--subject=twice.cc", "--function=twice(x)", "--device=x86_64"
    assert "PASS" in user.run(crossrig, "check", device, *function, "--link=dynamic")
    assert "PASS: 1 passed" in user.run(crossrig, "test", device, "--program=t.c", "--exclude=*/")
    tested = user.run(crossrig, "test", device, "--device=x86_64", status=1, cwd="project")
    assert "fails on powerpc: all big-endian" in tested
    assert user.run(home / ".cache/crossrig/tools/bin/meson", "--version")


@pytest.mark.exhaustive
@pytest.mark.parametrize("suite", ["trixie", "testing"], ids=["the old name links", "it is gone"])
def test_qemu_is_fetched_from_a_release_that_has_renamed_its_package(tmp_path, monkeypatch, suite):
    mirror = next(each for each in system_mirrors() if "security" not in each.uri)
    monkeypatch.setattr(fetching, "system_mirrors", lambda: [replace(mirror, suite=suite)])
    (tmp_path / "tools/bin").mkdir(parents=True)
    fetcher = fetching.Fetcher(tmp_path / "tools", tmp_path, print)
    fetcher.fetch(fetching.emulator(get_target("s390x")))
    said = subprocess.check_output([tmp_path / "tools/bin/qemu-s390x", "--version"], text=True)
    assert int(said.split()[2].partition(".")[0]) >= 10
