"""CPUs in builds, findings, reports and replays."""

import json
import subprocess
from pathlib import Path

import pytest

import crossrig
from crossrig.cases.suite import Job
from crossrig.check.verdict import judge
from crossrig.cli.project_file import read_settings
from crossrig.diagnosis.findings import save_replays
from crossrig.reports import html, json_report, junit, markdown, terminal
from tests.checking import check_parts, execute, plan_for
from tests.subjects.support import check

pytestmark = pytest.mark.slow

ADD = str(Path(__file__).with_name("add.c"))
FORMATS = html, json_report, junit, markdown, terminal


def test_one_build_runs_on_every_cpu_and_the_vector_length_is_named(lab):
    job = Job(subjects=(ADD,), cflags=("-DLONG_VECTORS",))
    results = check_parts(lab, "aarch64@sve128,aarch64@sve256", job, "broadcast", ["float32"])
    assert len({device.artifact for device in results.devices.values()}) == 1
    assert {(*each.devices, each.shared) for each in results.findings} == {
        ("aarch64@sve256", "all have vectors of 256 bits, and no other aarch64 does")
    }
    device = json.loads(json_report.render(results))["devices"][1]
    assert (device["cpu"], device["vector_bits"], device["built_for"]) == ("sve256", 256, None)
    assert all("sve2 vector-256" in each.render(results) for each in (html, junit))


def test_a_build_for_each_cpu_is_kept_by_its_replay(open_lab, tmp_path, cli):
    emulated = {"via": "qemu", "target": "aarch64"}
    lab = open_lab(old={**emulated, "cpu": "a64fx"}, new={**emulated, "cpu": "cortex-a76"})
    job = Job(subjects=(ADD,), build_for_cpu=True)
    results = check_parts(lab, "aarch64", job, "broadcast", ["float32"])
    assert [device.built_for for device in results.devices.values()] == ["a64fx", "cortex-a76"]
    assert list(results.findings[0].devices) == ["new"]
    assert "all have dotprod" in results.findings[0].shared
    assert all("cortex-a76" in each.render(results) for each in FORMATS)

    # The built-in lab has no device of that name.
    done = cli("replay", save_replays(results.findings, tmp_path)[0])
    assert done.returncode == 1
    assert "It fails on aarch64@cortex-a76 (emulated)." in done.stdout


def test_qemu_cpu_is_reported_and_replayed(monkeypatch, tmp_path, cli):
    job = Job(subjects=(ADD,), cflags=("-DLONG_VECTORS",))
    with monkeypatch.context() as patch, crossrig.Lab.open() as lab:
        patch.setenv("QEMU_CPU", "max,sve256=on")
        results = check_parts(lab, "aarch64", job, "broadcast", ["float32"])
    assert all("max,sve256=on" in each.render(results).replace("\\", "") for each in FORMATS)
    # Each replay of a folder gets its own value, whatever came before it or is set now.
    saved = json.loads(save_replays(results.findings, tmp_path)[0].read_text())
    (tmp_path / "0.json").write_text(json.dumps(saved | {"qemu_cpu": "max,sve128=on"}))
    done = cli("replay", tmp_path, env={"QEMU_CPU": "cortex-a53"})
    assert (done.returncode, "QEMU_CPU=max,sve256=on" in done.stdout) == (1, True)
    assert f"1 passed, {len(results.findings)} failed, 0 not run" in done.stdout


def test_build_for_cpu_is_a_setting_and_is_refused_where_it_does_nothing(lab, cli, tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.crossrig]\nbuild_for_cpu = true")
    assert read_settings(tmp_path / "pyproject.toml") == {"build_for_cpu": True}
    done, _ = check(cli, tmp_path, "--suite=platform")
    assert (done.returncode, "needs a device that is a named CPU" in done.stderr) == (2, True)
    finished = Job(subjects=(str(crossrig.build(ADD, target="aarch64").path),), build_for_cpu=True)
    with pytest.raises(crossrig.InputError, match="needs sources"):
        plan_for(lab, "aarch64@sve128", finished, ["broadcast"])


@pytest.mark.parametrize(("keys", "verdict"), [({}, "incomplete"), ({"pool": "p"}, "pass")])
def test_two_entries_for_one_agent_are_not_two_tested_devices(open_lab, start_agent, keys, verdict):
    entry = start_agent().entry(**keys)
    lab = open_lab(one=entry, two=entry)
    plan = plan_for(lab, "x86_64", Job(), ["platform"])
    results = judge(plan, execute(lab, plan))
    assert results.verdict == verdict
    assert not results.devices["two"].suites["platform"]["passed"]
    assert "two is the same agent as one" in terminal.render(results)


def test_pytest_runs_a_test_on_each_cpu(pytester):
    pytester.makepyfile(
        "def test_it(device): assert ('vxe' in device.features) == (device.cpu == 'z15')"
    )
    result = pytester.runpytest_subprocess("--crossrig-device=s390x@all", "--junitxml=out.xml")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["1 ran on s390x@z13 (s390x@z13, emulated)"])
    assert 'name="crossrig_cpu" value="z15"' in (pytester.path / "out.xml").read_text()


def test_the_hosts_choice_of_kernels_does_not_reach_a_named_cpu(cli, tmp_path):
    (tmp_path / "shows.c").write_text(
        '#include <stdlib.h>\nint main(void) { return getenv("OPENBLAS_CORETYPE") ? 7 : 0; }'
    )
    subprocess.run(["aarch64-linux-gnu-gcc", "-static", "shows.c"], cwd=tmp_path, check=True)
    statuses = [
        cli("run", f"--device={name}", "a.out", cwd=tmp_path, env={"OPENBLAS_CORETYPE": "Haswell"})
        for name in ("aarch64@cortex-a53", "aarch64")
    ]
    assert [each.returncode for each in statuses] == [0, 7]
