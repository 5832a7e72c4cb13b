"""A case: one call, and what its answer must be."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from crossrig.calls.device import Library
from crossrig.calls.views import View
from crossrig.calls.wire import Arguments, Bounded
from crossrig.cases.compare import EXACT, Mismatch, Tolerance, check_tolerance, compare
from crossrig.core.dtypes import Array
from crossrig.core.errors import (
    CallError,
    Crashed,
    InputError,
    MemoryFault,
    Timeout,
    Unsupported,
    UnusableReply,
)


class Topic(NamedTuple):
    """A part of a suite's purpose. An export that declines every case of it was not tested."""

    what: str
    """Completes "it declines every case with ..."."""
    dialect: str = ""
    """The setting by which a library says that it does not offer this."""


VALID_INPUT = Topic("valid input")
MANY_ELEMENTS = 64
SEVERAL_VALUES = Topic("a tensor of more than one element", "max_elements=1")
LONG_TENSORS = Topic(f"a tensor of over {MANY_ELEMENTS} elements", "max_elements=N")


def size_topics(elements: int) -> tuple[Topic, ...]:
    return (SEVERAL_VALUES, LONG_TENSORS)[: (elements > 1) + (elements > MANY_ELEMENTS)]


class Answer(Protocol):
    """The part of a `Reply` that is judged."""

    @property
    def error(self) -> Exception | None: ...

    @property
    def arrays(self) -> Sequence[Array]: ...

    @property
    def names(self) -> Sequence[str | None]: ...


class Operation(NamedTuple):
    """How an expected output comes about, so that a diagnosis can try wrong ways to compute it."""

    name: str
    """NumPy's name for it, or empty."""
    operands: tuple[Array, ...]
    compute: Callable[[Sequence[Array]], Array] | None
    given: tuple[Array | View, ...] = ()
    """The operands as they were sent, if some were views or of another dtype."""


class Expectation:
    """What an answer must be.

    A subclass is a dataclass, named by `class Saves(Expectation, kind="saves")`. Replay files
    store the kind and the fields, so both must last, and fields hold only None, numbers, text,
    bytes, arrays, tolerances, and tuples or dicts of these. A field whose name starts with "_"
    is not stored.
    """

    KINDS: ClassVar[dict[str, type["Expectation"]]] = {}
    kind: ClassVar[str]
    bounded: ClassVar[bool] = False
    """Whether a right output can only be the inputs unpacked or broadcast."""

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind = kind
        cls.KINDS[kind] = cls

    @property
    def wants_answer(self) -> bool:
        """Whether the input is valid and within any fair limit, so that only outputs will do."""
        return True

    def operation(self) -> Operation | None:
        return None

    def exact_output(self) -> Array | None:
        """An output that passes for certain if it comes alone, bit for bit. Others may pass too."""
        return None

    def exact_refusal(self) -> tuple[str, ...] | None:
        """Texts with which any CROSSRIG_ERROR passes for certain. None if no error does."""
        return None

    def on(self, target: str) -> "Expectation":
        """The same, for a replay on a device of this target."""
        return self

    def fitted(self, case: "Case", lib: Library) -> "Case":
        """A replay's case as this build, on this device, takes it."""
        return replace(case, expect=self.on(lib.device.target.name))

    def reworded(self, answer: Answer) -> Answer:
        """For a replay: the answer, with any error in the user's own terms."""
        return answer

    def declines(self, answer: Answer) -> bool:
        """Whether the answer counts as unsupported, and so is not judged."""
        return isinstance(answer.error, Unsupported) and not _gave_impossible_shape(self, answer)

    def check(self, answer: Answer) -> Mismatch | None:
        """Judges the outputs of a call that returned CROSSRIG_OK."""
        raise NotImplementedError

    def check_refusal(self, reason: str) -> Mismatch | None:
        """Judges a call that returned CROSSRIG_ERROR."""
        return Mismatch("refused", f"valid input was refused: {reason}")

    def check_unreadable(self, why: str) -> Mismatch | None:
        """Judges a call that returned CROSSRIG_OK with an output that NumPy cannot hold."""
        return Mismatch("outputs", why)


@dataclass(eq=False)
class Tensors(Expectation, kind="tensors"):
    """These named outputs and no others, in any order."""

    tensors: Mapping[str, Array]
    ulps: int | None = None
    """None if every bit counts."""

    def check(self, answer: Answer) -> Mismatch | None:
        tolerance = None if self.ulps is None else Tolerance(self.ulps)
        return compare_named(answer.names, answer.arrays, self.tensors, tolerance)


@dataclass(eq=False)
class Returns(Expectation, kind="returns"):
    """One array; a tuple of them, in order; or a dict of them, by name."""

    outputs: Array | tuple[Array, ...] | Mapping[str, Array]
    tolerance: Tolerance = EXACT

    def __post_init__(self) -> None:
        if isinstance(self.outputs, list):
            raise InputError("Returns takes an array, or a tuple or dict of arrays, not a list")
        check_tolerance(self.tolerance, "Returns")

    def check(self, answer: Answer) -> Mismatch | None:
        if isinstance(self.outputs, Mapping):
            named = {name: np.asarray(each) for name, each in self.outputs.items()}
            return compare_named(answer.names, answer.arrays, named, self.tolerance)
        outputs = self.outputs if isinstance(self.outputs, tuple) else (self.outputs,)
        if len(answer.arrays) != len(outputs):
            text = f"there are {len(answer.arrays)} outputs, expected {len(outputs)}"
            return Mismatch("outputs", text)
        for at, (actual, expected) in enumerate(zip(answer.arrays, outputs, strict=True)):
            name = str(at) if len(outputs) > 1 else None
            if mismatch := compare(actual, np.asarray(expected), self.tolerance, name):
                return mismatch
        return None


@dataclass(eq=False)
class Refuses(Expectation, kind="refuses"):
    """CROSSRIG_ERROR. `what` completes "accepted ...", as in "a file with a wrong magic number"."""

    what: str
    mentions: tuple[str, ...] = ()
    """Text that the error must hold. Only the reference runtime's wording is known."""
    bounded = True

    @property
    def wants_answer(self) -> bool:
        return False

    def exact_refusal(self) -> tuple[str, ...] | None:
        # A subclass may judge an error in its own way.
        return self.mentions if type(self) is Refuses else None

    def check(self, answer: Answer) -> Mismatch | None:
        return self.check_unreadable("")

    def check_unreadable(self, why: str) -> Mismatch | None:
        return Mismatch("accepted", f"accepted {self.what}")

    def check_refusal(self, reason: str) -> Mismatch | None:
        for text in self.mentions:
            if text not in reason:
                return Mismatch("refused", f"the error does not mention {text!r}: {reason}")
        return None


def _gave_impossible_shape(expect: Expectation, answer: Answer) -> bool:
    error = answer.error
    return expect.bounded and isinstance(error, CallError | Unsupported) and error.impossible_output


@dataclass(eq=False)
class Survives(Expectation, kind="survives"):
    """Any answer or refusal, but no crash, hang or memory fault."""

    bounded = True

    @property
    def wants_answer(self) -> bool:
        return False

    def check(self, answer: Answer) -> Mismatch | None:
        return None

    def check_refusal(self, reason: str) -> Mismatch | None:
        return None

    def check_unreadable(self, why: str) -> Mismatch | None:
        return None


@dataclass(slots=True, eq=False)
class Case:
    """One call of an export."""

    id: str
    function: str
    args: Sequence[Any] | Mapping[str, Any]
    expect: Expectation
    dtype: str = ""
    """For the coverage table. Empty if the case mixes dtypes."""
    category: str = ""
    """The class of case, such as "edge shapes". Findings name the classes that fail."""
    source: Mapping[str, Array] | None = None
    """The arrays that the case was made from: operands, or a file's tensors."""
    rebuild: Callable[[Mapping[str, Array]], "Case"] | None = None
    """Makes a like case from another `source`. Shrinking tries fewer, smaller, renamed arrays."""
    timeouts: int = 1
    """How many of the job's timeouts it may take."""
    selective: bool = False
    """Whether only some devices run it, so that its failure says nothing about the others."""
    covers: tuple["Topic", ...] = ()
    excused_by: tuple[str, ...] = ()
    """Lines of a dialect that would leave it out, where its shapes alone do not tell."""
    op: str = ""
    """What it tests of an export that does many things, such as one op of a model runtime."""
    suspect: tuple[str, str, str, str] | None = None
    """The `Cause` of any failure but wrong values, where a control has shown that."""

    @property
    def call(self) -> tuple[str, Arguments]:
        """What `Library.replies` takes."""
        if self.expect.bounded and not isinstance(self.args, Mapping):
            return self.function, Bounded(self.args)
        return self.function, self.args

    @property
    def kernel(self) -> str:
        """What results are counted under: the export, or EXPORT:OP."""
        return f"{self.function}:{self.op}" if self.op else self.function

    def describe(self) -> str:
        """The call in words, where its arguments would tell a reader little."""
        return ""

    def files(self) -> Mapping[str, bytes]:
        """The case in a form that other tools read, by relative path. Its replay is saved there."""
        return {}

    @property
    def operands(self) -> list[Array]:
        """Its arguments, if they are all arrays that broadcast, or that should not."""
        values = (each.values if isinstance(each, View) else each for each in self.args)
        arrays = [each for each in values if isinstance(each, np.ndarray)]
        return arrays if len(arrays) == len(self.args) else []


def export_of(kernel: str, exports: Collection[str]) -> str:
    """Undoes `Case.kernel`."""
    return kernel if kernel in exports else kernel.partition(":")[0]


class FailedCall(NamedTuple):
    case: Case
    mismatch: Mismatch
    error: Exception | None = None
    before: Case | None = None
    """The call that came just before."""
    earlier: Sequence[Case] = ()
    """Calls that are known to be needed first."""
    confirmed: bool = True
    """False if the suite stopped short of ruling out rounding, so that it is no good example."""


def judge(expect: Expectation, answer: Answer) -> Mismatch | None:
    """None unless the answer is a failure."""
    if expect.declines(answer):
        return None
    match answer.error:
        case None:
            return expect.check(answer)
        case _ if isinstance(expect, Refuses) and _gave_impossible_shape(expect, answer):
            text = (
                f"accepted {expect.what}: it gave crossrig_output an impossible shape, and only "
                "that failed. Check the shape against the input first."
            )
            accepted = expect.check_unreadable("")
            return Mismatch("accepted", text, cause=accepted.cause if accepted else None)
        case _ if expect.wants_answer and _gave_impossible_shape(expect, answer):
            return Mismatch("outputs", "it gave crossrig_output an impossible or huge shape")
        case _ if isinstance(expect, Survives) and _gave_impossible_shape(expect, answer):
            return None
        case Unsupported():
            text = "answered CROSSRIG_UNSUPPORTED to wrong input, which calls for CROSSRIG_ERROR"
            return Mismatch("refused", text)
        case CallError() as error:
            return expect.check_refusal(error.reason)
        case MemoryFault() as error:
            return Mismatch("memory", str(error))
        case UnusableReply() as error:
            return expect.check_unreadable(str(error))
        case Crashed() as error:
            return Mismatch("crash", str(error))
        case Timeout() as error:
            return Mismatch("timeout", str(error))
        case error:
            raise error


def check_one_output(answer: Answer) -> Mismatch | None:
    if len(answer.arrays) == 1:
        return None
    return Mismatch("outputs", f"there are {len(answer.arrays)} outputs, expected one")


def compare_names(names: Sequence[str | None], expected: Collection[str]) -> Mismatch | None:
    if len(names) == len(expected) and set(names) == set(expected):
        return None
    got, wanted = Counter[str | None](names), Counter[str | None](list(expected))
    lists = {"missing": wanted - got, "unexpected": got - wanted}
    text = "; ".join(f"{label} {_some(list(each))}" for label, each in lists.items() if each)
    return Mismatch("outputs", f"the tensors' names are wrong: {text}")


def compare_named(
    names: Sequence[str | None],
    arrays: Sequence[Array],
    expected: Mapping[str, Array],
    tolerance: Tolerance | None = None,
) -> Mismatch | None:
    """The first difference between named tensors, whose order does not count."""
    if mismatch := compare_names(names, expected):
        return mismatch
    actual = dict(zip(names, arrays, strict=True))
    for name, array in expected.items():
        if mismatch := compare(actual[name], array, tolerance, name):
            return mismatch
    return None


def _some(names: Sequence[str | None]) -> str:
    shown = [
        f"{name[:40]!r}... ({len(name)} characters)" if name and len(name) > 40 else repr(name)
        for name in names[:3]
    ]
    return ", ".join(shown) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
