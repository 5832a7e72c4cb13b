import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile

import pytest

from crossrig_devices.images import apt, from_sources, layout, store
from crossrig_devices.images.image import Image, python_command
from crossrig_devices.images.tools import ImageError
from crossrig_devices.targets import TARGETS
from crossrig_devices.transports.qemu import find_emulator
from tests.remote.rigs import processes
from tests.support import wait_until

REPORT = """
import hashlib, json, platform, ssl, sys, zlib
ssl.create_default_context()
files = {line.split(None, 5)[5].strip() for line in open("/proc/self/maps") if " /" in line}
print(json.dumps([platform.machine(), sys.byteorder, hashlib.sha256(b"abc").hexdigest()[:8],
                  sorted(files), sys.path]))
"""

# As a lab of several devices does.
BUILD_IN_A_THREAD = """
import signal, threading
from crossrig_devices.images.store import ensure_image
from crossrig_devices.targets import TARGETS
signal.signal(signal.SIGINT, lambda *_: None)
threading.Thread(target=ensure_image, args=[TARGETS["armv7"]]).start()
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSRIG_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/images/v1"


def small_image(root):
    (root / "bin").mkdir(parents=True)
    (root / "bin/python3").write_text("stand-in")
    image = Image(root, TARGETS["mips"], "3.11", "grpclib", layout.digest_of(root))
    image.write_manifest()
    return image


def path_with_only(folder, *tools):
    folder.mkdir()
    for tool in tools:
        (folder / tool).symlink_to(shutil.which(tool))
    return str(folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "machine", "stack"),
    [
        # This image is cross-built from source, which takes minutes.
        pytest.param("powerpc64", "ppc64", "grpclib", marks=pytest.mark.exhaustive),
        ("aarch64", "aarch64", "grpcio"),
    ],
)
def test_an_exported_image_runs_anywhere_on_its_own_files(cli, tmp_path, name, machine, stack):
    target, archive = TARGETS[name], tmp_path / "image.tar.gz"
    store.export_image(target, archive)
    elsewhere = {
        "CROSSRIG_CACHE_DIR": str(tmp_path / "another host"),
        "PATH": path_with_only(tmp_path / "no-apt"),
    }
    assert cli("image", "import", archive, env=elsewhere).returncode == 0
    assert stack in cli("image", "build", name, env=elsewhere).stdout
    root = tmp_path / "another host/images/v1" / name
    command = [find_emulator(target), *python_command(root), "-c", REPORT]
    found, order, digest, files, path = json.loads(subprocess.check_output(command, env={}))
    assert (found, order, digest) == (machine, target.byteorder, "ba7816bf")
    code = [file for file in files if ".so" in file and "gconv" not in file]
    assert any(file.endswith("libc.so.6") for file in code)
    assert all(name.startswith(str(root)) for name in code + path)


def test_a_host_without_apt_is_told_how_to_get_an_image(cli, cache, tmp_path):
    done = cli("image", "build", "aarch64", env={"PATH": path_with_only(tmp_path / "bin")})
    assert done.returncode == 3
    assert "crossrig image import" in done.stderr
    assert [path.name for path in cache.iterdir() if path.suffix != ".lock"] == []


def test_missing_tools_are_named_with_their_install_command(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", path_with_only(tmp_path / "bin", "gcc", "perl", "dpkg-source"))
    remedy = "sudo apt-get install gcc-powerpc-linux-gnu libc6-dev-powerpc-cross make"
    with pytest.raises(ImageError, match=f"powerpc-linux-gnu-gcc, make. Run: {remedy}$"):
        from_sources.cross_build(TARGETS["powerpc"], tmp_path, print)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_build_that_is_cut_short_leaves_no_process_and_no_image(cli, cache, tmp_path, number):
    apt_get = tmp_path / "bin/apt-get"
    apt_get.parent.mkdir()
    apt_get.write_text(f"#!/bin/sh\nsh -c 'sleep 600; : {apt_get}' &\nwait\n")
    apt_get.chmod(0o755)
    env = {"PATH": f"{apt_get.parent}:{os.environ['PATH']}"}

    def tools():
        return [pid for pid, arguments in processes() if str(apt_get) in arguments]

    def guards():
        return [a for _, a in processes() for pid in tools() if a.endswith(f"KILL -- -{pid}")]

    with subprocess.Popen(
        [sys.executable, "-c", BUILD_IN_A_THREAD], env=os.environ | env, process_group=0
    ) as build:
        wait_until(lambda: len(tools()) == 2 and len(guards()) == 2)
        os.killpg(build.pid, number)
    wait_until(lambda: not tools())
    assert store.cached_image(TARGETS["armv7"]) is None
    apt_get.write_text("#!/bin/sh\necho 'E: no network'; exit 100\n")
    assert "E: no network" in cli("image", "build", "armv7", env=env).stderr
    assert [path.name for path in cache.iterdir() if path.suffix != ".lock"] == []


def test_only_the_distributions_own_mirrors_are_used(tmp_path, monkeypatch):
    release = apt.platform.freedesktop_os_release()["VERSION_CODENAME"]
    parts, lists = tmp_path / "parts", tmp_path / "lists"
    parts.mkdir()
    lists.mkdir()
    (tmp_path / "sources.list").write_text(
        "# A comment\n"
        "deb [signed-by=/vendor.gpg] http://vendor.invalid/apt tools main\n"
        f"deb [arch=amd64 signed-by=/one.gpg] http://one.invalid/debian {release} main contrib\n"
    )
    (parts / "more.sources").write_text(
        "# Signed-By: /old.gpg\n\nTypes: deb\nURIs: http://two.invalid/\n"
        f"Suites: {release}-backports\nComponents: main\n\n"
        f"Types: deb\nURIs: http://three.invalid/\nSuites: {release}-security\n"
        "Components: main\nSigned-By: /three.gpg\n"
    )
    (tmp_path / "apt.conf").write_text(
        f'Dir::Etc::SourceList "{tmp_path}/sources.list"; Dir::Etc::SourceParts "{parts}";'
        f'Dir::State::Lists "{lists}"; Dir::Cache "{tmp_path}";\n'
    )
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    assert [mirror.entry("deb-src") for mirror in apt.system_mirrors()] == [
        f"deb-src [signed-by=/one.gpg] http://one.invalid/debian/ {release} main",
        f"deb-src [signed-by=/three.gpg] http://three.invalid/ {release}-security main",
    ]


def entry(name, **attributes):
    info = tarfile.TarInfo(name)
    for key, value in attributes.items():
        setattr(info, key, value)
    return info


@pytest.mark.parametrize(
    ("extra", "complaint"),
    [
        (entry("../../../../escaped"), "not a plain file inside"),
        (entry("link", type=tarfile.SYMTYPE, linkname=".."), "not a plain file inside"),
        (entry("bin/python3"), "do not match its digest"),
        (entry("image.json"), "no usable image.json"),
        (None, "cannot import"),
    ],
)
def test_a_bad_archive_is_refused_and_the_cached_image_stays(
    cli, cache, tmp_path, extra, complaint
):
    good = small_image(cache / "mips")
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(good.root, ".")
        if extra:
            archive.addfile(extra)
    (tmp_path / "bad").write_bytes(packed.getvalue() if extra else packed.getvalue()[:60])
    done = cli("image", "import", tmp_path / "bad")
    assert done.returncode == 2
    assert complaint in done.stderr
    assert store.cached_image(good.target) == good
    assert layout.digest_of(good.root) == good.digest
    assert not list(tmp_path.rglob("escaped"))


def test_an_image_that_lost_a_file_is_built_again(cache, monkeypatch, capsys):
    image = small_image(cache / "mips")
    assert store.ensure_image(image.target) == image
    (image.root / "bin/python3").unlink()
    assert store.cached_image(image.target) is None
    monkeypatch.setattr(store.from_packages, "extract", lambda *_: "parts")
    monkeypatch.setattr(layout, "lay_out", lambda parts, target, root: small_image(root))
    assert (store.ensure_image(image.target).root / "bin/python3").exists()
    assert "lost or changed" in capsys.readouterr().err
