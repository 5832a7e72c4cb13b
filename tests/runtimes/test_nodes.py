"""From a model that comes out wrong to the nodes that are to blame."""

import json

import numpy as np
import onnx
import pytest

import crossrig
from crossrig.diagnosis.playing import play
from crossrig.diagnosis.replay import load_replay
from crossrig.suites.models import search
from tests.runtimes.support import SOURCES, check_models, cnn, ops_of, planted, saved
from tests.runtimes.test_faults import FAULTS
from tests.subjects.support import check

pytestmark = pytest.mark.slow


def with_faults(folder, *names):
    return planted(folder, *((FAULTS[name]["at"], FAULTS[name]["instead"]) for name in names))


def chain(path, op, length):
    """Each node takes the last one's result, and an input of its own."""
    nodes = "\n".join(f"[n{i}] t{i + 1} = {op}(t{i}, x)" for i in range(length))
    return saved(path, f"g (float[64] t0, float[64] x) => (float[64] t{length}) {{ {nodes} }}")


def test_two_faulty_ops_give_two_findings_that_replay_and_can_be_known(cli, tmp_path):
    def run(sources, *flags):
        return check(
            cli, tmp_path, "--suite=models", "--model=cnn.onnx", *flags, "--subject", *sources
        )

    cnn(tmp_path / "cnn.onnx")
    both = with_faults(tmp_path, "conv-ignores-dilation", "average-is-off-by-one")
    reports = "--html=r.html", "--junit=r.xml", "--markdown=r.md"
    done, report = run(both, *reports, "--known=known.toml", "--update-known")
    known = (tmp_path / "known.toml").read_text()
    assert done.returncode == 0, done.stdout
    assert "run_model_onnx:Conv" in known
    assert "run_model_onnx:GlobalAveragePool" in known

    done, report = run(both, *reports)
    assert done.returncode == 1
    found = {each["node"]: each for each in report["findings"]}
    assert sorted(found) == ["mean", "wide"]
    assert "Conv(float32[1,4,6,6], float32[4,4,3,3], dilations=[2, 2]" in done.stdout
    assert [each["read_by"] for each in report["files"]] == ["subject"]
    assert {each["op"] for each in report["ops"]} == {"Conv", "GlobalAveragePool"}
    for name in ("r.html", "r.xml", "r.md"):
        assert "GlobalAveragePool" in (tmp_path / name).read_text()
    folder = tmp_path / found["wide"]["replay"]
    alone = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(alone)
    assert [node.name for node in alone.graph.node] == ["wide"]
    assert cli("replay", folder, cwd=tmp_path).returncode == 1
    assert cli("replay", folder, "--subject", *SOURCES).returncode == 0

    done, report = run(with_faults(tmp_path, "conv-ignores-dilation"), "--known=known.toml")
    stale = [each for each in report["known"] if each["stale"]]
    assert (done.returncode, report["failures"], len(stale)) == (1, [], 1), done.stdout
    assert "GlobalAveragePool" in json.dumps(stale)


def test_a_replay_is_a_model_to_check(lab, tmp_path):
    faulty = with_faults(tmp_path, "conv-ignores-dilation")
    (finding,) = check_models(lab, faulty, cnn(tmp_path / "cnn.onnx")).findings
    for name, content in finding.files.items():
        (tmp_path / "saved" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "saved" / name).write_bytes(content)
    assert check_models(lab, SOURCES, tmp_path / "saved").verdict == "pass"
    assert [each.node for each in check_models(lab, faulty, tmp_path / "saved").findings] == [
        "wide"
    ]


def test_weights_that_are_not_swapped_are_one_finding_and_hide_no_other(lab, tmp_path):
    faulty = with_faults(tmp_path, "raw-data-not-swapped", "conv-ignores-dilation")
    results = check_models(lab, faulty, cnn(tmp_path / "cnn.onnx"), devices="powerpc")
    found = {each.node: each.cause for each in results.findings}
    assert (len(results.findings), found["stem"], "wide" in found) == (2, "not-swapped", True)


def test_a_node_gets_the_usual_causes(lab, tmp_path):
    faulty = planted(tmp_path, ("if (op == SUB) return a - b;", "if (op == SUB) return b - a;"))
    (finding,) = check_models(lab, faulty, chain(tmp_path / "m.onnx", "Sub", 3)).findings
    assert (finding.node, finding.cause) == ("n0", "operands-exchanged")


def test_drift_blames_no_node_and_a_stated_tolerance_accepts_it(lab, tmp_path):
    coarse = planted(tmp_path, ("return a + b;", "return (a + b) * 1.00003f;"))
    model = chain(tmp_path / "deep.onnx", "Add", 40)
    (finding,) = check_models(lab, coarse, model).findings
    assert (finding.cause, finding.node) == ("drift", None)
    (tmp_path / "deep.data.json").write_text('{"rtol": 0.01, "atol": 0.01}')
    assert check_models(lab, coarse, model).verdict == "pass"


def test_nodes_that_are_wrong_only_together_are_named(lab, tmp_path):
    at = "tensor *y = OPS[op].compute(&c);"
    fused = 'if (is(&c, "Relu") && n->next && !strcmp(n->next->op, "Conv")) *(float *)y->data = 9;'
    faulty = planted(tmp_path, (at, at + fused))
    (finding,) = check_models(lab, faulty, cnn(tmp_path / "cnn.onnx")).findings
    assert finding.cause == "wrong-together"
    assert "from 'relu' (Relu) to 'wide' (Conv)" in finding.title


def test_a_search_that_is_cut_short_leaves_a_gap(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "MOST_RUNS", 6)
    faulty = with_faults(tmp_path, "conv-ignores-dilation")
    results = check_models(lab, faulty, cnn(tmp_path / "cnn.onnx"))
    assert ops_of(results.findings) >= {"Conv"}
    assert any("not searched to its end" in gap.message for gap in results.gaps)


def test_what_a_kept_model_carries_over_is_a_finding_that_replays(lab, tmp_path):
    at = "  return CROSSRIG_OK;\n}\n\nstatic crossrig_status guarded"
    faulty = planted(tmp_path, (at, f"*(float *)loaded->weights->data += 1;\n{at}"))
    text = "g (float[3] x) => (float[3] y) { y = Add(x, w) }"
    results = check_models(lab, faulty, saved(tmp_path / "m.onnx", text, w=np.float32([1, 2, 3])))
    (finding,) = results.findings
    assert (finding.cause, finding.functions) == ("kept-model", ["run_model_onnx"])
    (tmp_path / "replay.json").write_text(finding.replay)
    calls = load_replay(tmp_path / "replay.json").calls
    with lab.lease("x86_64") as device:
        for sources, status in ((faulty, "failed"), (SOURCES, "passed")):
            lib = device.load(crossrig.build(sources, target="x86_64"))
            assert play(lib, calls)[0] == status


def test_a_path_serves_for_the_search_and_the_replay(lab, tmp_path):
    by_path = """FILE *opened = fopen(file->data, "rb");
      static uint8_t bytes[1 << 16];
      size_t size = fread(bytes, 1, sizeof bytes, opened);
      fclose(opened);
      return (span){bytes, bytes + size};"""
    fault = FAULTS["conv-ignores-dilation"]
    sources = planted(
        tmp_path,
        (fault["at"], fault["instead"]),
        ("#include <crossrig.h>", "#include <crossrig.h>\n#include <stdio.h>"),
        ("return (span){file->data, (const uint8_t *)file->data + file->shape[0]};", by_path),
        ('"run_model_onnx"', '"run_model_onnx_path"'),
        ('"keep_model_onnx"', '"keep_model_onnx_path"'),
    )
    (finding,) = check_models(lab, sources, cnn(tmp_path / "cnn.onnx")).findings
    assert (finding.node, finding.functions) == ("wide", ["run_model_onnx_path:Conv"])
    assert len(onnx.load_from_string(finding.files["model.onnx"]).graph.node) == 1
    (tmp_path / "replay.json").write_text(finding.replay)
    with lab.lease("x86_64") as device:
        lib = device.load(crossrig.build(sources, target="x86_64"))
        assert play(lib, load_replay(tmp_path / "replay.json").calls)[0] == "failed"


def test_a_model_that_is_declined_is_incomplete_and_the_ops_are_named(lab, tmp_path):
    text = "g (float[3] x) => (float[3] y) { [a] s = Sin(x) [b] r = Relu(s) [c] y = Cos(r) }"
    results = check_models(lab, SOURCES, saved(tmp_path / "m.onnx", text), cnn(tmp_path / "c.onnx"))
    assert (results.verdict, results.total("unsupported")) == ("incomplete", 2)
    (gap,) = results.gaps
    assert "declines m.onnx, and these of its nodes alone: 'a' (Sin); 'c' (Cos)." in gap.message
    assert [file.was_read for file in results.files] == [False, True]
