"""`--markdown`: a summary for a CI job's page or a pull request."""

import re
from collections.abc import Sequence

from crossrig.check.results import Results
from crossrig.core.text import printable
from crossrig.reports import outputs, wording
from crossrig.reports.terminal import console_lines, finding_lines

_FILES_SHOWN = 200
_CONSOLES_SHOWN = 10
_TESTS_SHOWN = 50
_FINDINGS_SHOWN = 20
"""GitHub drops a step's summary that is over 1 MiB."""


def render(results: Results) -> str:
    blocks = [
        f"## crossrig: {results.verdict.upper()}",
        _text(f"{wording.subject(results)}, seed {results.job.seed}: {wording.totals(results)}."),
    ]
    if results.devices:
        blocks.append(_table(wording.matrix(results)))
    for title, rows, cut in wording.notable_tests(results, _TESTS_SHOWN)[:_FINDINGS_SHOWN]:
        blocks += [f"**{_text(title)}**", _table(rows), f"And {cut:,} more." * bool(cut)]
    items = [("tested", line) for line in wording.tested(results) if results.job.subjects]
    items += [("untested", names) for names in [wording.listed(wording.untested(results))] if names]
    items += [] if results.job.project else [("dialect", str(results.job.dialect))]
    items += [("file", text) for text in wording.files(results)[:_FILES_SHOWN]]
    items += wording.remarks(results) + wording.provenance(results)
    blocks.append("\n".join(f"- **{label}:** {_text(text)}" for label, text in items))
    for index, finding in enumerate(results.findings[:_FINDINGS_SHOWN]):
        blocks.append(f"### {index + 1}. {_text(f'{finding.suite}: {finding.title}')}")
        blocks.append(_code(finding_lines(finding, wording.replay_command(results, index))))
    if (more := len(results.findings) - _FINDINGS_SHOWN) > 0:
        blocks.append(f"{more:,} more findings are in the HTML and JSON reports.")
    failed_tests = list(outputs.of_failed_tests(results).items())
    for name, printed in failed_tests[:_FINDINGS_SHOWN]:
        lines = [f"  {printable(line, keep='')}" for line in outputs.lines_of(printed[:4])]
        blocks += [f"### Output of {_text(name)}", _code(lines)]
    if (more := len(failed_tests) - _FINDINGS_SHOWN) > 0:
        blocks.append(f"The output of {more:,} more tests is in the HTML and JSON reports.")
    for title, lines in wording.consoles(results)[:_CONSOLES_SHOWN]:
        blocks += [f"### {_text(title[0].upper() + title[1:])}", _code(console_lines(lines))]
    if ops := wording.op_matrix(results):
        blocks += ["<details><summary>Ops on each device</summary>", _table(ops), "</details>"]
    if traits := wording.traits(results):
        blocks += ["<details><summary>Platform traits</summary>", _table(traits), "</details>"]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _text(text: str) -> str:
    """One line that renders as itself. Entities, unlike backslashes, work in every dialect."""
    line = printable(wording.clipped(text).replace("\n", " "), keep="")
    marks = r"[&<>\\`*\[\]|~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=]|(?<=^\d)\."
    return re.sub(marks, lambda found: f"&#{ord(found[0])};", line)


def _table(rows: Sequence[Sequence[str]]) -> str:
    heading, *body = ([_text(cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *body))


def _code(lines: Sequence[str]) -> str:
    text = "\n".join(line.removeprefix("  ") for line in lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
