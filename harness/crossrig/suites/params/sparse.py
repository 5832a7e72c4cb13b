"""Valid files of over 2 and 4 GiB that cost next to nothing, since nearly all of each is holes.

Small tensors lie at the start, on both sides of the boundary, and at the end. GGUF gets its size
from a huge alignment. The other formats allow no gaps, so they get tensors of zeros, which the
runner throws away as the loader hands them over.

The same file is first tried at a fraction of its size. That shows that its size alone is what is
tested, and how much memory the loader will hold.
"""

import dataclasses
import math
from collections.abc import Iterator

from crossrig.calls import files
from crossrig.cases.case import Case, Topic
from crossrig.cases.suite import NO_MEMORY, Outcome, SuiteContext
from crossrig.diagnosis.causes import Cause
from crossrig.suites.params.expectations import Loads
from crossrig.suites.params.layouts.base import Hole, Layout, TensorEntry
from crossrig.suites.params.loading import load_case
from crossrig.suites.params.samples import ParamsSample, Samples
from crossrig.suites.params.support import FormatProbe
from crossrig.suites.params.values import QUANTISED, Item, value_bytes

HUGE_FILES = "huge files"
HUGE_FILE = Cause(
    "huge-file",
    "a valid file of over 2 GiB does not load, though a smaller one of the same tensors does",
    "A size or an offset passes through 32 bits. `int` has no more, nor have `long`, `ftell` and "
    "`size_t` on 32-bit targets. Use uint64_t, and fseeko with -D_FILE_OFFSET_BITS=64.",
    "pointer_bits",
)
_TOPIC = Topic("a file of over 2 GiB", "max_file_bytes=2147483647")

_GIB = 1 << 30
_ALIGNMENT = 128 << 20
_SHRINKS = (128, 32)
_TIMEOUTS = 30


def _case(layout: Layout, samples: Samples, gib: int, shrink: int = 1) -> Case | None:
    """None if the subject or its dialect does not offer such a file."""
    kinds = [kind for kind in samples.support.kinds if kind not in QUANTISED]
    if not kinds:
        return None
    narrow = min(kinds, key=lambda kind: (value_bytes(kind), kind == "bool"))
    step = _ALIGNMENT if layout.pads else files.FILLER_BYTES
    steps, size = gib * _GIB // step, step // shrink
    shape = samples.support.shape(narrow, size // value_bytes(narrow))
    if not layout.pads and math.prod(shape) * value_bytes(narrow) != size:
        return None
    items: dict[str, Item] = {}
    entries: list[TensorEntry] = []
    for at in range(steps + 1):
        if layout.pads or at in (0, steps // 2, steps - 1, steps):
            name = f"w{at}"
            items[name] = samples.row(kinds[0], 8, name)
            entries += layout.entries({name: items[name]})
        if not layout.pads and at < steps:
            entries.append(TensorEntry(f"{files.FILLER}{at}".encode(), narrow, shape, Hole(size)))
    file = layout.sparse(entries, **({"alignment": size} if layout.pads else {}))
    rules = layout.rules
    if file.size > (rules.max_file_bytes or math.inf) or not layout.holds(
        {entry.name.decode(): items["w0"] for entry in entries}
    ):
        return None
    if shrink > 1:
        sample = ParamsSample(f"{size * steps >> 20}-MiB", HUGE_FILES, items, kinds[0])
        # A loader may set a limit on alignments.
        case = load_case(layout, "little", sample, file, optional=layout.pads)
        return dataclasses.replace(case, source=None, timeouts=_TIMEOUTS)
    case = load_case(
        layout, "little", ParamsSample(f"{gib}-GiB", HUGE_FILES, items, kinds[0]), file
    )
    assert isinstance(case.expect, Loads)
    return dataclasses.replace(
        case,
        expect=dataclasses.replace(case.expect, _cause=HUGE_FILE),
        source=None,
        timeouts=_TIMEOUTS,
        covers=(_TOPIC,),
        excused_by=(f"max_file_bytes = {gib * _GIB - 1}",),
    )


def _memory_a_byte(context: SuiteContext, controls: list[Case], gib: int) -> float | Case:
    """What the loader holds for each byte of a file, or the small one that it does not load."""
    probe, held = FormatProbe(context.job, context.lib), []
    for control in controls:
        if not probe.passes(control):
            return control
        held.append(int(context.lib.call(files.BUILT_IN)))
    sizes = [gib * _GIB / shrink for shrink in _SHRINKS]
    return (held[1] - held[0]) / (sizes[1] - sizes[0])


def _can_map(context: SuiteContext, gib: int) -> bool:
    """A 32-bit process has 2 to 4 GiB of addresses: the least on MIPS."""
    room = files.Sparse(gib * _GIB + 2 * _ALIGNMENT)
    return gib < 4 and FormatProbe(context.job, context.lib).error(files.BUILT_IN, (room,)) is None


def check_huge_files(
    context: SuiteContext, layout: Layout, samples: Samples, *, faulty: bool
) -> Iterator[Outcome]:
    """`faulty` says that the loader has failed a valid file, which may be why it fails these."""
    # Filling gigabytes takes seconds, and a loader of bytes seldom has offsets of its own.
    worth_it = layout.pads or layout.by_path or context.job.profile == "long"
    if not (samples.thorough and worth_it and layout.has_names):
        return
    narrow = context.device.target.pointer_bits == 32
    job = context.job
    if narrow and not layout.by_path and (job.sanitize or "-fsanitize=" in " ".join(job.cflags)):
        # An offset past PTRDIFF_MAX looks negative to it.
        context.note(f"{layout.export} got no file of over 2 GiB, as a sanitizer would trap on it")
        return
    for gib in (2,) if narrow and not layout.by_path else (2, 4):
        case, *controls = (_case(layout, samples, gib, each) for each in (1, *_SHRINKS))
        if case is None:
            return
        untested = f"{layout.export} got no file of over {gib} GiB"
        share = _memory_a_byte(context, list(filter(None, controls)), gib)
        if isinstance(share, Case):
            context.note(f"{untested}, as it does not load a smaller one of the same tensors")
            if not faulty:
                yield from context.run_cases([share])
            return
        roomy = job.profile == "long" and not (narrow or context.device.emulated)
        spare = context.device.memory_bytes // 4 if roomy else 0
        if share > 0.25 and share * gib * _GIB > spare:
            context.note(f"{untested}, as it would hold all of it in memory")
            return
        if narrow and layout.by_path and not _can_map(context, gib):
            # A loader that maps the file has to refuse it, and that leaves no gap.
            assert isinstance(case.expect, Loads)
            case.expect.optional, case.covers = True, ()
        case.selective = gib == 4 and not layout.by_path
        for outcome in context.run_cases([case]):
            if outcome.message == NO_MEMORY:
                context.note(f"{untested}, as the device has no room for one")
                continue
            if outcome.status == "unsupported":
                context.note(f"{layout.export} declines a file of over {gib} GiB")
            yield outcome
            if outcome.status == "failed":  # The larger file would fail for the same reason.
                return
