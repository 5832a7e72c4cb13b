"""One input of a build changes at a time. The artifact must follow, and otherwise stay as it is.

A form is a project whose `answer` gives a number, and a function that changes it to give another.
"""

import os
import random
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import crossrig
from crossrig.toolchain import cache, compiler
from crossrig.toolchain.toolchains import find_toolchain
from crossrig.toolchain.wrappers import is_wrapper
from crossrig_devices import host_programs
from crossrig_devices.targets import TARGETS
from tests.subjects.support import C
from tests.support import sampled

FORMS = {}
FROM_HEADER = '#include "v.h"\nint k(void) { return V; }\n'
FROM_MACRO = "int k(void) { return V; }\n"
FROM_DATA = "extern const char w; int k(void) { return w - '0'; }\n"
DATA = '.section .rodata\n.globl w\nw: {}\n.section .note.GNU-stack,"",@progbits\n.text\n'


def write(name, text, mode=0o644):
    """The date stays the same, and so does the size as numbers have one digit."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    os.utime(path, (1e9, 1e9))
    return name


def run(command):
    subprocess.run(shlex.split(command), check=True)


def library(value, name="lib/libk.a", how="rcsD"):
    run(f"gcc -c {write('lib/k.c', f'int k(void) {{ return {value}; }}')} -o lib/k.o")
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).unlink(missing_ok=True)
    run(f"ar {how} {name} lib/k.o")


def header(value, name="inc/v.h"):
    write(name, f"#define V {value}\n")


def weights(value, name="w.bin"):
    write(name, str(value))


def thin(value):
    library(value, how="rcsDT")


def hiding(make, name):
    """Each new file is earlier in the search path than the last."""
    return lambda value: make(value, f"{'a' if Path('b').exists() else 'b'}/{name}")


def repoint(value):
    header(value, f"v{value}/v.h")
    Path("inc").unlink(missing_ok=True)
    Path("inc").symlink_to(f"v{value}")


def has_include(value):
    write(f"inc/{value}.h", "")
    for other in set(Path("inc").iterdir()) - {Path(f"inc/{value}.h")}:
        other.unlink()


def precompiled(value):
    header(value)
    run("gcc -O2 -g -funwind-tables -x c-header inc/v.h -o inc/v.h.gch")
    header(0)


def move(value):
    header(value, f"../{value}/inc/v.h")
    os.chdir(f"../{value}")


def sysroot(value):
    library(value, "root/usr/lib/libk.a")
    for name in ("usr/include", "usr/lib/x86_64-linux-gnu", "usr/lib/gcc"):
        if not Path("root", name).exists():
            Path("root", name).symlink_to(f"/{name}")


def form(name, change, cflags="", files=None, *, extra=(), env=None, only="gcc clang zig", cc=None):
    FORMS[name] = change, cflags, files or {}, list(extra), env or {}, only.split(), cc


def script(name, body):
    write(name, f"#!/bin/sh\n{body}\n", 0o755)


K = {"k.c": FROM_HEADER}
M = {"k.c": FROM_MACRO}
GNU = "gcc clang"
INCBIN = DATA.format('.incbin "w.bin"')
form("LIBRARY_PATH", library, "-lk", env={"LIBRARY_PATH": "lib"}, only=GNU)
form("sysroot", sysroot, "--sysroot=root -Lroot/usr/lib -l:libk.a", only=GNU)
form("-l:", library, "-Llib -l:libk.a")
form("-Wl,-l", library, "-Llib -Wl,--whole-archive,-lk,--no-whole-archive", only=GNU)
form("-Wl,-L", library, "-Wl,-Llib -lk", only=GNU)
form("gold", library, "-fuse-ld=gold -Llib -l:libk.a", only=GNU)
form("lld", hiding(library, "libk.a"), "-fuse-ld=lld -Wl,-La,-Lb -lk", only=GNU)
form("@library", library, "@f", {"f": "-Llib -lk"})
form("hidden library", hiding(library, "libk.a"), "-La -Lb -l:libk.a")
form("INPUT", library, "-Llib -ls", {"lib/libs.a": "INPUT(libk.a)"}, only=GNU)
form("bare archive", thin, "lib/libk.a")
form("archive", library, extra=["lib/libk.a"])
form("thin archive", thin, extra=["lib/libk.a"])
form("thin -l", thin, "-Llib -lk")
form(".incbin", weights, "", {"k.c": FROM_DATA, "w.S": INCBIN})
form(".s", hiding(weights, "w.bin"), "-Ia -Ib", {"k.c": FROM_DATA, "w.s": INCBIN}, only=GNU)
form(".include", weights, "", {"k.c": FROM_DATA, "w.s": '.include "w.inc"\n', "w.inc": INCBIN})
INLINE = r'__asm__(".section .rodata\n.globl w\nw: .inc" "bin \"" "w.bin" "\"\n.text");' + "\n"
form("inline .incbin", weights, "", {"k.c": INLINE + FROM_DATA})
MACRO = '.macro load name\n.incbin "\\name"\n.endm\n' + DATA.format("load w.bin")
form("macro .incbin", weights, "", {"k.c": FROM_DATA, "w.S": MACRO})
form("-MMD", header, "-isystem inc -MMD", K)
form("-Wp,-MD", header, "-Iinc -Wp,-MD,k.d", K)
form("-include", hiding(header, "v.h"), "-Ia -Ib -include v.h", M)
form("hidden header", hiding(header, "v.h"), "-Ia -idirafter b", K)
form("CPATH", hiding(header, "v.h"), "", K, env={"CPATH": "a:b"}, only=GNU)
ASKING = "".join(f"#if __has_include(<{n}.h>)\n#define V {n}\n#endif\n" for n in range(1, 10))
form("__has_include", has_include, "-Iinc", {"k.c": ASKING + FROM_MACRO})
form("link", repoint, "-Iinc", K)
form("folder", move, "-Iinc", K)
form("precompiled", precompiled, "-Iinc", K, only="gcc")
form("nested @", lambda value: write("g", f"-DV={value}"), "@f", {**M, "f": "@g"}, only=GNU)
form("-flto", weights, "-flto", {"k.c": INLINE + FROM_DATA}, only="gcc")
form("specs", lambda value: write("s", f"*cpp:\n+ -DV={value}\n"), "-specs=s", M, only="gcc")
AS = 'exec as --defsym V={} "$@"'
SYMBOL = {"k.c": FROM_DATA, "w.s": DATA.format(".byte 48 + V")}
form("-B", lambda value: script("bin/as", AS.format(value)), "-Bbin/", SYMBOL, only="gcc")
form("toolchain's flags", library, "-lk", cc="{} -Llib", only="gcc")
form("wrapper", lambda v: write("v", f"-DV={v}"), "", M, cc="./gcc", only=GNU)

# The tools cannot say what these read, so they are built each time.
COMPILED_AGAIN = {("macro .incbin", kind): 1 for kind in ("gcc", "clang", "zig")}
COMPILED_AGAIN |= {("@library", "zig"): 1, ("bare archive", "zig"): 1}
MATRIX = [(name, kind) for name, (*_, only, _) in FORMS.items() for kind in only]
IN_THE_ISSUE = [
    *("LIBRARY_PATH", "sysroot", "-l:", "-Wl,-l", "@library", ".incbin", ".include"),
    *("thin archive", "-MMD", "-Wp,-MD", "__has_include", "toolchain's flags", "wrapper"),
]
ALWAYS = [
    *((name, "gcc") for name in IN_THE_ISSUE),
    (".incbin", "zig"),
    ("inline .incbin", "clang"),
]

READINGS = [
    ("V=$(cat data/v)", lambda value: write("data/v", str(value)), True),
    ("V=3; [ -f flag ] && V=2", lambda v: write("flag", "") if v == 2 else run("rm flag"), True),
    ("for f in data/*; do V=${f#data/}; done", lambda value: write(f"data/{value}", ""), False),
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    shutil.copy(C / "answer.c", "answer.c")
    write("k.h", "int k(void);\n#define ANSWER k()\n")
    write("glue.c", '#include "k.h"\n#include "answer.c"\n')
    return tmp_path / "project"


@pytest.mark.parametrize(
    "body",
    [
        'case " $* " in *".o "*) V=$(cat v);; esac; exec gcc -DV=${V:-1} "$@"',
        'case " $* " in *" -###"*|*" -E "*) VALUE=1;; esac; exec gcc -DV=$VALUE "$@"',
        '. ./w; case " $* " in *" -###"*|*" -E "*) W=1;; esac; exec gcc -DV=$W "$@"',
    ],
    ids=["by the output's name", "a variable", "a sourced file"],
)
def test_a_wrapper_that_treats_questions_apart_is_followed(lab, project, monkeypatch, body):
    write("k.c", "int k(void) { return V; }\n")
    script("gcc", body)
    with lab.lease("x86_64") as device:
        for value in (2, 3):
            write("v", str(value))
            write("w", f"W={value}")
            monkeypatch.setenv("VALUE", str(value))
            artifact = crossrig.build(["glue.c", "k.c"], target="x86_64", toolchain="./gcc")
            assert device.load(artifact).call("answer") == value


@pytest.mark.parametrize(
    ("reading", "change", "is_cached"),
    sampled(READINGS, 0, READINGS[:1]),
    ids=["a data file", "a file that is removed", "a folder's names"],
)
def test_what_a_wrapper_reads_only_to_compile_is_followed(
    lab, project, compiled, reading, change, is_cached
):
    write("k.c", FROM_MACRO)
    cases = f'*" -###"*|*" -E "*) ;; */k.c*) {reading};;'
    script("gcc", f'V=1; case " $* " in {cases} esac; echo >>log; exec gcc -DV=$V "$@"')

    def build():
        return crossrig.build(["glue.c", "k.c"], target="x86_64", toolchain="./gcc")

    with lab.lease("x86_64") as device:
        for value in (2, 3):
            change(value)
            assert device.load(build()).call("answer") == value
    compiled.clear()
    build()
    assert len(compiled) == (0 if is_cached else 1)


WRAPPER = r"""
#include <stdio.h>
#include <string.h>
#include <unistd.h>
int main(int count, char **given) {
  char flag[] = "-DV=1", *words[200] = {"/usr/bin/gcc", flag};
  int is_question = 0;
  for (int at = 1; at < count; at++) {
    is_question |= !strcmp(given[at], "-###") || !strcmp(given[at], "-E");
    words[at + 1] = given[at];
  }
  if (!is_question) flag[4] = (char)fgetc(fopen("v", "r"));
  return execv(words[0], words);
}
"""
BINARY_WRAPPERS = {
    "static": ("-static", "./wrapper", None, 1),
    "static, behind a script": ("-static", "./gcc", 'exec ./wrapper "$@"', 1),
    "static, on the PATH": ("-static", "gcc", None, 1),
    "dynamic, on the PATH": ("", "gcc", None, 0),
    "dynamic, behind env -i": (
        "",
        "./gcc",
        'exec env -i PATH=$PATH TMPDIR=$TMPDIR ./wrapper "$@"',
        0,
    ),
}


@pytest.mark.parametrize("name", sampled(BINARY_WRAPPERS, 0, ["static"]))
def test_what_a_compiled_wrapper_reads_is_followed(project, compiled, monkeypatch, name):
    link, toolchain, body, compiled_again = BINARY_WRAPPERS[name]
    run(f"gcc {link} {write('wrapper.c', WRAPPER)} -o wrapper")
    if body:
        script("gcc", body)
    if toolchain == "gcc":
        Path("bin").mkdir()
        shutil.copy("wrapper", "bin/x86_64-linux-gnu-gcc")
        monkeypatch.setenv("PATH", f"{project}/bin:{os.environ['PATH']}")
    write("v", "0")
    tools = find_toolchain(TARGETS["x86_64"], toolchain)
    source = compiler.Source(Path(write("main.c", "int main(void) { return V; }")))
    for value in (2, 3):
        write("v", str(value))
        program = compiler.link(tools, compiler.compile_all(tools, [source]), [], cxx=False)
        assert subprocess.run([program], check=False).returncode == value
    compiled.clear()
    compiler.compile_all(tools, [source])
    assert len(compiled) == compiled_again


def test_a_static_compiler_is_no_wrapper_and_keeps_its_cache(project, compiled):
    zig = find_toolchain(TARGETS["x86_64"], "zig").cc[0]
    names = ("cc1", "collect2", "as", "ld")
    asked = (subprocess.getoutput(f"gcc -print-prog-name={name}") for name in names)
    shutil.copy(shutil.which("gcc"), "driver")
    assert not any(map(is_wrapper, [zig, "driver", *map(shutil.which, ["clang", *asked])]))
    script("cc", f'exec {zig} cc "$@"')
    tools = find_toolchain(TARGETS["x86_64"], "./cc")
    source = compiler.Source(Path(write("k.c", "int k;")))
    compiler.compile_all(tools, [source])
    compiled.clear()
    compiler.compile_all(tools, [source])
    assert not compiled


@pytest.fixture
def compiled(monkeypatch):
    """The commands that made an object."""
    commands, real = [], host_programs.run

    def spy(argv, *args, **options):
        if "-c" in argv and "-###" not in argv:
            commands.append(argv)
        return real(argv, *args, **options)

    monkeypatch.setattr(host_programs, "run", spy)
    return commands


@pytest.mark.parametrize(("name", "kind"), sampled(MATRIX, 3, ALWAYS))
def test_the_artifact_follows_each_input(lab, project, compiled, monkeypatch, name, kind):
    change, cflags, files, extra, env, _, cc = FORMS[name]
    for file, text in files.items():
        write(file, text)
    for variable, value in env.items():
        monkeypatch.setenv(variable, value)
    Path("a").mkdir()
    script("gcc", f'exec {kind} $(cat v) "$@"')
    sources = ["glue.c", *(file for file in files if file.endswith((".c", ".s", ".S"))), *extra]
    toolchain = cc.format(kind) if cc else kind

    def build():
        paths = [project / source for source in sources]
        return crossrig.build(paths, target="x86_64", cflags=cflags, toolchain=toolchain)

    with lab.lease("x86_64") as device:
        # An uncached build gives the number that the form wrote, so that is the oracle.
        for value in random.Random(f"{name} {kind}").sample(range(1, 10), 2):
            change(value)
            artifact = build()
            assert device.load(artifact).call("answer") == value
        compiled.clear()
        assert build().digest == artifact.digest
        assert len(compiled) == COMPILED_AGAIN.get((name, kind), 0)


@pytest.mark.parametrize("kind", sampled(["gcc", "clang", "zig"], 0, ["gcc"]))
def test_a_seeded_series_of_edits_matches_a_build_by_hand(lab, project, compiled, kind):
    write("sum.c", '#include "v.h"\nextern const char w; int l(void);\n'
          "int k(void) { return V * 100 + (w - '0') * 10 + l(); }")  # fmt: skip
    write("w.S", INCBIN)

    def rebuild_library(value):
        run(f"gcc -c {write('l.c', f'int l(void) {{ return {value}; }}')}")
        run("ar rcsDT libl.a l.o")

    edits, rng = [header, weights, rebuild_library], random.Random(kind)
    for edit in edits:
        edit(0)
    flags = "-isystem inc -MMD -L. -l:libl.a"
    write("main.c", '#include <stdio.h>\nint k(void); int main(void) { printf("%d", k()); }')
    cc = find_toolchain(TARGETS["x86_64"], kind).cc

    def build():
        sources = ["glue.c", "sum.c", "w.S"]
        return crossrig.build(sources, target="x86_64", cflags=flags, toolchain=kind)

    build()
    with lab.lease("x86_64") as device:
        for step, edit in enumerate(rng.sample(edits, 3), 1):
            edit(step)
            by_hand = [*cc, "-static", "main.c", "sum.c", "w.S", *flags.split(), "-o", "plain"]
            subprocess.run(
                by_hand, check=True, env={**os.environ, "ZIG_LOCAL_CACHE_DIR": f"z{step}"}
            )
            compiled.clear()
            assert device.load(build()).call("answer") == int(subprocess.check_output("./plain"))
            assert len(compiled) == (edit is not rebuild_library)


@pytest.mark.parametrize("edit", [header, weights, thin])
def test_a_file_saved_after_a_build_read_it_is_reported(project, edit):
    write("w.S", INCBIN)
    write("h.c", '#include "v.h"\n')
    for each in (header, weights, thin):
        each(1)
    flags = "-isystem inc -Wp,-MMD,k.d -Llib -lk -Wl,-Map=out.map"
    for saved in (False, True):
        with cache.watching_inputs() as changed:
            crossrig.build(["glue.c", "h.c", "w.S"], target="x86_64", cflags=flags)
            if saved:
                edit(2)
        assert bool(changed) == saved, changed


def test_crossrigs_own_c_is_found_without_starting_a_process(monkeypatch):
    first = crossrig.build(target="x86_64")
    monkeypatch.setattr(host_programs, "run", lambda argv, **_: sys.exit(f"ran {argv}"))
    assert crossrig.build(target="x86_64") == first
