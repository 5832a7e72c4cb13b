"""agent = "device" under qemu: the gRPC server is itself code for the target."""

import json

import pytest

import crossrig
from crossrig.lab.inventory import Inventory
from tests.remote.rigs import processes
from tests.support import wait_until
from tests.transports.support import marked, subject

pytestmark = pytest.mark.slow


# The image for powerpc64 is cross-built from source, which takes minutes. That for s390x is not.
@pytest.mark.parametrize(
    ("name", "machine", "suites"),
    [
        pytest.param("powerpc64", "ppc64", [], marks=pytest.mark.exhaustive),
        pytest.param("aarch64", "aarch64", [], marks=pytest.mark.exhaustive),
        ("s390x", "s390x", ["--suite=params"]),
    ],
)
def test_the_suites_pass_with_the_agent_on_the_targets_cpu(cli, tmp_path, name, machine, suites):
    flags = "--agent=device", f"--device={name}", "--json", tmp_path / "report.json"
    done = cli("check", *flags, *suites)
    assert done.returncode == 0, done.stdout + done.stderr
    (device,) = json.loads((tmp_path / "report.json").read_text())["devices"]
    assert (device["agent_machine"], device["emulated"]) == (machine, True)
    assert all(counts["passed"] for counts in device["suites"].values())


@pytest.mark.parametrize(
    ("name", "stack"),
    [pytest.param("powerpc64", "grpclib", marks=pytest.mark.exhaustive), ("aarch64", "grpcio")],
)
def test_an_emulated_agent_times_programs_out_and_ends_with_its_lab(tmp_path, name, stack):
    log = tmp_path / "log"
    (tmp_path / "lab.toml").write_text(
        f'[devices.{name}]\nvia = "qemu"\nagent = "device"\nagent_args = ["--log-file={log}"]\n'
    )
    inventory = Inventory.open(tmp_path / "lab.toml", None)
    with crossrig.Lab(inventory) as lab, lab.lease(name) as device:
        assert inventory.listed()[0].probe().agent_stack == stack
        with pytest.raises(crossrig.Timeout):
            device.run(subject(device.target), ["spawn", "hang", str(tmp_path)], timeout=1)
        wait_until(lambda: not marked(str(tmp_path)))
    assert not [arguments for _, arguments in processes() if str(log) in arguments]
    assert "agent_stopping" in log.read_text()
