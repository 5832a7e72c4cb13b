"""Calls that are kept on disk change no result, and no reply of a device's is kept with them."""

import itertools
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import crossrig
from crossrig.cases import stored
from crossrig.cases.compare import Mismatch
from crossrig.cases.dialect import Dialect
from crossrig.check.case_filter import CaseFilter
from crossrig.check.dialect_settings import apply_flags
from crossrig.check.plan import Request
from crossrig.check.planning import make_plan
from crossrig.check.verdict import judge
from crossrig.core import fingerprint
from crossrig.lab.groups import find_groups
from crossrig.subjects.functions.spec import function_spec
from crossrig.suites.broadcast.cases import KernelCases
from crossrig.suites.functions.inputs import Inputs
from crossrig.suites.params import parts as params_parts
from crossrig.suites.params.expectations import Loads
from crossrig.toolchain import cache
from tests.checking import check_parts, execute, outcomes_of

pytestmark = pytest.mark.slow


KERNELS = Path(__file__).parents[2] / "examples/kernels/fixed.c"


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    """Gives the job for one op of the example, which declines no shape."""
    source, last = tmp_path_factory.mktemp("stored") / "kernels.c", "  size_t i = 0;"
    text = KERNELS.read_text().replace('CROSSRIG_EXPORT("maximum", maximum)', "")
    assert last in text
    source.write_text("#include <stdlib.h>\n" + text.replace(last, f"FAULT;{last}"))
    return lambda fault="": crossrig.Job(subjects=(str(source),), cflags=(f"-DFAULT={fault}",))


@pytest.fixture
def run(lab, monkeypatch, tmp_path):
    """Gives a part's outcomes, and whether its cases were made. Its shelves are the test's own."""
    monkeypatch.setattr(fingerprint, "runs_only_own_code", True)
    monkeypatch.setattr(fingerprint, "fingerprint", lambda: "one version")
    entry, made, make = cache._entry, [], KernelCases.small_pairs

    def own_entry(key):
        return tmp_path / entry(key).name if "one version" in repr(key) else entry(key)

    monkeypatch.setattr(cache, "_entry", own_entry)
    monkeypatch.setattr(KernelCases, "small_pairs", lambda self: made.append(1) or make(self))

    def run(job, devices="x86_64"):
        made.clear()
        return outcomes_of(check_parts(lab, devices, job, "broadcast", ["pairs-32"])), bool(made)

    return run


def test_a_later_run_makes_no_case_and_has_the_same_outcomes(run, kernels, tmp_path):
    first, made = run(kernels(), ["x86_64", "powerpc"])
    assert made
    assert len(first) > 10_000
    assert len(list(tmp_path.iterdir())) == 3  # One for each byte order, and one for both.
    assert run(kernels(), ["x86_64", "powerpc"]) == (first, False)


@pytest.mark.parametrize(
    "fault",
    [
        "return CROSSRIG_OK",
        'return crossrig_error(call, "no")',
        "return CROSSRIG_UNSUPPORTED",
        "abort()",
    ],
)
def test_a_fault_shows_as_it_does_with_nothing_kept(run, kernels, tmp_path, fault):
    job = kernels(f"if (total == 18 && a->ndim == 1) {fault}")
    right, _ = run(kernels())
    after_a_pass, _ = run(job)
    shutil.rmtree(tmp_path)
    tmp_path.mkdir()
    alone, _ = run(job)
    assert [each[:3] for each in after_a_pass] == [each[:3] for each in alone]
    assert [each.status for each in alone] != [each.status for each in right]
    assert run(kernels()) == (right, False)


def test_a_damaged_entry_is_made_again(run, kernels, tmp_path):
    right, _ = run(kernels())
    for entry in list(tmp_path.iterdir()):
        whole = entry.read_bytes()
        middle = len(whole) // 2
        flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
        for damaged in (whole[:middle], flipped):
            entry.write_bytes(damaged)
            assert run(kernels()) == (right, True)
    assert run(kernels()) == (right, False)


def test_another_dialect_gets_cases_of_its_own(run, kernels):
    run(kernels())
    _, made = run(replace(kernels(), dialect=apply_flags(Dialect(), ["max_rank=2"])))
    assert made


def test_the_reference_loaders_kept_files_are_still_judged(run, lab, monkeypatch):
    made, make = [], params_parts.valid_cases
    monkeypatch.setattr(params_parts, "valid_cases", lambda *args: made.append(1) or make(*args))

    def load(**settings):
        made.clear()
        results = check_parts(lab, "x86_64", crossrig.Job(**settings), "params", ["tvm"])
        return outcomes_of(results), bool(made)

    first, was_made = load()
    assert was_made
    assert load() == (first, False)
    monkeypatch.setattr(Loads, "check", lambda *_: Mismatch("outputs", "planted"))
    judged_again, was_made = load()
    assert ("failed" in {each.status for each in judged_again}, was_made) == (True, False)
    monkeypatch.setattr(Loads, "check", lambda *_: None)
    assert load(seed=1)[1]


def test_a_functions_kept_trials_outlast_an_edit_but_not_a_change_of_type(
    run, lab, monkeypatch, tmp_path_factory
):
    source, made, make = tmp_path_factory.mktemp("function") / "first.c", [], Inputs.trials
    monkeypatch.setattr(Inputs, "trials", lambda *args: made.append(1) or make(*args))

    def statuses(kind, body):
        source.write_text(f"{kind} first(const {kind} *x) {{ return {body}; }}")
        job = crossrig.Job(
            subjects=(str(source),), functions=(function_spec("first(x[2])", Path()),)
        )
        made.clear()
        results = check_parts(lab, ["x86_64", "powerpc"], job, "functions", ["first"])
        return {each.status for each in outcomes_of(results, "powerpc")}, bool(made)

    assert statuses("int", "x[0]") == ({"passed"}, True)
    assert statuses("int", "x[1]") == ({"passed"}, False)
    assert statuses("int", "*(const signed char *)x") == ({"passed", "failed"}, False)
    assert statuses("short", "x[0]") == ({"passed"}, True)


def test_an_entry_is_named_by_all_that_its_cases_follow_from(monkeypatch):
    assert stored.shelf_for(crossrig.Job(), "key") is None  # This program may have patched it.
    monkeypatch.setattr(fingerprint, "runs_only_own_code", True)
    versions = itertools.repeat("1")
    monkeypatch.setattr(fingerprint, "fingerprint", lambda: next(versions))
    jobs = [{}, {"seed": 1}, {"profile": "long"}, {"subjects": ("a.c",)}]
    shelves = [stored.shelf_for(crossrig.Job(**each), "key") for each in jobs]
    shelves.append(stored.shelf_for(crossrig.Job(), "another key"))
    versions = itertools.repeat("2")
    shelves.append(stored.shelf_for(crossrig.Job(), "key"))
    assert len(set(map(repr, shelves))) == len(shelves)
    assert stored.shelf_for(crossrig.Job(plugins=("mine",)), "key") is None


def test_the_fingerprint_follows_an_edit_and_distrusts_one_during_the_run(tmp_path):
    shutil.copytree(Path(crossrig.__file__).parent, tmp_path / "crossrig")
    source = tmp_path / "crossrig/suites/broadcast/ops.py"

    def taken(meanwhile="pass"):
        program = (
            "import time; time.sleep(0.1)\nfrom crossrig.core.fingerprint import fingerprint\n"
            f"{meanwhile}\nprint(fingerprint())"
        )
        env = {**os.environ, "PYTHONPATH": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", program], env=env, text=True).strip()

    first = taken()
    assert taken() == first != "None"
    source.write_text(source.read_text())
    assert taken() not in (first, "None")
    assert taken(f"open({str(source)!r}, 'a').write('#')") == "None"


def test_a_filter_makes_only_cases_that_it_may_keep(lab, monkeypatch):
    chosen = {"add/int8/each rank/[2][2]", "gguf-big/float32/ranks/3x5"}
    request = Request(
        crossrig.Job(), ["broadcast", "params"], case_filter=CaseFilter(tuple(chosen))
    )
    made, make = [], KernelCases.small_cases
    monkeypatch.setattr(
        KernelCases, "small_cases", lambda *args: made.append(args[0]) or make(*args)
    )
    groups = find_groups(lab._inventory, ["x86_64"])
    plan = make_plan(request, lab._inventory, lambda: groups, lambda _: None)
    assert {each.case for each in outcomes_of(judge(plan, execute(lab, plan)))} == chosen
    assert [kernel.prefix for kernel in made] == ["add/int8/"]
