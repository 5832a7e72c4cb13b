"""The `system-lib` suite: many models in one static artifact, each with its own params."""

from crossrig.suites.scenarios import ScenarioSuite, Script
from crossrig.suites.system_lib import linking, weights

SUITE = ScenarioSuite(
    "system-lib",
    {
        "library": Script(
            lambda: linking.models() | weights.models(),
            lambda: [*linking.scenarios(), *weights.scenarios()],
        )
    },
)
