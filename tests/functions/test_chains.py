"""Results that feed later calls, bytes that travel, structs, `expect` and `samples`."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

import crossrig
from crossrig.subjects.functions.spec import function_spec
from crossrig.suites.functions import long_doubles
from crossrig.suites.functions.table import CallTable
from tests.functions.support import by_function, check
from tests.functions.test_commands import run_standalone
from tests.support import sampled

SOURCE = Path(__file__).with_name("chains.c")
DEVICES = ["x86_64", "armv7", "powerpc"]
"""Byte order, the width of `long` and the sign of `char` each divide them in another way."""
FLOATS = "floats_save(x[n], n, file[4 * n]); floats_load(file, y[n], n)"
COUNTED = "k = counted_save(x[n], n, file[n + 4]); counted_load(file, k + 4, y[n])"
RUNS = "k = runs_pack(x[n], n, z[2 * n]); runs_unpack(z, k, y[n])"
PLAN = "p = plan_new(n); plan_run(p, x[n], y[n]); plan_free(p)"
ROWS = "row_sums(matrix(dims=[m, n], how=matrix(add=add, negate=1), data=x[m, n]), sink(data=y[m]))"
TALLY = "tally_start({}); tally_add(state, x[n], n); tally_end(state)"
ORDER = "saves-own-order"

# Each has its table, its cause ("" where no name is certain), and the devices on which it fails.
FAULTS = {
    "floats": ({"call": FLOATS}, ORDER, DEVICES),
    "counted": ({"call": COUNTED, "sizes": {"n": [0, 6]}}, ORDER, DEVICES),
    "sized": (
        {"call": "sized_save(x[n], n, file[n + 8], used[1]); sized_load(file, used, y[n])"},
        "saves-long-field",
        DEVICES,
    ),
    "sealed": (
        {"call": "sealed_save(x[n], n, file[n + 4]); sealed_load(file, n, y[n])"},
        "saves-plain-char",
        DEVICES,
    ),
    "middle": (
        {"call": "floats_save(x[n], n, a[4 * n]); recode(a, n, b[4 * n]); decode(b, n, y[n])"},
        ORDER,
        DEVICES,
    ),
    "runs": (
        {"call": RUNS, "expect": "y == x and k <= 2 * n", "sizes": {"n": [0, 256]}},
        "",
        DEVICES,
    ),
    "sort": (
        {"call": "sort_three(x[3], y[3])", "expect": "y[:-1] <= y[1:]"},
        "expect-unmet",
        DEVICES,
    ),
    "plan": ({"call": PLAN, "reference": lambda x: 2 * x}, "vector-tail", DEVICES),
    "open": (
        {"call": "plan_open(p[1], n); plan_length(p); plan_free(p)", "expect": "return == n"},
        "refused",
        DEVICES,
    ),
    "rows": (
        {
            "call": ROWS,
            "reference": lambda x, add: -x.sum(1) - add,
            "sizes": {"m": [0, 9], "n": [0, 9]},
            "values": {"add": [-9, 9]},
        },
        "misindexed",
        DEVICES,
    ),
    "sink": (
        {
            "call": "s = sink(data=y[n + 3], written=0); sink_fill(s, 1, n); sink_fill(s, v, 2)",
            "sizes": {"n": [0, 8]},
        },
        "",
        ["armv7", "powerpc"],
    ),
    "bits": ({"call": "header_swap(x[n], y[n], n)"}, "", ["powerpc"]),
    "wide": ({"call": "wide_half(x[n], y[n], n, by)"}, "", ["armv7"]),
    "parse": ({"call": "parse(data[size], size)"}, "", ["armv7", "powerpc"]),
}


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    corpus = tmp_path_factory.mktemp("corpus")
    (corpus / "high").write_bytes(b"RIGFILE1\xf0 and more")
    (corpus / "low").write_bytes(b"RIGFILE1\x01")
    found = {
        name: {"name": name, "sizes": {"n": [0, 40]} if "n]" in table["call"] else {}} | table
        for name, (table, _, _) in FAULTS.items()
    }
    found["open"]["sizes"] = {"n": [0, 40]}
    found["parse"] |= {"samples": {"data": f"{corpus}/*"}, "sizes": {"size": [0, 20]}}
    return found


@pytest.fixture(scope="module")
def found(lab, tables):
    results = check(lab, DEVICES, SOURCE, *tables.values(), cflags=("-DFAULT",))
    assert sorted(name for each in results.findings for name in each.functions) == sorted(FAULTS)
    return by_function(results)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_is_caught_and_named(found, name):
    _, cause, devices = FAULTS[name]
    assert sorted(found[name].devices) == sorted(devices)
    assert found[name].cause == cause or not cause
    assert found[name].saved_on == (sorted(DEVICES) if cause.startswith("saves-") else [])


@pytest.mark.slow
def test_a_finding_about_bytes_says_where_they_differ_and_how_to_keep_them(found):
    notes = " ".join(found["floats"].notes)
    assert re.search(r"\w+ wrote [0-9a-f ]+ at offset 0, where \w+ wrote", notes)
    assert "local(file[...])" in notes


@pytest.mark.slow
@pytest.mark.parametrize("name", sampled(list(FAULTS), 0, ["sort", "rows", "bits", "wide", "plan"]))
def test_the_standalone_file_fails_with_the_fault_and_passes_without(found, tmp_path, name):
    (tmp_path / "repro.c").write_bytes(found[name].files["repro.c"])
    assert run_standalone(tmp_path).returncode != 0
    if not found[name].saved_on:  # It holds the faulty saver's bytes.
        assert run_standalone(tmp_path, lambda line: line.replace("-DFAULT", "")).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("seed", sampled(range(20), 0, [0]))
def test_without_their_faults_they_pass(lab, tables, seed):
    short = {"sizes": {"n": [0, 40]}}
    others = [
        {"call": "marked_save(x[n], n, file[2 * n + 2]); marked_load(file, n, y[n])", **short},
        {"call": TALLY.format("local(state[8])"), **short},
    ]
    results = check(lab, DEVICES, SOURCE, *tables.values(), *others, seed=seed)
    assert [(each.title, each.message) for each in results.findings] == []
    assert results.verdict == "pass", results.gaps


@pytest.mark.slow
def test_structs_that_hold_only_bytes_travel(lab, tmp_path):
    source = tmp_path / "records.c"
    source.write_text(
        "#include <string.h>\n"
        "typedef struct { unsigned char tag, value[4]; } record;\n"
        "void put(int x, record *r) { r->tag = 1; memcpy(r->value, &x, 4); }\n"
        "int get(const record *r) { int x; memcpy(&x, r->value, 4); return x; }\n"
    )
    results = check(lab, ["x86_64", "powerpc"], source, {"call": "put(x, r[1]); get(r)"})
    assert [finding.cause for finding in results.findings] == [ORDER]
    assert "local(r[...])" in " ".join(results.findings[0].notes)


@pytest.mark.slow
def test_each_distinct_file_is_loaded_once_on_each_device(lab, monkeypatch):
    loaded, make = [], CallTable.__init__

    def counting(self, signature, trial, *args, **keywords):
        if trial.arrived and trial.id.endswith("/signed/n=5/travelled"):
            loaded.append(trial.arrived.saver)
        make(self, signature, trial, *args, **keywords)

    monkeypatch.setattr(CallTable, "__init__", counting)
    call = "marked_save(x[n], n, file[2 * n + 2]); marked_load(file, n, y[n])"
    assert check(lab, DEVICES, SOURCE, {"call": call, "sizes": {"n": [0, 9]}}).verdict == "pass"
    assert len(loaded) == len(DEVICES)


@pytest.mark.slow
def test_replays_ask_the_saver_and_the_condition_again(cli, tmp_path):
    source = tmp_path / "chains.c"
    source.write_text("#define FAULT\n" + SOURCE.read_text())
    tables = [
        f'call="{COUNTED}", sizes={{n=[0, 3]}}',
        'call="sort_three(x[3], y[3])", expect="y[1] >= y[0]"',
    ]
    flags = [f"--function={{{each}}}" for each in tables]
    flags += "--subject=chains.c", "--device=x86_64,powerpc", "--suite=functions", "--json=r.json"
    assert cli("check", *flags, "-n1", cwd=tmp_path).returncode == 1
    findings = json.loads((tmp_path / "r.json").read_text())["findings"]
    assert sorted(each["saved_on"] for each in findings) == [[], ["powerpc", "x86_64"]]
    assert [cli("replay", each["replay"], cwd=tmp_path).returncode for each in findings] == [1, 1]
    source.write_text(SOURCE.read_text())
    assert [cli("replay", each["replay"], cwd=tmp_path).returncode for each in findings] == [0, 0]


def test_one_device_is_enough_for_what_expect_names(lab, tables):
    fuzzed = tables["parse"] | {"call": "LLVMFuzzerTestOneInput(data[size], size)"}
    silent = tables["runs"] | {"name": "silent", "expect": "k <= 2 * n"}
    results = check(lab, "x86_64", SOURCE, tables["runs"], fuzzed, silent)
    assert ["nothing judged y of silent" in gap.message for gap in results.gaps] == [True]


def test_a_chain_is_called_with_given_arrays(lab):
    with lab.lease("powerpc") as device:
        assert crossrig.Function(PLAN, SOURCE)(device, [1, 2.5]).tolist() == [2, 5]
        rows = crossrig.Function(ROWS, SOURCE)
        assert rows(device, add=1, x=[[1, 2, 3], [4, 5, 6]]).tolist() == [-7, -16]


@pytest.mark.parametrize(
    ("size", "bits", "order"), [(12, 64, "little"), (16, 106, "big"), (16, 113, "big")]
)
def test_long_doubles_come_back_as_they_went(size, bits, order):
    values = np.random.default_rng(0).integers(2**64, size=999, dtype=np.uint64).view(np.float64)
    values[:6] = 0, -0.0, np.inf, -np.inf, np.nan, 5e-324
    back = long_doubles.from_bytes(long_doubles.to_bytes(values, size, bits, order), bits, order)
    np.testing.assert_array_equal(back, values)
    assert (np.signbit(back) == np.signbit(values)).all()


def test_binary128_has_the_standard_bits():
    rows = long_doubles.to_bytes(np.array([-1.5]), 16, 113, "big")
    assert rows.tobytes().hex() == "bfff8" + "0" * 27


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        ("plan_run(p, x[n], y[n])", r"as in p = create\(n\)"),
        ("plan_run(p, x[n], y[n]); p = plan_new(n)", "used before the call that gives it"),
        ("p = plan_new(n)", "no later call takes the pointer p"),
        ("p = plan_new(n); k = plan_free(p)", "it returns nothing"),
        ("p = plan_new(n); plan_new(p)", "can be passed only as one"),
        (RUNS.replace("(z, k", "(z[k], k"), "cannot be an extent"),
        (RUNS.replace("z, k", "z, k * k"), "only be multiplied and added to"),
        (RUNS.replace("z, k", "z, used"), "no earlier call has used.* Did you mean k"),
        (RUNS.replace("(z, k", "(packed[2 * n], k"), "Did you mean z"),
        (FLOATS.replace("y[n], n", "y[n], nn"), r"Did you mean n\? .* with `values`"),
        (FLOATS.replace("y[n], n", "y[N], N"), r"Did you mean n\? .* with `sizes`"),
        (FLOATS.replace("(file, y", "(flie[4 * n + 1], y"), "Did you mean file"),
        (ROWS.replace("dims", "dim"), "Did you mean 'dims'"),
        (ROWS.replace("sink(", "matrix("), r"Write sink\(...\)"),
        (ROWS.replace("[m, n], how", "[m, n, 1], how"), "no array of 3"),
        ("float16(parse(data[n], n))", "no integer of 16 bits"),
        ({"call": RUNS, "expect": "w == x"}, "expect names 'w'"),
        ({"call": RUNS, "expect": "x >= 0"}, "names no output"),
        ({"call": RUNS, "samples": {"k": __file__}}, "samples names 'k'"),
        ({"call": RUNS, "samples": {"x": "nowhere/*"}}, "no file matches"),
    ],
)
def test_a_bad_call_gets_its_likely_fix(lab, table, reason):
    with pytest.raises(crossrig.InputError, match=reason):
        check(lab, "x86_64", SOURCE, table)


def test_a_further_input_that_is_bounded_is_no_typo(lab):
    call = "k = runs_pack(x[4], 4, z[8]); runs_unpack(z, used, y[4])"
    results = check(lab, "x86_64", SOURCE, {"call": call, "values": {"used": 0}})
    assert results.findings == []


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        ("f(g(x, y))", "a call comes first"),
        ("f(n=1)", "take no names"),
        ("k = f(n=1); g(x)", "passed to no call"),
        ("a, b = f(x)", "takes one name"),
        ("f(dims(1, n=2))", "names each of its fields once"),
        ({"call": "f(x)", "expect": "y = x"}, "Write it like"),
        ({"call": "f(x)", "expect": "x == x"}, r"input\(x\)"),
        ({"call": "f(x)", "expect": "y - x"}, "compares nothing"),
        ({"call": "f(x)", "expect": "open(y) == 1"}, "is not allowed"),
        ({"call": "f(x)", "samples": "corpus/*"}, "should be a table"),
    ],
)
def test_bad_text_is_refused_before_anything_runs(table, reason):
    with pytest.raises(crossrig.InputError, match=reason):
        function_spec(table, Path())


def test_the_listing_suggests_chains_structs_and_halves(cli):
    done = cli("functions", SOURCE, SOURCE.with_name("conversions.c"))
    tables = tomllib.loads(done.stdout)["tool"]["crossrig"]["function"]
    calls = {each["call"]: each.get("expect") for each in tables}
    assert PLAN in calls
    runs = "used = runs_pack(x[n], n, packed[2 * n + 64]); runs_unpack(packed, used, y[n])"
    assert calls[runs] == "y == x"
    assert "sink_fill(sink(data=out_data[written], written=written), value, n)" in calls
    assert "float16(half_ties(x))" in calls
    for table in tables:
        function_spec(table, Path())


def test_a_bare_reference_replaces_the_call_before_the_handle_is_freed():
    spec = function_spec({"call": PLAN, "reference": "plain"}, Path())
    assert spec.c_reference == PLAN.replace("plan_run", "plain")
