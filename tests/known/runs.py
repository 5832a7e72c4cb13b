"""Made-up executions, for the real verdict, update and reports."""

from crossrig.cases.cell import Cell
from crossrig.cases.suite import Job, Outcome, all_suites
from crossrig.check.execute import Execution, PartResult
from crossrig.check.known_file import read_known
from crossrig.check.plan import Plan, PlannedDevice, Request
from crossrig.check.run import conclude
from crossrig.check.tally import DeviceTally, summarise
from crossrig.lab.groups import DeviceGroup
from crossrig.lab.spec import Spec
from crossrig.subjects.variants import BASELINE, Variant, choose_variants
from crossrig_devices.targets import get_target

LAB = ("x86_64", "powerpc", "powerpc64")
CASES = [
    (export, dtype, category)
    for export in ("add", "multiply")
    for dtype in ("int8", "float32")
    for category in ("length", "large", "seeded")
]


def bug(cause="negated", on="powerpc", export="add", dtype="float32", category="length", says=""):
    """Each of the four in the middle may name several, with spaces between. `on` names cells."""
    return cause, says, [each.split() for each in (on, export, dtype, category)]


def _outcome(device, case, bugs, seed):
    name = "/".join(case) + f"/{seed}" * (case[2] == "seeded")
    outcome = Outcome(name, "passed", "", *case[:2], category=case[2], answered=True)
    for cause, says, where in bugs:
        if all(value in names for value, names in zip((device, *case), where, strict=True)):
            if cause in ("not_run", "unsupported"):
                return outcome._replace(status=cause)
            return outcome._replace(
                status="failed",
                message=says or "wrong",
                evidence={"cause": [cause, f"it is {cause}"], "notes": []},
                answered=not cause.startswith("crash"),
            )
    return outcome


def judged(outcomes, suite="functions", known=None, update=False, job=None, pools=None, **request):
    """The results of given outcomes, by each device's label. A device is named for its target.

    `pools` gives some devices a pool. A name such as powerpc.2 is a second device of that target.
    """
    devices, cells, parts = [], {}, {}
    for label, own in outcomes.items():
        name, _, variant = label.partition("+")
        pool, target = (pools or {}).get(name), get_target(name.partition(".")[0])
        devices.append(PlannedDevice(name, pool or name, pool, target, True, variant=variant))
        cell = Cell(DeviceGroup(pool or name, (Spec(name),)), target, variant=Variant(variant))
        cells[cell.name] = cell
        tally = DeviceTally(name, variant=variant)
        tally.add(summarise(own))
        parts.setdefault(cell.name, PartResult(cell.name, suite, "all")).tallies.append(tally)
    plan = Plan(
        Request(job or Job(), known=known and read_known(known, update), **request),
        suites=[all_suites()[suite]],
        parts=[(suite, "all")],
        devices=devices,
        cells=list(cells.values()),
    )
    return conclude(plan, Execution(list(parts.values())))


def run(
    *bugs, known=None, update=False, devices=LAB, absent=(), seed=0, extra=(), job=None, cpu=None,
    variants=(), **request,
):  # fmt: skip
    """`job` and `cpu` hold further fields of the Job, and of each device."""

    chosen = (BASELINE, *choose_variants(variants))

    def planned(name, variant=BASELINE):
        problem = "it is down" * (name in absent)
        facts = {"target": get_target(name), "emulated": True, **(cpu or {})}
        return PlannedDevice(name, name, problem=problem, variant=variant.name, **facts)

    up = [name for name in devices if name not in absent]
    cells = [
        Cell(DeviceGroup(name, (Spec(name),)), get_target(name), variant=variant)
        for variant in chosen
        for name in up
    ]
    plan = Plan(
        Request(
            Job(seed=seed, variants=chosen[1:], **(job or {})),
            known=known and read_known(known, update),
            **request,
        ),
        suites=[all_suites()["broadcast"]],
        parts=[("broadcast", "all")],
        devices=[planned(name, variant) for name in devices for variant in chosen],
        cells=cells,
        left_out=[planned(name) for name in LAB if name not in devices],
    )
    parts = []
    for cell in cells:
        name = cell.name
        tally = DeviceTally(cell.group.name, exports=("add", "multiply"), variant=cell.variant.name)
        tally.add(summarise([*(_outcome(name, case, bugs, seed) for case in CASES), *extra]))
        parts.append(PartResult(name, "broadcast", "all", [tally]))
    return conclude(plan, Execution(parts))
