"""Which CPU is advised for code that a program chooses as it runs. No device is used."""

from dataclasses import replace

import pytest

from crossrig.cases.cell import Cell
from crossrig.check.unreached import reach
from crossrig.lab.groups import DeviceGroup
from crossrig.lab.spec import built_in_spec
from crossrig.reach import versions
from crossrig.reach.counts import Counts
from crossrig.reach.sites import Site, Survey
from crossrig_devices import probe
from crossrig_devices.targets import TARGETS

X86 = TARGETS["x86_64"]
WIDE = (*X86.get_cpu("haswell").features, "avx-vnni", "avx512f")


def advice(monkeypatch, *options):
    """For a function with each target, of which a machine with AVX-512 called none."""
    monkeypatch.setattr(probe, "own_features", lambda _: (WIDE, 0))
    monkeypatch.setattr(probe, "own_extensions", lambda _: ("pclmul", "aes"))
    builds = frozenset({"x86_64", "i686"})
    sites = [
        Site("f.c", line, text, "target", builds, (line,), text, f"f{line}")
        for line, text in enumerate(options)
    ]
    counts = Counts(functions={("f.c", site.function): 0 for site in sites})
    cell = Cell(DeviceGroup("x86_64", (built_in_spec(X86, None),)), X86, WIDE)
    found = reach(Survey(tuple(sites)), [cell], {"x86_64": counts}, {"x86_64": None}, (), True)
    return [piece.device or piece.why for piece in found.unreached]


def test_lines_for_other_vector_lengths_are_advised_a_cpu_of_each():
    target = TARGETS["aarch64"]
    cpu = target.get_cpu("sve128")
    group = DeviceGroup("sve128", (built_in_spec(target, None, cpu),))
    cell = Cell(group, target, cpu.features, cpu.vector_bits, built_for=cpu)
    site = Site("f.c", 1, "#ifdef __ARM_FEATURE_SVE2", "branch", frozenset({cell.recipe.name}))
    survey = Survey((replace(site, lines=(2, 3, 4, 5)),), asks_vector_length=True)
    counts = {"sve128": Counts({"f.c": {2: 9, 3: 9, 4: 0, 5: 0}})}
    found = reach(survey, [cell], counts, {"sve128": "sve128"}, (), True)
    (piece,) = found.unreached
    assert (piece.line, piece.condition) == (4, "2 lines within #ifdef __ARM_FEATURE_SVE2")
    assert found.selectors == ["aarch64@sve256", "aarch64@sve512"]


@pytest.mark.parametrize(
    ("options", "advised"),
    [
        (["sse2", "avx2"], ["x86_64@nehalem", "x86_64@haswell"]),
        (["pclmul,sse4.1"], ["x86_64@haswell"]),
        (["pclmul,sse4.1", "pclmul,avx"], ["x86_64@haswell-noavx", "x86_64@haswell"]),
        (["avxvnni"], ["no case took it on x86_64, and no plainer built-in CPU can run it"]),
        (["gfni"], ["it needs a CPU that the built-in lab lacks"]),
    ],
)
def test_the_cpu_is_one_that_has_nothing_better_to_choose(monkeypatch, options, advised):
    assert advice(monkeypatch, *options) == advised


@pytest.mark.parametrize(
    ("offered", "model", "taken"),
    [
        ("avx2 sse4.2 default", "haswell", "avx2"),
        ("avx2 avx512f default", "nehalem", "default"),
        ("sse4.2 ssse3 default", "nehalem", "sse4.2"),
        ("arch=nehalem default", "haswell", "default"),
        ("arch=haswell avx2 default", "haswell", "arch=haswell"),
        ("arch=x86-64-v2 default", "haswell", "arch=x86-64-v2"),
    ],
)
def test_a_cpu_gets_the_best_version_that_it_can_run(offered, model, taken):
    assert versions.chosen(offered.split(), X86, X86.get_cpu(model).features, model) == taken
