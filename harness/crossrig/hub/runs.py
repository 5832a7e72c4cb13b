"""A run as it travels to a hub."""

import dataclasses
import math
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from crossrig.core.errors import InputError

VERSION = 1
FORMATS = ("html", "json")
VERDICTS = ("pass", "fail", "incomplete")

OUTCOMES = ("passed", "failed", "skipped")
MAX_TESTS = 100_000
MAX_REMARKS = 100
MAX_REPLAYS = 100
REPLAY_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.+@-]{0,199}"

_MAX_ROWS = 100_000
_TEXT_CHARACTERS = 2000

T = TypeVar("T")


class DeviceCounts(NamedTuple):
    name: str
    passed: int
    failed: int


class FinishedPart(NamedTuple):
    """One part of a suite, which one device ran to its end."""

    key: str
    """Equal for the same cases, run by the same artifact."""
    device: str
    name: str
    failed: bool


class TestResult(NamedTuple):
    """One of a user's own tests, on one device or pool."""

    name: str
    device: str
    """Empty if the test took none."""
    outcome: str
    seconds: float
    code: str
    """Equal for the same code. Empty if that is not known."""
    message: str


@dataclass(frozen=True)
class ReportedRun:
    verdict: str
    seconds: float
    subject: str
    command: str
    commit: str
    devices: list[DeviceCounts]
    parts: list[FinishedPart]
    reports: dict[str, str]
    """By format."""
    scope: str = ""
    """Such as "filtered", if the run was not of everything."""
    remarks: list[tuple[str, str]] = field(default_factory=list)
    """What qualifies the verdict, such as why it is incomplete. Each has a label and a text."""
    replays: dict[str, str] = field(default_factory=dict)
    """Replay files, by name. A replay that is a folder is NAME.zip, in base64."""
    tests: list[TestResult] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **dataclasses.asdict(self)}

    @classmethod
    def from_json(cls, data: Any) -> "ReportedRun":
        """Raises InputError. Keys and formats that it does not know are left out."""
        try:
            if data["version"] != VERSION:
                raise InputError(f"this hub takes runs of version {VERSION}. Upgrade it.")
            if data["verdict"] not in VERDICTS:
                raise ValueError(f"its verdict is not one of {', '.join(VERDICTS)}")
            if len(tests := _typed(data.get("tests", []), list)) > MAX_TESTS:
                raise ValueError(f"it has over {MAX_TESTS:,} tests")
            remarks = _typed(data.get("remarks", []), list)[:MAX_REMARKS]
            replays = list(_typed(data.get("replays", {}), dict).items())[:MAX_REPLAYS]
            if not all(re.fullmatch(REPLAY_NAME, name) for name, _ in replays):
                raise ValueError("a replay's name is not a plain file name")
            if len(data["devices"]) + len(data["parts"]) > _MAX_ROWS:
                raise ValueError(f"it has over {_MAX_ROWS:,} devices and parts")
            reports = _typed(data["reports"], dict)
            return cls(
                data["verdict"],
                _seconds(data["seconds"]),
                _text(data["subject"]),
                _text(data["command"]),
                _text(data["commit"]),
                [DeviceCounts(_text(d, 200), _count(p), _count(f)) for d, p, f in data["devices"]],
                [
                    FinishedPart(
                        _text(key, 64), _text(device, 200), _text(name, 200), _typed(failed, bool)
                    )
                    for key, device, name, failed in data["parts"]
                ],
                {form: _text(reports[form], None) for form in FORMATS if form in reports},
                _text(data.get("scope", ""), 40),
                [(_text(label, 40), _text(text)) for label, text in remarks],
                {name: _text(text, None) for name, text in replays},
                [_test_result(*row) for row in tests],
            )
        except KeyError as error:
            raise InputError(f"the run has no {error}") from None
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"the run cannot be read: {error}") from None


def _test_result(
    name: object, device: object, outcome: str, seconds: Any, code: object, message: object
) -> TestResult:
    if outcome not in OUTCOMES:
        raise ValueError(f"a test's outcome is not one of {', '.join(OUTCOMES)}")
    return TestResult(
        _text(name, 1000),
        _text(device, 200),
        outcome,
        _seconds(seconds),
        _text(code, 64),
        _text(message, 300),
    )


def _seconds(value: Any) -> float:
    if not math.isfinite(seconds := float(value)) or seconds < 0:
        raise ValueError("its seconds are out of range")
    return seconds


def _typed(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r:.40} should be of type {kind.__name__}")
    return value


def _text(value: object, most: int | None = _TEXT_CHARACTERS) -> str:
    return _typed(value, str)[:most].encode(errors="backslashreplace").decode()


def _count(value: object) -> int:
    if not 0 <= (count := _typed(value, int)) < 1 << 48:
        raise ValueError("a count is out of range")
    return count
