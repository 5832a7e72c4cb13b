"""The built-in suites and operators, registered as any plugin's are.

Each hook imports what it gives, so that a program which only reads a params file loads no suite.
"""

from typing import TYPE_CHECKING

from crossrig.core.plugins import hookimpl

if TYPE_CHECKING:
    from crossrig.cases.operator import Operator
    from crossrig.cases.suite import Suite


@hookimpl
def crossrig_suites() -> list["Suite"]:
    from crossrig.suites import (
        broadcast,
        conformance,
        functions,
        models,
        params,
        platform,
        projects,
        tvm_kernels,
    )

    modules = broadcast, conformance, functions, models, params, platform, projects, tvm_kernels
    return [module.SUITE for module in modules]


@hookimpl
def crossrig_operators() -> list["Operator"]:
    from crossrig.suites.broadcast.ops import BUILT_IN, C_DIVISION

    return [*BUILT_IN.values(), C_DIVISION]
