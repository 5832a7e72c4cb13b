"""A run as it travels to a hub."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from crossrig.core.errors import InputError

VERSION = 1
FORMATS = ("html", "json")
VERDICTS = ("pass", "fail", "incomplete")

_MAX_ROWS = 100_000
_TEXT_CHARACTERS = 2000

T = TypeVar("T")


class DeviceCounts(NamedTuple):
    name: str
    passed: int
    failed: int


class Part(NamedTuple):
    """One part of a suite, which one device ran to its end."""

    key: str
    """Equal for the same cases, run by the same artifact."""
    device: str
    name: str
    failed: bool


@dataclass(frozen=True)
class Run:
    verdict: str
    seconds: float
    subject: str
    command: str
    commit: str
    devices: list[DeviceCounts]
    parts: list[Part]
    reports: dict[str, str]
    """By format."""

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **dataclasses.asdict(self)}

    @classmethod
    def from_json(cls, data: Any) -> "Run":
        """Raises InputError. Keys and formats that it does not know are left out."""
        try:
            if data["version"] != VERSION:
                raise InputError(f"this hub takes runs of version {VERSION}. Upgrade it.")
            if data["verdict"] not in VERDICTS:
                raise ValueError(f"its verdict is not one of {', '.join(VERDICTS)}")
            if not math.isfinite(seconds := float(data["seconds"])) or seconds < 0:
                raise ValueError("its seconds are out of range")
            if len(data["devices"]) + len(data["parts"]) > _MAX_ROWS:
                raise ValueError(f"it has over {_MAX_ROWS:,} devices and parts")
            reports = _typed(data["reports"], dict)
            return cls(
                data["verdict"],
                seconds,
                _text(data["subject"]),
                _text(data["command"]),
                _text(data["commit"]),
                [DeviceCounts(_text(d, 200), _count(p), _count(f)) for d, p, f in data["devices"]],
                [
                    Part(_text(key, 64), _text(device, 200), _text(name, 200), _typed(failed, bool))
                    for key, device, name, failed in data["parts"]
                ],
                {form: _text(reports[form], None) for form in FORMATS if form in reports},
            )
        except KeyError as error:
            raise InputError(f"the run has no {error}") from None
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"the run cannot be read: {error}") from None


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
