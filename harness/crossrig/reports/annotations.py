"""Findings as marks on the lines of a pull request, for GitHub and for GitLab."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from crossrig.check.results import Results
from crossrig.core.text import listed, printable
from crossrig.diagnosis.findings import Finding
from crossrig.diagnosis.location import Location

_MOST_ON_GITHUB = 10
"""GitHub shows no more errors than this for one step."""


def github_commands(results: Results) -> list[str]:
    """The lines to print in a job of GitHub Actions. Anywhere else, there are none."""
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return []
    commands = []
    for finding, location, path in _located(results, "GITHUB_WORKSPACE"):
        fields = {"file": path, "line": str(location["line"]), "title": finding.title}
        properties = ",".join(
            f"{name}={_escaped(text).replace(':', '%3A').replace(',', '%2C')}"
            for name, text in fields.items()
        )
        commands.append(f"::error {properties}::{_escaped(_description(finding, location))}")
    return commands[:_MOST_ON_GITHUB]


def render(results: Results) -> str:
    """`--code-quality`: the report that GitLab takes as `artifacts:reports:codequality`."""
    issues, seen = [], Counter[object]()
    for finding, location, path in _located(results, "CI_PROJECT_DIR"):
        # It has no line number, so that an edit further up does not make the finding a new one.
        own_line = [each["text"] for each in location["source"] if each["line"] == location["line"]]
        identity = path, location["function"], *own_line, finding.cause, finding.variant
        seen[identity] += 1  # GitLab shows only the first of those that share a fingerprint.
        fingerprint = hashlib.sha256(ascii((identity, seen[identity])).encode()).hexdigest()[:32]
        issues.append(
            {
                "description": printable(f"{finding.title}. {_description(finding, location)}"),
                "check_name": f"crossrig/{finding.cause}",
                "fingerprint": fingerprint,
                "severity": "major",
                "location": {"path": path, "lines": {"begin": location["line"]}},
            }
        )
    return json.dumps(issues, indent=1) + "\n"


def _located(results: Results, checkout_variable: str) -> Iterator[tuple[Finding, Location, str]]:
    """Each finding that has a place in the checkout, with its file's path from there."""
    checkout = Path(os.environ.get(checkout_variable) or ".").resolve()
    for finding in results.findings:
        if location := finding.location:
            path = Path(location["file"]).resolve()
            if path.is_relative_to(checkout):
                yield finding, location, str(path.relative_to(checkout))


def _description(finding: Finding, location: Location) -> str:
    return f"{location['evidence']} It shows on {listed(finding.wrong_on or finding.cells)}."


def _escaped(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A")
