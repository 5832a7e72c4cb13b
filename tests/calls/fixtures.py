"""The subject and the program beside this file, built."""

import functools
from pathlib import Path

import crossrig
from crossrig.toolchain import compiler
from crossrig.toolchain.toolchains import find_toolchain
from crossrig_devices.targets import get_target

SUBJECT = Path(__file__).with_name("subject.c")


@functools.cache
def subject(target="x86_64"):
    return crossrig.build([SUBJECT], target=target)


@functools.cache
def program(target="x86_64"):
    toolchain = find_toolchain(get_target(target))
    objects = compiler.compile_all(toolchain, [compiler.Source(SUBJECT.with_name("program.c"))])
    return compiler.link(toolchain, objects, ["-static"], cxx=False)
