from pathlib import Path

from crossrig.cases.suite import Job
from crossrig.subjects.functions.spec import function_spec, with_distinct_names
from tests.checking import check_parts
from tests.functions import correct, faults


def job_of(sources, tables, **settings):
    specs = with_distinct_names(function_spec(table, Path()) for table in tables)
    sources = sources if isinstance(sources, list) else [sources]
    return Job(subjects=tuple(map(str, sources)), functions=specs, **settings)


def check(lab, devices, sources, *tables, **settings):
    devices = [devices] if isinstance(devices, str) else list(devices)
    results = check_parts(lab, devices, job_of(sources, tables, **settings), "functions")
    notes = [note for finding in results.findings for note in finding.notes]
    assert [note for note in notes if "diagnosis failed" in note] == []
    return results


def check_faults(lab, chosen, judge, seed=0, suffix=""):
    """They must share their devices and flags. `judge` is "python", "twin" or "device"."""
    tables = []
    for each in chosen:
        reference = {"python": each.reference, "twin": f"{each.name}_ok"}.get(judge)
        table = {"call": f"{each.name}{suffix}({each.arguments})", "name": each.name, **each.keys}
        tables.append(table | ({"reference": reference} if reference else {}))
    first = chosen[0]
    return check(lab, first.devices, faults.SOURCE, *tables, cflags=first.cflags, seed=seed)


def check_correct(lab, names, devices, judge, seed=0, cflags=()):
    tables = [
        {"call": f"{name}({arguments})"} | ({"reference": reference} if judge == "python" else {})
        for name, (arguments, reference) in correct.CORRECT.items()
        if name in names and (reference or judge != "python")
    ]
    return check(lab, devices, correct.SOURCE, *tables, seed=seed, cflags=cflags)


def by_function(results):
    return {name: finding for finding in results.findings for name in finding.functions}


def by_setting(chosen):
    """Lists of those that one build serves."""
    groups = {}
    for each in chosen:
        groups.setdefault((each.devices, each.cflags), []).append(each)
    return list(groups.values())
