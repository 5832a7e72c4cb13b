import http.client
import os
import subprocess
import sys
import zipfile

import pytest

from crossrig_devices.targets import TARGETS
from crossrig_devices.transports.remote.link import free_port
from crossrig_rpc.deploy.bundle import bundle
from crossrig_rpc.launch.device import emulated_command
from crossrig_rpc.v1 import agent_pb2 as pb
from tests.protocol.agents import Agent, Client, command_for


def stack_of(agent):
    with Client(agent) as client:
        return client.call("Describe", pb.DescribeRequest()).agent_stack


def test_the_command_writes_one_file_with_no_native_code(cli, tmp_path):
    assert cli("bundle", tmp_path / "agent.pyz").returncode == 0
    with zipfile.ZipFile(tmp_path / "agent.pyz") as archive:
        assert not [name for name in archive.namelist() if archive.read(name)[:4] == b"\x7fELF"]
        assert "licences/grpclib/LICENSE.txt" in archive.namelist()
    command = [sys.executable, "-I", "-S", tmp_path / "agent.pyz", "--help"]
    assert "--token-file" in subprocess.check_output(command, text=True)


@pytest.mark.slow
def test_a_python_of_another_version_compiles_the_sources(tmp_path):
    with zipfile.ZipFile(bundle()) as ours, zipfile.ZipFile(tmp_path / "a.pyz", "w") as theirs:
        for name in ours.namelist():
            content = ours.read(name)
            theirs.writestr(name, b"\0\0" + content[2:] if name.endswith(".pyc") else content)
    with Agent([sys.executable, "-I", "-S", tmp_path / "a.pyz"], tmp_path) as agent:
        assert stack_of(agent) == "grpclib"


def test_a_devices_broken_grpcio_and_old_protobuf_do_no_harm(tmp_path, monkeypatch):
    for package in ("grpc", "google", "google/protobuf"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("raise ImportError('wrong CPU')")
    monkeypatch.setenv("PYTHONPATH", os.fspath(tmp_path))
    with Agent([sys.executable, "-S", bundle()], tmp_path) as agent:
        assert stack_of(agent) == "grpclib"


@pytest.mark.parametrize("kind", ["bare", pytest.param("powerpc64", marks=pytest.mark.exhaustive)])
def test_metrics_need_nothing_installed(tmp_path, kind):
    command = command_for("grpclib")
    if kind in TARGETS:
        command = [*emulated_command(TARGETS[kind]), "--via=qemu", f"--target={kind}"]
    port = free_port()
    with Agent(command, tmp_path, f"--metrics=127.0.0.1:{port}") as agent:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {agent.token}"})
        assert b"# TYPE crossrig_" in connection.getresponse().read()
        connection.close()
