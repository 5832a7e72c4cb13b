import json
import signal
import ssl
import subprocess

import pytest

import crossrig
from crossrig.lab.registry import Registry
from crossrig_rpc.registry.url import parse_registry_url
from tests.agents import TOKEN, Etcd
from tests.calls.fixtures import subject
from tests.support import free_port, wait_until


@pytest.fixture(autouse=True)
def token_file(tmp_path, monkeypatch):
    (tmp_path / "token").write_text(TOKEN)
    monkeypatch.setenv("CROSSRIG_TOKEN_FILE", str(tmp_path / "token"))


@pytest.fixture
def start_etcd(tmp_path):
    started = []

    def start(*flags, **options):
        started.append(Etcd(tmp_path, *flags, **options))
        return started[-1]

    yield start
    for etcd in started:
        etcd.kill()


def names(url):
    try:
        with crossrig.Lab.open(url) as lab:
            return lab.names()
    except crossrig.DeviceUnavailable as error:
        if "has no device" not in str(error):
            raise
        return []


def missing(url):
    return [spec.name for spec in Registry(url).specs() if spec.missing]


@pytest.mark.slow
def test_agents_come_and_go(start_etcd, start_agent, cli):
    url = f"etcd://127.0.0.1:{free_port()},{start_etcd().address}/team"  # The first is down.
    ppc = start_agent(
        *("--registry", url, "--name", "ppc", "--pool", "boards", "--tag", "nightly"),
        *("--via", "qemu", "--target", "powerpc", "--registry-ttl", 5),
    )
    desk = start_agent("--registry", url, "--name", "desk", "--registry-ttl", 9999)
    with crossrig.Lab.open(url) as lab, lab.lease("nightly and big-endian") as device:
        assert (device.name, device.pool) == ("ppc", "boards")
    assert "desk" in cli("devices", "--lab", url).stdout
    assert names(url + "2") == []
    desk.stop()
    assert missing(url) == ["desk"], "only an operator retires a device"
    ppc.kill()
    wait_until(lambda: missing(url) == ["desk", "ppc"])
    listed = cli("devices", "--lab", url, "--json")
    assert (listed.returncode, json.loads(listed.stdout)["devices"][0]["state"]) == (3, "missing")
    desk.start()
    run = cli("check", "--lab", url, "--suite", "platform", "-n1")
    assert (run.returncode, "NOT TESTED: ppc is missing" in run.stdout) == (3, True), run.stdout
    assert "only a missing device" in cli("devices", "retire", "desk", "--lab", url).stderr
    with pytest.raises(crossrig.DeviceUnavailable, match="desk is back"):
        Registry(url).retire("desk")
    assert cli("devices", "retire", "ppc", "--lab", url).stdout == "retired ppc\n"
    assert names(url) == ["desk"]


@pytest.mark.slow
def test_an_agent_that_lost_its_name_does_not_remove_the_new_one(start_etcd, start_agent):
    url = f"etcd://{start_etcd().address}"
    flags = "--registry", url, "--name", "board", "--registry-ttl"
    old, new = start_agent(*flags, 9999), start_agent(*flags, 2)
    old.stop()
    assert missing(url) == []
    new.kill()
    wait_until(lambda: missing(url) == ["board"])
    new.start()
    wait_until(lambda: missing(url) == [])


@pytest.mark.slow
def test_a_restarted_agent_replaces_the_dead_one(start_etcd, start_agent):
    url = f"etcd://{start_etcd().address}"
    flags = "--registry", url, "--name", "board", "--registry-ttl", 9999
    start_agent(*flags).kill()
    new = start_agent(*flags)
    with crossrig.Lab.open(url) as lab, lab.lease("board"):
        assert len(new.describe().holders) == 1


@pytest.mark.slow
def test_losing_etcd_never_ends_a_lease(start_etcd, start_agent, tmp_path):
    etcd = start_etcd()
    url = f"etcd://{etcd.address}"
    agent = start_agent("--registry", url, "--name", "board", "--registry-ttl", 2)
    with crossrig.Lab.open(url) as lab:
        wait_until(lambda: names(url))
        with lab.lease("board") as device:
            lib = device.load(subject())
            assert lib.call("tick") == 1
            etcd.process.send_signal(signal.SIGSTOP)
            wait_until(lambda: agent.events("registry_lost"))
            assert lib.call("tick") == 2
        etcd.kill()
        lab.lease("board").release()  # From the last listing.
        with pytest.raises(crossrig.DeviceUnavailable, match="cannot reach etcd"):
            names(url)
    (tmp_path / "etcd").rename(tmp_path / "lost data")
    etcd.start()
    wait_until(lambda: names(url) == ["board"])


@pytest.mark.slow
def test_tls_and_credentials(start_etcd, start_agent, tmp_path, cli):
    cert, key, password = tmp_path / "etcd.crt", tmp_path / "etcd.key", tmp_path / "password"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /O=lab"
    more = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run([*request.split(), *more], check=True, capture_output=True)
    etcd = start_etcd(
        *("--cert-file", cert, "--key-file", key, "--bcrypt-cost", "4"),
        tls=ssl.create_default_context(cafile=cert),
    )
    for command in (
        "user add root:r00t",
        "role add crossrig",
        "role grant-permission crossrig readwrite /crossrig/ --prefix",
        "user add lab:s3cret",
        "user grant-role lab crossrig",
        "auth enable",
    ):
        argv = ["etcdctl", "--endpoints", etcd.url, "--cacert", cert, "--command-timeout", "60s"]
        subprocess.run([*argv, *command.split()], check=True, capture_output=True)
    password.write_text("s3cret\n")
    url = f"etcds://lab@{etcd.address}?ca={cert}&password_file={password}"
    agent = start_agent("--registry", url, "--name", "board")
    wait_until(lambda: names(url) == ["board"])
    assert "s3cret" not in agent.log_file.read_text()
    for bad, words in [
        (f"etcds://{etcd.address}?ca={cert}", "refused us"),
        (f"etcds://{etcd.address}", "CERTIFICATE_VERIFY_FAILED"),
        (url.replace("?", "/other?"), "permission denied"),
    ]:
        with pytest.raises(crossrig.DeviceUnavailable, match=words):
            names(bad)
    password.write_text("wrong")
    done = cli("agent", "--listen", "127.0.0.1:0", "--token-file", "t", "--registry", url)
    assert (done.returncode, "authentication failed" in done.stderr) == (3, True)


@pytest.mark.parametrize(
    "url",
    [
        "etcd://",
        "etcd://u:hunter2@h",
        "etcd://u@h",
        "etcd://h?colour=f",
        "etcd://h?cert=f",
        "etcd://h:x",
    ],
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(crossrig.InputError) as caught:
        parse_registry_url(url)
    assert "hunter2" not in str(caught.value)
