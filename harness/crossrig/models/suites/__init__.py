"""The suites that test only the reference model runtime.

This is a plugin with an entry point of its own. Like any plugin it may import all of crossrig.
Only `broadcasting.py` is reached otherwise: its cases are documented as a part of `broadcast`.
"""

from typing import TYPE_CHECKING

from crossrig.core.plugins import hookimpl

if TYPE_CHECKING:
    from crossrig.cases.suite import Suite


@hookimpl
def crossrig_suites() -> list["Suite"]:
    from crossrig.models.suites.suite import ScenarioSuite

    return [
        ScenarioSuite("backends", "sessions", f"{__name__}.backends"),
        ScenarioSuite("system-lib", "library", f"{__name__}.system_lib"),
    ]
