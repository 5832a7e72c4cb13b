"""What a shard's JSON report carries, and how shards become one run again.

A shard carries the whole plan and its own parts' results. `merge` joins those into one plan and one
execution, which then go through the same verdict as any run. Nothing is decided here but whether
the shards belong together: one that is missing, repeated or of another run becomes a gap.

The machine that merges needs no device, compiler, source file or plugin. So what the verdict asks
of each suite is recorded with the shard.
"""

import dataclasses
import hashlib
import json
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from crossrig.cases.suite import Job, Suite, all_suites
from crossrig.check import plain_data
from crossrig.check.execute import Execution
from crossrig.check.plan import SUBJECT, Plan, PlannedDevice
from crossrig.check.provenance import sources_digest
from crossrig.check.saved_report import REPORT, read_document
from crossrig.check.shard import Shard
from crossrig.core.errors import Error, InputError
from crossrig.core.json_files import explaining_damage, pack, unpack
from crossrig.core.text import listed
from crossrig.core.version import VERSION
from crossrig.lab.groups import DeviceGroup
from crossrig.toolchain import cache
from crossrig.toolchain.artifact import Artifact
from crossrig_devices.cache import cache_dir

FORMAT = 1


@dataclass(frozen=True)
class RecordedSuite:
    """Stands for a suite in a merged run."""

    name: str
    flags: Mapping[str, Any]
    """Its plain attributes, such as `lists_cases`."""
    tested_exports: frozenset[str]
    is_of_subject: bool
    reads: dict[tuple[str, frozenset[str]], bool]
    """By a file's digest and a subject's exports."""
    digests: Mapping[Path, str]

    @classmethod
    def of(cls, suite: Suite, plan: Plan, exports: Set[frozenset[str]]) -> "RecordedSuite":
        """`exports` has those of each subject that the shard loaded."""
        job, files = plan.job, [file for file in plan.files if file.suite == suite.name]
        names = ["name", *(n for n, v in vars(Suite).items() if isinstance(v, bool | str))]
        return cls(
            suite.name,
            {name: getattr(suite, name) for name in names if not name.startswith("_")},
            suite.exports_for(job),
            suite.tests_subject(job),
            {
                (file.digest, each): suite.subject_reads(job, file.path, each)
                for file in files
                for each in (exports if job.subjects else ())
            },
            {file.path: file.digest for file in files},
        )

    def __getattr__(self, name: str) -> Any:
        """What was not recorded is asked of this machine's suite of that name."""
        flags = vars(self).get("flags", {})
        return flags[name] if name in flags else getattr(all_suites().get(self.name, Suite()), name)

    def exports_for(self, job: Job) -> frozenset[str]:
        return self.tested_exports

    def tests_subject(self, job: Job) -> bool:
        return self.is_of_subject

    def subject_reads(self, job: Job, path: Path, exports: Set[str]) -> bool:
        return self.reads[self.digests[path], frozenset(exports)]


@dataclass(frozen=True)
class _Part:
    """One report that was given to `merge`."""

    path: Path
    shard: Shard
    identity: Mapping[str, str]
    place: str
    plan: Plan
    execution: Execution


def shard_report(plan: Plan, execution: Execution) -> dict[str, Any]:
    """The value of the JSON report's key `shard`."""
    shard = plan.request.shard
    assert shard
    loaded = (tally.exports for part in execution.parts for tally in part.tallies)
    exports = {frozenset(each) for each in loaded if each is not None}
    suites = {s.name: RecordedSuite.of(s, plan, exports) for s in (*plan.suites, *plan.asked_for)}
    identity = _identity(plan)
    plan = replace(
        plan,
        request=replace(plan.request, job=_shared_part_of(plan.job)),
        suites=[cast(Suite, suites[suite.name]) for suite in plan.suites],
        asked_for=[cast(Suite, suites[suite.name]) for suite in plan.asked_for],
        # A device's spec may hold a hub's token.
        cells=[replace(cell, group=DeviceGroup(cell.group.name)) for cell in plan.cells],
    )
    state = json.dumps(plain_data.encode((plan, execution)), separators=(",", ":"))
    return {
        "format": FORMAT,
        "number": shard.number,
        "total": shard.total,
        "identity": identity,
        "place": _digest([str(Path.cwd()), str(cache_dir())]),
        "state": pack(state.encode()),
    }


def _shared_part_of(job: Job) -> Job:
    """Without secrets, and without the places where one shard writes."""
    if not job.project:
        return job
    env = dict.fromkeys(job.project.env, "")
    project = replace(job.project, env=env, findings=Path(), own_files=(), exchange=None)
    return replace(job, project=project)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=repr).encode()).hexdigest()[:16]


def _identity(plan: Plan) -> dict[str, str]:
    """What all shards of one run have in common, by the words for it in a message.

    CI machines may have the checkout in different folders, so no absolute path counts.
    """
    request, job = plan.request, _shared_part_of(plan.job)
    folder = job.project.folder if job.project else Path.cwd()

    def portable(value: object) -> str:
        text = json.dumps(plain_data.encode(value))
        for place in (folder, Path.cwd()):
            text = text.replace(json.dumps(str(place)).strip('"'), ".") if place.name else text
        return _digest(text)

    options = request.allow_missing, request.allow_unsupported, request.only_differences
    additions = request.added_builds, request.wants_coverage, request.require_coverage
    chosen = request.case_filter
    failed = {suite: sorted(cases) for suite, cases in sorted(chosen.failed.items())}
    subjects = [cache.file_digest(Path(name)) for name in job.subjects]
    tree = sources_digest(folder, outside_git=bool(job.project))
    return {
        **{
            field.name.replace("_", " "): portable(getattr(job, field.name))
            for field in dataclasses.fields(job)
        },
        "sources": _digest([tree, subjects]),
        "input files": _digest([file.digest for file in plan.files]),
        "devices": _digest(sorted({*(device.group for device in plan.devices), *plan.unmatched})),
        "suites or parts": _digest([plan.parts, [suite.name for suite in plan.asked_for]]),
        "added builds or coverage": _digest(additions),
        "known failures": _digest(request.known and request.known.text),
        "filters or allowances": _digest([options, chosen.globs, failed]),
    }


def merge(paths: Sequence[Path]) -> tuple[Plan, Execution]:
    parts, problems = [], []
    for path in paths:
        if isinstance(part := _read(path), str):
            problems.append(part)
        else:
            parts.append(part)
    if not parts:
        raise Error(f"there is no shard to merge: {listed(problems, 3, '; ')}")
    # The others are measured by the kind of shard that there are most of.
    first = max(parts, key=lambda one: sum(not _differences(one, other) for other in parts))
    by_number: dict[int, _Part] = {}
    for part in parts:
        if differences := _differences(first, part):
            problems.append(
                f"{part.path} is of another run than {first.path}, and was left out: they differ "
                f"in {listed(differences)}. Run every shard with one command on one commit."
            )
        elif (other := by_number.setdefault(part.shard.number, part)) is not part:
            problems.append(f"{other.path} and {part.path} are both {part.shard}. Give each once.")
    total = first.shard.total
    if missing := [str(number) for number in range(1, total + 1) if number not in by_number]:
        which = f"shard {missing[0]} is" if len(missing) == 1 else f"shards {listed(missing)} are"
        problems.append(f"{which} missing, of {total}")
    members = [by_number[number] for number in sorted(by_number)]
    executions = [member.execution for member in members]
    plan = _joined_plan(members)
    return plan, Execution(
        [part for execution in executions for part in execution.parts],
        list(dict.fromkeys(name for execution in executions for name in execution.changed_files)),
        seconds=max(execution.seconds for execution in executions),
        problems=[*problems, *_partial_absences(plan, members)],
        measurements=[each for execution in executions for each in execution.measurements],
        explanations=[each for execution in executions for each in execution.explanations],
    )


def _read(path: Path) -> _Part | str:
    """Gives the reason if the shard did not get as far as a result."""
    if not os.path.lexists(path) or (path.is_file() and not path.stat().st_size):
        return f"{path} is missing or empty, as from a shard that did not finish"
    document = read_document(path)
    if not (found := document.get("shard")):
        if document.get("error") and not document.get("devices"):
            return f"{path} is of a run that ended in an error: {document['error']}"
        raise InputError(f"{path} is not a shard's report. Write each with --shard K/N --json.")
    with explaining_damage(path, REPORT):
        version = document["run"]["version"]
        if found["format"] != FORMAT or version != VERSION:
            return f"{path} is from crossrig {version}, and this is {VERSION}. Use one release."
        try:
            plan, execution = plain_data.decode(json.loads(unpack(found["state"])))
        except plain_data.OtherBuild:
            return f"{path} is from another build of crossrig. Use one for the shards and here."
        if not (isinstance(plan, Plan) and isinstance(execution, Execution) and plan.request.shard):
            raise ValueError("its state is not a shard's")
        identity = dict(found["identity"])
        return _Part(path, plan.request.shard, identity, found["place"], plan, execution)


def _differences(one: _Part, other: _Part) -> list[str]:
    if one.shard.total != other.shard.total:
        return ["the number of shards"]
    found = [what for what, digest in one.identity.items() if other.identity.get(what) != digest]
    theirs = {device.label: device for device in other.plan.devices if not device.problem}
    for device in (each for each in one.plan.devices if not each.problem):
        twin = theirs.get(device.label, device)
        if (device.target, device.cpu, device.qemu_cpu) != (twin.target, twin.cpu, twin.qemu_cpu):
            found.append(f"what {device.name} is")
    for cell, builds in one.plan.builds.items():
        ours, twin_build = builds.get(SUBJECT), other.plan.builds.get(cell, {}).get(SUBJECT)
        if isinstance(ours, Artifact) and isinstance(twin_build, Artifact) and not found:
            if ours.compiler != twin_build.compiler:
                found.append(f"the compiler for {cell}")
            # An artifact holds the paths of its sources, so only those of one place can be equal.
            elif one.place == other.place and ours.digest != twin_build.digest:
                found.append(f"the subject as built for {cell}")
    return list(dict.fromkeys(found))


def _joined_plan(members: Sequence[_Part]) -> Plan:
    """A device or a cell that any shard could use is usable, so the others' parts are missed."""
    plans = [member.plan for member in members]
    devices: dict[str, PlannedDevice] = {}
    for device in (device for plan in plans for device in plan.devices):
        if devices.setdefault(device.label, device).problem and not device.problem:
            devices[device.label] = device
    cells = {cell.name: cell for plan in plans for cell in plan.cells}
    groups = list(dict.fromkeys(device.group for device in devices.values()))
    variants = ["", *(variant.name for variant in plans[0].job.variants)]
    variants += [cell.variant.name for cell in cells.values()]  # Those that were added.
    suites = cast(Sequence[RecordedSuite], plans[0].suites)
    for at, suite in enumerate(suites):
        for other in (cast(RecordedSuite, plan.suites[at]) for plan in plans[1:]):
            suite.reads.update(other.reads)
    request, by_name = plans[0].request, {suite.name: suite for suite in plans[0].suites}
    command = shlex.join(without_shard_flag(shlex.split(request.provenance.command)))
    return replace(
        plans[0],
        request=replace(
            request, shard=None, provenance=replace(request.provenance, command=command)
        ),
        asked_for=[by_name.get(suite.name, suite) for suite in plans[0].asked_for],
        devices=list(devices.values()),
        cells=sorted(
            cells.values(),
            key=lambda cell: (variants.index(cell.variant.name), groups.index(cell.group.name)),
        ),
        unmatched={name: why for plan in plans for name, why in plan.unmatched.items()},
        builds={cell: builds for plan in plans[::-1] for cell, builds in plan.builds.items()},
    )


def _partial_absences(plan: Plan, members: Sequence[_Part]) -> Iterator[str]:
    """--allow-missing does not excuse a device that served only some of the shards."""
    usable = {cell.name for cell in plan.cells}
    for member in members:
        lacking = usable - {cell.name for cell in member.plan.cells}
        for device in (each for each in member.plan.devices if each.cell in lacking):
            yield f"{member.shard} did not run on {device.label}: {device.problem}"


def without_shard_flag(words: Sequence[str]) -> list[str]:
    """The command line of the whole run."""
    end = words.index("--") if "--" in words else len(words)
    own = zip(["", *words], words[:end], strict=False)
    kept = [word for before, word in own if "--shard" not in (before, word.partition("=")[0])]
    return [*kept, *words[end:]]
