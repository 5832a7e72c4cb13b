from pathlib import Path

from crossrig.building.api import runtime_sources
from crossrig.building.compiler import C_DIR


def slowed_subject(microseconds):
    """Flags for `crossrig check`: the reference runtime, sleeping that long for each output."""
    paths = [Path(__file__).with_name("slow.c"), *(source.path for source in runtime_sources())]
    flags = f"'-I{C_DIR}/runtime' -DMICROSECONDS={microseconds} -Wl,--wrap=crossrig_output"
    return [*(f"--subject={path}" for path in paths), f"--cflags={flags}"]
