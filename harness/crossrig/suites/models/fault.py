"""What the failure of a model came down to."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from crossrig.cases.case import Case, Failed
from crossrig.diagnosis.causes import Cause


@dataclass
class Fault:
    cause: Cause
    failed: Failed
    """The smallest case that shows it."""
    node: str | None = None
    op: str = ""
    dtype: str = ""
    notes: list[str] = field(default_factory=list)
    earlier: Sequence[Case] = ()
    """Calls that must come first."""
    shown: bool = False
    """Whether an outcome has its example and replay by now."""
