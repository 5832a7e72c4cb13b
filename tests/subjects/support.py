"""Small subjects, and ways to build and check them as a user would."""

import json
import subprocess
from pathlib import Path

from crossrig.toolchain.compiler import C_DIR
from crossrig_devices.targets import TARGETS
from tests.support import sampled

C = Path(__file__).parent / "c"
EXAMPLES = Path(__file__).parents[2] / "examples"
# zig takes about a minute to build its C library for each new target.
BUILDS = [
    *sampled([(target, "gcc") for target in TARGETS], 1, always=[("powerpc", "gcc")]),
    *sampled([(target, "clang") for target in TARGETS], 1),
    *sampled([(target, "zig") for target in TARGETS], 0, always=[("powerpc64", "zig")]),
]


def compile_with_gcc(target, source, output, *flags, driver="gcc"):
    command = f"{TARGETS[target].gnu_triple}-{driver}"
    argv = [command, "-O2", f"-I{C_DIR / 'include'}", source, "-o", output, *flags]
    subprocess.run(argv, check=True)
    return Path(output)


def archive(target, output, *objects):
    subprocess.run([f"{TARGETS[target].gnu_triple}-ar", "rcs", output, *objects], check=True)
    return output


def check(cli, folder, *args, devices=("x86_64",), **options):
    """Runs `crossrig check` in one process. Returns it with its JSON report, if it wrote one."""
    selectors = [word for device in devices for word in ("--device", device)]
    done = cli("check", "-n1", *selectors, "--json=report.json", *args, cwd=folder, **options)
    assert "Traceback" not in done.stdout + done.stderr, done.stdout + done.stderr
    text = (Path(folder) / "report.json").read_text()
    return done, json.loads(text) if text else None
