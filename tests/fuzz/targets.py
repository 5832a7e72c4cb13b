"""Builds and runs the fuzz targets, under ASan and UBSan.

python -m tests.fuzz.targets --seconds 600 [TARGET]...
"""

import argparse
import re
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import crossrig
from crossrig.calls import wire
from crossrig.cases.suite import Job
from crossrig.suites.params.layouts import LAYOUTS
from tests.params.running import loader_cases

HERE = Path(__file__).parent
C = Path(crossrig.__file__).parent / "c"
PARSERS = {"tvm": [], "safetensors": ["json.c"], "gguf": ["quants.c"]}
TARGETS = [*PARSERS, "decoder"]
MAX_BYTES = 4096


def build(target, folder):
    if target in PARSERS:
        names = {"params.c", "tvm.c", f"{target}.c", *PARSERS[target]}
        sources = [HERE / "parser.c", *(C / "runtime/params" / name for name in sorted(names))]
        flags = [f"-DPARSE=crossrig_parse_{target}", f"-I{C / 'runtime'}"]
    else:
        names = ["decode.c", "call.c", "buffers.c", "files.c"]
        sources = [HERE / "decoder.c", *(C / "runner" / name for name in names)]
        flags = [f"-I{C / 'runner'}", "-Wl,--wrap=crossrig_buffer_make"]
    flags += ["-std=c99", "-g", "-O1", "-Wall", "-Wextra", "-Werror", f"-I{C / 'include'}"]
    flags += ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["clang", *flags, *sources, "-o", folder / target], check=True)
    return folder / target


def seeds(target):
    """The params suite's files, whole and damaged, or calls with each kind of argument."""
    if target in PARSERS:
        for layout in LAYOUTS.values():
            if layout.export.endswith(target):
                cases = loader_cases(layout, Job())
                yield from (bytes(case.args[0]) for case in cases)
        return
    for arguments in (
        (),
        (np.arange(6).reshape(2, 3), 1.5, b"bytes"),
        {"x": np.zeros((0, 2), "f2"), "out": wire.Out((2, 2), "float32")},
        (wire.StoredFile("0" * 64), b"skipped"),
        (wire.OnDisk(b"file"), wire.OnDisk(None, "new"), wire.Sparse(9999, ((5, b"x"),))),
        (1,) * 70,
    ):
        call = wire.Encoder("little").encode("add", arguments)
        yield 2 * (call if isinstance(call, bytes) else b"".join(call.parts))


def prepare(target, folder):
    """Builds a target and its corpus. Returns a function that runs it with libFuzzer's options.

    That gives the finished process, and leaves any input that fails in `folder`.
    """
    corpus = folder / "corpus"
    corpus.mkdir()
    for number, seed in enumerate(seed for seed in seeds(target) if len(seed) <= MAX_BYTES):
        (corpus / str(number)).write_bytes(seed)
    limits = [f"-max_len={MAX_BYTES}", "-malloc_limit_mb=16", "-timeout=60"]
    command = [build(target, folder), corpus, *limits, "-print_final_stats=1"]
    return lambda *options: subprocess.run(
        [*command, *options], cwd=folder, capture_output=True, text=True, errors="replace"
    )


def executions(done):
    return int(re.search(r"number_of_executed_units: (\d+)", done.stderr)[1])


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="of CPU time, for each")
    parser.add_argument("targets", nargs="*", default=TARGETS, help=", ".join(TARGETS))
    args = parser.parse_args()
    for target in args.targets:
        folder = Path(tempfile.mkdtemp(prefix=f"fuzz-{target}-"))
        fuzz = prepare(target, folder)
        before, count = cpu_seconds(), 0
        # libFuzzer goes by the wall clock, which on a busy machine would cut the run short.
        while (spent := cpu_seconds() - before) < args.seconds:
            done = fuzz(f"-max_total_time={max(int(args.seconds - spent), 30)}")
            if done.returncode:
                sys.exit(f"{done.stderr[-6000:]}\n{target} failed. The input is in {folder}.")
            count += executions(done)
        print(f"{target}: {count:,} executions in {spent:.0f} CPU-seconds", flush=True)
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
