"""Real kernels under qemu-system."""

import contextlib
import os
import select
import shutil
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from playwright.sync_api import expect

import crossrig
from crossrig_devices.images.guest import ensure_guest
from crossrig_devices.targets import TARGETS
from tests.agents import Agent
from tests.hub.hubs import Hub
from tests.reports.browser import chromium
from tests.subjects.support import check
from tests.support import is_running, sampled, wait_until, write_lab
from tests.transports.support import subject
from tests.vm.guests import CRASHING, FIXED, MACHINES, emulators, shell, vm_lab

pytestmark = pytest.mark.slow
PATIENCE = 400
RUNS = {
    "platform": ["--suite=platform"],
    "broadcast": ["--subject", FIXED, "--suite=broadcast", "--case=subtract/float32/*"],
}


@pytest.fixture(scope="module", params=sampled(MACHINES, 0, always=["powerpc64le"]))
def shared_agent(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a vm, 100%")
    with contextlib.closing(Hub(tmp_path_factory.mktemp("hub"))) as hub:
        flags = "--via=vm", f"--target={request.param}", "--health-every=10"
        agent = Agent(folder, *flags, "--name=vm", "--connect", hub.url("agents"))
        agent.target, agent.lab = request.param, write_lab(folder / "lab.toml", vm=agent.entry())
        agent.hub = hub
        yield agent
        agent.stop()


@pytest.fixture
def agent(shared_agent):
    """One test kills it, and under xdist that test need not come last."""
    if shared_agent.process.poll() is not None:
        shared_agent.start()
    return shared_agent


def boot_id(agent):
    return shell(agent.state, "cat /proc/sys/kernel/random/boot_id")


@pytest.mark.parametrize("suite", sampled(RUNS, 0, always=["platform"]))
def test_a_kernel_that_crashes_in_mid_check_is_shown_and_reset(agent, cli, tmp_path, suite):
    said = shell(agent.state, "touch /tmp/armed; uname -m")
    assert said.split() == [MACHINES[agent.target]]
    (before,), resets = emulators(agent.process.pid), len(agent.events("device_reset"))

    flags = f"--lab={agent.lab}", CRASHING, *RUNS[suite]
    with chromium(loopback=True) as browser:
        page = browser.new_page()
        page.goto(f"{agent.hub.page}/devices/vm")
        page.get_by_label("Your token").fill("vera")
        page.keyboard.press("Enter")
        expect(page.locator("#title .pill")).to_have_text("free", timeout=PATIENCE * 1000)

        done, report = check(cli, tmp_path, *flags, devices=["vm"])

        # The page was never loaded again: it has followed the panic, the reset and the return.
        outage = page.locator("#outages tbody tr").first
        for place, text in (
            (outage.locator(".pill"), "quarantined"),
            (outage.locator("pre"), "Kernel panic - not syncing: sysrq triggered crash"),
            (page.locator("#leases"), "failed"),
            (page.locator("#title .pill"), "free"),
        ):
            expect(place).to_contain_text(text, timeout=60_000)
        expect(outage.locator(".figure")).not_to_have_text("still", timeout=60_000)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "Kernel panic - not syncing: sysrq triggered crash" in done.stdout
    assert "Kernel panic" in str(report["consoles"])
    assert len(agent.events("device_reset")) == resets + 1
    assert not is_running(before)
    (device,) = report["devices"]
    assert device["emulated"]
    # The same run with no crash, under qemu-user, judges the same cases.
    _, calm = check(cli, tmp_path, *RUNS[suite], devices=[agent.target])
    assert device["suites"][suite] == calm["devices"][0]["suites"][suite]
    assert device["suites"][suite]["passed"] > 8


def test_a_machine_that_hangs_while_idle_is_back_with_no_failed_job(agent):
    wait_until(lambda: not agent.describe().holders)
    failures, recoveries = agent.events("device_failed"), agent.events("recovered")
    (frozen,) = emulators(agent.process.pid)
    os.kill(frozen, signal.SIGSTOP)
    wait_until(lambda: agent.events("recovered") != recoveries, PATIENCE)
    assert not is_running(frozen)
    with crossrig.Lab.open(agent.lab) as lab, lab.lease() as device:
        assert device.run(subject(device.target), ["exit", "7"]).returncode == 7
    assert agent.events("device_failed") == failures


@contextlib.contextmanager
def console(agent, *flags):
    command = [sys.executable, "-m", "crossrig", "console", "vm", f"--lab={agent.lab}", *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.terminate()


def await_text(process, text):
    seen = b""
    while text.encode() not in seen:
        assert select.select([process.stdout], [], [], PATIENCE)[0], seen
        seen += (more := process.stdout.read1())
        assert more, seen


@pytest.mark.exhaustive
def test_a_job_that_comes_just_after_the_kernel_halts_does_not_fail(agent):
    failures, before = agent.events("device_failed"), boot_id(agent)
    (qemu,) = emulators(agent.process.pid)
    with console(agent, "--follow") as log:
        shell(agent.state, "setsid sh -c 'sleep 3; halt -f' </dev/null >/dev/null 2>&1 &")
        if agent.target == "s390x":  # Its qemu exits, with nothing printed.
            wait_until(lambda: not is_running(qemu))
        else:
            await_text(log, "System halted")
    with crossrig.Lab.open(agent.lab) as lab, lab.lease() as device:
        assert device.run(subject(device.target), ["exit", "7"]).returncode == 7
    assert agent.events("device_failed") == failures
    assert boot_id(agent) != before


def test_its_console_has_a_shell(agent):
    with console(agent) as terminal:
        terminal.stdin.write(b"\necho $(uname -m)-$((6 * 7))\n")
        terminal.stdin.flush()
        await_text(terminal, f"{MACHINES[agent.target]}-42")


def test_its_network_leads_nowhere_and_its_port_needs_the_key(agent):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        # Without restrict=on, qemu would take 10.0.2.2 to this machine's loopback.
        said = shell(agent.state, f"nc -w 2 10.0.2.2 {port} </dev/null || echo refused")
        assert said == "refused\n"
        assert not select.select([server], [], [], 0)[0]
    (qemu,) = emulators(agent.process.pid)
    listening = [c.laddr.ip for c in psutil.Process(qemu).net_connections() if c.status == "LISTEN"]
    assert listening == ["127.0.0.1"]
    (config,) = agent.state.rglob("ssh_config")
    keyless = ["ssh", "-F", config, "-oPubkeyAuthentication=no", "-oBatchMode=yes", "vm", "true"]
    assert "Permission denied" in subprocess.run(keyless, capture_output=True, text=True).stderr


def test_it_does_not_outlive_an_agent_that_is_killed(agent):
    (qemu,) = emulators(agent.process.pid)
    agent.kill()
    wait_until(lambda: not is_running(qemu))


def test_a_lab_file_boots_a_users_own_kernel_with_64_kib_pages(cli, tmp_path):
    target = TARGETS["powerpc64le"]
    shutil.copytree(ensure_guest(target, target.vm.kernel_package)[1], tmp_path / "build")
    own = {"kernel": "build/kernel", "modules": "build", "memory": "512M", "cpu": "power8"}
    lab = vm_lab(tmp_path, "ppc64le", **own)
    done, report = check(cli, tmp_path, lab, "--suite=platform", devices=["vm"])
    assert done.returncode == 0, done.stdout + done.stderr
    (device,) = report["devices"]
    assert (device["traits"]["page_size"], device["cpu"]) == (65536, "power8")
    assert device["emulated"]


@pytest.mark.exhaustive
def test_a_kernel_without_its_modules_says_what_it_lacks(cli, tmp_path):
    target = TARGETS["aarch64"]
    kernel = ensure_guest(target, target.vm.kernel_package)[1] / "kernel"
    done = cli("doctor", vm_lab(tmp_path, "aarch64", kernel=str(kernel)))
    assert done.returncode != 0
    assert "the kernel has no virtio network" in done.stdout


@pytest.mark.exhaustive
def test_another_packaged_kernel_has_its_own_pages_cpu_and_arguments(open_lab):
    keys = {"kernel_package": "linux-image-6.12-arm64-16k", "kernel_args": "mem=400M"}
    lab = open_lab(vm={"via": "vm", "target": "aarch64", "cpu": "sve256", **keys})
    with lab.lease() as device:
        assert device.vector_bits == 256
        assert (
            b"KernelPageSize:       16 kB"
            in device.run(subject(device.target), ["cat", "/proc/self/smaps"]).stdout
        )
        assert b"mem=400M" in device.run(subject(device.target), ["cat", "/proc/cmdline"]).stdout


@pytest.mark.exhaustive
def test_the_agent_runs_inside_and_both_come_back_after_a_crash(
    open_lab, tmp_path, monkeypatch, capfd
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    lab = open_lab(vm={"via": "vm", "target": "powerpc64le", "agent": "device"})
    with lab.lease() as device:
        assert (device.agent_machine, device.emulated) == ("ppc64le", True)
        assert device.run(subject(device.target), ["exit", "7"]).returncode == 7
    (qemu,) = emulators(os.getpid())
    shell(tmp_path, "setsid sh -c 'sleep 1; echo c >/proc/sysrq-trigger' <&- >&- 2>&- &")
    wait_until(lambda: not is_running(qemu))
    with lab.lease() as device:
        assert device.run(subject(device.target), ["exit", "8"]).returncode == 8
    assert "Kernel panic" in capfd.readouterr().err
    lab.close()
    assert not emulators(os.getpid())
    assert not list(tmp_path.glob("crossrig-*/vm-*"))
