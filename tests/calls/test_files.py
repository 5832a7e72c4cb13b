"""Arguments that are files on the device."""

from pathlib import Path

import pytest

import crossrig
from crossrig.calls.files import OnDisk, Sparse
from crossrig.core.errors import OutOfMemory


@pytest.fixture
def lib(leased):
    return leased.load(crossrig.build([Path(__file__).with_name("files.c")], target=leased.target))


def test_a_function_gets_the_path_of_a_file_that_lasts_for_the_call(leased, lib):
    stored = crossrig.StoredFile(leased.put(b"stored"))
    files = [OnDisk(b"first"), OnDisk(b""), OnDisk(stored), OnDisk(stored), OnDisk(b"last", "a.b")]
    read = [each.tobytes() for each in lib.map("peek", [(file, 0) for file in files])]
    assert read == [b"first", b"", b"stored", b"stored", b"last"]
    path = lib.call("sign", OnDisk(None, "a.b")).tobytes()
    assert path.endswith(b"/a.b")
    with pytest.raises(crossrig.CallError, match="cannot open"):
        lib.call("peek", path + b"\0", 0)


def test_a_file_that_was_not_written_is_an_error(lib):
    with pytest.raises(crossrig.CallError, match="cannot be read: No such file"):
        lib.call("sign", OnDisk(None), 0)


def test_a_sparse_file_reaches_past_4_gib(lib):
    file = OnDisk(Sparse(2**32 + 9, ((5, b"near"), (2**32 + 5, b"away"))))
    assert lib.call("peek", file, 2**32 + 3).tobytes() == b"\0\0away"


def test_sparse_bytes_go_as_far_as_the_addresses_do(leased, lib):
    assert lib.call("tail", Sparse(2**31 + 7, ((2**31 + 4, b"end"),))).tobytes() == b"\0end"
    with pytest.raises(OutOfMemory, match="cannot map"):
        lib.call("tail", Sparse(2 ** (leased.pointer_bits - 2 * (leased.pointer_bits > 32))))
    assert lib.call("tail", b"still").tobytes() == b"till"


@pytest.mark.parametrize("name", ["", "..", "../x", "a/b", "a\0", "x" * 256])
def test_a_name_stays_in_its_folder(name):
    with pytest.raises(crossrig.InputError, match="cannot name a file"):
        OnDisk(b"", name)
