"""The suites of `crossrig check`. A new one is a module here with a `SUITE`."""

import functools
import importlib
import pkgutil

from crossrig.cases.suite import Suite


@functools.cache
def all_suites() -> dict[str, Suite]:
    modules = (
        importlib.import_module(found.name)
        for found in pkgutil.iter_modules(__path__, f"{__name__}.")
    )
    return {module.SUITE.name: module.SUITE for module in modules if hasattr(module, "SUITE")}
