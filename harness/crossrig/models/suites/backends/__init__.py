"""The `backends` suite: lowering, vector kernels and training."""

from crossrig.models.suites.backends import lowering, training
from crossrig.models.suites.scenarios import ScenarioPart

PART = ScenarioPart(
    lambda: lowering.models() | training.models(),
    lambda: [*lowering.scenarios(), *training.scenarios()],
)
