"""The params suite catches faults that are planted in copies of the reference runtime."""

import json
from typing import NamedTuple

import pytest

import crossrig
from tests.checking import outcomes_of, with_status
from tests.params.running import as_subject, changed, check_params, run_params
from tests.support import sampled

LOADER_SWAP = ("params.c", "swap = param->big_endian != cpu_is_big_endian();", "swap = false;")
SAVER_SWAP = ("tvm.c", "bool swap = cpu_is_big_endian();", "bool swap = false;")


@pytest.mark.slow
@pytest.mark.parametrize(
    "edits", [[LOADER_SWAP], [LOADER_SWAP, SAVER_SWAP]], ids=["loader", "both"]
)
def test_no_swap_fails_on_both_powerpcs_and_passes_on_x86_64(cli, tmp_path, edits):
    # Big-endian GGUF needs its swap on x86_64, so this subject loads TVM's format alone.
    only_tvm = [
        ("exports.c", f'"load_params_{format}"', f'"unused_{format[0]}"')
        for format in ("safetensors", "gguf")
    ]
    args = ["check", "--suite", "params", "--json", tmp_path / "report.json"]
    args += [f"--device={name}" for name in ("x86_64", "powerpc64", "powerpc")]
    done = cli(*args, *(f"--subject={path}" for path in changed(tmp_path, *edits, *only_tvm)))
    assert done.returncode == 1, done.stdout + done.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    counts = {device["name"]: device["suites"]["params"] for device in report["devices"]}
    assert counts["x86_64"]["failed"] == 0
    assert counts["x86_64"]["passed"] > 300
    assert counts["powerpc64"]["failed"] == counts["powerpc"]["failed"] > 300


def test_a_saver_with_no_swap_is_caught_though_its_own_loader_agrees(lab, tmp_path):
    sources = changed(tmp_path, LOADER_SWAP, SAVER_SWAP)
    with lab.lease("powerpc") as big:
        lib = big.load(crossrig.build(sources, target=big.target))
        assert lib.call("load_params_tvm", lib.call("save_params_tvm", w=1.5).tobytes()) == {
            "w": 1.5
        }
    saved = run_params(lab, "powerpc", "tvm-save", runtime=sources)
    assert "float32" in {each.dtype for each in with_status(saved, "failed")}
    exchanged = check_params(lab, ["x86_64", "powerpc"], "exchange", runtime=sources)
    assert {each.status for each in outcomes_of(exchanged, "x86_64")} == {"passed"}


def test_the_tail_of_any_dtype_is_checked_in_the_reference_runtime(lab, tmp_path):
    is_uint32 = "param->dtype.code == 1 && param->dtype.bits == 32"
    sources = changed(tmp_path, spoils(f"{is_uint32} && param->size == 17 * 4"))
    failed = with_status(run_params(lab, "x86_64", "tvm", runtime=sources), "failed")
    assert [outcome.case for outcome in failed] == ["tvm/uint32/boundary-sizes/17"]


def when(condition):
    """Swaps wrongly for the tensors that meet a condition, on any CPU."""
    return (
        "params.c",
        LOADER_SWAP[1],
        f"swap = (param->big_endian != cpu_is_big_endian()) != ({condition});",
    )


def spoils(condition):
    """Loses a bit of the last byte."""
    old = "param->dtype, swap);"
    return "params.c", old, f"{old} if ({condition}) ((uint8_t *)out)[param->size - 1] ^= 1;"


INT16 = "param->dtype.code == 0 && param->dtype.bits == 16"
ANY_SIZE = "param->stored_size != param->size"
FAULTS = {
    "tvm": {
        "scalar int16": when(f"{INT16} && !param->ndim"),
        "rank 7 int16": when(f"{INT16} && param->ndim == 7"),
        "aligned int16": when(f"{INT16} && (uintptr_t)param->stored % 8 == 4"),
        "int8 over 1 MiB": spoils(
            "param->dtype.code == 0 && param->dtype.bits == 8 && param->size > 1 << 20"
        ),
        "bool of one page": spoils("param->dtype.code == 6 && param->size == 4096"),
        "float8 of 33": spoils("param->dtype.code == 13 && param->size == 33"),
        "signalling NaN": spoils(
            "param->dtype.code == 2 && param->dtype.bits == 32 && param->size && "
            "({ int nan = 0; for (size_t i = 0; i < param->size / 4; i++) "
            "nan |= ((uint32_t *)out)[i] == 0x7F800001; nan; })"
        ),
        "32-bit dimension": (
            "tvm.c",
            "shape[axis] = take_uint(in, 8)",
            "shape[axis] = (uint32_t)take_uint(in, 8)",
        ),
        "32-bit name length": (
            "tvm.c",
            "length = take_uint(in, 8)",
            "length = (uint32_t)take_uint(in, 8)",
        ),
        "32-bit size": ("tvm.c", "size = take_uint(in, 8)", "size = (uint32_t)take_uint(in, 8)"),
        "half a magic": ("tvm.c", "magic != TENSOR_MAGIC", "magic >> 32 != TENSOR_MAGIC >> 32"),
        "more tensors than names": ("tvm.c", "tensors != count", "tensors < count"),
        "size of a scalar": ("tvm.c", ANY_SIZE, f"{ANY_SIZE} && ndim"),
        "size of an empty": ("tvm.c", ANY_SIZE, f"{ANY_SIZE} && param->size"),
        "cut is unsupported": (
            "tvm.c",
            'DAMAGED(params, "the file is cut short in',
            'UNSUPPORTED(params, "cut in',
        ),
        "refuses uint16": (
            "tvm.c",
            "if (lanes == 0)",
            "if (lanes == 0 || (dtype.code == 1 && dtype.bits == 16))",
        ),
        "long name": (
            "params.c",
            "memcpy(copy, name, length)",
            "memcpy(copy, name, length & 0xFFFF)",
        ),
    },
    "tvm-save": {
        "complex swapped": ("tvm.c", SAVER_SWAP[1], "bool swap = tensor->dtype.bits == 128;"),
        "reserved unwritten": ("tvm.c", "put_uint(&out, 0, 8);", "out.size += 8;"),
        "size of an empty tensor": (
            "tvm.c",
            "put_uint(out, size, 8);",
            "put_uint(out, size + !size, 8);",
        ),
        "16-bit dimension": (
            "tvm.c",
            "(out, (uint64_t)tensor->shape[axis]",
            "(out, (uint16_t)tensor->shape[axis]",
        ),
    },
    "safetensors": {
        "aligned int16": when(f"{INT16} && (uintptr_t)param->stored % 8 == 0"),
        "surrogates": ("json.c", "0x10000 + (", "0x20000 + ("),
        "tabs": ("json.c", r'" \t\r\n"', r'" \r\n"'),
        "no depth limit": (
            "json.c",
            "if (depth > CROSSRIG_JSON_MAX_DEPTH) return false;",
            "volatile char frame[200]; frame[0] = 0;",
        ),
        "32-bit header": (
            "safetensors.c",
            "size = take_uint(in, 8)",
            "size = (uint32_t)take_uint(in, 8)",
        ),
        "header order": ("safetensors.c", "if (params->count) qsort", "if (0) qsort"),
    },
    "gguf-big": {
        "scale unswapped": (
            "quants.c",
            "scale_at(block + 2, big_endian)",
            "scale_at(block + 2, false)",
        ),
        "subnormal scale": ("quants.c", "(float)fraction * 0x1p-24f", "0"),
        "unsigned char": ("quants.c", "signed_byte(block[192 + i / 16])", "block[192 + i / 16]"),
        "dimensions not reversed": (
            "gguf.c",
            "axis = ndim; axis--;",
            "axis = 0; axis < ndim; axis++",
        ),
        "alignment ignored": (
            "gguf.c",
            "    if (!parse_key(params, in, &alignment)) return false;",
            "if (!parse_key(params, in, &alignment)) return false; alignment = 32;",
        ),
        "always pads": ("gguf.c", "% alignment) % alignment)", "% alignment))"),
        "32-bit offset": (
            "gguf.c",
            "offset = take_uint(in, 8)",
            "offset = (uint32_t)take_uint(in, 8)",
        ),
        "wrapping array": ("gguf.c", "count > in->left / VALUE_BYTES[type]", "0"),
        "size of a bool": ("gguf.c", "4, 4, 4, 1, 8", "4, 4, 4, 4, 8"),
    },
}


CONFINED = {"aligned int16", "int8 over 1 MiB", "float8 of 33"}
"""These need the depth that a user's subject gets."""


class Found(NamedTuple):
    causes: tuple
    """Every finding has one of these, and each has a finding."""
    category: str
    """A class of case that must be among those that fail."""
    dtype: str = ""
    """The only one that may fail, if the fault is confined to one."""


FOUND = {
    "scalar int16": Found(("not-swapped",), "ranks", "int16"),
    "rank 7 int16": Found(("not-swapped",), "ranks", "int16"),
    "aligned int16": Found(("not-swapped",), "", "int16"),
    "int8 over 1 MiB": Found(("unknown",), "large sizes", "int8"),
    "bool of one page": Found(("unknown",), "boundary sizes", "bool"),
    "float8 of 33": Found(("unknown",), "boundary sizes", "float8_e5m2fnuz"),
    "signalling NaN": Found(("unknown",), "special values", "float32"),
    "32-bit dimension": Found(("truncated-to-32-bits",), "size"),
    "32-bit name length": Found(("truncated-to-32-bits",), "length"),
    "32-bit size": Found(("truncated-to-32-bits",), "size"),
    "half a magic": Found(("accepted-magic",), "magic"),
    "more tensors than names": Found(("accepted-counts",), "counts"),
    "size of a scalar": Found(("out-of-bounds",), "size"),
    "size of an empty": Found(("accepted-size",), "size"),
    "cut is unsupported": Found(("refused-badly",), "cut"),
    "refuses uint16": Found(("refused",), "ranks", "uint16"),
    "long name": Found(("wrong-outputs",), "names"),
    "complex swapped": Found(("not-swapped",), "ranks", "complex128"),
    "reserved unwritten": Found(("wrong-outputs",), "tensor counts"),
    "size of an empty tensor": Found(("wrong-outputs",), "edge shapes"),
    "16-bit dimension": Found(("wrong-shape", "wrong-outputs"), "edge shapes"),
    "surrogates": Found(("wrong-outputs",), "dialects"),
    "tabs": Found(("refused",), "dialects"),
    "no depth limit": Found(("stack-overflow",), "oddities"),
    "32-bit header": Found(("truncated-to-32-bits",), "length"),
    "header order": Found(("refused",), "dialects"),
    "scale unswapped": Found(("scales-not-swapped",), "ranks", "Q4_K"),
    "subnormal scale": Found(("unknown",), "special values"),
    "unsigned char": Found(("unknown",), "ranks", "Q6_K"),
    "dimensions not reversed": Found(("wrong-shape", "refused"), "ranks"),
    "alignment ignored": Found(("refused",), "dialects"),
    "always pads": Found(("refused",), "dialects"),
    "32-bit offset": Found(("truncated-to-32-bits",), "length"),
    "wrapping array": Found(("accepted-length",), "length"),
    "size of a bool": Found(("refused",), "dialects"),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "fault"), sampled([(part, fault) for part in FAULTS for fault in FAULTS[part]], 8)
)
def test_a_planted_fault_is_caught_as_what_it_is(lab, tmp_path, part, fault):
    sources, wanted = changed(tmp_path, FAULTS[part][fault]), FOUND[fault]
    job = as_subject(sources) if fault in CONFINED else {"runtime": sources}
    found = check_params(lab, "x86_64", part, **job).findings
    causes = [each.cause for each in found]
    assert all(cause.startswith(wanted.causes) for cause in causes), causes
    assert all(any(cause.startswith(each) for cause in causes) for each in wanted.causes), causes
    assert not wanted.category or any(wanted.category in each.classes for each in found)
    assert not wanted.dtype or {name for each in found for name in each.dtypes} == {wanted.dtype}
