"""Cross-builds Python, OpenSSL and zlib from the distribution's sources."""

import os
import shutil
from pathlib import Path

from crossrig_devices.images.apt import ELSEWHERE, PrivateApt, system_mirrors
from crossrig_devices.images.layout import ImageParts
from crossrig_devices.images.tools import ImageError, Progress, host_pythons, require, run
from crossrig_devices.targets import Target

# The agent mostly waits and copies, so a quicker build is worth more than -O2.
_CFLAGS = "-O1 -pipe"

# What TLS 1.2 and 1.3 with RSA or elliptic-curve certificates can do without.
_OPENSSL_LEFT_OUT = (
    "afalgeng", "aria", "asm", "async", "bf", "camellia", "cast", "cmac", "cmp", "cms", "comp",
    "ct", "des", "dgram", "dsa", "dso", "dtls", "ec2m", "engine", "gost", "idea", "legacy", "md4",
    "mdc2", "module", "ocb", "ocsp", "rc2", "rc4", "rfc3779", "rmd160", "seed", "shared",
    "siphash", "siv", "sm2", "sm3", "sm4", "srp", "srtp", "tests", "ts", "ui-console", "whirlpool",
)  # fmt: skip

# Linked into the executable, where this version of Python has them.
_MODULES = {
    "_asyncio", "_bisect", "_blake2", "_contextvars", "_csv", "_datetime", "_hashlib", "_heapq",
    "_json", "_opcode", "_pickle", "_posixsubprocess", "_queue", "_random", "_socket", "_ssl",
    "_struct", "_typing", "array", "binascii", "fcntl", "grp", "math", "mmap", "resource",
    "select", "termios", "unicodedata", "zlib",
}  # fmt: skip


def cross_build(target: Target, work: Path, progress: Progress) -> ImageParts:
    triple = target.gnu_triple
    require(
        {
            f"{triple}-gcc": f"gcc-{triple.replace('_', '-')} libc6-dev-{target.debian}-cross",
            "gcc": "gcc",
            "make": "make",
            "perl": "perl",
            "dpkg-source": "dpkg-dev",
        }
    )
    library_dirs = [_library_dir(target, name) for name in ("libc.so", "libgcc_s.so.1")]
    progress("the mirrors have no packages for it, so cross-building, which takes a few minutes")
    apt = PrivateApt(work / "apt-src", [mirror.entry("deb-src") for mirror in system_mirrors()])
    apt.update()
    version, build_python = _buildable_python(apt)
    sources = {name: apt.source(name, progress) for name in ("zlib", "openssl", f"python{version}")}
    zlib, openssl, python = sources.values()
    prefix = work / "prefix"
    progress("building zlib (1 of 3)")
    _build_zlib(zlib, target, prefix)
    progress("building OpenSSL (2 of 3)")
    _build_openssl(openssl, target, prefix)
    progress(f"building Python {version} (3 of 3)")
    _build_python(python, target, prefix, build_python)
    licences = {name: tree / "debian/copyright" for name, tree in sources.items()}
    for package in (f"libc6-{target.debian}-cross", f"libgcc-s1-{target.debian}-cross"):
        licences[package] = Path("/usr/share/doc", package, "copyright")
    return ImageParts(
        version,
        python / "python",
        stdlib=python / "Lib",
        packages=list(python.glob("build/lib.*/_sysconfigdata*.py")),
        library_dirs=library_dirs,
        licences={name: path for name, path in licences.items() if path.is_file()},
    )


def _library_dir(target: Target, name: str) -> Path:
    path = Path(run([f"{target.gnu_triple}-gcc", f"-print-file-name={name}"]).strip())
    if not path.is_absolute():
        raise ImageError(
            f"{target.gnu_triple}-gcc has no {name}. "
            f"Run: sudo apt-get install libc6-dev-{target.debian}-cross"
        )
    return path.parent.resolve()


def _buildable_python(apt: PrivateApt) -> tuple[str, str]:
    """A cross-build runs a Python of the same minor version on the host."""
    pythons = host_pythons()
    for version, executable in pythons.items():
        if apt.source_versions(f"python{version}"):
            return version, executable
    offered = (f"python3.{minor}" for minor in range(11, 20))
    if package := next(filter(apt.source_versions, offered), None):
        remedy = f"They have it for another. Run: sudo apt-get install {package}"
    else:
        remedy = (
            "On Ubuntu 22.04, run `sudo add-apt-repository universe` and "
            f"`sudo apt-get install python3.11`. Or make the image elsewhere. {ELSEWHERE}"
        )
    raise ImageError(
        f"the apt mirrors have no source for this host's Python ({', '.join(pythons)}). {remedy}"
    )


def _make(tree: Path, *goals: str) -> None:
    run(["make", f"-j{len(os.sched_getaffinity(0))}", *goals], cwd=tree)


def _build_zlib(tree: Path, target: Target, prefix: Path) -> None:
    env = {"CHOST": target.gnu_triple, "CFLAGS": _CFLAGS}
    run(["sh", "configure", "--static", f"--prefix={prefix}"], cwd=tree, env=env)
    _make(tree, "install")


def _build_openssl(tree: Path, target: Target, prefix: Path) -> None:
    options = [
        f"linux-generic{target.pointer_bits}",
        f"--cross-compile-prefix={target.gnu_triple}-",
        f"--prefix={prefix}",
        "--libdir=lib",
        "--openssldir=/etc/ssl",
        f"CFLAGS={_CFLAGS}",
        # Otherwise 32-bit CPUs need libatomic, which Python's configure does not know.
        "CPPFLAGS=-DBROKEN_CLANG_ATOMICS",
        *(f"no-{feature}" for feature in _OPENSSL_LEFT_OUT),
    ]
    run(["perl", "Configure", *options], cwd=tree)
    _make(tree, "install_dev")


def _build_python(tree: Path, target: Target, prefix: Path, build_python: str) -> None:
    options = [
        f"--host={target.gnu_triple}",
        f"--build={run(['gcc', '-dumpmachine']).strip()}",
        f"--with-build-python={build_python}",
        f"--with-openssl={prefix}",
        "--with-pkg-config=no",
        "--without-doc-strings",
        "--without-ensurepip",
        "--disable-test-modules",
        "--enable-ipv6",
        f"OPT=-DNDEBUG -fwrapv {_CFLAGS}",
        f"CPPFLAGS=-I{prefix}/include",
        f"LDFLAGS=-s -L{prefix}/lib",
        # configure would run a program to learn these.
        "ac_cv_buggy_getaddrinfo=no",
        "ac_cv_file__dev_ptc=no",
        "ac_cv_file__dev_ptmx=yes",
    ]
    run(["sh", "configure", *options], cwd=tree)
    known = (tree / "Modules/Setup.stdlib").read_text().splitlines()
    chosen = [line for line in known if line.partition(" ")[0] in _MODULES]
    (tree / "Modules/Setup.local").write_text("\n".join(["*static*", *chosen, ""]))
    _make(tree, "Makefile")
    _make(tree, "python", "pybuilddir.txt")
    for data in list(tree.glob("build/lib.*/_sysconfigdata__linux_*.py")):
        # Debian's sysconfig looks for this name, but its configure script writes the other.
        shutil.copy(data, data.with_name(data.name.replace("__linux_", "__", 1)))
