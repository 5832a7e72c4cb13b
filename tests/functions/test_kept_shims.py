"""A shim is made again whenever anything changes that it follows from."""

from pathlib import Path

from crossrig.subjects.build import build_subject
from crossrig.subjects.functions import kept_shims, shim
from crossrig.subjects.functions.preprocessing import Reading, preprocess
from crossrig.subjects.functions.spec import function_spec
from crossrig.toolchain import compiler, kept_answers
from crossrig.toolchain.toolchains import find_toolchain
from crossrig_devices.targets import get_target


def test_only_an_unchanged_shim_is_used_again(tmp_path, monkeypatch):
    source, first, second = tmp_path / "one.c", tmp_path / "first", tmp_path / "second"
    first.mkdir()
    second.mkdir()
    source.write_text("#include <number.h>\nnumber one(number x) { return x; }\n")
    (second / "number.h").write_text("typedef int number;\n")
    made, make = [], shim.with_shim
    monkeypatch.setattr(shim, "with_shim", lambda *args: made.append(1) or make(*args))
    monkeypatch.setattr(kept_shims, "fingerprint", lambda: "one version")

    def table(call="one(x)"):
        """The generated file that has the signature, and whether it was made anew."""
        made.clear()
        tools, flags = find_toolchain(get_target("x86_64")), [f"-I{first}", f"-I{second}"]
        specs = [function_spec(call, Path())]
        sources = kept_shims.with_shim(specs, [], [source], False, tools, flags)
        return next(each.path for each in sources if each.path.name == "table.c"), bool(made)

    plain, _ = table()
    assert table() == (plain, False)
    plain.write_text("damaged")
    assert table() == (plain, True)
    assert table("one(3)")[0] != plain
    (first / "number.h").write_text("typedef float number;\n")  # It now hides the other.
    hidden, _ = table()
    assert hidden != plain
    monkeypatch.setattr(kept_shims, "fingerprint", lambda: "another version")
    assert table() == (hidden, True)


def test_the_preprocessor_runs_again_only_if_what_it_looked_at_has_changed(tmp_path, monkeypatch):
    source, later = tmp_path / "one.c", tmp_path / "later"
    source.write_text(
        '#if __has_include("choice.h")\n#include "choice.h"\n#endif\n#include <iso646.h>\n'
    )
    ran, run_tool = [], compiler.run_tool
    monkeypatch.setattr(kept_answers, "_CLOCK_STEP_NS", 0)
    monkeypatch.setattr(
        compiler, "run_tool", lambda *args: ran.append("-E" in args[1]) or run_tool(*args)
    )

    def read():
        ran.clear()
        tools = find_toolchain(get_target("powerpc"))
        return preprocess(tools, Reading([source], False, [f"-I{later}"], ())), any(ran)

    first, _ = read()
    assert read() == (first, False)
    (tmp_path / "choice.h").write_text("int chosen;\n")
    assert "int chosen;" in read()[0]
    (tmp_path / "choice.h").write_text("int edited;\n")
    assert "int edited;" in read()[0]
    later.mkdir()
    (later / "iso646.h").write_text("int hides;\n")
    assert "int hides;" in read()[0]


def test_a_header_that_is_only_now_found_gives_a_new_build(tmp_path):
    source, specs = tmp_path / "one.c", [function_spec("one(x)", Path())]
    source.write_text(
        '#if __has_include("step.h")\n#include "step.h"\n#else\n#define STEP 0\n#endif\n'
        "int one(int x) { return x + STEP; }\n"
    )
    before = build_subject(source, "x86_64", functions=specs)
    (tmp_path / "step.h").write_text("#define STEP 1\n")
    assert build_subject(source, "x86_64", functions=specs).digest != before.digest
