"""`crossrig check --params FILE`: one case for each tensor of the user's own file."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from crossrig.calls.wire import StoredFile
from crossrig.cases.case import VALID_INPUT
from crossrig.cases.suite import Outcome, SuiteContext
from crossrig.core.errors import CallError, Crashed, InputError, MemoryFault, Timeout, Unsupported
from crossrig.diagnosis import causes
from crossrig.diagnosis.investigate import Evidence
from crossrig.params.base import Options, ParamFile
from crossrig.params.formats import all_formats, open_params, write_params
from crossrig.params.tensor import Tensor, quoted
from crossrig.suites.params import pieces
from crossrig.suites.params.digests import Comparison, Problem

MIB = 1 << 20
PIECE_BYTES = 32 * MIB
SMALL_DEVICE_BYTES = 240 * MIB
"""For a 32-bit device, whose addresses run out before its memory, and for an emulated one, which
shares its memory with the others."""

SECTION_BYTES = 24 << 30
"""A store evicts nothing that a lease has used, so each section has a lease of its own."""

_SLOWEST_BYTES_A_SECOND = 2 * MIB


class Contents(NamedTuple):
    paths: list[Path]
    """The file, and its shards if it is an index."""
    sections: int


def contents(path: str) -> Contents:
    """Raises InputError if there is nothing to check."""
    with open_params(path) as file:
        if not file.tensors:
            raise InputError(f"{path} holds no tensors, so there is nothing to check")
        paths = [each.path for each in (file, *file.shards) if each.path]
        return Contents(paths, len(pieces.sections(file, SECTION_BYTES)))


def check_section(context: SuiteContext, path: str, index: int) -> Iterator[Outcome]:
    with open_params(path) as file:
        sections = pieces.sections(file, SECTION_BYTES)
        label = f"{path} (section {index + 1} of {len(sections)})" if sections[1:] else path
        yield from _Check(context, path, label).run(sections[index])


def _export(format: str) -> str:
    return f"load_params_{format}"


def _problem(error: CallError | Crashed | Timeout, export: str) -> Problem:
    message = str(error).replace("crossrig.digest", export)
    if isinstance(error, CallError):
        return Problem(f"valid input was refused: {error.reason}", causes.REFUSED)
    if isinstance(error, Timeout):
        return Problem(message, causes.TIMEOUT)
    if isinstance(error, MemoryFault):
        changed = "changed its read-only" in message
        return Problem(message, causes.INPUT_CHANGED if changed else causes.OUT_OF_BOUNDS)
    return Problem(message, causes.crash(error.signal, error.function))


class _Check:
    def __init__(self, context: SuiteContext, path: str, label: str) -> None:
        self._context = context
        self._path = path
        self._label = label
        self._formats = [name for name in all_formats() if _export(name) in context.lib.exports]
        device = context.device
        self._limit = device.memory_bytes // 4 or SMALL_DEVICE_BYTES
        if device.emulated or device.target.pointer_bits == 32:
            self._limit = min(self._limit, SMALL_DEVICE_BYTES)
        self._failures: dict[str, Problem] = {}
        self._declined: set[str] = set()
        self._exports: dict[str, str] = {}
        self._written = Counter[str]()
        self._reasons: set[str] = set()

    def run(self, file: ParamFile) -> Iterator[Outcome]:
        for shard in file.shards:
            if not self._whole(shard):
                for group in pieces.split(shard.tensors, min(self._limit, PIECE_BYTES)):
                    self._piece(shard, group)
            yield from map(self._outcome, shard.tensors)
        self._report(file)

    def _outcome(self, tensor: Tensor) -> Outcome:
        name = tensor.name
        case, export = f"{self._path}:{name}", self._exports.get(name, "")
        outcome = Outcome(case, "passed", "", export, tensor.type_name, None, self._path)
        if problem := self._failures.get(name):
            return outcome._replace(
                status="failed",
                message=f"{problem.message} [{problem.cause.title}]",
                evidence=Evidence(cause=list(problem.cause), notes=[]),
            )
        if name in self._declined:
            return outcome._replace(status="unsupported")
        return outcome._replace(topics=(VALID_INPUT,), answered=True)

    def _whole(self, file: ParamFile) -> bool:
        """Whether the file could be judged as it is."""
        if file.format not in self._formats:
            return False
        if not file.path:
            self._reasons.add("it is too large for the device's store")
            return False
        padding = file.path.stat().st_size - sum(tensor.stored_bytes for tensor in file.tensors)
        needed = sum(map(pieces.footprint, file.tensors)) + max(padding, 0)
        if needed > self._limit:
            limit = f"{self._limit / MIB:,.0f} MiB"
            self._reasons.add(f"it is too large for the {limit} of memory that a load may use")
            return False
        if self._judge(file.format, file.path, file.tensors):
            return True
        self._reasons.add("the subject does not support all of it")
        return False

    def _piece(self, file: ParamFile, group: Sequence[pieces.Part]) -> None:
        """Sends tensors as a valid file of their own, in their own format if the subject has it."""
        own = file.format in self._formats
        tensors = [part.read() for part in group]
        if not own:
            tensors = [tensor.dequantised() for tensor in tensors]
        options = Options(file.byteorder if own else "little")
        for name in [file.format] if own else self._formats:
            if any(all_formats()[name].why_unwritable(tensor, options) for tensor in tensors):
                continue
            out = io.BytesIO()
            write_params(all_formats()[name], tensors, out, options)
            if self._judge(name, out.getvalue(), tensors, group[0].start):
                self._written[name] += 1
                return
        if len(group) == 1:
            self._declined.add(tensors[0].name)
            return
        for part in group:  # one name, or their number, may be what the subject cannot take
            self._piece(file, [part])

    def _judge(
        self, format: str, content: Path | bytes, tensors: Sequence[Tensor], start: int = 0
    ) -> bool:
        """False if the subject answers that it does not support the file."""
        context = self._context
        seconds = (
            context.job.timeout + sum(map(pieces.footprint, tensors)) / _SLOWEST_BYTES_A_SECOND
        )
        comparison = Comparison(
            context.lib.options(timeout=seconds),
            context.device.target.byteorder,
            _export(format),
            StoredFile(context.device.put(content)),
        )
        names = [tensor.name for tensor in tensors]
        self._exports.update(dict.fromkeys(names, _export(format)))
        try:
            failures = comparison.failures(tensors)
        except Unsupported:
            return False
        except (CallError, Crashed, Timeout) as error:
            failures = dict.fromkeys(names, _problem(error, _export(format)))
        where = f" (in the part that starts at value {start:,})" if start else ""
        for name, (message, cause) in failures.items():
            self._failures.setdefault(name, Problem(message + where, cause))
        return True

    def _report(self, file: ParamFile) -> None:
        note, count = self._context.note, self._written.total()
        if count and file.format not in self._formats:
            quantised = any(tensor.quant for tensor in file.tensors)
            note(
                f"{self._label} was {'dequantised and ' * quantised}transcoded on the host from "
                f"{file.format} to {' and '.join(self._written)}, as the subject has no "
                f"{file.format} loader" + (f", and split into {count:,} files" if count > 1 else "")
            )
        elif count:
            reasons = ", and ".join(sorted(self._reasons))
            note(f"{self._label} was split into {count:,} valid {file.format} files, as {reasons}")
        declined = self._declined - self._failures.keys()
        unchecked = [tensor for tensor in file.tensors if tensor.name in declined]
        if not unchecked:
            return
        kinds = ", ".join(sorted({tensor.type_name for tensor in unchecked}))
        if len(unchecked) == len(file.tensors):
            why = f"supports none of them ({kinds})" if self._formats else "exports no loader"
            raise Unsupported(f"no tensor of {self._label} was checked: the subject {why}")
        self._context.untested(
            f"{self._label}: the subject does not support {len(unchecked):,} of "
            f"{len(file.tensors):,} tensors ({kinds}), such as {quoted(unchecked[0].name)}"
        )
