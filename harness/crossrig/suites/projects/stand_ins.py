"""Makes this machine act as a target: its tools stand first on PATH, and its programs start.

All of it lies in a build's folder:

    bin/            cc, c++, binutils, uname, python3, pytest and go
    libraries/      links to the target's shared libraries
    root/           what the emulator shows as / (its -L), with those libraries in lib/
    preload.so      c/preload/, which sends the target's programs to the emulator

One LD_PRELOAD has to serve the host's tools and the target's programs, which start each other. It
is spelled /usr/../PATH. Under the emulator, /usr is a link in root/ to guest/usr, so the same words
lead to guest/PATH, where the target's build of the library is.
"""

import contextlib
import marshal
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from crossrig.core.errors import DeviceUnavailable, InputError, ToolchainMissing
from crossrig.packing import debian, programs_c
from crossrig.packing.executables import target_of
from crossrig.packing.host_tools import run_tool
from crossrig.packing.interpreter import Interpreter
from crossrig.subjects.variants import THREAD_SANITIZER
from crossrig.suites.projects.sending import noting
from crossrig.toolchain import races
from crossrig.toolchain.compiler import preload
from crossrig.toolchain.linking import sanitize_flags
from crossrig.toolchain.options import compile_flags, link_flags
from crossrig.toolchain.rewriting.request import compiler_for
from crossrig.toolchain.toolchains import Toolchain, find_toolchain, host_toolchain
from crossrig_devices.cache import cache_dir
from crossrig_devices.fetched_tools import cross_root
from crossrig_devices.probe import own_target, runs_natively
from crossrig_devices.targets import Target
from crossrig_devices.transports.folders import remove_tree
from crossrig_devices.transports.qemu import launcher

HOST_ONLY_TOOLS = ("valgrind", "gdb", "lldb", "strace", "ltrace", "perf", "ldd")
"""They work on a running program, and would see only the emulator."""
_ON_HOST = Path(__file__).with_name("on_host")
_BINUTILS = (
    *("addr2line", "ar", "as", "c++filt", "gcov", "gcc-ar", "gcc-nm", "gcc-ranlib", "ld", "nm"),
    *("objcopy", "objdump", "ranlib", "readelf", "size", "strings", "strip"),
)
_PYTESTS = ("pytest", "pytest-3", "py.test")
_VERSIONED = re.compile(r"(gcc|g\+\+|clang|clang\+\+)-\d+|python3\.\d+")


def lines(items: Sequence[object]) -> str:
    """A list as c/preload/ reads it."""
    return "".join(f"{item}\n" for item in items)


def write_script(path: Path, text: str) -> None:
    path.unlink(missing_ok=True)
    path.write_bytes(os.fsencode(f"#!/bin/sh\n{text}\n"))
    path.chmod(0o755)


def starter(folder: Path, target: Target, emulator: Sequence[str]) -> list[str]:
    """The words before a program's argv[0] and its path. Empty if it starts by itself.

    `emulator` is the device's own, if it has one.
    """
    if emulator:
        root = [] if target == own_target() else ["-L", str(folder / "root")]
        return [*emulator, *root, "-0"]
    if target == own_target():
        return []
    # This CPU runs the program, but the machine may lack its loader.
    loaders = sorted(folder.glob("libraries/ld*.so*"))
    return [str(loaders[0]), "--argv0"] if loaders else []


def offer_library(folder: Path, library: Path, variables: dict[str, str]) -> None:
    """Lets programs find one of the project's own, to which they have no RUNPATH."""
    link = folder / "libraries" / library.name
    link.unlink(missing_ok=True)
    link.symlink_to(library)
    if not (folder / "root").exists():  # There is no emulator's root to show it.
        variables["LD_LIBRARY_PATH"] = str(link.parent)


def default_emulator(target: Target) -> list[str]:
    """For what a build runs itself. Many builds run nothing, and so need none."""
    with contextlib.suppress(DeviceUnavailable):
        if not runs_natively(target):
            return launcher(target)
    return []


class StandIns:
    """`variables` are to be set, and `bin` put first on PATH."""

    def __init__(
        self,
        folder: Path,
        toolchain: Toolchain,
        cflags: Sequence[str],
        sanitize: bool,
        roots: Sequence[Path],
        is_for_this_cpu: bool,
    ) -> None:
        """`roots` hold unpacked packages, or libraries that were installed with that prefix."""
        if re.search(r"[\s:]", str(folder)):
            raise InputError(
                f"projects cannot be built in {folder.parent}, as the loader splits that path at "
                "its spaces and colons. Set CROSSRIG_CACHE_DIR to another folder."
            )
        self._folder, self._toolchain, self._roots = folder, toolchain, roots
        self._target = target = toolchain.target
        self._is_foreign, self._is_for_this_cpu = target != own_target(), is_for_this_cpu
        self.bin = folder / "bin"
        self.library_dirs = [each for root in roots for each in debian.library_dirs(root)]
        self.variables = {
            "CROSSRIG_HOST": target.gnu_triple,
            "CROSSRIG_ELF": self._elf_words(),
            "CROSSRIG_OWN": lines([folder.parent]),
            "GIT_CEILING_DIRECTORIES": str(folder),
        }
        for name in ("bin", "libraries", "root", "guest", "sanitizer", "preload"):
            remove_tree(folder / name)
        self.bin.mkdir()
        self._add_libraries()
        self._add_preload()
        self._add_compilers(cflags, sanitize)
        self._add_go()
        self._point_at_packages()
        if self._is_foreign:
            self._add_binutils()
            self._add_uname()
            self._add_meson()
        if self._is_foreign or Interpreter.place(target) in roots:
            self._add_python()
        elif not is_for_this_cpu:
            self._add_emulated_python()

    def _elf_words(self) -> str:
        target = self._target
        order = 2 if target.byteorder == "big" else 1
        words = f"{target.pointer_bits // 32} {order} {target.elf_machine}"
        return words if self._is_foreign else f"{words} host"

    def _compilers_libraries(self) -> Iterator[Path]:
        toolchain = self._toolchain
        for name in () if toolchain.installed else ("libc.so.6", "libstdc++.so.6", "libgcc_s.so.1"):
            if found := toolchain.library(name):
                yield found.parent
        yield from cross_root(self._target).glob("lib*")

    def _add_libraries(self) -> None:
        folder, target = self._folder, self._target
        libraries, name = folder / "libraries", target.multiarch
        of_python = Interpreter.place(target) / "libraries"
        if not self._is_foreign:
            debian.link_libraries(self.library_dirs, libraries)
            # LD_LIBRARY_PATH would put these before a project's own library of the same name.
            for library in list(libraries.iterdir()):
                if Path("/usr/lib", name, library.name).exists():
                    library.unlink()
            if any(libraries.iterdir()):
                self.variables["LD_LIBRARY_PATH"] = str(libraries)
            return
        debian.link_libraries([*self._compilers_libraries(), *self.library_dirs], libraries)
        (libraries / name).symlink_to(".")
        (folder / "guest/usr/lib").mkdir(parents=True)
        (folder / "guest/usr/lib" / name).symlink_to(of_python)
        (folder / "root/etc").mkdir(parents=True)
        (folder / "root/etc/ld.so.cache").touch()  # This machine's would crash the loader.
        for link, to in (("lib", "libraries"), ("lib64", "libraries"), ("usr", "guest/usr")):
            (folder / "root" / link).symlink_to(folder / to)
        self.variables["QEMU_LD_PREFIX"] = str(folder / "root")
        if runs_natively(target):
            self.variables["LD_LIBRARY_PATH"] = f"{libraries}:{of_python}"

    def _add_preload(self) -> None:
        folder, toolchain = self._folder, self._toolchain
        of_host = preload(for_host := host_toolchain())
        places = {folder / "preload.so": of_host}
        self.variables["LD_PRELOAD"] = f"/usr/..{folder}/preload.so"
        # The programs of the others are static, or for another C library.
        if self._is_foreign and toolchain.kind != "zig" and not toolchain.for_android:
            of_target = preload(toolchain)
            places[Path(f"{folder}/guest{folder}/preload.so")] = of_target
            if runs_natively(self._target):  # With no emulator, the loader's own $LIB must choose.
                self.variables["LD_PRELOAD"] = f"{folder}/preload/$LIB/preload.so"
                for lib in (f"lib/{for_host.target.multiarch}", "lib64"):
                    places[folder / "preload" / lib / "preload.so"] = of_host
                for lib in (f"lib/{self._target.multiarch}", "lib32", "lib"):
                    places[folder / "preload" / lib / "preload.so"] = of_target
        for place, library in places.items():
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, place)

    def _add_compilers(self, cflags: Sequence[str], sanitize: bool) -> None:
        toolchain, target = self._toolchain, self._target
        flags = [*toolchain.spelled(tuple(cflags))]
        linking = link_flags(flags)
        if THREAD_SANITIZER in flags:
            flags += races.compile_flags(toolchain)
            linking += races.link_flags(toolchain)
        if sanitize:
            flags[:0] = sanitize_flags(toolchain)
            linking[:0] = self._sanitizer_library()
        includes = []
        for root in self._roots:
            for include in (root / "usr/include", *root.glob("usr/include/*-linux-*")):
                includes += ["-isystem", str(include)] if include.is_dir() else []
        flags += includes
        for folder in self.library_dirs:
            linking += [f"-L{folder}", f"-Wl,-rpath-link,{folder}"]
        if toolchain.kind == "clang":
            flags.append("-Qunused-arguments")
        settings = {
            "workspace": [f"{self._folder}/"],
            "tools": [str(self.bin)],
            "is_for_this_cpu": ["yes"] if self._is_for_this_cpu else [],
            "cc": [*toolchain.cc],
            "c++": [*toolchain.cxx],
            "c_flags": compile_flags(flags, cxx=False),
            "cxx_flags": compile_flags(flags, cxx=True),
            "includes": includes,
            "link_flags": linking,
        }
        drivers = {"cc": "cc", "gcc": "cc", "c++": "c++", "g++": "c++"}
        drivers |= {f"{target.gnu_triple}-gcc": "cc", f"{target.gnu_triple}-g++": "c++"}
        if shutil.which("clang"):
            clang = toolchain
            with contextlib.suppress(ToolchainMissing):
                if toolchain.kind != "clang" and not sanitize:
                    clang = find_toolchain(target, "clang")
            settings |= {"clang": [*clang.cc], "clang++": [*clang.cxx]}
            drivers |= {"clang": "clang", "clang++": "clang++"}
        for driver in set(drivers.values()):
            settings[driver] = [*compiler_for(settings[driver], flags)]
        for name in self._versioned_names():
            if (plain := name.rpartition("-")[0]) in drivers:
                drivers[name] = drivers[plain]
        (self._folder / "compilers").write_bytes(marshal.dumps(settings))
        wrapper = [sys.executable, "-I", "-S", str(_ON_HOST / "compile.py")]
        wrapper.append(str(self._folder / "compilers"))
        for name, driver in drivers.items():
            start = shlex.join([*wrapper, driver])
            quiet = 'CROSSRIG_BUILD_READS="$CROSSRIG_READS" CROSSRIG_READS= CROSSRIG_PYTHON='
            write_script(self.bin / name, f'{quiet} exec {start} "$@"')
        for name, words in (("c89", "-std=c89"), ("c99", "-std=c99")):
            write_script(self.bin / name, f'exec {self.bin / "cc"} {words} "$@"')
        write_script(self.bin / "ar", f'exec {shlex.join(toolchain.ar)} "$@"')
        for name, tool in (("CC", "cc"), ("CXX", "c++"), ("AR", "ar")):
            self.variables[name] = str(self.bin / tool)

    def _versioned_names(self) -> list[str]:
        """Such as gcc-12, which would otherwise be this machine's."""
        return [name for name in os.listdir("/usr/bin") if _VERSIONED.fullmatch(name)]  # noqa: PTH208

    def _sanitizer_library(self) -> list[str]:
        """crossrig's own handlers, as most cross compilers lack a library that links."""
        toolchain, library = self._toolchain, self._folder / "sanitizer/libubsan.a"
        if toolchain.kind == "zig":
            return []
        library.parent.mkdir()
        objects = programs_c.sanitizer_handlers(toolchain)
        run_tool(self._target, "building", [*toolchain.ar, "rcs", library, *objects])
        if toolchain.kind == "gcc":
            return [f"-L{library.parent}"]
        return ["-fno-sanitize-link-runtime", f"-Wl,{library}"]

    def _add_binutils(self) -> None:
        compiler = Path(self._toolchain.cc[0])
        for name in (*_BINUTILS, "cpp"):
            beside = compiler.with_name(f"{compiler.name.removesuffix('gcc')}{name}")
            found = shutil.which(str(beside)) if compiler.name.endswith("-gcc") else None
            found = found or shutil.which(f"{self._target.gnu_triple}-{name}")
            if not found and name == "ranlib" and self._toolchain.kind == "zig":
                write_script(self.bin / name, f'exec {shlex.quote(str(compiler))} ranlib "$@"')
            elif found and name != "ar":
                # A GCC that was started by its own path is this machine's, and needs its own.
                own = f'[ -z "$COLLECT_GCC" ] || exec {shutil.which(name)} "$@"\n'
                first = own if name in ("as", "ld") and shutil.which(name) else ""
                write_script(self.bin / name, f'{first}exec {shlex.quote(found)} "$@"')

    def _add_uname(self) -> None:
        real, host = shlex.quote(shutil.which("uname") or "/bin/uname"), os.uname().machine
        machine = self._target.machine
        write_script(
            self.bin / "uname",
            f'said=$({real} "$@") || exit\n'
            f"printf '%s\\n' \"$said\" | sed -E 's/(^| ){host}/\\1{machine}/g'",
        )
        write_script(self.bin / "arch", f"echo {machine}")
        getconf = shlex.quote(shutil.which("getconf") or "/usr/bin/getconf")
        bits = self._target.pointer_bits
        write_script(
            self.bin / "getconf", f'[ "$*" != LONG_BIT ] || exec echo {bits}\nexec {getconf} "$@"'
        )

    def _add_python(self) -> None:
        """Debian's is fetched when it is first started. Until there is one, the host's starts.

        That is noted, and a test's session then builds the target's and runs the test again.
        """
        root = Interpreter.place(self._target)
        fetch = ["env", "-u", "LD_PRELOAD", f"PATH={os.environ.get('PATH', os.defpath)}"]
        fetch += [f"CROSSRIG_CACHE_DIR={cache_dir()}", "CROSSRIG_READS=", "CROSSRIG_STARTED="]
        fetch += ["CROSSRIG_PYTHON=", sys.executable, "-I", "-m", "crossrig.packing.python_root"]
        fetch.append(self._target.name)
        is_there, script = f"[ -e {root.parent}/done ]", []
        if self._target.in_debian:
            script.append(f"{is_there} || {shlex.join(fetch)} >/dev/null 2>&1 </dev/null")
        elif root not in self._roots:  # A build must not depend on whether a test has asked for it.
            is_there = f'[ -z "$CROSSRIG_LOOKS" ] && {is_there}'
        add_to_path = 'export PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}%s"'
        sites = [each / "usr/lib/python3/dist-packages" for each in self._roots]
        script += [f"if {is_there}; then", *(add_to_path % site for site in sites if site.is_dir())]
        if root not in self._roots:  # Otherwise the project has chosen its own pytest.
            pytest = add_to_path % f"$({shlex.join(fetch)} pytest 2>/dev/null </dev/null)"
            script.append(f'case " $* " in *" -m pytest "*) {pytest} ;; esac')
        script += [f'exec {root}/usr/bin/python3 "$@"', "fi", noting("P", "python3")]
        of_host = shlex.quote(shutil.which("python3") or sys.executable)
        self._write_python([*script, f'exec env CROSSRIG_PYTHON= {of_host} "$@"'])

    def _add_emulated_python(self) -> None:
        """For another CPU of this machine's target, its own Python runs under the emulator."""
        of_host = shutil.which("python3") or sys.executable
        program = of_host if target_of(of_host) else sys.executable  # The first may be a script.
        self._write_python(
            [
                "export CROSSRIG_PYTHON=",
                f'[ -n "$CROSSRIG_EMULATOR" ] || exec {shlex.quote(of_host)} "$@"',
                noting("T", "python3"),
                "IFS='\n'; set -f",
                f'exec $CROSSRIG_EMULATOR {shlex.join([program, program])} "$@"',
            ]
        )
        for name in _PYTESTS:  # This machine's may belong to another Python.
            if found := shutil.which(name):
                first = f'[ -n "$CROSSRIG_EMULATOR" ] || exec {shlex.quote(found)} "$@"'
                write_script(self.bin / name, f'{first}\nexec {self.bin}/python3 -m pytest "$@"')

    def _write_python(self, script: Sequence[str]) -> None:
        self.variables["CROSSRIG_PYTHON"] = str(self._folder)
        for name in ("python", "python3", *self._versioned_names()):
            if name.startswith("python"):
                write_script(self.bin / name, "\n".join(script))
        for name in _PYTESTS:
            write_script(self.bin / name, f'exec {self.bin}/python3 -m pytest "$@"')

    def _add_meson(self) -> None:
        if meson := shutil.which("meson"):
            (self.bin / "for-meson").mkdir()
            shutil.copy(_ON_HOST / "sitecustomize.py", self.bin / "for-meson")
            machine = f"CROSSRIG_MACHINE='{self._target.machine} {self._target.byteorder}'"
            path = f'PYTHONPATH="{self.bin}/for-meson${{PYTHONPATH:+:$PYTHONPATH}}"'
            start = f'{machine} {path} {self._cmake_for_meson()} exec {shlex.quote(meson)} "$@"'
            write_script(self.bin / "meson", start)

    def _cmake_for_meson(self) -> str:
        """Meson asks CMake for what pkg-config lacks, with a toolchain file of its own.

        CMake would then find this machine's libraries. Returns the variable that prevents that.
        """
        if not (cmake := shutil.which("cmake")):
            return ""
        script = self.bin / "for-meson/cmake"
        ours = shlex.quote(f"-DCMAKE_PROJECT_INCLUDE_BEFORE={self._folder / 'toolchain.cmake'}")
        write_script(
            script,
            f'case "$*" in *-DCMAKE_TOOLCHAIN_FILE=*) set -- {ours} "$@" ;; esac\n'
            f'exec {shlex.quote(cmake)} "$@"',
        )
        return f"CMAKE={shlex.quote(str(script))}"

    def _add_go(self) -> None:
        if not (go := shutil.which("go")):
            return
        arch = self._target.go_arch or "unsupported"  # Or it would build for this machine.
        script = (_ON_HOST / "go.sh").read_text()
        write_script(self.bin / "go", f"go={shlex.quote(go)}\n{script}")
        # `go run` and `go test` look for this name. The shell then goes through the preload.
        write_script(self.bin / f"go_linux_{arch}_exec", 'exec "$@"')
        self.variables |= {"GOOS": "linux", "GOARCH": arch}

    def _point_at_packages(self) -> None:
        """So that no library of this machine's is found for another CPU."""
        folders = [*self.library_dirs, *(root / "usr/share" for root in self._roots)]
        pkg_config = ":".join(f"{folder}/pkgconfig" for folder in folders)
        prefixes = [each for root in self._roots for each in (root, root / "usr")]
        settings: dict[str, Sequence[str | Path]] = {}
        if self._is_foreign:
            # With one folder that exists, what it looks for in vain shows among the build's reads.
            search = ":".join(filter(None, [pkg_config, str(self.bin)]))
            self.variables |= {"PKG_CONFIG_LIBDIR": search, "PKG_CONFIG_PATH": ""}
            self.variables["PKG_CONFIG_ALLOW_CROSS"] = "1"
            system = cross_root(self._target)
            settings["CMAKE_FIND_ROOT_PATH"] = [*self._roots, system, self._folder]
            settings["CMAKE_FIND_ROOT_PATH_MODE_PROGRAM"] = ["NEVER"]
            for kind in ("LIBRARY", "INCLUDE", "PACKAGE"):
                settings[f"CMAKE_FIND_ROOT_PATH_MODE_{kind}"] = ["ONLY"]
        elif pkg_config:
            self.variables["PKG_CONFIG_PATH"] = pkg_config
        for folder in self.library_dirs:
            if (folder / "ossl-modules").is_dir():
                self.variables["OPENSSL_MODULES"] = str(folder / "ossl-modules")
        self._write_for_cmake(settings, prefixes)

    def _write_for_cmake(
        self, settings: Mapping[str, Sequence[str | Path]], prefixes: Sequence[Path]
    ) -> None:
        """It names no system, so CMake takes the build for a native one."""

        def quoted(values: Sequence[str | Path]) -> str:
            return " ".join(f"[==[{value}]==]" for value in values)

        text = "".join(f"set({name} {quoted(values)})\n" for name, values in settings.items())
        text += f"list(APPEND CMAKE_PREFIX_PATH {quoted(prefixes)})\n"
        (self._folder / "toolchain.cmake").write_text(text, errors="surrogateescape")
        self.variables["CMAKE_TOOLCHAIN_FILE"] = str(self._folder / "toolchain.cmake")
