"""Keeps a subject from passing by answering CROSSRIG_UNSUPPORTED to whatever is hard.

An export may decline a whole dtype on all devices. But once it takes a dtype on one, it must
take it alike everywhere, and must meet every `Topic` of the suite. A library with narrower rules
says so in a dialect, and is then not sent the cases that it would decline. A case for which a
device lacks the memory has no topics, and so plays no part here.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from crossrig.cases.case import VALID_INPUT, Topic
from crossrig.check.execute import PartResult
from crossrig.check.plan import Plan
from crossrig.check.results import Gap, Results
from crossrig.check.tally import Treatment
from crossrig.core.text import counted, listed

_WARNINGS = 5
_Kernel = tuple[str, str]
"""An export and a dtype."""


def add_gaps(plan: Plan, results: Results) -> None:
    # The cases of a topic that it takes may be among those that a filter or a shard left out.
    missed = () if plan.request.case_filter or results.shard else _missed_topics(results)
    lacking = () if plan.request.case_filter or results.shard else _lacking(plan, results)
    for gap in (*_declined_files(plan, results), *_uneven(results), *missed, *lacking):
        results.add_gap(gap)


def unsupported_gap(plan: Plan, where: str, message: str) -> Gap:
    if plan.request.allow_unsupported:
        return Gap(where, message, skipped=True)
    return Gap(where, f"{message} --allow-unsupported accepts that.")


def warnings(results: Results) -> Iterator[str]:
    """Classes that an export declines may be honest limits, but a reader should know."""
    takes = {kernel for met in _by_cell(results, "answered").values() for kernel, _ in met}
    met = {each for part in results.parts for tally in part.tallies for each in tally.categories}
    declined: dict[_Kernel, list[str]] = {}
    for function, dtype, category, _ in sorted(met):
        if (
            (function, dtype) in takes
            and category
            and (function, dtype, category, False) not in met
        ):
            declined.setdefault((function, dtype), []).append(category)
    kernels: dict[str, list[_Kernel]] = {}
    for kernel, categories in declined.items():
        kernels.setdefault(listed(categories, 12, "; "), []).append(kernel)
    for names, each in list(kernels.items())[:_WARNINGS]:
        yield f"{_names(each)} declined every case of these classes: {names}"


def _lacking(plan: Plan, results: Results) -> Iterator[Gap]:
    """A dtype or an export that is missing on one CPU must not ride on its passes elsewhere.

    Only like builds are compared, since one for a CPU's own features may fairly offer more.
    """
    if not plan.job.subjects:
        return
    judged = _by_cell(results, "answered", "rejected")
    variants = {device.cell: device.variant for device in results.devices.values()}
    exports = {d.cell: d.exports for d in results.devices.values() if d.exports is not None}
    declined: dict[str, set[_Kernel]] = {cell: set() for cell in judged}
    for device in results.devices.values():
        declined[device.cell] |= {
            (function, dtype)
            for (_, function, dtype, status), count in device.coverage.items()
            if count and status == "unsupported"
        }
    for cell, met in judged.items():
        alike = (others for name, others in judged.items() if variants[name] == variants[cell])
        elsewhere = {kernel for others in alike for kernel, _ in others}
        if lacking := (declined[cell] - {kernel for kernel, _ in met}) & elsewhere:
            text = f"declines every case of {_names(sorted(lacking))}, which it takes elsewhere"
            yield unsupported_gap(plan, cell, f"on {cell} the subject {text}.")
        tested = {function.partition(":")[0] for function, _ in elsewhere}
        offered = {name for cell_exports in exports.values() for name in cell_exports}
        if cell in exports and (absent := sorted((tested & offered).difference(exports[cell]))):
            text = f"lacks {listed(absent)}, which is tested elsewhere"
            yield unsupported_gap(plan, cell, f"on {cell} the subject {text}.")


def _by_cell(results: Results, *treatments: Treatment) -> dict[str, set[tuple[_Kernel, Topic]]]:
    found: dict[str, set[tuple[_Kernel, Topic]]] = {}
    for device in results.devices.values():
        found.setdefault(device.cell, set()).update(
            ((function, dtype), topic)
            for function, dtype, topic, treatment in device.topics
            if treatment in treatments
        )
    return found


def _names(kernels: Sequence[_Kernel]) -> str:
    return listed(f"{function} ({dtype})" if dtype else function for function, dtype in kernels)


def _declined_files(plan: Plan, results: Results) -> Iterator[Gap]:
    for text, cells in results.cells_saying(lambda tally: tally.untested).items():
        yield unsupported_gap(plan, cells, f"on {cells}, {text.rstrip('.')}.")


def _missed_topics(results: Results) -> Iterator[Gap]:
    judged = _by_cell(results, "answered", "rejected")
    where: dict[tuple[Topic, tuple[_Kernel, ...]], list[str]] = {}
    for cell, declined in _by_cell(results, "declined").items():
        missed: dict[Topic, list[_Kernel]] = {}
        for kernel, topic in sorted(declined - judged[cell]):
            if (kernel, VALID_INPUT) in judged[cell]:
                missed.setdefault(topic, []).append(kernel)
        for topic, kernels in missed.items():
            where.setdefault((topic, tuple(kernels)), []).append(cell)
    for (topic, names), cells in where.items():
        remedy = f", or say that it is not offered with --dialect {topic.dialect}"
        yield Gap(
            ", ".join(cells),
            f"on {', '.join(cells)}, {_names(names)} declined every case with {topic.what}. "
            f"Implement that{remedy if topic.dialect else ''}.",
        )


def _uneven(results: Results) -> Iterator[Gap]:
    takes = {cell: {k for k, _ in met} for cell, met in _by_cell(results, "answered").items()}
    by_part: dict[tuple[str, str], list[PartResult]] = {}
    for part in results.parts:
        by_part.setdefault((part.suite, part.part), []).append(part)
    counts: dict[str, Counter[_Kernel]] = {}
    examples: dict[str, str] = {}
    for parts in by_part.values():
        for cell, kernel, case, other in _declined_unevenly(parts, takes):
            counts.setdefault(cell, Counter())[kernel] += 1
            examples.setdefault(cell, f"{case}, which {other} answered")
    for cell, kernels in counts.items():
        yield Gap(
            cell,
            f"on {cell}, {_names(sorted(kernels))} declined {counted(kernels.total(), 'case')} "
            f"that another device answered, such as {examples[cell]}. Implement them there, or "
            "state the library's limits with --dialect.",
        )


def _declined_unevenly(
    parts: Sequence[PartResult], takes: Mapping[str, set[_Kernel]]
) -> Iterator[tuple[str, _Kernel, str, str]]:
    """For one part in every cell: who declined, the kernel, the case, and who answered it."""
    tallies = [(part.cell, tally) for part in parts for tally in part.tallies]
    declining = [(cell, tally) for cell, tally in tallies if tally.count("unsupported")]
    # Unpacking records is the dear step, and devices nearly always have equal ones.
    distinct = {tally.records: cell for cell, tally in reversed(tallies)}
    if not declining or len(distinct) < 2:
        return
    answered = {
        record.case: cell
        for records, cell in distinct.items()
        for record in records
        if record.valid and record.status in ("passed", "failed")
    }
    declined = {
        records: [
            r for r in records if r.valid and r.status == "unsupported" and r.case in answered
        ]
        for records in {tally.records for _, tally in declining}
    }
    for cell, tally in declining:
        for record in declined[tally.records]:
            if (kernel := (record.function, record.dtype)) in takes[cell]:
                yield cell, kernel, record.case, answered[record.case]
