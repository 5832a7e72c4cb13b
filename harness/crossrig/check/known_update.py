"""`--update-known`: takes out what is stale, adds what is new, and sets the entries' limits.

The rest stays as it was typed. The file is cut into entries by line, so that the comment above an
entry stays with that entry.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomlkit

from crossrig.cases.suite import Job
from crossrig.check import known_file
from crossrig.check.known import Review, can_be_excused, cause_of, is_seeded
from crossrig.check.known_file import KnownFile, escaped
from crossrig.check.plan import PlannedDevice
from crossrig.core.errors import InputError
from crossrig.core.text import counted, printable
from crossrig.diagnosis.causes import INVALID_FILE, REFUSED
from crossrig.diagnosis.findings import Failure
from crossrig.subjects.variants import BASELINE_NAME
from crossrig_devices.typed_files import plain_key
from crossrig_devices.user_files import replacing, trying_to

_TOP = f"""\
# Failures that are accepted for now. Comments and reasons are kept when this file is updated.
version = {known_file.VERSION}
"""
_WIDTH = 100
_VERSION_LINE = re.compile(r"""^(\s*["']?version["']?\s*=\s*)["']?\d+["']?""", re.IGNORECASE)
_Row = dict[str, frozenset[str]]


def check_writable(path: Path) -> None:
    """Before the run, so that its work is not lost."""
    real = path.resolve()
    folder = next(each for each in real.parents if each.exists())
    if not folder.is_dir() or (real.exists() and not real.is_file()):
        raise InputError(f"cannot write {path}: it is not a file in a folder")
    if not os.access(folder, os.W_OK) or (real.exists() and not os.access(real, os.W_OK)):
        raise InputError(f"cannot write {path}: Permission denied")


def update(
    file: KnownFile,
    judge: Callable[[KnownFile], tuple[Sequence[Review], Sequence[Failure]]],
    devices: Collection[PlannedDevice],
    job: Job,
    paths: Sequence[Path] = (),
) -> tuple[KnownFile, str]:
    """Writes it, and says what changed. `judge` gives the reviews and the failures not excused."""
    reviews, failures = judge(file)
    pruned = _parsed(file, _without_stale(file.text, reviews))
    stale = [review for review in reviews if review.is_stale]
    if stale:
        reviews, failures = judge(pruned)
    worse = {id(failure) for review in reviews for failure in review.worse}
    tables = _new_entries((each for each in failures if id(each) not in worse), devices, job, paths)
    text = pruned.text
    if not any(line.strip() and not line.strip().startswith("#") for line in text.split("\n")):
        text += "\n" * bool(text) + _TOP
    if tables:
        added = (f"\n[[failure]]\n{tomlkit.dumps(table)}" for table in tables)
        text = f"{text.rstrip()}\n{''.join(added)}"
        reviews = judge(_parsed(file, text))[0]
    # Limits are measured by the matcher itself, so that the run is sure to be within them.
    updated = _parsed(file, _with_limits(text, reviews))
    if updated.text == file.text:
        return updated, f"{file.path} needed no change"
    _write(file, updated.text)
    removed = len(file.entries) - len(pruned.entries)
    changes = f"{len(tables)} added, {removed} removed, {len(stale) - removed} narrowed"
    if limited := sum(bool(review.new_limits) for review in reviews[: len(pruned.entries)]):
        changes += f", {limited} with new limits"
    return updated, f"{file.path} has {counted(len(updated.entries), 'known failure')}: {changes}"


def _parsed(file: KnownFile, text: str) -> KnownFile:
    return replace(file, entries=known_file.parse(text, file.path), text=text)


def _spans(lines: Sequence[str]) -> list[tuple[int, int]]:
    """The lines of each entry, without the blank lines and comments that follow it."""
    starts, spans = known_file.header_lines("\n".join(lines)), []
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=False):
        while not lines[end - 1].strip() or _is_comment(lines, start, end - 1):
            end -= 1
        spans.append((start, end))
    return spans


def _with_limits(text: str, reviews: Sequence[Review]) -> str:
    """A file that gets a key of the present version gets that version."""
    lines = text.split("\n")
    spans = _spans(lines)
    for (start, end), review in reversed(list(zip(spans, reviews, strict=True))):
        if review.new_limits:
            document = tomlkit.parse("\n".join(lines[start:end]) + "\n")
            table: Any = next(iter(document.values()))[0]
            written = {plain_key(key): key for key in table}
            for key in (key for key in known_file.LIMITS if key in review.new_limits):
                value = review.new_limits[key]
                is_list = isinstance(value, tuple)
                table[written.get(key, key)] = _value(key, list(value)) if is_list else value
            lines[start:end] = tomlkit.dumps(document).rstrip("\n").split("\n")
    if any(review.new_limits or "variant" in review.entry.lists for review in reviews):
        for at in range(spans[0][0]):
            lines[at] = _VERSION_LINE.sub(rf"\g<1>{known_file.VERSION}", lines[at])
    return "\n".join(lines)


def _without_stale(text: str, reviews: Sequence[Review]) -> str:
    lines = text.split("\n")
    spans = _spans(lines)
    for at, review in reversed(list(enumerate(reviews))):
        if not review.is_stale:
            continue
        start, end = spans[at]
        emptied = (set(review.entry.lists[k]) == set(v) for k, v in review.stale_parts.items())
        if review.stale or any(emptied):
            while start and _is_comment(lines, spans[at - 1][0] if at else 0, start - 1):
                start -= 1
            del lines[start - (start > 0 and not lines[start - 1].strip()) : end]
            continue
        document: Any = tomlkit.parse("\n".join(lines[start:end]))
        (entries,) = document.values()
        lists = {plain_key(written): values for written, values in entries[0].items()}
        for key, values in review.stale_parts.items():
            for value in values:
                lists[key].remove(value)
        lines[start:end] = tomlkit.dumps(document).split("\n")
    return "\n".join(lines)


def _is_comment(lines: Sequence[str], start: int, at: int) -> bool:
    """And not the last line of a string that began after `start`."""
    if not lines[at].lstrip().startswith("#"):
        return False
    try:
        tomlkit.parse("\n".join(lines[start:at]))
    except ValueError:
        return False
    return True


def _new_entries(
    failures: Iterable[Failure], devices: Collection[PlannedDevice], job: Job, paths: Sequence[Path]
) -> list[dict[str, Any]]:
    """Every export of an entry failed with every dtype of it, on every device of it."""
    selectors = {
        each.name: f"pool={each.pool}" if each.pool else each.name and f"name={each.name}"
        for each in devices
    }
    has_variants = any(each.variant for each in devices)  # Builds that were added count too.
    folders = sorted({f"{path.parent}{os.sep}" for path in paths}, key=len, reverse=True)

    def glob(name: str) -> str:
        """A file's folder differs from one checkout to the next."""
        folder = next((each for each in folders if name.startswith(each)), "")
        name = f"*{os.sep}" * bool(folder) + escaped(name.removeprefix(folder))
        return "".join("?" if "\ud800" <= c <= "\udfff" else c for c in name)

    classes: dict[tuple[str, ...], set[str]] = {}
    titles: dict[tuple[str, str, str], str] = {}
    for failure in filter(can_be_excused, failures):
        it, cause = failure.outcome, cause_of(failure)
        # One fault in a function may raise any signal, as `findings` also holds.
        cause = re.sub("^crash-sig[a-z]+-(?=.)", "crash-sig*-", escaped(cause))
        title = (it.evidence or {}).get("cause", ("", ""))[1]
        # These hold several faults under one key, and each needs its own reason.
        wording = title if cause in (REFUSED.key, INVALID_FILE.key) else ""
        titles[failure.suite, cause, wording] = title
        case = "" if it.function and it.category else it.case
        device = selectors[failure.device]
        # With no variant in the run, the entry also holds for those that a later run adds.
        variant = failure.variant or (BASELINE_NAME if has_variants else "")
        where = failure.suite, cause, wording, it.function, it.dtype, case, device, variant
        classes.setdefault(where, set()).add(it.category)
    groups: dict[tuple[str, str, str, bool, bool], list[_Row]] = {}
    for where_seen, names in sorted(classes.items()):
        suite, cause, wording, export, dtype, case, device, variant = where_seen
        fixed = {name for name in names if not is_seeded(name)}
        row = {"export": {export}, "dtype": {dtype}, "class": fixed or names}
        row |= {"case": {case}, "device": {device}, "variant": {variant}}
        rows = groups.setdefault((suite, cause, wording, not fixed, bool(case)), [])
        rows.append({key: frozenset(values) for key, values in row.items()})
    tables = []
    for (suite, cause, wording, by_chance, by_case), rows in groups.items():
        for key in ("device", "variant", "case", "dtype"):
            rows = _merged(rows, key)
        # Under another seed only the limits bound such an entry, so each export needs its own.
        if not by_chance:
            rows = _merged(rows, "export")
        for merged in rows:
            reason = printable(titles[suite, cause, wording])
            table: dict[str, Any] = {"reason": reason, "suite": suite, "cause": cause}
            for key, values in merged.items():
                if values != {""} or (key == "dtype" and not by_case):
                    table[key] = _value(
                        key, sorted(values if key == "device" else map(glob, values))
                    )
            table |= {"seed": job.seed} if by_chance else {}
            table |= {"profile": job.profile} if job.profile != "default" else {}
            table |= {"build_for_cpu": True} if job.build_for_cpu else {}
            tables.append(table | ({"sanitize": True} if job.sanitize else {}))
    return tables


def _merged(rows: Iterable[_Row], axis: str) -> list[_Row]:
    """Joins rows that differ only in `axis` and in their classes."""
    joined: dict[tuple[frozenset[str], ...], _Row] = {}
    for row in rows:
        rest = tuple(values for key, values in row.items() if key not in (axis, "class"))
        first = joined.setdefault(rest, dict(row))
        first |= {key: first[key] | row[key] for key in (axis, "class")}
    return list(joined.values())


def _value(key: str, values: list[str]) -> Any:
    if len(values) == 1:
        return values[0]
    array = tomlkit.item(values)
    return array.multiline(len(f"{key} = {array.as_string()}") > _WIDTH)


def _write(file: KnownFile, text: str) -> None:
    """All or nothing."""
    real = file.path.resolve()
    if known_file.read_known(file.path, update=True).text != file.text:
        raise InputError(f"{file.path} changed during the run, so it was not updated. Run again.")
    with trying_to(f"write {file.path}"):
        real.parent.mkdir(parents=True, exist_ok=True)
        if real.exists() and b"\r\n" in real.read_bytes():
            text = text.replace("\n", "\r\n")
    with replacing(real) as output:
        output.write(text.encode())
