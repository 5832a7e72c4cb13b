import platform
import subprocess
from pathlib import Path

from tests.support import descendants, write_lab

PANIC = Path(__file__).with_name("panic.c")
FIXED = Path(__file__).parents[2] / "examples/kernels/fixed.c"
MACHINES = {"powerpc64le": "ppc64le", "s390x": "s390x", "aarch64": "aarch64"}
# It runs before each script, in the same shell, so that none can act on this machine.
IN_THE_GUEST = (
    f'[ -e /etc/crossrig-vm ] && [ "$(uname -m)" != {platform.machine()} ] && '
    '[ "$(hostname)" = crossrig-vm ] || exit 99\n'
)
CRASHING = (
    f"--cflags=-include '{PANIC}' -DHOST_MACHINE='\"{platform.machine()}\"' "
    "-Wl,--wrap=crossrig_output"
)


def shell(folder, script):
    """Runs a script in the one virtual machine whose files are under the folder."""
    (config,) = folder.rglob("vm-*/ssh_config")
    done = subprocess.run(
        ["ssh", "-F", config, "-T", "vm", "sh"],
        input=IN_THE_GUEST + script,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def emulators(pid):
    return [child for child, line in descendants(pid).items() if "/qemu-system-" in line]


def vm_lab(folder, target, **keys):
    return f"--lab={write_lab(folder / 'lab.toml', vm={'via': 'vm', 'target': target, **keys})}"
