"""apt, with the system's mirrors but with sources, lists and downloads in a private folder."""

import os
import platform
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from crossrig_devices.images.tools import ImageError, Progress, require, run

_ORIGINS = {"Debian", "Ubuntu"}
_COMPONENTS = ("main", "universe")  # Ubuntu 22.04 has Python 3.11 in the second.
_X86 = ("amd64", "i386")
_UBUNTU_ARCHIVE, _UBUNTU_PORTS = (
    "http://archive.ubuntu.com/ubuntu/",
    "http://ports.ubuntu.com/ubuntu-ports/",
)
_KEYRING = re.compile(r"signed-by\s*[=:]\s*(/[^\s\],]+)", re.IGNORECASE)
ELSEWHERE = (
    "On a Debian host, run `crossrig image export TARGET FILE`; "
    "here, run `crossrig image import FILE`."
)


@dataclass(frozen=True)
class Mirror:
    uri: str
    suite: str
    keyrings: tuple[str, ...] = ()
    components: tuple[str, ...] = ("main",)

    def entry(self, kind: str) -> str:
        options = f"[signed-by={','.join(self.keyrings)}] " if self.keyrings else ""
        return f"{kind} {options}{self.uri} {self.suite} {' '.join(self.components)}"


def system_mirrors(architecture: str = "") -> list[Mirror]:
    """Where this host gets its distribution's own packages, leaving third parties out.

    With an `architecture`, such as arm64, they are those that have its packages.
    """
    if not shutil.which("apt-get"):
        raise ImageError(f"images are made with apt, which this host lacks. {ELSEWHERE}")
    indexes = [index for index in _indexes() if index.get("Origin") in _ORIGINS]
    if not indexes:
        # apt knows origins only after its first update, so go by the release's name.
        release = platform.freedesktop_os_release().get("VERSION_CODENAME")
        suites = {release, f"{release}-updates", f"{release}-security"}
        indexes = [index for index in _indexes("--no-release-info") if index["Release"] in suites]
    if architecture:
        indexes = _holding(architecture, indexes)
    mirrors: dict[tuple[str, str], Mirror] = {}
    for index in indexes:
        uri, suite = place = index["Repo-URI"], index["Release"]
        if not suite.endswith(("-backports", "-proposed", "experimental")):
            known = mirrors.get(place) or Mirror(uri, suite, _keyrings(index["Sourcesentry"]), ())
            components = tuple(dict.fromkeys((*known.components, index["Component"])))
            mirrors[place] = replace(known, components=components)
    if not mirrors:
        raise ImageError(
            f"apt names no Debian or Ubuntu mirror. Try `sudo apt-get update`. {ELSEWHERE}"
        )
    return list(mirrors.values())


def _holding(architecture: str, indexes: list[dict[str, str]]) -> list[dict[str, str]]:
    """A mirror of Debian has every architecture. Ubuntu has x86 on some, and the rest on others."""
    origins = {
        index.get("Origin") or platform.freedesktop_os_release()["NAME"] for index in indexes
    }
    if "Ubuntu" not in origins:
        return indexes
    exact = [index for index in indexes if index.get("Architecture") == architecture]
    alike = [index for index in indexes if _is_beside(architecture, index)]
    if exact or alike:
        return exact or alike
    uri = _UBUNTU_ARCHIVE if architecture in _X86 else _UBUNTU_PORTS
    return [index | {"Repo-URI": uri} for index in indexes]


def _is_beside(architecture: str, index: dict[str, str]) -> bool:
    """Whether the mirror of one of Ubuntu's indexes also has that other architecture."""
    listed = index.get("Architecture", "all")
    # Since 25.10, arm64 is on the mirrors of x86 too, so only a mirror's name tells.
    if listed == "all" or (listed == "arm64" and "ports" not in index["Repo-URI"]):
        return False
    return (listed in _X86) == (architecture in _X86)


def _indexes(*options: str) -> list[dict[str, str]]:
    listing = run(["apt-get", "indextargets", *options, "Identifier: Packages"])
    stanzas = (dict(re.findall(r"(?m)^([\w-]+): (.*)$", text)) for text in listing.split("\n\n"))
    return [stanza for stanza in stanzas if stanza.get("Component") in _COMPONENTS]


def _keyrings(sources_entry: str) -> tuple[str, ...]:
    """The keyrings that one entry names, given as FILE:LINE or, for deb822, FILE:STANZA."""
    path, _, number = sources_entry.rpartition(":")
    text = Path(path).read_text(errors="replace")
    if path.endswith(".sources"):
        stanzas = re.split(r"\n\s*\n", re.sub(r"(?m)^#.*\n?", "", text))
        entries = [stanza for stanza in stanzas if stanza.strip()]
    else:
        entries = text.split("\n")
    return tuple(_KEYRING.findall("".join(entries[int(number) - 1 : int(number)])))


def _is_the_only_user() -> bool:
    """True in a user namespace that maps one id, as some containers and sandboxes do."""
    mapping = Path("/proc/self/uid_map")
    return mapping.exists() and mapping.read_text().split()[2:] == ["1"]


def _make_writable_folder(path: Path) -> None:
    """Under root, apt gives its `partial` folders to a user of its own."""
    if path.is_dir() and not os.access(path, os.W_OK):
        path.rename(tempfile.mkdtemp(prefix=f"{path.name}-", dir=path.parent))
    path.mkdir(parents=True, exist_ok=True)


class PrivateApt:
    """Needs no root and installs nothing. It keeps the system's proxies and credentials."""

    def __init__(self, folder: Path, entries: Iterable[str], architecture: str = "") -> None:
        require({"apt-get": "apt", "apt-cache": "apt", "dpkg-deb": "dpkg"})
        self._folder = folder
        for name in ("lists/partial", "cache/archives/partial", "empty"):
            _make_writable_folder(folder / name)
        (folder / "status").touch()
        (folder / "sources.list").write_text("".join(f"{entry}\n" for entry in entries))
        settings = {
            "Dir::Etc::SourceList": folder / "sources.list",
            "Dir::Etc::SourceParts": folder / "empty",
            "Dir::Etc::Preferences": folder / "status",
            "Dir::Etc::PreferencesParts": folder / "empty",
            "Dir::State::Lists": folder / "lists",
            "Dir::State::status": folder / "status",
            "Dir::State::extended_states": folder / "extended_states",
            "Dir::Cache": folder / "cache",
            "Dir::Cache::archives": "archives",
            "Dir::Cache::pkgcache": "pkgcache.bin",
            "Acquire::Languages": "none",
            "Acquire::Retries": "2",
            "APT::Default-Release": "",
            "APT::Install-Recommends": "false",
        }
        if _is_the_only_user():  # apt would fail to become the user that it downloads as.
            settings["APT::Sandbox::User"] = "root"
        if architecture:
            settings |= {"APT::Architecture": architecture, "APT::Architectures": architecture}
        cleared = (
            "APT::Update",
            "APT::Architectures",
            "DPkg",
        )  # Mainly to skip the system's hooks.
        (folder / "apt.conf").write_text(
            "".join(f"#clear {name};\n" for name in cleared)
            + "".join(f'{name} "{value}";\n' for name, value in settings.items())
        )

    def update(self) -> None:
        self._run("apt-get", "update", "--error-on=any")

    def has_package(self, name: str) -> bool:
        return bool(re.search(r"Candidate: \d", self._run("apt-cache", "policy", name)))

    def needs(self, name: str) -> list[str]:
        """The packages that it depends on directly."""
        return re.findall(r"(?m)^\s*Depends: (\S+)$", self._run("apt-cache", "depends", name))

    def source_of(self, name: str) -> str:
        """The source package that it is built from."""
        found = re.search(r"(?m)^Source: (\S+)", self._run("apt-cache", "show", name))
        return found[1] if found else name

    def sizes_with_dependencies(self, packages: Sequence[str]) -> dict[str, int]:
        """The bytes to download for each of them, and for all that they depend on."""
        plan = self._run("apt-get", "install", "--print-uris", "--yes", *packages)
        return {name: int(size) for name, size in re.findall(r"(?m)^'.*' ([^_]+)_\S+ (\d+)", plan)}

    def download(self, names: Sequence[str]) -> list[Path]:
        """Those packages' files, without what they depend on."""
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        if names:
            self._run("apt-get", "download", *names, cwd=folder)
        return sorted(folder.glob("*.deb"))

    def unpack(self, packages: Sequence[str], root: Path, but: str = "(?!)") -> list[str]:
        """Extracts packages and all that they depend on, `but` those whose names match that.

        No maintainer script runs. It returns the names of those that it extracted.
        """
        self._run("apt-get", "install", "--download-only", "--yes", *packages)
        root.mkdir(parents=True, exist_ok=True)
        names = []
        for package in sorted((self._folder / "cache/archives").glob("*.deb")):
            if not re.fullmatch(but, name := package.name.partition("_")[0]):
                run(["dpkg-deb", "--extract", package, root])
                names.append(name)
        return names

    def source_versions(self, name: str) -> list[str]:
        """Those that the mirrors list, the one that apt prefers first."""
        listed = re.findall(
            rf"(?m)^\s*{re.escape(name)} \|\s*(\S+) \|.* Sources$",
            self._run("apt-cache", "madison", name),
        )
        if len(set(listed)) < 2:
            return listed[:1]
        plan = self._run("apt-get", "source", "--only-source", "--print-uris", name)
        return sorted(set(listed), key=lambda v: f"_{v.split(':')[-1]}.dsc " not in plan)

    def source(self, name: str, progress: Progress) -> Path:
        """Unpacks a source package, with the distribution's patches applied."""
        failure = ImageError(f"the apt mirrors have no source package {name}")
        for version in self.source_versions(name):
            folder = self._folder / "sources" / f"{name}-{re.sub(r'[^0-9a-z.]', '-', version)}"
            folder.mkdir(parents=True)
            try:
                self._run("apt-get", "source", "--only-source", f"{name}={version}", cwd=folder)
            except ImageError as error:
                if not is_not_found(error):
                    raise
                progress(f"the mirror lists the source of {name} {version}, but does not hold it")
                failure = error
            else:
                progress(f"fetched the source of {name} {version}")
                # A `~` or `+` in the path trips some makefiles.
                return next(p for p in folder.iterdir() if p.is_dir()).rename(folder / "tree")
        raise failure

    def _run(self, tool: str, *args: str, cwd: Path | None = None) -> str:
        return run([tool, "--quiet", "--config-file", self._folder / "apt.conf", *args], cwd=cwd)


def is_not_found(error: ImageError) -> bool:
    return bool(re.search(r"\b404\s+Not Found", str(error)))
