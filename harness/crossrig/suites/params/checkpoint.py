"""`crossrig check --params FILE`: one case for each tensor of the user's own file."""

import dataclasses
import io
import math
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from crossrig.calls.files import StoredFile
from crossrig.calls.wire import Reply
from crossrig.cases.case import VALID_INPUT, Case, FailedCall, judge
from crossrig.cases.dialect import Rules
from crossrig.cases.suite import Outcome, SuiteContext
from crossrig.core.errors import (
    CallError,
    Crashed,
    FormatError,
    InputError,
    Timeout,
    Unsupported,
)
from crossrig.core.text import listed
from crossrig.diagnosis import causes
from crossrig.diagnosis.explain import explain
from crossrig.diagnosis.pipeline import Evidence
from crossrig.params import gguf
from crossrig.params.base import Options, ParamFile
from crossrig.params.formats import all_formats, get_format, open_params, write_params
from crossrig.params.tensor import Tensor, quoted
from crossrig.suites.params import pieces
from crossrig.suites.params.digests import DigestComparison, Problem
from crossrig.suites.params.exchange import weights
from crossrig.suites.params.expectations import Loads
from crossrig.suites.params.layouts import FORMATS, exported
from crossrig.suites.params.layouts.base import file_argument
from crossrig.suites.params.limits import NATIVE_LINE, OWN_ORDER_ONLY, wants_native_files
from crossrig.suites.params.support import FormatProbe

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
    with open_params(path, partial=True) as file:
        if file.unread and not file.tensors:
            raise InputError(f"{path} holds no tensor that can be checked: {file.unread[0]}")
        if not file.tensors:
            raise InputError(f"{path} holds no tensors, so there is nothing to check")
        return Contents(file.paths, len(pieces.sections(file, SECTION_BYTES)))


def check_section(context: SuiteContext, path: str, index: int) -> Iterator[Outcome]:
    with open_params(path, partial=True) as file:
        if file.unread and index == 0:
            unread = listed(map(str, file.unread), 3, "; ")
            context.untested(f"{path} was not checked in full: {unread}")
        sections = pieces.sections(file, SECTION_BYTES)
        label = f"{path} (section {index + 1} of {len(sections)})" if sections[1:] else path
        pairs = weights.pairs_for(context)
        has_loader = any(exported(context.lib, f"load_params_{name}") for name in all_formats())
        if has_loader or not pairs:
            yield from _Check(context, path, label).run(sections[index])
        for pair in pairs:
            yield from weights.run(context, pair, path, sections[index], alone=not has_loader)


def report_left_out(context: SuiteContext) -> None:
    for path, why in context.job.params_left_out:
        if why:
            context.untested(f"{path} may hold weights, and was not checked: {why.rstrip('.')}")
        else:
            context.note(f"{path} holds no tensors, so there was nothing to check in it")


class _Loader(NamedTuple):
    format: str
    export: str
    rules: Rules

    def allows(self, tensors: Sequence[Tensor], size: int) -> bool:
        """Whether its format and its dialect have room for them, in a file of about that size."""
        return (
            (self.format != "npy" or len(tensors) <= 1)
            and size <= (self.rules.max_file_bytes or math.inf)
            and self.rules.holds_named({tensor.name: tensor.shape for tensor in tensors})
            and all(self.rules.takes(tensor.type_name) for tensor in tensors)
        )


def _problem(error: CallError | Crashed | Timeout, export: str) -> Problem:
    case = Case("", export, (), Loads({}))
    mismatch = judge(case.expect, Reply(error, [], []))
    assert mismatch
    (explanation,) = explain([FailedCall(case, mismatch, error)])
    return Problem(mismatch.message.replace("crossrig.digest", export), explanation.cause)


class _Check:
    def __init__(self, context: SuiteContext, path: str, label: str) -> None:
        self._context = context
        self._path = path
        self._label = label
        self._loaders = [
            _Loader(format, export, context.job.dialect.rules(export))
            for format in all_formats()
            for export in exported(context.lib, f"load_params_{format}")
        ]
        self._formats = {loader.format for loader in self._loaders}
        device = context.device
        self._limit = device.memory_bytes // 4 or SMALL_DEVICE_BYTES
        if device.emulated or device.target.pointer_bits == 32:
            self._limit = min(self._limit, SMALL_DEVICE_BYTES)
        self._failures: dict[str, Problem] = {}
        self._declined: set[str] = set()
        self._packed: set[str] = set()
        self._exports: dict[str, str] = {}
        self._written = Counter[str]()
        self._reasons: set[str] = set()
        self._converted = False
        self._dequantised: set[str] = set()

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
            evidence = Evidence(cause=list(problem.cause), notes=[])
            if problem.dialect:
                evidence["dialect"] = list(problem.dialect)
            message = f"{problem.message} [{problem.cause.title}]"
            return outcome._replace(status="failed", message=message, evidence=evidence)
        if name in self._declined or name in self._packed:
            return outcome._replace(status="unsupported")
        return outcome._replace(topics=(VALID_INPUT,), answered=True)

    def _whole(self, file: ParamFile) -> bool:
        """Whether the file could be judged as it is."""
        if file.format not in self._formats:
            return False
        if file.unread or any(tensor.packed for tensor in file.tensors):
            self._reasons.add("crossrig cannot judge all of its types")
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
        own = [loader for loader in self._loaders if loader.format == file.format]
        sent = [self._send_whole(loader, file, file.path) for loader in own]
        if all(sent):
            return True
        self._reasons.add("the subject does not support all of it")
        return False

    def _options(self, loader: _Loader, file: ParamFile) -> Options:
        if loader.rules.file_byte_order == "native":
            return Options(self._context.device.target.byteorder, native=True)
        return Options(file.byteorder if loader.format == file.format else "little")

    def _fitted(
        self, loader: _Loader, file: ParamFile, tensors: Sequence[Tensor]
    ) -> list[Tensor] | None:
        """The tensors as the loader can get them. None if it cannot get them all."""
        format, options = get_format(loader.format), self._options(loader, file)
        fitted = []
        for tensor in tensors:
            own = loader.format == file.format
            if tensor.quant and own and format.why_unwritable(tensor, options):
                self._dequantised.add(tensor.type_name)
                own = False
            try:
                fitted.append(tensor if own else tensor.dequantised())
                if tensor.quant and not own:
                    tensor.values(0, min(tensor.size, tensor.quant.values))
            except FormatError:  # The gguf package does not know the type.
                return None
        if any(format.why_unwritable(tensor, options) for tensor in fitted):
            return None
        return fitted if loader.allows(fitted, sum(t.stored_bytes for t in fitted)) else None

    def _send_whole(self, loader: _Loader, file: ParamFile, path: Path) -> bool:
        """Sends the file itself, or a copy that differs only in its byte order."""
        options = self._options(loader, file)
        orders = {file.byteorder, *(t.byteorder for t in file.tensors if t.dtype.itemsize > 1)}
        if not options.native or orders == {options.byteorder}:
            allowed = loader.allows(file.tensors, path.stat().st_size)
            return allowed and self._judge(loader, path, file.tensors)
        if (tensors := self._fitted(loader, file, file.tensors)) is None:
            return False
        options = dataclasses.replace(options, metadata=gguf.writable(file.metadata))
        with tempfile.TemporaryDirectory(prefix="crossrig-") as folder:
            with Path(folder, "converted").open("wb") as out:
                write_params(get_format(file.format), tensors, out, options)
            self._converted = True
            return self._judge(loader, Path(folder, "converted"), tensors)

    def _send_piece(
        self, loader: _Loader, file: ParamFile, tensors: Sequence[Tensor], start: int
    ) -> bool:
        if (fitted := self._fitted(loader, file, tensors)) is None:
            return False
        out, options = io.BytesIO(), self._options(loader, file)
        write_params(get_format(loader.format), fitted, out, options)
        self._converted |= options.native and options.byteorder != file.byteorder
        return self._judge(loader, out.getvalue(), fitted, start)

    def _piece(self, file: ParamFile, group: Sequence[pieces.TensorPiece]) -> None:
        """Sends tensors as a valid file of their own, in their own format if the subject has it."""
        if file.format in all_formats():
            # As uint8, they would show nothing of how a loader takes their own type.
            self._packed.update(part.tensor.name for part in group if part.tensor.packed)
            group = [part for part in group if not part.tensor.packed]
        if not group:
            return
        tensors = [part.read() for part in group]
        for name in [file.format] if file.format in self._formats else all_formats():
            loaders = [loader for loader in self._loaders if loader.format == name]
            sent = [self._send_piece(each, file, tensors, group[0].start) for each in loaders]
            if sent and all(sent):
                self._written[name] += 1
                return
        if len(group) == 1:
            self._declined.add(tensors[0].name)
            return
        for part in group:  # one name, or their number, may be what the subject cannot take
            self._piece(file, [part])

    def _judge(
        self, loader: _Loader, content: Path | bytes, tensors: Sequence[Tensor], start: int = 0
    ) -> bool:
        """False if the subject answers that it does not support the file."""
        context = self._context
        seconds = (
            context.job.timeout + sum(map(pieces.footprint, tensors)) / _SLOWEST_BYTES_A_SECOND
        )
        stored, export = StoredFile(context.device.put(content)), loader.export
        comparison = DigestComparison(
            context.lib.options(timeout=seconds),
            context.device.target.byteorder,
            export,
            file_argument(export, get_format(loader.format).suffix, stored),
            loader.rules.keeps_rank,
            named=loader.format != "npy",
            loads_as=loader.rules.loads_as,
        )
        names = [tensor.name for tensor in tensors]
        self._exports.update(dict.fromkeys(names, export))
        try:
            failures = comparison.failures(tensors)
        except Unsupported:
            return False
        except (CallError, Crashed, Timeout) as error:
            problem = _problem(error, export)
            if self._is_foreign(loader, tensors[0]):
                either = FORMATS[loader.format].either_order
                problem = problem._replace(
                    cause=OWN_ORDER_ONLY if either else causes.HOST_ORDER_HEADER,
                    dialect=(NATIVE_LINE,),
                )
            failures = dict.fromkeys(names, problem)
        where = f" (in the part that starts at value {start:,})" if start else ""
        for name, problem in failures.items():
            self._failures.setdefault(name, problem._replace(message=problem.message + where))
        return True

    def _is_foreign(self, loader: _Loader, tensor: Tensor) -> bool:
        """Whether the loader would have taken a file in the device's order."""
        if loader.rules.file_byte_order == "native" or loader.format not in FORMATS:
            return False
        job, order = self._context.job, self._context.device.target.byteorder
        layout = FORMATS[loader.format].bound(loader.export, job, order)
        if layout.either_order:
            layout.byteorder = tensor.byteorder
        probe = FormatProbe(job, self._context.lib)
        return layout.byteorder != order and wants_native_files(probe, layout)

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
        if self._converted:
            order = self._context.device.target.byteorder
            note(f"{self._label} was converted to {order}-endian, as the dialect asks")
        if self._dequantised:
            kinds = ", ".join(sorted(self._dequantised))
            note(f"{self._label} has {kinds}, with no big-endian form. It was sent as float32")
        if packed := [tensor for tensor in file.tensors if tensor.name in self._packed]:
            kinds = ", ".join(sorted({tensor.declared.type_name for tensor in packed}))
            self._context.untested(
                f"{self._label}: crossrig.h has no dtype for {len(packed):,} of its tensors "
                f"({kinds}), such as {quoted(packed[0].name)}, so they were not checked"
            )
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
