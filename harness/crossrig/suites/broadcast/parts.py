"""The names of the suite's parts, which the plan needs without the code that makes their cases."""

from collections.abc import Sequence

from crossrig.cases.suite import Job
from crossrig.core.dtypes import DType, native
from crossrig.suites.broadcast.ops import DTYPES, REFERENCE_DTYPES

GRAPHS, TVM = "graphs", "tvm"
_LONG_BATCHES = 4
# The last few parts are cut up by op, so that the devices of a pool finish together.
PIECE = "@"
_CUT_PARTS = 4
_PIECES = 3


def dtypes_for(job: Job) -> Sequence[DType]:
    return DTYPES if job.subjects else REFERENCE_DTYPES


def dtype_parts(job: Job) -> Sequence[str]:
    batches = range(1, _LONG_BATCHES + 1) if job.profile == "long" else ()
    plain = [dtype.name for dtype in dtypes_for(job)]
    names = [f"{name}-seeded-{batch}" for batch in batches for name in plain] + plain
    if not job.subjects and job.profile != "long":  # Each is short, and a runner is dear to start.
        return names
    pieces = [f"{name}{PIECE}{n}" for name in names[-_CUT_PARTS:] for n in range(_PIECES)]
    return names[:-_CUT_PARTS] + pieces


def share_and_batch(part: str) -> tuple[slice, int]:
    """Which of the ops a dtype's part takes, and its batch of seeded cases, or 0."""
    whole, _, piece = part.partition(PIECE)
    share = slice(int(piece), None, _PIECES) if piece else slice(None)
    return share, int(whole.partition("-seeded-")[2] or 0)


def dtype_of(part: str) -> DType:
    return native(part.partition(PIECE)[0].partition("-seeded-")[0])


def pair_parts(job: Job) -> dict[str, list[DType]]:
    """Those of `small_pairs`, each with the dtypes of its width."""
    by_width: dict[str, list[DType]] = {}
    # The commoner dtypes come first, and so stand for their width.
    for dtype in sorted(dtypes_for(job), key=lambda d: (d.itemsize, d not in REFERENCE_DTYPES)):
        by_width.setdefault(f"pairs-{8 * dtype.itemsize}", []).append(dtype)
    return by_width
