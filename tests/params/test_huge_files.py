"""The huge files are valid: each format's own library reads them."""

import numpy as np
import pytest
import safetensors

from crossrig.cases.suite import Job
from crossrig.suites.params.layouts import FORMATS
from crossrig.suites.params.samples import Samples
from crossrig.suites.params.sparse import _case
from crossrig.suites.params.support import Support


@pytest.mark.parametrize("gib", [2, 4])
@pytest.mark.parametrize("format", ["npz", "safetensors"])
def test_the_formats_own_library_reads_a_huge_file(tmp_path, format, gib):
    layout = FORMATS[format].bound(f"load_params_{format}", Job(), "little")
    case = _case(layout, Samples(Job(), Support({"float32": [1]}, layout)), gib)
    (sparse,) = case.args
    with (path := tmp_path / "huge").open("wb") as file:
        file.truncate(sparse.size)
        for offset, data in sparse.pieces:
            file.seek(offset)
            file.write(data)
    assert sparse.size > gib << 30
    with np.load(path) if format == "npz" else safetensors.safe_open(path, "np") as opened:
        read = opened.__getitem__ if format == "npz" else opened.get_tensor
        for name, expected in case.expect.tensors.items():
            assert read(name).tobytes() == expected.tobytes()
        assert not read(f"filler.{gib * 32 - 1}").any()
    path.unlink()
