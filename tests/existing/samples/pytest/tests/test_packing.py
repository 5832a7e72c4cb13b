import subprocess
import sys
from pathlib import Path

import packing
import pytest
from packing import _native


def test_crashes():
    _native.crash()


def test_numpy_reads_values():
    assert packing.read_values(b"\1\0\2\0") == [1, 2]


def test_extension_reads_length():
    assert _native.read_length(b"\5\0\0\0") == 5


def test_reads_data_file():
    assert Path(__file__).with_name("word.txt").read_text() == "hello\n"


def test_a_child_has_the_same_cpu():
    child = [sys.executable, "-S", "-c", "import sys; print(sys.byteorder)"]
    assert subprocess.check_output(child, text=True).strip() == sys.byteorder


@pytest.mark.skipif(sys.byteorder == "big", reason="not ported")
def test_little_endian_only():
    assert (1).to_bytes(2, sys.byteorder) == b"\1\0"
