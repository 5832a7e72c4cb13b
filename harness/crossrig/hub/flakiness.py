"""Tells from a test's results whether it is flaky."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_LONE_FAILURES = 3
"""CI runs most commits once, so there a flaky test shows only by failing now and then."""


@dataclass(frozen=True)
class TestHistory:
    """One test on one device or pool."""

    project: str
    name: str
    device: str
    results: Sequence[dict[str, Any]]
    """Rows of the history's `tests`, oldest first."""

    @property
    def failures(self) -> int:
        return sum(result["outcome"] == "failed" for result in self.results)

    @property
    def failing(self) -> bool:
        judged = self._judged()
        return bool(judged) and judged[-1]["outcome"] == "failed"

    @property
    def flaky(self) -> str:
        """The evidence that it is flaky. Empty if there is none."""
        judged = self._judged()
        passed, failed = (
            {result["code"] for result in judged if result["outcome"] == outcome}
            for outcome in ("passed", "failed")
        )
        if (passed & failed) - {""}:
            return "it both passed and failed with the same sources"
        outcomes = [result["outcome"] for result in judged]
        threes = list(zip(outcomes, outcomes[1:], outcomes[2:], strict=False))
        if (count := threes.count(("passed", "failed", "passed"))) >= _LONE_FAILURES:
            return f"{count} times it failed in one run, and passed in the next"
        return ""

    def _judged(self) -> list[dict[str, Any]]:
        return [result for result in self.results if result["outcome"] != "skipped"]
