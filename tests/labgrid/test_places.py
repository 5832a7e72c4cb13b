"""Places that a real labgrid coordinator and exporter lend."""

import os
import signal
import sys
import threading
from contextlib import ExitStack, closing

import pytest

import crossrig
from crossrig.lab.file import read_lab_file
from crossrig_devices.errors import DeviceLost, DeviceUnavailable
from crossrig_devices.probe import own_target
from crossrig_devices.targets import TARGETS
from crossrig_devices.transports import open_transport
from crossrig_devices.transports.base import Exit
from tests.labgrid.places import PLACE, Labgrid
from tests.subjects.support import EXAMPLES, check
from tests.support import descendants, free_port, is_running, sampled, wait_until, write_lab
from tests.transports.support import DEADLINE, finish, marked, read, subject

pytestmark = pytest.mark.slow
QUICK = "--subject", EXAMPLES / "kernels/fixed.c", "--suite=broadcast", "--case=subtract/float32/*"


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with ExitStack() as stack:
        yield Labgrid(tmp_path_factory.mktemp("labgrid"), stack)


@pytest.fixture
def labgrid(servers, monkeypatch):
    for name in ("LG_ENV", "LG_PROXY", "LG_USERNAME"):
        monkeypatch.delenv(name, raising=False)
    for name, value in servers.env.items():
        monkeypatch.setenv(name, value)
    servers.board.switched.clear()
    yield servers
    left = servers.holder(), servers.reservations()
    if left[0]:
        servers.ask("ReleasePlace", placename=PLACE)
    assert left == ("", [])


@pytest.fixture
def transport(labgrid, tmp_path):
    with closing(open_transport(labgrid.via, None, tmp_path)) as transport:
        yield transport


def start(transport, *args):
    workspace = transport.workspace()
    workspace.add("subject", subject(own_target()), executable=True)
    return workspace.start("subject", args, {})


def keepers(pid):
    return [child for child, line in descendants(pid).items() if "labgrid.keeper" in line]


@pytest.mark.parametrize("suite", sampled(["platform", "broadcast"], 0, always=["platform"]))
def test_check_borrows_a_place_and_switches_it_on(labgrid, cli, tmp_path, suite):
    flags = QUICK if suite == "broadcast" else ["--suite=platform"]
    labgrid.board.power(False)
    lab = write_lab(tmp_path / "lab.toml", board={"via": f"labgrid://{PLACE}"})
    done, report = check(cli, tmp_path, f"--lab={lab}", *flags, devices=["board"])
    assert done.returncode == 0, done.stdout + done.stderr
    assert report["devices"][0]["suites"][suite]["passed"] > 10
    assert labgrid.board.switched == ["on"]
    assert not labgrid.board.home.exists()
    assert not list((labgrid.folder / "state/labgrid").iterdir())


def test_the_place_comes_back_after_check_is_killed(labgrid, tmp_path):
    (tmp_path / "stuck.c").write_text(
        "#include <unistd.h>\n__attribute__((constructor)) static void f(void) { pause(); }\n"
    )
    board = labgrid.board
    write_lab(board.folder / "lab.toml", board={"via": labgrid.via})
    flags = *QUICK[:2], tmp_path / "stuck.c", *QUICK[2:], "--timeout=600"
    with board.crossrig("check", "--lab=lab.toml", "-n1", *flags) as client:
        try:
            wait_until(lambda: board.running("./crossrig-runner") or client.poll() is not None, 240)
            assert client.poll() is None, client.communicate()
            assert "+crossrig-" in labgrid.holder()
            family = descendants(client.pid)
        finally:
            client.kill()
    wait_until(lambda: not labgrid.holder())
    assert not board.running("./crossrig-runner")
    wait_until(lambda: not any(map(is_running, family)) and not board.running())
    assert not board.consoles


def test_an_agent_queues_for_the_place_and_uses_its_power_and_console(
    labgrid, start_agent, open_lab, cli
):
    agent, board = start_agent(f"--via={labgrid.via}"), labgrid.board
    lab = open_lab(board=agent.entry())
    assert not labgrid.holder()
    labgrid.client("acquire")
    leased = []
    waiter = threading.Thread(target=lambda: leased.append(lab.lease()), daemon=True)
    waiter.start()
    wait_until(lambda: labgrid.reservations() and agent.describe().holders)
    assert "desk/other" in agent.describe().holders[0].holder
    assert not leased
    assert not board.switched
    labgrid.ask("ReleasePlace", placename=PLACE)
    waiter.join(DEADLINE)
    with leased[0] as device:
        assert "+crossrig-" in labgrid.holder()
        wait_until(lambda: board.consoles)

        def panic(*_):
            board.print(b"Kernel panic - not syncing: planted\r\n")
            board.die()

        with pytest.raises(DeviceLost):
            device.run(subject(device.target), ["spawn", "hang", "x"], on_output=panic)
    with lab.lease() as device:
        assert device.run(subject(device.target), ["exit", "7"]).returncode == 7
        assert board.switched == ["off", "on"]
        assert (
            "planted\nU-Boot" in cli("console", "board", "--log", f"--lab={open_lab.path}").stdout
        )
    wait_until(lambda: not labgrid.holder() and not keepers(agent.process.pid))


def test_a_place_that_is_taken_from_us_is_left_alone(labgrid, transport):
    seen = bytearray()
    transport.attach_console(seen.extend)
    assert transport.lock("me") is None
    process = start(transport, "spawn", "hang", "taken-from-us")
    assert read(process, 6) == b"ready\n"
    transport.write_console(b"typed")
    wait_until(lambda: b"TYPED" in seen)
    labgrid.ask("ReleasePlace", placename=PLACE)
    labgrid.client("acquire")
    with pytest.raises(DeviceLost):
        process.wait(DEADLINE)
    wait_until(lambda: not marked("taken-from-us") and not labgrid.board.consoles)
    for use in (transport.workspace, transport.reset):
        with pytest.raises(DeviceLost, match="desk/other has it now"):
            use()
    transport.unlock()
    assert (labgrid.holder(), labgrid.board.switched) == ("desk/other", [])
    labgrid.ask("ReleasePlace", placename=PLACE)


@pytest.mark.exhaustive
@pytest.mark.parametrize("victims", ["agent", "keeper", "both"])
def test_the_place_comes_back_whichever_process_is_killed(
    labgrid, start_agent, open_lab, transport, victims
):
    agent = start_agent(f"--via={labgrid.via}")
    with open_lab(board=agent.entry()).lease():
        first = labgrid.holder()
        (keeper,) = keepers(agent.process.pid)
        if victims != "agent":
            os.kill(keeper, signal.SIGKILL)
        assert first in transport.lock("me"), "its agent still lives"
        transport.unlock()
        if victims != "keeper":
            agent.kill()
    if victims == "both":
        assert labgrid.holder() == first
        assert transport.probe().target == own_target()
    wait_until(lambda: not labgrid.holder())
    labgrid.board.drop_link()  # A killed keeper's login would idle for five minutes.


@pytest.mark.exhaustive
def test_a_job_outlasts_the_coordinator_but_not_its_forgetting_us(labgrid, transport):
    assert transport.lock("me") is None
    process, holder = start(transport, "lines"), labgrid.holder()
    wait_until(lambda: holder in (labgrid.folder / "places.yaml").read_text())
    labgrid.coordinator.kill()
    labgrid.coordinator.wait()
    os.write(process.stdin, b"a")
    assert read(process, 1) == b"a"
    labgrid.start_coordinator()
    with pytest.raises(DeviceLost):
        process.wait(DEADLINE)
    labgrid.start_exporter()
    assert finish(start(transport, "exit", "7"))[0] == Exit(7)
    assert labgrid.holder() == holder
    transport.unlock()


@pytest.mark.exhaustive
def test_a_board_that_is_dead_at_the_start_is_cycled_once(labgrid, transport):
    labgrid.board.die()
    assert transport.probe().target == own_target()
    assert labgrid.board.switched == ["off", "on"]


@pytest.mark.exhaustive
def test_an_environment_file_chooses_the_drivers(labgrid, tmp_path, monkeypatch):
    (tmp_path / "env.yaml").write_text(
        f"options: {{coordinator_address: '{labgrid.address}'}}\n"
        f"targets:\n  main:\n    resources:\n      RemotePlace: {{name: {PLACE}}}\n"
        f"    drivers:\n      ExternalPowerDriver:\n        cmd_on: touch {tmp_path}/on\n"
        f"        cmd_off: touch {tmp_path}/off\n        delay: 0.0\n"
    )
    monkeypatch.setenv("LG_ENV", str(tmp_path / "env.yaml"))
    monkeypatch.setenv("LG_COORDINATOR", f"127.0.0.1:{free_port()}")
    with closing(open_transport(f"labgrid://{PLACE}", None, tmp_path)) as transport:
        assert transport.lock("me") is None
        transport.reset()
        assert transport.probe().target == own_target()
    assert (tmp_path / "off").exists()
    assert not labgrid.board.switched


@pytest.mark.parametrize(
    "problem",
    [
        "name",
        *(
            pytest.param(each, marks=pytest.mark.exhaustive)
            for each in ("coordinator", "busy", "target", "empty", "key")
        ),
    ],
)
def test_a_place_that_cannot_be_used_says_why(labgrid, tmp_path, problem):
    via, target = labgrid.via, None
    with ExitStack() as undo:
        if problem == "name":
            via, said = via.replace(PLACE, "rack"), f"no such place. It has {PLACE}"
        elif problem == "coordinator":
            via = via.replace(labgrid.address, f"127.0.0.1:{free_port()}")
            said = "no labgrid coordinator answers at 127.0.0.1"
        elif problem == "busy":
            labgrid.client("acquire")
            undo.callback(labgrid.ask, "ReleasePlace", placename=PLACE)
            via, said = f"{via}&wait=1", "held by desk/other, and was not free within 1 s"
        elif problem == "target":
            target, said = TARGETS["s390x"], "not s390x"
        elif problem == "empty":
            labgrid.ask("AddPlace", name="shelf")
            undo.callback(labgrid.ask, "DeletePlace", name="shelf")
            via, said = via.replace(PLACE, "shelf"), "needs one NetworkService"
        else:
            keys = labgrid.board.root / "etc/authorized_keys"
            undo.callback(keys.write_text, keys.read_text())
            keys.write_text("")
            said = "cannot log in.*Permission denied"
        transport = undo.enter_context(closing(open_transport(via, target, tmp_path)))
        with pytest.raises(DeviceUnavailable, match=said):
            transport.probe()
    assert not labgrid.board.switched


@pytest.mark.parametrize(
    "keys",
    [
        *({"via": f"labgrid://{rest}"} for rest in ("", "-p", "+token", "a b", "a?wait=soon")),
        *({"via": f"labgrid://a?{o}"} for o in ("port=1", "folder=tmp", "wait=1&wait=2")),
        {"via": "labgrid://a", "agent": "device"},
    ],
    ids=str,
)
def test_a_mistake_in_the_address_is_named(tmp_path, keys):
    with pytest.raises(crossrig.InputError, match=r"line [23]: .*(the form|runs on the host)"):
        read_lab_file(write_lab(tmp_path / "lab.toml", d=keys))


def test_without_the_extra_the_error_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "labgrid", None)
    with pytest.raises(DeviceUnavailable, match=r"crossrig\[labgrid\]"):
        open_transport("labgrid://a?coordinator=127.0.0.1:1", None, tmp_path)
