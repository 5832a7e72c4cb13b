"""What experiments and traces have shown of one failure, and how that changes its finding."""

from dataclasses import dataclass, field

from crossrig.diagnosis import causes
from crossrig.diagnosis.causes import Cause
from crossrig.diagnosis.location import Experiment, Location

_MORE_EXACT = {
    causes.BYTE_ORDER.key: (
        causes.NOT_SWAPPED.key,
        causes.HOST_ORDER_HEADER.key,
        "saves-own-order",
    ),
    causes.CHAR_SIGN.key: (causes.UNSIGNED_CHAR.key, causes.AS_SIGNED.key),
    causes.WORD_SIZE.key: (causes.TRUNCATED_32.key,),
}
_AT_A_LINE = Cause(causes.UNKNOWN.key, "wrong values, from a line at which the runs differ")
_TEST_FAILED = "test-failed"
"""This symptom says nothing, so a proof replaces its key."""


@dataclass
class Explained:
    suite: str
    case: str
    label: str
    """These three name the failure."""
    location: Location | None = None
    backtrace: list[str] = field(default_factory=list)
    experiments: list[Experiment] = field(default_factory=list)
    cause: Cause | None = None
    proof: str = ""
    ruled_out: list[str] = field(default_factory=list)
    """The traits that an experiment changed, with the failure staying."""
    like_traits: list[str] = field(default_factory=list)
    """Those that the wrong run has in common with the right one."""
    notes: list[str] = field(default_factory=list)
    wrong_on: list[str] = field(default_factory=list)
    who_is_wrong: str = ""
    """A sentence that replaces the one which says that the judge was taken to be right."""

    def best_cause(self, earlier: Cause, functions: list[str]) -> Cause:
        """A proof replaces a guess, unless that says the same more exactly. A symptom stays."""
        proved = self.cause
        if proved is None:
            return self._unproved(earlier, functions)
        is_guess = causes.is_guess(earlier.key)
        if earlier.key == proved.key or earlier.key in _MORE_EXACT.get(proved.key, ()):
            return earlier
        if is_guess or earlier.key == causes.UNKNOWN.key:
            return _in_place_of(earlier, proved, functions)
        key = proved.key if earlier.key == _TEST_FAILED else earlier.key
        return proved._replace(key=key, title=f"{earlier.title}: {proved.title}")

    def _unproved(self, earlier: Cause, functions: list[str]) -> Cause:
        """A guess falls if its trait cannot be the reason."""
        cause = earlier
        if causes.is_guess(earlier.key) and earlier.trait in (*self.ruled_out, *self.like_traits):
            cause = _in_place_of(earlier, causes.UNKNOWN, functions)
        if cause.key == causes.UNKNOWN.key and self.location:
            return _in_place_of(cause, _AT_A_LINE, functions)
        return cause


def _in_place_of(earlier: Cause, cause: Cause, functions: list[str]) -> Cause:
    owners = [name for name in functions if earlier.title.startswith(f"{name}: ")]
    return cause.of(owners[0]) if owners else cause
