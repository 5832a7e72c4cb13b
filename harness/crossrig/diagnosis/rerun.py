"""Makes a replay's calls, and judges the last."""

from collections.abc import Sequence

from crossrig.calls.device import Library
from crossrig.cases.case import Case, Failed, judge
from crossrig.cases.suite import Status
from crossrig.diagnosis.example import describe_call, element_rows, table_lines


def rerun(lib: Library, calls: Sequence[Case]) -> tuple[Status, list[str]]:
    """The verdict, and the lines that tell it."""
    device, case = lib.device, calls[-1]
    where = f"{device.name} (emulated)" if device.emulated else device.name
    lines = [describe_call(each) for each in calls]
    if missing := [each.function for each in calls if each.function not in lib.exports]:
        return "unsupported", [*lines, f"Not run: the subject does not export {missing[0]}."]
    *_, reply = lib.replies((each.function, each.args) for each in calls)
    expect = case.expect.on(device.target.name)
    if mismatch := judge(expect, reply):
        table = table_lines(element_rows(Failed(case, mismatch), device.byteorder))
        return "failed", [*lines, *mismatch.message.splitlines(), *table, f"It fails on {where}."]
    if expect.declines(reply):
        return "unsupported", [*lines, f"Not judged: the subject does not support it on {where}."]
    return "passed", [*lines, f"It passes on {where}."]
