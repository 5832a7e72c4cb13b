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
    from crossrig.models.suites import backends, system_lib

    return [backends.SUITE, system_lib.SUITE]
