import subprocess

import pytest

from crossrig_devices import probe
from crossrig_devices.targets import TARGETS
from crossrig_devices.transports.qemu import find_emulator


@pytest.mark.parametrize("name", ["x86_64", "aarch64", "powerpc64"])
def test_the_program_that_tries_32_bit_support_is_valid(tmp_path, name):
    target, program = probe.narrower(TARGETS[name]), tmp_path / "exit42"
    program.write_bytes(probe.exit_42(target))
    program.chmod(0o700)
    assert subprocess.run([find_emulator(target), program]).returncode == 42
