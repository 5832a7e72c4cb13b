"""The summary that ends `crossrig check`."""

import textwrap

from crossrig.check.results import Results
from crossrig.core.text import printable, table
from crossrig.diagnosis.example import table_lines
from crossrig.diagnosis.findings import Finding
from crossrig.diagnosis.location import describe_place, excerpt
from crossrig.reports import outputs, wording

_FINDINGS_IN_FULL = 10
_FINDINGS_NAMED = 30
_FILES_NAMED = 10
_OPS_NAMED = 40
_TESTS_NAMED = 20
_MESSAGE_LINES = 12
_LABEL_WIDTH = 12
_WIDTH = 100


def render(results: Results) -> str:
    lines = []
    for index, finding in enumerate(results.findings[:_FINDINGS_NAMED]):
        heading = printable(f"FAILED {index + 1}. {finding.suite}: {finding.title}", keep="")
        if index < _FINDINGS_IN_FULL:
            lines += ["", heading, *finding_lines(finding, wording.replay_command(results, index))]
        else:
            if index == _FINDINGS_IN_FULL:
                lines.append("")
            lines.append(f"{heading} ({wording.counted(finding.count, 'case')})")
    if (more := len(results.findings) - _FINDINGS_NAMED) > 0:
        lines.append(f"... and {more:,} more, which --html and --json have")
    for title, printed in wording.consoles(results):
        lines += ["", printable(f"{title}:", keep=""), *console_lines(printed)]
    if not results.tests_subject and (traits := wording.traits(results)):
        lines += ["", table(traits)]
    if ops := wording.op_matrix(results, _OPS_NAMED):
        lines += ["", table(ops)]
    lines += _outputs(results)
    lines += _tests(results)
    if results.devices:
        lines += ["", table(wording.matrix(results)), ""]
    if tested := wording.tested(results):
        whole = f"{len(results.tested())} exports of {wording.subject(results)}"
        lines += _labelled("tested:", "; ".join(tested) if results.job.subjects else whole, 0)
    if untested := wording.untested(results):
        lines += _labelled("untested:", wording.listed(untested, 20), 0)
    if not results.job.project:
        lines += _labelled("dialect:", str(results.job.dialect), 0)
    files = wording.files(results)
    lines += [f"file: {printable(text, keep='')}" for text in files[:_FILES_NAMED]]
    if len(files) > _FILES_NAMED:
        lines.append(
            f"... and {len(files) - _FILES_NAMED:,} more files, which --html and --json have"
        )
    facts = (f"{label} {text}" for label, text in wording.provenance(results))
    lines.append(f"run: {printable('; '.join(facts), keep='')}")
    for label, text in wording.remarks(results):
        lines.append(f"{label}: {printable(text)}".replace("\n", "\n  "))
    lines.append(
        f"{results.verdict.upper()}: {wording.totals(results)}, in {results.seconds:.1f} s"
    )
    return "\n".join(lines)


def console_lines(lines: list[str]) -> list[str]:
    return [f"  | {printable(line.expandtabs(), keep='')}" for line in lines]


def _outputs(results: Results) -> list[str]:
    """But for a test of which a finding above has said all."""
    in_full = {
        (finding.cases[0], finding.message)
        for finding in results.findings[:_FINDINGS_IN_FULL]
        if finding.message.count("\n") < _MESSAGE_LINES
        and wording.clipped(finding.message) == finding.message
    }
    tests = [
        (name, printed)
        for name, printed in outputs.of_failed_tests(results).items()
        if len(printed) > 1 or printed[0].log or (name, printed[0].text) not in in_full
    ]
    lines = []
    for name, printed in tests[:_TESTS_NAMED]:
        lines += ["", printable(f"output of {name}", keep="")]
        lines += [f"  {printable(line, keep='')}" for line in outputs.lines_of(printed)]
    if (more := len(tests) - _TESTS_NAMED) > 0:
        lines.append(f"... and that of {more:,} more, which --html, --junit and --json have")
    return lines


def _tests(results: Results) -> list[str]:
    """One table, with each section's title between its rows."""
    sections = wording.notable_tests(results, _TESTS_NAMED)
    if not sections:
        return []
    rows = [(f"  {name}", *cells) for _, part, _ in sections for name, *cells in part[1:]]
    aligned = iter(table([sections[0][1][0], *rows]).split("\n"))
    lines = ["", next(aligned)]
    for title, part, more in sections:
        lines += [printable(title, keep=""), *(next(aligned) for _ in part[1:])]
        lines += [f"  ... and {more:,} more, which --html and --json have"] * bool(more)
    return lines


def location_lines(finding: Finding) -> list[str]:
    lines = []
    if location := finding.location:
        lines += _labelled("where", describe_place(location))
        lines += _verbatim("", excerpt(location))
        lines += _labelled("evidence", location["evidence"])
    return lines + _listed("backtrace", finding.backtrace)


def finding_lines(finding: Finding, replay: str) -> list[str]:
    """Indented, so that no line of a subject's message can pass for one of the summary's."""
    lines = location_lines(finding)
    lines += [line for fact in wording.finding_facts(finding) for line in _labelled(*fact)]
    example = finding.example
    message = wording.clipped(example["message"] if example else finding.message)
    shown = [example["call"] if example else finding.cases[0]]
    told = message.split("\n")
    if len(told) > _MESSAGE_LINES:  # What a subject printed last says the most about its death.
        told[_MESSAGE_LINES // 2 - 1 : -_MESSAGE_LINES // 2] = ["..."]
    shown += told + table_lines(example["rows"] if example else [])
    lines += _verbatim("example", shown) + _verbatim("matrix", finding.matrix)
    lines += _listed("tried", wording.experiment_lines(finding))
    lines += [line for note in finding.notes for line in _labelled("note", note)]
    lines += _labelled("advice", finding.advice)
    if finding.dialect:
        lines += _labelled("dialect", wording.DIALECT_HINT)
        lines += _verbatim("", finding.dialect)
    return lines + _verbatim("replay", [replay] if replay else [])


def _verbatim(label: str, lines: list[str]) -> list[str]:
    """Not wrapped. The first line has the label."""
    return [
        f"  {'' if at else label}".ljust(_LABEL_WIDTH) + printable(line, keep="")
        for at, line in enumerate(lines)
    ]


def _listed(label: str, items: list[str]) -> list[str]:
    return [line for at, item in enumerate(items) for line in _labelled("" if at else label, item)]


def _labelled(label: str, text: str, indent: int = 2) -> list[str]:
    first = f"{' ' * indent}{label} ".ljust(_LABEL_WIDTH if indent else 0)
    return textwrap.wrap(
        printable(text, keep=""),
        _WIDTH,
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_long_words=False,
        break_on_hyphens=False,
    )
