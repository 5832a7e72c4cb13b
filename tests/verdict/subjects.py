import shlex
from pathlib import Path

EVASIVE = Path(__file__).with_name("evasive.c")
SAME_SHAPES = "for (int i = 0; i < rank; i++) if (extent(a, i) != extent(b, i)) DECLINE"


def evasive(how=""):
    """The flags for a `subtract` that misbehaves in this way."""
    return f"--subject={EVASIVE}", f"--cflags={shlex.quote(f'-DHOW={how}')}"
