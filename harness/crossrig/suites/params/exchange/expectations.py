"""What is expected of a saver and a loader that are judged only by each other, or by the host."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from crossrig.calls.device import Library
from crossrig.calls.wire import Reply
from crossrig.cases.case import Answer, Case, judge
from crossrig.cases.compare import Mismatch
from crossrig.core.errors import CallError, FormatError, OutOfMemory, Unsupported
from crossrig.params.formats import open_params
from crossrig.suites.params.expectations import ForSaver, Loads, check_is_file
from crossrig.suites.params.layouts.base import file_argument
from crossrig.suites.params.saving import save_arguments

HOST = "the host"
DECLINED = Mismatch("refused", "it answered CROSSRIG_UNSUPPORTED")

FileJudge = Callable[[bytes], Mismatch | None]


def file_of(answer: Answer | None) -> bytes | None:
    """What a saver wrote, if it gave a file."""
    if answer is None or answer.error or check_is_file(answer):
        return None
    return answer.arrays[0].tobytes()


def load_mismatch(expect: Loads, answer: Answer) -> Mismatch | None:
    """None only if the file did load."""
    return DECLINED if expect.declines(answer) else judge(expect, answer)


def host_mismatch(format: str, expect: Loads, file: bytes) -> Mismatch | None:
    try:
        with open_params(file, format=format) as saved:
            arrays = [tensor.array() for tensor in saved.tensors]
            return expect.check(Reply(None, arrays, [tensor.name for tensor in saved.tensors]))
    except FormatError as error:
        return Mismatch("refused", str(error))


def as_savers_fault(mismatch: Mismatch | None, loader: str) -> Mismatch | None:
    """What a loader made of a file, as a failure of the saver's call, which itself went well."""
    if mismatch is None:
        return None
    if mismatch.symptom in ("values", "shape", "dtype"):
        return replace(mismatch, message=f"loaded on {loader}, {mismatch.message}")
    return Mismatch("outputs", f"the saved file does not load on {loader}: {mismatch.message}")


@dataclass(eq=False)
class Arrives(Loads, kind="arrives"):
    """For a loader that gets a saved file."""

    required: bool = False
    """Whether the pair is known to take these tensors, so that the loader may not decline them."""
    saver: str = ""
    """The export that wrote the file on this same device. A replay calls it again."""
    suffix: str = ""
    bounded = True  # Or a count in the wrong byte order would have gigabytes filled.

    def reworded(self, answer: Answer) -> Answer:
        declined = isinstance(answer.error, Unsupported)
        if self.required and declined and not isinstance(answer.error, OutOfMemory):
            reason = "it answers unsupported, though its saver takes these tensors"
            return Reply(CallError(reason, reason), [], [])
        return answer

    def fitted(self, case: Case, lib: Library) -> Case:
        """The fault may have been the saver's, so the stored file would go on failing."""
        if self.saver not in lib.exports:
            return case
        args = save_arguments(self.saver, self.suffix, self.tensors)
        (reply,) = lib.replies([(self.saver, args)])
        if (file := file_of(reply)) is None:
            return Case(case.id, self.saver, args, Writes(self.tensors))
        return replace(case, args=(file_argument(case.function, self.suffix, file),))


@dataclass(eq=False)
class Writes(ForSaver, Loads, kind="writes"):
    """For a saver: a file that loads as these tensors."""

    host_format: str = ""
    """The plugin's format by which a replay loads the file. Without one, it calls `loader`."""
    loader: str = ""
    suffix: str = ""
    _judge: FileJudge | None = None

    def check(self, answer: Answer) -> Mismatch | None:
        if mismatch := check_is_file(answer):
            return mismatch
        return self._judge(answer.arrays[0].tobytes()) if self._judge else None

    def fitted(self, case: Case, lib: Library) -> Case:
        loads = Loads(
            self.tensors, keeps_rank=self.keeps_rank, named=self.named, loads_as=self.loads_as
        )

        def judge_here(file: bytes) -> Mismatch | None:
            if self.host_format:
                return as_savers_fault(host_mismatch(self.host_format, loads, file), HOST)
            if self.loader not in lib.exports:
                return None
            (reply,) = lib.replies(
                [(self.loader, (file_argument(self.loader, self.suffix, file),))]
            )
            return as_savers_fault(load_mismatch(loads, reply), lib.device.name)

        return replace(case, expect=replace(self, _judge=judge_here))
