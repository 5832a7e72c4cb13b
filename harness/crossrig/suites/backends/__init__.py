"""The `backends` suite: lowering, vector kernels and training."""

from crossrig.suites.backends import lowering, training
from crossrig.suites.scenarios import ScenarioSuite, Script

SUITE = ScenarioSuite(
    "backends",
    {
        "sessions": Script(
            lambda: lowering.models() | training.models(),
            lambda: [*lowering.scenarios(), *training.scenarios()],
        )
    },
)
