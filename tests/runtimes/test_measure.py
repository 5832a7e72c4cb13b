"""What a report says that a model's outputs were held to."""

import numpy as np
import pytest

from crossrig.cases.compare import Tolerance
from crossrig.suites.models.model import Model
from crossrig.suites.models.sources import ModelSource
from crossrig.suites.models.trial import ModelTrial


@pytest.mark.parametrize(
    ("dtype", "said"), [("int32", "exactly"), ("float32", "within 0 + 0.1 × |expected|")]
)
def test_a_tolerance_is_named_only_where_it_applies(tmp_path, dtype, said):
    file = tmp_path / "net.cfg"
    model = Model(ModelSource(file.name, file, file, "cfg", file))
    trial = ModelTrial("one", {}, {"y": np.ones(2, dtype)}, Tolerance(rtol=0.1), "x86_64")
    assert model.describe_measure(trial) == said
