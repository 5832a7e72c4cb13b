"""Joins the flags of a model of CPU with the user's own."""

import re
from collections.abc import Sequence

from crossrig_devices.targets import TARGETS, Cpu, Target

CHOOSE_A_CPU = "-march=", "-mcpu=", "-mfpu="


def joined(cpu_flags: Sequence[str], cflags: Sequence[str]) -> tuple[str, ...]:
    """The user's come last, and so win, but for one that chooses a plainer CPU than the model.

    `-march=armv8-a` says what the baseline may use. It would turn a model's build into that too.
    """
    if not (cpu_flags and any(flag.startswith(CHOOSE_A_CPU) for flag in cflags)):
        return (*cpu_flags, *cflags)
    models = [
        (target, cpu)
        for target in TARGETS.values()
        for cpu in (*target.cpus, *target.other_cpus)
        if cpu.flags == tuple(cpu_flags)
    ]
    kept = [flag for flag in cflags if not any(_is_within(flag, *model) for model in models)]
    return (*cpu_flags, *kept)


def _is_within(flag: str, target: Target, cpu: Cpu) -> bool:
    """True if the flag chooses a CPU, and the model has all of that one's features."""
    if not flag.startswith(CHOOSE_A_CPU) or "+no" in flag:
        return False
    if re.fullmatch(target.plain_cpu_flags, flag):
        return True
    needs = target.features_for(flag.removeprefix("-m"))
    if needs is None:
        return False
    # The name of a chip stands for more than the one feature by which it is known.
    having = [set(each.features) for each in target.cpus if needs <= set(each.features)]
    return needs.union(set.intersection(*having) if having else ()) <= set(cpu.features)
