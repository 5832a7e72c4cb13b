"""A format of one's own, from the command line: the README's example, plugins and `--params`."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from crossrig import save_param_dict
from crossrig.cases.dialect import Dialect
from crossrig.cases.suite import Job
from crossrig.check.dialect_settings import apply_flags
from crossrig.core.errors import InputError
from tests.checking import check_parts

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/format"
SOURCES = str(EXAMPLE / "glue.c"), str(EXAMPLE / "weights.c")
PLUGIN = """
import crossrig, numpy as np

def load(data):
    return {"w": np.frombuffer(data, "<f4", int.from_bytes(data[:4], "little"), 4)}

def save(arrays):
    (array,) = arrays.values()
    return array.size.to_bytes(4, "little") + array.astype("<f4").tobytes()

@crossrig.hookimpl
def crossrig_params_formats():
    functions = {"recognises": lambda head: False, "load": load, "save": save}
    return [crossrig.ParamsFormat.of("mine", suffix=".m", **functions)]
"""


def exchange(lab, devices, *parts, subjects=SOURCES, **job):
    job = Job(subjects=tuple(map(str, subjects)), **job)
    return check_parts(lab, devices, job, "params", parts or ["exchange"])


def edited(folder, old, new, name="glue.c"):
    shutil.copytree(EXAMPLE, folder / "format")
    text = (EXAMPLE / name).read_text()
    assert old in text
    (folder / "format" / name).write_text(text.replace(old, new))
    return folder / "format/glue.c", folder / "format/weights.c"


def test_the_readme_shows_the_example_whole():
    first = re.search(r"```c\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert first == (EXAMPLE / "glue.c").read_text()
    assert len(list(filter(None, first.splitlines()))) <= 20


@pytest.mark.slow
def test_a_file_in_host_order_fails_then_replays_and_passes_once_fixed(cli, tmp_path):
    subjects = edited(tmp_path, "#ifdef HOST_ORDER", "#if 1", "weights.c")
    report, findings = tmp_path / "report.json", tmp_path / "findings"
    args = ["check", "--subject", *subjects, "--suite=params", "--findings", findings]
    done = cli(*args, "--device=x86_64", "--device=powerpc", "--json", report)
    (finding,) = json.loads(report.read_text())["findings"]
    assert (done.returncode, finding["cause"]) == (1, "saves-own-order")
    assert (list(finding["devices"]), finding["saved_on"]) == (["powerpc"], ["powerpc", "x86_64"])
    assert 'file_byte_order = "native"' in finding["dialect"]
    assert re.search(r"x86_64 +ok +FAILS\n +powerpc +FAILS +ok", done.stdout)
    assert "at offset 4, among the values" in " ".join(done.stdout.split())
    assert cli("replay", finding["replay"]).returncode == 1
    # One CPU alone would pass, so a second run needs the other too.
    assert (
        cli(
            "check", "--subject", *subjects, "--findings", findings / "again", "--rerun", report
        ).returncode
        == 1
    )
    shutil.copy(EXAMPLE / "weights.c", subjects[1])
    assert cli("replay", finding["replay"]).returncode == 0


def test_native_files_stay_among_cpus_of_one_order(lab):
    dialect = Dialect().with_setting("file_byte_order", "native")
    results = exchange(lab, ["x86_64", "powerpc"], cflags=("-DHOST_ORDER",), dialect=dialect)
    assert results.verdict == "pass"
    assert not any("from-x86_64" in r.case for name, _, r in results.records() if name == "powerpc")


@pytest.mark.slow
@pytest.mark.parametrize("left_out", ["save", "load"])
def test_a_plugin_is_the_other_side_of_a_lone_export(cli, tmp_path, left_out):
    line = f'CROSSRIG_EXPORT("{left_out}_params_mine", {left_out})'
    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    args = ["check", "--subject", *edited(tmp_path, line, ""), "--suite=params", "--plugin", plugin]
    args += ["--cflags=-DHOST_ORDER", "--device=x86_64", "--device=powerpc"]
    done = cli(*args, "--json", tmp_path / "report.json", "--findings", tmp_path / "findings")
    (finding,) = json.loads((tmp_path / "report.json").read_text())["findings"]
    cause = {"save": "not-swapped", "load": "saves-own-order"}[left_out]
    assert (done.returncode, finding["cause"], finding["spared"]) == (1, cause, ["x86_64"])
    assert finding["saved_on"] == ["the host" if left_out == "save" else "powerpc"]
    assert cli("replay", finding["replay"]).returncode == 1


def test_a_lone_loader_of_an_unknown_format_is_not_tested(lab, tmp_path):
    subjects = edited(tmp_path, 'CROSSRIG_EXPORT("save_params_mine", save)', "")
    results = exchange(lab, "x86_64", subjects=subjects)
    assert results.verdict == "incomplete"
    assert any("needs both save_params_NAME and" in warning for warning in results.warnings)


def test_unaligned_reads_in_a_format_of_ones_own_are_trapped(lab, tmp_path):
    old = "  uint32_t value = 0;\n"
    subjects = edited(tmp_path, old, "  uint32_t value = *(const uint32_t *)from;\n", "weights.c")
    (finding,) = exchange(lab, "armv7", "alignment", subjects=subjects).findings
    assert finding.cause.startswith("undefined-unaligned-access")


def test_the_users_weights_go_through_the_pair(lab, tmp_path):
    path = tmp_path / "model.safetensors"
    tensors = {"w": np.linspace(1, 2, 12, dtype="f4").reshape(3, 4), "steps": np.arange(3)}
    path.write_bytes(save_param_dict(tensors, "safetensors"))
    job = {"params": (str(path),)}
    results = exchange(lab, ["x86_64", "powerpc"], "file-0-0", **job)
    assert (results.verdict, results.total("passed")) == ("incomplete", 4)
    assert "does not take 1 of 2 tensors (int64), such as 'steps'" in results.gaps[0].message
    results = exchange(lab, ["x86_64", "powerpc"], "file-0-0", cflags=("-DHOST_ORDER",), **job)
    assert [(f.cause, f.spared) for f in results.findings] == [("saves-own-order", ["x86_64"])]


def test_a_loader_that_widens_is_offered_its_line_and_then_judged_by_it(lab, tmp_path):
    subjects = [Path(__file__).with_name("widening.c")]
    (path := tmp_path / "w.npy").write_bytes(
        save_param_dict({"w": np.arange(-3, 4, dtype="i1")}, "npy")
    )
    job = {"subjects": subjects, "params": (str(path),)}
    (finding,) = exchange(lab, "x86_64", "exchange", "file-0-0", **job).findings
    assert finding.dialect[1:] == ['loads_as.int8 = "int32"']
    job["dialect"] = apply_flags(Dialect(), finding.dialect[1:])
    assert job["dialect"] == apply_flags(Dialect(), ['loads_as={ int8 = "int32" }'])
    assert exchange(lab, "x86_64", "exchange", "file-0-0", **job).verdict == "pass"
    findings = exchange(lab, "aarch64", "exchange", "file-0-0", **job).findings
    assert findings
    assert not any(finding.dialect for finding in findings)


@pytest.mark.parametrize("stored", ["float64", "int32", "uint32"])
def test_a_loader_may_not_narrow(stored):
    with pytest.raises(InputError, match=f"float32 cannot hold every {stored}"):
        apply_flags(Dialect(), [f"loads_as.{stored}=float32"])
