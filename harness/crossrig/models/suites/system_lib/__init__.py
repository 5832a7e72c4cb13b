"""The `system-lib` suite: many models in one static artifact, each with its own params."""

from crossrig.models.suites.scenarios import ScenarioPart
from crossrig.models.suites.system_lib import linking, weights

PART = ScenarioPart(
    lambda: linking.models() | weights.models(),
    lambda: [*linking.scenarios(), *weights.scenarios()],
)
