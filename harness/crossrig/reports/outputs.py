"""What each of the user's failing tests printed, beside what it printed where it passed."""

from dataclasses import dataclass, field

from crossrig.check import matrix
from crossrig.check.results import Results
from crossrig.core.text import listed


@dataclass
class Output:
    """Of the cells in which a test printed the same."""

    text: str
    cells: list[str] = field(default_factory=list)
    log: str = ""
    """The file with all that the first of them printed, if `text` is only a part."""
    passed: bool = False

    @property
    def heading(self) -> str:
        return f"{'passed' if self.passed else 'failed'} on {listed(self.cells)}"

    @property
    def whole(self) -> str:
        return f"{self.text}\nThe whole output is in {self.log}" if self.log else self.text


def of_failed_tests(results: Results) -> dict[str, list[Output]]:
    """By the test's name. A passing cell's comes last, if it printed anything."""
    found: dict[str, dict[str, Output]] = {}
    for failure in results.failures:
        if failure.suite in results.listed_suites:
            outcome = failure.outcome
            new = Output(outcome.message, log=failure.evidence.get("log", ""))
            output = found.setdefault(outcome.case, {}).setdefault(outcome.message, new)
            output.cells.append(results.devices[failure.label].cell)
    outputs = {name: list(by_message.values()) for name, by_message in found.items()}
    for (cell, name), details in matrix.details(results).items() if outputs else ():
        is_wanted = name in outputs and not outputs[name][-1].passed
        if is_wanted and details.get("mark") == "passed" and details.get("output"):
            outputs[name].append(Output(details["output"], [cell], passed=True))
    return outputs


def lines_of(outputs: list[Output]) -> list[str]:
    return [
        line
        for output in outputs
        for line in (f"{output.heading}:", *(f"  | {text}" for text in output.whole.split("\n")))
    ]
