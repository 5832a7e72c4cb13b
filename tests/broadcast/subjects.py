from pathlib import Path

from crossrig.cases.suite import Job

NARROW = Path(__file__).with_name("narrow.c")


def narrow(rank=1, fault="", **settings):
    """The job for a subject with one op, one dtype and one rank."""
    cflags = (f"-DRANK={rank}", f"-DFAULT={fault}")
    return Job(subjects=(str(NARROW),), cflags=cflags, **settings)
