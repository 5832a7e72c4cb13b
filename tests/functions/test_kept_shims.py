"""A shim is made again whenever anything changes that it follows from."""

from pathlib import Path

from crossrig.subjects.functions import kept_shims, shim
from crossrig.subjects.functions.spec import function_spec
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
