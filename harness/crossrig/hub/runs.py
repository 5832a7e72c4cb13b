"""A run as it travels to a hub."""

import dataclasses
import sys
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from crossrig.core.errors import InputError

VERSION = 1
FORMATS = ("html", "json")
MAX_TESTS = 100_000
MAX_REMARKS = 100
MAX_REPLAYS = 100
REPLAY_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.+@-]{0,199}"

_MAX_ROWS = 100_000
_TEXT_CHARACTERS = 2000

RunVerdict = Literal["pass", "fail", "incomplete"]
TestOutcome = Literal["passed", "failed", "skipped"]
Count = Annotated[int, Meta(ge=0, lt=1 << 48)]
Seconds = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
ReplayName = Annotated[str, Meta(pattern=rf"\A{REPLAY_NAME}\Z")]


class DeviceCounts(NamedTuple):
    name: str
    passed: Count
    failed: Count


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
    outcome: TestOutcome
    seconds: Seconds
    code: str
    """Equal for the same code. Empty if that is not known."""
    message: str


@dataclass(frozen=True)
class ReportedRun:
    verdict: RunVerdict
    seconds: Seconds
    subject: str
    command: str
    commit: str
    devices: Annotated[list[DeviceCounts], Meta(max_length=_MAX_ROWS)]
    parts: Annotated[list[FinishedPart], Meta(max_length=_MAX_ROWS)]
    reports: dict[str, str]
    """By format."""
    scope: str = ""
    """Such as "filtered", if the run was not of everything."""
    remarks: list[tuple[str, str]] = field(default_factory=list)
    """What qualifies the verdict, such as why it is incomplete. Each has a label and a text."""
    replays: dict[ReplayName, str] = field(default_factory=dict)
    """Replay files, by name. A replay that is a folder is NAME.zip, in base64."""
    tests: Annotated[list[TestResult], Meta(max_length=MAX_TESTS)] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **dataclasses.asdict(self)}

    @classmethod
    def from_json(cls, data: Any) -> "ReportedRun":
        """Raises InputError. Keys and formats that it does not know are left out."""
        if isinstance(data, dict) and data.get("version") != VERSION:
            raise InputError(
                f"this hub takes runs of version {VERSION}. Upgrade it for a later one."
            )
        try:
            return msgspec.convert(data, cls)._cut_short()
        except (msgspec.ValidationError, UnicodeError) as error:
            raise InputError(f"the run cannot be read: {error}") from None

    def _cut_short(self) -> "ReportedRun":
        return dataclasses.replace(
            self,
            subject=_text(self.subject),
            command=_text(self.command),
            commit=_text(self.commit),
            devices=[_cut(device, name=200) for device in self.devices],
            parts=[_cut(part, key=64, device=200, name=200) for part in self.parts],
            reports={k: _text(v, None) for k, v in self.reports.items() if k in FORMATS},
            scope=_text(self.scope, 40),
            remarks=[(_text(label, 40), _text(text)) for label, text in self.remarks[:MAX_REMARKS]],
            replays={k: _text(v, None) for k, v in islice(self.replays.items(), MAX_REPLAYS)},
            tests=[_cut(test, name=1000, device=200, code=64, message=300) for test in self.tests],
        )


def _cut(row: Any, **most: int) -> Any:
    """With each named field cut to so many characters."""
    return row._replace(**{name: _text(getattr(row, name), most[name]) for name in most})


def _text(text: str, most: int | None = _TEXT_CHARACTERS) -> str:
    return text[:most].encode(errors="backslashreplace").decode()
