"""Run `pytest examples/first`. Each test runs on every device of the built-in lab."""

from pathlib import Path

import numpy as np
import pytest

import crossrig


@pytest.fixture
def lib(device):
    source = Path(__file__).with_name("checksum.c")
    return device.load(crossrig.build([source], target=device.target))


def test_checksum(lib):
    rng = np.random.default_rng(0)
    messages = [rng.bytes(4 * words) for words in range(200)]
    expected = [np.frombuffer(message, "<u4").sum(dtype=np.uint32) for message in messages]
    assert list(lib.map("checksum", messages)) == expected


def test_a_cut_message_is_refused(lib):
    with pytest.raises(crossrig.CallError, match="whole number of words"):
        lib.call("checksum", b"abc")


@pytest.mark.device("big-endian")
def test_the_careless_version_is_wrong_here(lib):
    assert lib.call("careless_checksum", b"\1\0\0\0") == 1 << 24
