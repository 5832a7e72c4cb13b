"""The causes that a finding can name, and the guesses by which they are tested."""

import fnmatch
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from crossrig.calls.views import View
from crossrig.core.dtypes import Array


class Cause(NamedTuple):
    key: str
    """Stable, for scripts. Failures with one key make one finding."""
    title: str
    advice: str = ""
    trait: str = ""
    """What would explain who fails: "byteorder", "pointer_bits", "char" or float "arithmetic"."""

    def of(self, owner: str) -> "Cause":
        """The same cause in one function, model or op, which then gets a finding of its own."""
        return self._replace(title=f"{owner}: {self.title}")


@dataclass(frozen=True, eq=False)
class Observation:
    """One output with wrong values, and as much as is known of how it was computed."""

    expected: Array
    actual: Array
    wrong: Array
    operands: tuple[Array, ...] = ()
    """They broadcast to the output's shape."""
    compute: Callable[[Sequence[Array]], Array] | None = None
    op: str = ""
    """NumPy's name for `compute`, if it has one."""
    given: tuple[Array | View, ...] = ()
    """The operands as they were sent, if some were views or of another dtype."""


class Guess(NamedTuple):
    """What the output would be, were this the fault."""

    cause: Cause
    detail: str
    """A sentence for the report, which also tells one form of a cause from another."""
    predicted: Array


_FORMER_KEYS = {
    "vector-tail": ("lost-tail",),
    "not-swapped": ("device-byte-order",),
    "misindexed": ("wrong-stride",),
    "saturated": ("saturated-accumulator",),
    "truncated-to-32-bits": ("narrow-accumulator",),
    "truncated-to-8-bits": ("narrow-accumulator",),
    "narrow-intermediate": ("narrow-accumulator",),
    "unknown": ("diverges", "wrong-values"),
    "stored-outputs": ("diverges",),
    "refused": ("did-not-run",),
    "timeout": ("did-not-run",),
    "crash-sigill*": ("illegal-instruction",),
    "crash-*": ("did-not-run",),
}


@functools.cache
def keys_for(key: str) -> tuple[str, ...]:
    """A cause's key, and then each other one that a known-failures file may have for that bug."""
    former = (keys for pattern, keys in _FORMER_KEYS.items() if fnmatch.fnmatchcase(key, pattern))
    return key, *itertools.chain.from_iterable(former)


UNDIAGNOSED = Cause("undiagnosed", "cases failed, and so did their diagnosis")
UNKNOWN = Cause(
    "unknown",
    "wrong values, and no hypothesis fits the bytes",
    "Start from the example, and from which classes of case fail.",
)

NOT_SWAPPED = Cause(
    "not-swapped",
    "not swapped: each value's bytes are in reverse order",
    "Swap each value once between the file's byte order and the device's: twice undoes it.",
    "byteorder",
)
WRONG_UNIT = Cause(
    "wrong-swap-unit",
    "swapped in the wrong unit",
    "Reverse each value by itself, and each half of a complex number by itself.",
    "byteorder",
)
HOST_ORDER_HEADER = Cause(
    "header-in-host-order",
    "header fields are read in the device's byte order",
    "Counts, lengths and dimensions are in the file's byte order. Assemble them byte by byte.",
    "byteorder",
)
UNWRITTEN = Cause(
    "unwritten",
    "unwritten: part of the output still holds the runner's fill, 0xA5",
    "Check the loop's bounds and its tail. An output does not start as zeros.",
)
LEFT_ZERO = Cause(
    "left-zero", "part of the output is left as zeros", "Check the loop's bounds and its tail."
)
LANES_ZERO = Cause(
    "lanes-left-zero",
    "some lanes of each vector are left as zeros",
    "Check that the vector's load, op and store all cover every lane.",
)
SHIFTED = Cause(
    "shifted",
    "the data comes from the wrong offset",
    "Look for a field of the wrong width before it, or for padding that is not there.",
)
EXCHANGED = Cause(
    "operands-exchanged",
    "operands exchanged",
    "A fast path that turns the operands round must turn the op round too.",
)
NEGATED = Cause(
    "negated",
    "each wrong value has the opposite sign, as with operands exchanged in a subtraction",
    "Pass `inputs` to test that against the operands.",
)
UNSIGNED_CHAR = Cause(
    "unsigned-char",
    "unsigned char: negative 8-bit values are read as 128 to 255",
    "Plain `char` is unsigned on ARM, PowerPC, s390x and RISC-V. Use int8_t.",
    "char",
)
AS_UNSIGNED = Cause(
    "signed-as-unsigned", "signed values are read as unsigned", "Use the dtype's own C type."
)
AS_SIGNED = Cause(
    "unsigned-as-signed",
    "unsigned values are read as signed",
    "Use the dtype's own C type. Plain `char` is signed on x86 and MIPS.",
    "char",
)
TRUNCATED_32 = Cause(
    "truncated-to-32-bits",
    "truncated to 32 bits",
    "`int` has 32 bits, as have `long` and `size_t` on 32-bit targets. Use int64_t.",
    "pointer_bits",
)
TRUNCATED_8 = Cause(
    "truncated-to-8-bits",
    "truncated to 8 bits",
    "A cast to a byte keeps the low bits. For a truth value, compare with 0 first.",
)
NARROW = Cause(
    "narrow-intermediate",
    "values pass through an integer type that is too narrow for them",
    "Look for a `short` variable, or for a vector op with narrower lanes than the dtype.",
)
THROUGH_FLOAT = Cause(
    "lost-precision",
    "values pass through a float type that is too narrow for them",
    "Look for a `float` or `double` variable, or a libm call, on the way.",
)
FLUSHED = Cause(
    "flushed-to-zero",
    "subnormal numbers are flushed to zero",
    "32-bit NEON and AltiVec do so, as does a program linked with -ffast-math.",
    "arithmetic",
)
FUSED = Cause(
    "fused-multiply-add",
    "fused multiply-add: a product is added without being rounded first",
    "Compile with -ffp-contract=off, or allow for the difference.",
    "arithmetic",
)
EXCESS_PRECISION = Cause(
    "excess-precision",
    "excess precision: a sum is used without being rounded first",
    "The x87 does so. Compile with -msse2 -mfpmath=sse, or store each step in a variable.",
    "arithmetic",
)
ROUNDED_TO_ZERO = Cause(
    "rounded-toward-zero",
    "results are rounded toward zero, not to nearest",
    "Narrowing a float needs rounding, ties to even. Dropping its low bits is not enough.",
    "arithmetic",
)
MAX_FROM_TINY = Cause(
    "max-starts-above-zero",
    "a maximum is never below the smallest positive float",
    "FLT_MIN and DBL_MIN are positive. Start from -INFINITY, or from the first operand.",
    "arithmetic",
)
HALF_DECODED = Cause(
    "float16-special-values",
    "float16's zero, subnormals, infinity or NaN are decoded as ordinary numbers",
    "Exponents of 0 and 31 are special: moving the bits and adding a bias is not enough.",
)
NAN_LOST = Cause(
    "nan-lost",
    "NaN is lost: the other operand comes out instead",
    "NumPy's minimum and maximum give NaN if either operand is. Test both with isnan().",
    "arithmetic",
)
NAN_KEPT = Cause(
    "nan-kept",
    "NaN comes out where the other operand should",
    "fmin and fmax pass over a NaN on either side, as minimum and maximum do not.",
    "arithmetic",
)
NAN_COMPARED = Cause(
    "nan-compared",
    "comparisons with NaN are wrong",
    "Only not_equal is true of a NaN. So `a >= b` is not `!(a < b)`, nor may bits be compared.",
    "arithmetic",
)
NAN_SIGN = Cause(
    "sign-of-nan",
    "the sign of a NaN operand is lost",
    "RISC-V drops it in a conversion, as from float to double. Read the sign in the value's type.",
    "arithmetic",
)
ZERO_SIGN = Cause(
    "sign-of-zero",
    "zeros have the wrong sign",
    "-0.0 + 0.0 is 0.0 and -1.0 * 0.0 is -0.0. Look for a shortcut at zero, or for -ffast-math.",
    "arithmetic",
)
RECIPROCAL = Cause(
    "reciprocal",
    "it multiplies by the divisor's reciprocal",
    "a * (1 / b) is rounded twice, and 1 / b can overflow. -ffast-math does this too.",
    "arithmetic",
)
NAN_CHANGED = Cause(
    "nan-changed",
    "NaN payloads change",
    "Move values as bytes or integers. A float register may turn a signalling NaN quiet.",
)
TRUNCATED_DIVISION = Cause(
    "truncated-division",
    "division rounds toward zero, as C's does",
    "NumPy rounds down, and its remainder has the divisor's sign: -7 // 2 is -4, -7 % 2 is 1.",
)
ROUNDED_QUOTIENT = Cause(
    "rounded-quotient",
    "the quotient is rounded before it is floored",
    "floor(1 / 0.1) is 10, but 1 // 0.1 is 9. Start from fmod().",
)
ZERO_DIVISOR = Cause(
    "division-by-zero",
    "integer division by zero",
    "NumPy gives 0. In C it is undefined: some CPUs trap, and others return anything.",
)
ZERO_ACCEPTED = Cause(
    "accepted-division-by-zero",
    "integer division by zero is accepted",
    'The dialect has division_by_zero = "error", so it calls for CROSSRIG_ERROR.',
)
DIVISION_OVERFLOW = Cause(
    "division-overflow",
    "the least integer is divided by -1",
    "NumPy gives that integer again, with remainder 0. In C it is undefined, and x86 traps.",
)
WIDE_SHIFT = Cause(
    "wide-shift",
    "a shift by the type's width or more, or by a negative count",
    "NumPy shifts every bit out. In C it is undefined, and CPUs use only the count's low bits.",
)
SATURATED = Cause(
    "saturated",
    "integer results saturate",
    "NumPy's and C's unsigned integers wrap round. Look for a saturating add, such as vqadd.",
)
TILED = Cause(
    "tiled",
    "an operand is repeated end to end, not along its own axes",
    "`i % size` is right only where the broadcast axes all lead. Give each axis its own stride.",
)
MISINDEXED = Cause(
    "misindexed",
    "the wrong element of an operand is read",
    "Check the strides: 0 on just those axes where the operand is 1, also once axes are merged.",
)
STRIDES_IGNORED = Cause(
    "strides-ignored",
    "a view's strides are ignored",
    "Take a fast path only if each operand's strides are those that it assumes.",
)
OFFSET_IGNORED = Cause(
    "byte-offset-misread",
    "a view's byte_offset is ignored, or misread",
    "The first element is at (char *)data + byte_offset.",
)
NEGATIVE_STRIDE = Cause(
    "negative-stride",
    "a negative stride loses its sign",
    "Keep strides and offsets in a signed type as wide as a pointer.",
)
ZERO_STRIDE = Cause(
    "zero-stride",
    "a stride of 0 is taken for a dense one",
    "An axis may be long and still have a stride of 0. That is how runtimes broadcast.",
)
UNIT_AXIS_STRIDE = Cause(
    "unit-axis-stride",
    "an axis of length 1 is broadcast with its own stride",
    "Such an axis may have any stride. Use 0 for it when it is stretched.",
)
WAYS_TO_MISREAD_A_VIEW = (
    STRIDES_IGNORED,
    OFFSET_IGNORED,
    NEGATIVE_STRIDE,
    ZERO_STRIDE,
    UNIT_AXIS_STRIDE,
)
VIEW_MISREAD = Cause(
    "view-misread",
    "a view is misread, though the same values pass as a plain array",
    "Element [i, j] is at data + byte_offset, plus i * strides[0] + j * strides[1] elements.",
)
WRONG_PROMOTION = Cause(
    "wrong-promotion",
    "operands of different dtypes meet in the wrong one",
    "Convert both to the promoted dtype before the op. C's own conversions are not NumPy's.",
)
DTYPE_IGNORED = Cause(
    "operand-dtype-ignored",
    "an operand's bytes are read as the other operand's dtype",
    "Dispatch on the dtypes of both operands.",
)
WRONG_ROUNDING = Cause(
    "wrong-rounding",
    "a conversion rounds the wrong way",
    "A float becomes an integer by dropping its fraction, and a narrower float by ties to even.",
    "arithmetic",
)
TRUTH_TRUNCATED = Cause(
    "truth-truncated",
    "a value is cut to an integer before it becomes a bool",
    "Compare it with 0 in its own type: 0.5 and 256 are true.",
)
TAIL = Cause(
    "vector-tail",
    "the tail of a loop is wrong",
    "Check the elements after the last whole vector, and that their step keeps the sums so far.",
)
INDEX_WIDTH = Cause(
    "index-width", "an index is too narrow for a large tensor", "Count elements in size_t."
)
ZERO_AGAINST_ONE = Cause(
    "zero-against-one",
    "a dimension of 0 against 1 does not give 0",
    "The result is the dimension that is not 1, which is not always the greater.",
)
RANK_LOST = Cause(
    "rank-lost",
    "the output has the wrong rank: axes of length 1 are lost or added",
    "Every axis stays, and rank 0 stays rank 0: (1,) with (1, 1) is (1, 1).",
)
OPERAND_SHAPE = Cause(
    "operand-shape",
    "the output takes one operand's shape, not the broadcast shape",
    "Either operand may be the one that is 1 on an axis, and only at run time.",
)
WRONG_SHAPE = Cause("wrong-shape", "the output has the wrong shape")
WRONG_DTYPE = Cause(
    "wrong-dtype",
    "the output has the wrong dtype",
    "Comparisons give bool, and `divide` gives float64 for integers. A loader keeps the file's.",
)
WRONG_OUTPUTS = Cause("wrong-outputs", "outputs are missing, extra, misnamed or malformed")
INCOMPATIBLE_ACCEPTED = Cause(
    "incompatible-accepted",
    "incompatible shapes are accepted",
    "On each axis, counted from the last, dimensions must be equal or one of them 1.",
)
REFUSED = Cause(
    "refused",
    "valid input is refused",
    "For a dtype or rank that the code does not offer, return CROSSRIG_UNSUPPORTED, or in Python "
    "raise NotImplementedError.",
)
INVALID_FILE = Cause(
    "invalid-file",
    "saves an invalid file",
    "Write each field in the width that the format gives it, and escape what it asks.",
)
REFUSED_BADLY = Cause("refused-badly", "wrong input is refused in the wrong way")
INPUT_CHANGED = Cause(
    "input-changed",
    "an input is changed",
    "Inputs belong to the caller. Copy the data first, and swap or compute in the copy.",
)
OUT_OF_BOUNDS = Cause(
    "out-of-bounds",
    "memory outside a buffer is used",
    "Check the loop's bounds, and that a vector's last step is not wider than what is left.",
)
STACK_OVERFLOW = Cause(
    "stack-overflow",
    "the stack overflows",
    "Limit the depth of recursion, and take arrays whose size comes from the input off the stack.",
)
VECTOR_LENGTH = Cause(
    "vector-length",
    "it assumes a length of vector",
    "Step by the CPU's own length, from svcntw() or vsetvl, and size scratch arrays by it.",
)
OVERLAP = Cause(
    "overlap",
    "it is wrong when the output overlaps an input",
    "A vector loop reads ahead of what it writes. Test for overlap, and take a plain loop then.",
)
ALIGNMENT = Cause(
    "alignment",
    "it is wrong at addresses that are not aligned",
    "Check the steps before the first aligned element. If callers must align, say so with `align`.",
)
READS_OUTPUT = Cause(
    "reads-output",
    "the result depends on what the output held before",
    "Clear the output first. If it is meant to be an input too, write inout(y[n]).",
)
FLOAT_TO_INT = Cause(
    "float-to-int",
    "a float is cast to an integer type that cannot hold it",
    "C leaves that undefined: each CPU gives its own answer. Clamp, or go through a wider type.",
)
LAST_BITS = Cause(
    "last-bits",
    "only the last bits differ",
    "Look at fused multiply-add (-ffp-contract=off), the order of sums, and calls to libm.",
    "arithmetic",
)
UNSTABLE = Cause(
    "unstable-formula",
    "most digits are lost, though the inputs settle them",
    "Look for terms that cancel, as in exp(x) - 1 near 0. If a small absolute error will do, "
    "say so with `tolerance = { rtol = 1e-5, atol = 1e-6 }`.",
    "arithmetic",
)
TIMEOUT = Cause(
    "timeout", "calls do not return", "If the code is only slow, allow more with --timeout."
)

# Only an experiment or a trace gives these.
BYTE_ORDER = Cause(
    "byte-order",
    "memory is used in the CPU's own byte order",
    "Put numbers together from bytes with shifts, or convert them with le32toh() and its like.",
    "byteorder",
)
OTHER_WIDTH = BYTE_ORDER._replace(
    title="a number is written at one width and read at another, which byte order then changes",
    advice="Write and read it as one type, and change its width by a cast of the value.",
)
OWN_CODE = Cause(
    "own-code",
    "code that only some CPUs run gives another result",
    "Compare it with what the other CPUs run in its place.",
)
BIT_FIELDS = Cause(
    "bit-field-order",
    "bit-fields are laid out from the other end on a CPU of the other byte order",
    "The order of bit-fields is the compiler's choice. Use shifts and masks on whole bytes.",
    "byteorder",
)
CHAR_SIGN = Cause(
    "char-sign",
    "plain `char` is signed on some CPUs and unsigned on others",
    "It is unsigned on ARM, PowerPC, s390x and RISC-V. Write `unsigned char` or `signed char`.",
    "char",
)
WORD_SIZE = Cause(
    "word-size",
    "the width of `long`, `size_t` or a pointer changes the result",
    "They have 32 bits on 32-bit targets. Use int64_t or uint64_t where the width matters.",
    "pointer_bits",
)
VARIADIC = Cause(
    "variadic-argument",
    "a variadic argument is given as one type and taken as another",
    "Cast it to the type that `va_arg` names. Only some CPUs pass both types in the same way.",
)
UNINITIALISED = Cause(
    "uninitialised", "memory is read before it is set", "Set it on every path that reads it."
)
ALIASING = Cause(
    "strict-aliasing",
    "strict aliasing is broken: memory is used through a pointer of another type",
    "Copy the bytes with memcpy, which costs nothing, or compile with -fno-strict-aliasing.",
)
SIGNED_OVERFLOW = Cause(
    "signed-overflow",
    "a signed integer overflows, which the optimiser takes never to happen",
    "Compute in an unsigned or a wider type, or compile with -fwrapv.",
)
VECTORISED = Cause(
    "vectorised",
    "it is wrong only once the compiler vectorises it",
    "Look for overlapping `restrict` pointers, unaligned data and the order of a sum of floats.",
)
OPTIMISED = Cause(
    "optimised",
    "it is wrong only when it is optimised",
    "That is most often undefined behaviour, or inline assembly with a missing constraint.",
)
FAST_MATH = Cause(
    "fast-math",
    "-ffast-math changes the answer",
    "It drops NaN, infinity and the sign of zero, and reorders sums. Leave it out of this file.",
)
COMPILER = Cause(
    "compiler",
    "it depends on the compiler",
    "Look for an order of evaluation that C leaves open, or for code that only one compiler gets.",
)
MISSING_MACRO = Cause(
    "missing-macro",
    "an #if asks for the CPU by a macro that this compiler does not define",
    "Ask for __BYTE_ORDER__ or __SIZEOF_POINTER__, which GCC and Clang define for every CPU.",
)
EMULATOR = Cause(
    "emulator",
    "it fails under the emulator, also with this machine's own code",
    "Look for threads, signals, /proc or a time limit. Confirm it on real hardware first.",
)


def is_guess(key: str) -> bool:
    """False for a key that only says what was seen, and so claims nothing."""
    seen = (UNKNOWN, UNDIAGNOSED, REFUSED, REFUSED_BADLY, INVALID_FILE, INPUT_CHANGED, TIMEOUT)
    kinds = ("crash", "undefined", "test", "accepted", "wrong-shape", "wrong-outputs", "out-of")
    return key not in [cause.key for cause in seen] and not key.startswith(kinds)


def other_op(name: str) -> Cause:
    return Cause(f"computes-{name}", f"the answers are those of `{name}`", "Check the op's table.")


def damage_accepted(kind: str) -> Cause:
    advice = "Check every count and length, in 64 bits, against the others and the bytes left."
    return Cause(_key("accepted", kind), f"damage is accepted: {kind}", advice, "pointer_bits")


def _key(*words: str) -> str:
    return "-".join(" ".join(words).replace(",", "").split())


def undefined_behaviour(kind: str, function: str) -> Cause:
    advice = "The compiler may make anything of it. Replay it with --gdb to see the values."
    if kind == "unaligned access":
        advice = "A real ARM or MIPS CPU may raise SIGBUS here. Read such data with memcpy."
    place = f" in {function}" if function else ""
    return Cause(_key("undefined", kind, function), f"undefined behaviour{place}: {kind}", advice)


def crash(signal: str, function: str) -> Cause:
    title = f"crashes with {signal}" if signal else "exits in the middle of a call"
    advice = {
        "SIGBUS": "That is usually an unaligned access. Read such data with memcpy.",
        "SIGILL": (
            "That is an instruction that the CPU lacks, or a trap in the code. Check the feature "
            "that the dispatch tests, and -march."
        ),
        "": "Return crossrig_error() instead, or in Python raise an exception.",
    }.get(signal, "Replay it with --gdb to look at the variables.")
    place = f" in {function}" if function else ""
    return Cause(_key("crash", signal.lower(), function), title + place, advice)
