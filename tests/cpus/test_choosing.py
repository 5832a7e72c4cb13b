"""CPUs in selectors, lab files and the agent's flags."""

import json
import os
import shutil

import pytest

import crossrig
from crossrig.cases.suite import Job
from crossrig.lab.file import read_lab_file
from crossrig.lab.groups import find_groups
from crossrig_devices.targets import TARGETS
from tests.checking import plan_for
from tests.support import write_lab

A53 = {"via": "qemu", "target": "aarch64", "cpu": "cortex-a53"}


@pytest.mark.parametrize(
    ("selector", "names"),
    [
        (" ARM64@Cortex-A53", "aarch64@cortex-a53"),
        ("ppc64el@all", "powerpc64le@power8 powerpc64le@power9 powerpc64le@power10"),
        ("aarch64@all and sve and not dotprod", "aarch64@a64fx"),
        ("aarch64@all and vector-256", "aarch64@sve256"),
        ("s390x@all and not cpu=z13", "s390x@z15"),
        ("aarch64", "aarch64"),
        ("mips@all", "mips"),
        ("ppc64le", "powerpc64le"),
        ("vsx", "powerpc64"),
    ],
)
def test_selectors(lab, selector, names):
    assert lab.names(selector) == names.split()


@pytest.mark.parametrize(
    ("selector", "words"),
    [
        ("aarch64@cortex-a35", "Did you mean 'cortex-a53'.*Its CPUs are cortex-a53, "),
        ("aarch64@", "Its CPUs are"),
        ("aarch46@all", "Did you mean 'aarch64'"),
        ("mips@r4000", "no models"),
        ("power9", "'powerpc64@power9' or 'powerpc64le@power9'"),
    ],
)
def test_a_mistake_gets_a_hint(lab, selector, words):
    with pytest.raises(crossrig.DeviceUnavailable, match=words):
        lab.names(selector)


def test_a_mark_narrows_the_chosen_cpus(lab):
    groups = find_groups(lab._inventory, ["s390x@all", "x86_64@nehalem"], [["big-endian"]])
    assert [group.name for group in groups] == ["s390x@z13", "s390x@z15"]


def test_a_lab_file_names_a_cpu_and_all_means_all(open_lab):
    lab = open_lab(small={**A53, "cpu": " Cortex-A53"}, **{'"s390x@z13"': {"via": "qemu"}})
    with lab.lease("aarch64@cortex-a53") as device:
        assert (device.name, device.cpu, device.features) == ("small", "cortex-a53", {"neon"})
    groups = find_groups(lab._inventory, ["s390x@all"])
    assert {group.name: bool(group.problem) for group in groups} == {
        "s390x@z13": False,
        "s390x@z15": True,
    }


@pytest.mark.parametrize(
    ("devices", "words"),
    [
        ({"a": {**A53, "cpu": "power9"}}, "line 4: device a: aarch64 has no CPU 'power9'"),
        ({"a": {**A53, "cpu": 53}}, "cpu should be text"),
        ({"a": {"via": "ssh://x", "cpu": "power9"}}, "cpu needs a target"),
        ({"a": {"via": "qemu", "target": "aarch64@a64fx"}}, "cpu = 'a64fx'"),
        ({"a": {**A53, "agent_args": "--cpu a64fx"}}, "use the key cpu"),
        ({"a": {**A53, "pool": "p"}, "b": {**A53, "cpu": "a64fx", "pool": "p"}}, "b is a64fx"),
    ],
)
def test_mistakes_in_a_lab_file(tmp_path, devices, words):
    write_lab(tmp_path / "lab.toml", **devices)
    with pytest.raises(crossrig.InputError, match=words):
        read_lab_file(tmp_path / "lab.toml")


def test_an_agent_tells_its_cpu_and_a_false_claim_is_refused(open_lab, start_agent, cli):
    agent = start_agent("--via=qemu", "--target=s390x", "--cpu=z13")
    lab = open_lab(
        told=agent.entry(),
        claimed=agent.entry(target="s390x", cpu="z15"),
        real={"via": "local", "target": "x86_64", "cpu": "nehalem"},
    )
    assert lab.names("s390x@z13") == ["told"]
    rows = json.loads(cli("devices", "--lab", open_lab.path, "--json").stdout)
    told, claimed, real = rows["devices"] if isinstance(rows, dict) else rows
    assert (told["cpu"], told["features"]) == ("z13", ["vx"])
    assert "is a z15, but its agent emulates z13" in claimed["problem"]
    assert "is a nehalem, but it also has avx" in real["problem"]


def test_a_real_device_cannot_be_given_a_cpu(cli, tmp_path):
    done = cli("agent", "--cpu=haswell", "--token-file", tmp_path / "t", "--listen=127.0.0.1:0")
    assert (done.returncode, "--cpu goes with --via qemu" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("instead", "words"),
    [("no-such-model", "lacks the CPU cortex-a76"), ("cortex-a53", "without lse, fp16, dotprod")],
)
def test_a_cpu_that_this_qemu_lacks_is_a_problem(tmp_path, monkeypatch, instead, words):
    """An older qemu is played by the real one, with the model's name exchanged."""
    real, old = shutil.which("qemu-aarch64-static"), tmp_path / "qemu-aarch64-static"
    old.write_text(f'#!/bin/bash\nexec {real} "${{@/cortex-a76/{instead}}}"\n')
    old.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with crossrig.Lab.open() as lab:
        plan = plan_for(lab, "aarch64@cortex-a76", Job(), ["platform"])
    assert not plan.cells
    assert words in plan.devices[0].problem
    assert "Install qemu 7.2 or later" in plan.devices[0].problem


def test_qemu_cpu_chooses_the_cpu_unless_the_device_names_one(monkeypatch):
    monkeypatch.setenv("QEMU_CPU", "970")
    with crossrig.Lab.open() as lab:
        with lab.lease("powerpc64") as device:
            assert (device.qemu_cpu, device.cpu, device.features) == ("970", None, {"altivec"})
        with lab.lease("powerpc64@power8") as device:
            assert (device.qemu_cpu, "vsx" in device.features) == (None, True)
        with pytest.raises(crossrig.DeviceUnavailable, match="Unset QEMU_CPU"):
            lab.lease("aarch64")


def test_each_row_uses_only_its_targets_features():
    for target in TARGETS.values():
        names = [feature.name for feature in target.features]
        assert all(set(cpu.features) <= set(names) for cpu in target.cpus)
        kinds = {(cpu.features, cpu.vector_bits, cpu.page_bytes) for cpu in target.cpus}
        assert len(kinds) == len(target.cpus)
