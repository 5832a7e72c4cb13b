from pathlib import Path


def slowed(microseconds):
    """A flag for `crossrig check` that makes the reference runtime sleep for each output."""
    source = Path(__file__).with_name("slow.c")
    return f"--cflags=-include '{source}' -DMICROSECONDS={microseconds} -Wl,--wrap=crossrig_output"
