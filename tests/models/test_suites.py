"""The suites that test the model runtime: they pass where it is right, and fail where it is not."""

import json

import pytest

import crossrig
from crossrig.cases.suite import Job, all_suites
from crossrig.models.suites.lockstep import in_lockstep
from crossrig.suites.broadcast import SUITE as BROADCAST
from tests.calls.fixtures import subject
from tests.checking import check_parts, outcomes_of
from tests.support import BUILT_IN, sampled

pytestmark = pytest.mark.slow

PARTS = {
    "system-lib": ("system-lib", "library"),
    "backends": ("backends", "sessions"),
    "graphs": ("broadcast", "graphs"),
}


def play(lab, target, names=PARTS, **job):
    """The failures by case, and the traits."""
    traits, failures = {}, {}
    for suite, part in map(PARTS.get, names):
        results = check_parts(lab, target, Job(timeout=120, **job), suite, [part])
        outcomes = outcomes_of(results)
        assert len({each.case for each in outcomes}) == len(outcomes) > 20
        failures |= {o.case: o.message for o in outcomes if o.status != "passed"}
        traits |= results.devices[target].traits
    return failures, traits


@pytest.mark.parametrize("target", sampled(BUILT_IN, 0, always=["powerpc64"]))
def test_they_pass_on_each_built_in_device(lab, target):
    # qemu's 32-bit PowerPC has no AltiVec, so there the kernels are linked but must not run.
    assert play(lab, target, seed=1) == ({}, {"simd": target != "powerpc"})


@pytest.mark.exhaustive
def test_altivec_is_used_on_a_32_bit_powerpc_that_has_it(monkeypatch):
    monkeypatch.setenv("QEMU_CPU", "g4")
    with crossrig.Lab.open() as lab:
        assert play(lab, "powerpc", ["backends"]) == ({}, {"simd": True})


@pytest.mark.parametrize("target", sampled(["powerpc64", "i686"], 0))
def test_clang_neither_flushes_nor_keeps_extra_bits(lab, target):
    flags = ("-Wall", "-Wextra", "-Werror")
    played = play(lab, target, ["backends"], toolchain="clang", cflags=flags)
    assert played == ({}, {"simd": True})


@pytest.mark.exhaustive
def test_they_pass_with_undefined_behaviour_trapped(lab):
    assert play(lab, "x86_64", sanitize=True)[0] == {}


def test_a_wrong_function_fails_the_cases_that_use_it(lab):
    failures, _ = play(lab, "x86_64", ["backends"], cflags=("-Dtanhf=sinhf",))
    assert "a split graph agrees with cpu" in failures
    assert "the loss at step 0" in failures["train with mse and sgd, then run"]
    assert "simd at width 17" not in failures


def test_a_crash_in_lockstep_is_laid_to_its_own_scenario_and_leaves_the_rest(lab):
    def steps(*calls):
        for call in calls:
            assert (yield call) == {}

    fine, fatal = ("echo", ()), ("act", ("abort",))
    every = {"short": steps(), "first": steps(fine, fine), "crashes": steps(fine, fatal)}
    every["last"] = steps(fine, fine)
    with lab.lease("x86_64") as device:
        ended = dict(in_lockstep(device.load(subject("x86_64")), every))
    assert list(ended) == ["short", "crashes"]
    assert ended["short"] is None
    assert isinstance(ended["crashes"], crossrig.Crashed)


def test_weights_embedded_in_the_wrong_order_fail(lab, monkeypatch):
    from crossrig.core.dtypes import to_bytes

    monkeypatch.setattr("crossrig.models.codegen.to_bytes", lambda a, _: to_bytes(a, "little"))
    failures, _ = play(lab, "powerpc64", ["system-lib"])
    assert {"embedded params", "model 'a.b'", "two libraries in one program"} <= set(failures)
    assert "loaded params" not in failures


def test_check_runs_them_for_the_reference_runtime_only(cli, tmp_path):
    report = tmp_path / "report.json"
    suites = ("--suite", "system-lib", "--suite", "backends")
    done = cli("check", "--device", "x86_64", *suites, "--json", report)
    assert done.returncode == 0, done.stdout + done.stderr
    counts = json.loads(report.read_text())["devices"][0]["suites"]
    assert counts["system-lib"]["passed"] > 50
    assert counts["backends"]["passed"] > 20
    assert "graphs" in BROADCAST.parts(Job())
    (source := tmp_path / "mine.c").touch()
    for suite, part in PARTS.values():
        assert part not in all_suites()[suite].parts(Job(subjects=(str(source),)))
