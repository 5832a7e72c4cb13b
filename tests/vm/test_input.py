"""What is refused before anything boots, and how the guest's files are put together."""

import gzip
import lzma

import pytest

from crossrig import InputError
from crossrig.lab.file import read_lab_file
from crossrig_devices.errors import DeviceUnavailable
from crossrig_devices.images.initramfs import module_files, read_module
from crossrig_devices.probe import exit_42
from crossrig_devices.targets import TARGETS
from crossrig_devices.transports import open_transport
from crossrig_devices.transports.vm.options import VmOptions
from tests.support import write_lab

VM = {"via": "vm", "target": "s390x"}


@pytest.mark.parametrize(
    ("keys", "line", "said"),
    [
        ({"via": "vm"}, 2, "one of the targets aarch64, powerpc64le, s390x"),
        (VM | {"target": "powerpc64"}, 2, 'For powerpc64, use via = "qemu"'),
        (VM | {"via": "qemu", "kernel": "k"}, 4, 'kernel goes with via = "vm"'),
        (VM | {"modules": "m"}, 4, "modules goes with kernel"),
        (VM | {"kernel": "k", "kernel_package": "linux"}, 5, "not both"),
        (VM | {"kernel_package": "../x"}, 4, "name of a Debian package"),
        (VM | {"kernel_package": "--yes"}, 4, "name of a Debian package"),
        (VM | {"kernel_args": "a\nb"}, 4, "one line"),
        (VM | {"kernel_args": "a" * 701}, 4, "at most 700"),
        (VM | {"memory": "300M"}, 4, "multiple of 256M"),
        (VM | {"memory": "lots"}, 4, "not a size"),
        (VM | {"memory": 2048}, 4, "text in quotes"),
        (VM | {"agent_args": "--memory 2G"}, 4, "use the key memory"),
    ],
)
def test_a_mistake_in_a_lab_file_is_named_with_its_line(tmp_path, keys, line, said):
    with pytest.raises(InputError, match=f"line {line}: .*{said}"):
        read_lab_file(write_lab(tmp_path / "lab.toml", d=keys))


def test_paths_start_from_the_lab_files_folder(tmp_path):
    keys = VM | {"via": "VM", "kernel": "b/Image", "modules": "b", "memory": "2 GiB"}
    (spec,) = read_lab_file(write_lab(tmp_path / "lab.toml", d=keys))
    assert spec.vm == VmOptions(tmp_path / "b/Image", tmp_path / "b", memory=2 << 30)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "not a file that can be read"),
        (b"", "not a Linux kernel for s390x. Use a build's arch/s390/boot/bzImage"),
        (b"#!/bin/sh\n" * 10_000, "not a Linux kernel"),
        (exit_42(TARGETS["aarch64"]), "is for aarch64, not s390x"),
    ],
    ids=["missing", "empty", "text", "other CPU"],
)
def test_a_file_that_is_no_kernel_is_refused_at_once(tmp_path, content, said):
    if content is not None:
        (tmp_path / "kernel").write_bytes(content)
    with pytest.raises(InputError, match=said):
        open_transport("vm", TARGETS["s390x"], tmp_path, vm=VmOptions(tmp_path / "kernel"))


def test_a_missing_emulator_names_its_package(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(DeviceUnavailable, match="apt-get install qemu-system-misc"):
        open_transport("vm", TARGETS["s390x"], tmp_path)


def test_the_flags_of_a_machine_are_refused_for_any_other_device(tmp_path):
    with pytest.raises(InputError, match="--memory goes with --via vm"):
        open_transport("local", None, tmp_path, vm=VmOptions(memory=1 << 30))


def test_modules_load_after_those_that_they_need(tmp_path):
    def module(name, needs, pack=bytes):
        (tmp_path / name).write_bytes(pack(b"\0depends=%s\0" % needs))

    module("virtio_net.ko.xz", b"net_failover,virtio", lzma.compress)
    module("net_failover.ko.gz", b"failover", gzip.compress)
    module("failover.ko", b"")
    module("virtio-rng.ko", b"virtio,built_in")
    module("virtio.ko", b"virtio_net")
    module("unwanted.ko", b"")
    found = [path.name.partition(".")[0] for path in module_files(tmp_path)]
    assert found == ["failover", "net_failover", "virtio", "virtio_net", "virtio-rng"]
    for name, said in (("a.ko.zst", "neither xz nor gzip"), ("a.ko.xz", "cannot read")):
        module(name, b"")
        with pytest.raises(InputError, match=said):
            read_module(tmp_path / name)
