"""Dialects as people type them."""

import itertools
import re

import pytest

from crossrig import InputError
from crossrig.cases.dialect import Dialect, Rules
from crossrig.check.dialect_settings import apply_file, apply_flags

TEXT = """# ours
[tool.crossrig.dialect]
preset = "ggml"
max_rank = 3

[tool.crossrig.dialect.exports.remainder]
op = "fmod"
dtypes = ["float32"]
"""
EXPECTED = ["ggml", "max_rank=3", "remainder.op=fmod", "remainder.dtypes=float32"]
SAVED = list(itertools.product(["utf-8", "utf-8-sig", "utf-16"], ["\n", "\r\n", "\r"]))


def read(tmp_path, text, encoding="utf-8", line_end="\n"):
    (tmp_path / "d.toml").write_bytes(text.replace("\n", line_end).encode(encoding))
    return apply_file(Dialect(), tmp_path / "d.toml")


@pytest.mark.parametrize(("encoding", "line_end"), SAVED)
def test_a_file_reads_as_the_flags_do_and_an_error_has_its_line(tmp_path, encoding, line_end):
    assert read(tmp_path, TEXT, encoding, line_end) == apply_flags(Dialect(), EXPECTED)
    with pytest.raises(InputError, match=r"line 8: there is no dtype 'flaot32'.*mean 'float32'"):
        read(tmp_path, TEXT.replace("float32", "flaot32"), encoding, line_end)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("max_rank = 3", "max_rnak = 3", "line 4: there is no key 'max_rnak'. Did you mean"),
        ("max_rank = 3", 'max_rank = "3"', "line 4: max_rank should be a whole number from 0 up"),
        (
            "max_rank = 3",
            'broadcast = "tile"',
            "line 4: broadcast should be numpy, second-to-first",
        ),
        ("max_rank = 3", 'keeps_rank = "no"', "line 4: keeps_rank should be true or false"),
        ("max_rank = 3", 'op = "add"', "line 4: op belongs to one export"),
        ('"ggml"', '"gmml"', "line 3: preset should be numpy, ggml or onnx, not 'gmml'. Did you"),
        ('"fmod"', '"fmodd"', "line 7: there is no op 'fmodd'. Did you mean 'fmod'?"),
        ("# ours", 'nan = "numpy"', "line 1: nan stands outside the dialect's table"),
        (".exports.", ".export.", "line 6: a dialect has no table 'export'. Write exports.rem"),
        ('.remainder]\nop = "fmod"', "]\nmax_rank = 2", "line 7: max_rank needs an export"),
        ("# ours", "version = 2", "line 1: this crossrig reads dialects of version 1"),
    ],
)
def test_a_mistake_gets_its_line_and_the_likely_fix(tmp_path, old, new, said):
    with pytest.raises(InputError, match=re.escape(said)):
        read(tmp_path, TEXT.replace(old, new))


def test_an_exports_setting_overrides_the_subjects_which_overrides_the_presets():
    dialect = apply_flags(Dialect(), ["nan=numpy", "minimum.max_rank=1", "onnx", "max_rank=2"])
    assert [dialect.rules(name).max_rank for name in ("minimum", "add")] == [1, 2]
    assert (dialect.rules("maximum").nan, dialect.rules("divide").op) == (
        "numpy",
        "truncate_divide",
    )


@pytest.mark.parametrize(
    ("first", "second", "rules"),
    [
        ((4, 6), (4, 6), "numpy second-to-first repeat none"),
        ((4, 6), (6,), "numpy second-to-first repeat"),
        ((4, 6), (2, 3), "repeat"),
        ((4, 1), (4, 6), "numpy"),
        ((6,), (1, 6), "numpy"),
        ((4, 6), (4,), ""),
        ((4,), (0,), ""),
    ],
)
def test_which_shapes_each_rule_takes(first, second, rules):
    every = "numpy", "second-to-first", "repeat", "none"
    assert [r for r in every if Rules(r).result_shape([first, second])] == rules.split()
