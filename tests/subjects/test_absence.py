"""What `crossrig check` says of the things that it did not test."""

import shutil

import numpy as np
import pytest

import crossrig
from crossrig.cases.suite import Job, all_suites
from crossrig.check.absence import is_misspelling, near_miss
from tests.checking import check_parts
from tests.models.support import onnx_model, write_layout
from tests.subjects.support import EXAMPLES, C, check, compile_with_gcc

ANSWER = f"--subject={C / 'answer.c'}"
LOADER = f"--subject={EXAMPLES / 'loader/fixed.c'}"


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("Add", "add"),
        ("my_add", "add"),
        ("add_f32", "add"),
        ("floorDivide", "floor_divide"),
        ("substract", "subtract"),
        ("mul", "multiply"),
        ("wehre", "where"),
        ("load_params", "load_params_tvm"),
        ("load_param_tvm", "load_params_tvm"),
        ("load_params_safetensor", "load_params_safetensors"),
        ("load_params_h5", None),
        ("load_params_pt_path", None),
        ("save_params_GGUF_path", "save_params_gguf_path"),
        ("init", None),
        ("load_config", None),
        ("conv2d", None),
        ("", None),
    ],
)
def test_near_misses(name, meant):
    assert (
        near_miss(name, {each for suite in all_suites().values() for each in suite.exports})
        == meant
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ('-DNAME=\\"substract\\"', ["exports nothing that the suites", "mean 'subtract'?"]),
        ('-DNAME=\\"add\\" -DSTATUS=CROSSRIG_UNSUPPORTED', ["supports no case"]),
        ('-DNAME=\\"load_params_tvm\\" -DSTATUS=CROSSRIG_UNSUPPORTED', ["supports no case"]),
    ],
)
def test_a_subject_with_nothing_to_test_never_passes(cli, tmp_path, flags, words):
    done, report = check(cli, tmp_path, ANSWER, f"--cflags={flags}", "--allow-missing")
    assert (done.returncode, report["verdict"]) == (3, "incomplete"), done.stdout
    assert report["devices"][0]["suites"]["platform"]["passed"] > 0
    assert all(word in done.stdout for word in words), done.stdout


@pytest.mark.slow
def test_a_model_that_passes_does_not_stand_in_for_the_subject(cli, tmp_path):
    x = np.float32([1, 2])
    model = onnx_model("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    arguments = ANSWER, f"--model={write_layout(tmp_path / 'net', model, [([x], [-x])])}"
    done, report = check(cli, tmp_path, *arguments)
    assert (done.returncode, report["devices"][0]["suites"]["models"]["passed"]) == (3, 1)
    assert "exports nothing that the suites" in done.stdout
    done, report = check(cli, tmp_path, *arguments, "--suite=models")
    assert done.returncode == 3
    assert "the subject was never called: models ran on crossrig's reference" in done.stdout
    assert [file["read_by"] for file in report["files"]] == ["reference runtime"]
    done, report = check(cli, tmp_path, ANSWER, "--suite=platform")
    assert (done.returncode, report["warnings"]) == (0, ["no suite of this run tests the subject"])


@pytest.mark.slow
def test_a_pass_lists_what_was_and_was_not_tested(cli, tmp_path):
    flags = "-c", '-DNAME="Multiply"'
    unknown = compile_with_gcc("x86_64", C / "answer.c", tmp_path / "m.o", *flags)
    idle = '--cflags=-DNAME=\\"save_params_tvm\\" -DSTATUS=CROSSRIG_UNSUPPORTED'
    arguments = LOADER, ANSWER, f"--subject={unknown}", idle, "--suite=params", "--sanitize"
    done, report = check(cli, tmp_path, *arguments)
    assert done.returncode == 3, done.stdout
    assert "save_params_tvm supported no case. --allow-unsupported accepts" in done.stdout
    gaps = " ".join(gap["message"] for gap in report["incomplete"])
    assert "--sanitize checks nothing in m.o" in gaps

    done, report = check(cli, tmp_path, *arguments, "--allow-unsupported")
    assert done.returncode == 0, done.stdout
    assert list(report["tested"]) == ["load_params_tvm"]
    for words in [
        "tested: load_params_tvm",
        "untested: Multiply, save_params_tvm",
        "Did you mean 'multiply'?",
        "save_params_tvm supported no case",
        "--sanitize checks nothing in m.o",
    ]:
        assert words in done.stdout

    done, report = check(cli, tmp_path, *arguments, "--require=save_params_tvm", "--require=add")
    assert done.returncode == 1
    assert [finding["cause"] for finding in report["findings"]] == ["missing-export"]
    assert "'save_params_tvm' is required, but it supported no case" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("has_loader", [True, False])
def test_a_format_that_is_never_judged_does_not_ride_on_a_kernel(cli, tmp_path, has_loader):
    (tmp_path / "mine.c").write_text(
        "#include <crossrig.h>\n"
        "static crossrig_status no(crossrig_call *call, const crossrig_tensor *in, int32_t n) {\n"
        "  return CROSSRIG_UNSUPPORTED;\n"
        "}\n"
        'CROSSRIG_EXPORT("save_params_mine", no)\n'
        + 'CROSSRIG_EXPORT("load_params_mine", no)\n'
        * has_loader
    )
    kernels = f"--subject={EXAMPLES / 'kernels/fixed.c'}", "--dialect=dtypes=float32"
    done, _ = check(cli, tmp_path, "--subject=mine.c", *kernels)
    assert done.returncode == 3, done.stdout
    assert "save_params_mine supported no case" in done.stdout
    assert ("needs both" in done.stdout) != has_loader, done.stdout


@pytest.mark.slow
def test_a_dtype_that_is_declined_on_one_cpu_is_a_gap(cli, tmp_path):
    source = (EXAMPLES / "kernels/fixed.c").read_text()
    opts_out = "if (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ && op == f32) op = NULL;\n  int rank ="
    (tmp_path / "mine.c").write_text(source.replace("int rank =", opts_out))
    arguments = "--subject=mine.c", "--suite=broadcast"
    done, report = check(cli, tmp_path, *arguments, devices=("x86_64", "powerpc"))
    assert done.returncode == 3, done.stdout
    assert [gap["message"] for gap in report["incomplete"]] == [
        "on powerpc the subject declines every case of maximum (float32), subtract (float32), "
        "which it takes elsewhere. --allow-unsupported accepts that."
    ]


@pytest.mark.slow
def test_an_export_that_one_cpu_lacks_is_a_gap_unless_it_is_allowed(cli, tmp_path):
    source = (EXAMPLES / "format/glue.c").read_text()
    saver = 'CROSSRIG_EXPORT("save_params_mine", save)'
    (tmp_path / "mine.c").write_text(source.replace(saver, f"#ifdef __x86_64__\n{saver}\n#endif"))
    library = EXAMPLES / "format"
    arguments = "--subject=mine.c", f"--subject={library}/weights.c", f"--cflags=-I{library}"
    for flags, status, kind in ((), 3, "incomplete"), (["--allow-unsupported"], 0, "skipped"):
        done, report = check(
            cli, tmp_path, *arguments, "--suite=params", *flags, devices=("x86_64", "powerpc")
        )
        assert done.returncode == status, done.stdout
        assert "on powerpc the subject lacks save_params_mine" in report[kind][0]["message"]
        assert (
            report["devices"][1]["suites"]["params"]["passed"] > 50
        )  # It loads the other's files.


@pytest.mark.slow
def test_a_finished_artifact_is_tested_without_a_compiler(cli, tmp_path):
    shutil.copy(crossrig.build(EXAMPLES / "loader/fixed.c", target="x86_64"), tmp_path / "mine")
    arguments = "--subject=mine", "--suite=params", "--suite=platform", "--toolchain=absent-cc"
    done, report = check(cli, tmp_path, *arguments)
    assert report["devices"][0]["suites"]["params"]["passed"] > 300
    assert "its traits were not measured" in done.stdout
    assert "the suite platform judged no case" in done.stdout


@pytest.mark.slow
def test_a_requirement_or_a_file_is_never_passed_over(cli, tmp_path):
    done, _ = check(cli, tmp_path, "--suite=platform", "--require=absent")
    assert done.returncode == 3
    assert "--require was not checked" in done.stdout
    done, _ = check(cli, tmp_path, "--suite=platform", "--params=absent.params")
    assert done.returncode == 2
    assert "absent.params" in done.stderr


def test_a_format_that_is_not_known_is_no_misspelling_of_another():
    known = {"load_params_tvm", "load_params_gguf", "load_params_safetensors"}
    assert near_miss("load_params_npy", known) is None


def test_only_a_sure_misspelling_makes_a_run_incomplete():
    known = {each for suite in all_suites().values() for each in suite.exports}
    sure = "Add", "floorDivide", "substract", "wehre", "load_params_safetensor"
    own = "cosh", "log10", "arctanh", "add_bias", "max_pool", "logical_nand2", "add_f32"
    found = [x for x in (*sure, *own) if is_misspelling(x, near_miss(x, known) or "")]
    assert found == list(sure)


def test_a_misspelt_export_does_not_ride_on_the_others(lab):
    sources = str(EXAMPLES / "loader/fixed.c"), str(C / "answer.c")
    job = Job(subjects=sources, cflags=('-DNAME="Save_Params_TVM"',))
    results = check_parts(lab, "x86_64", job, "params", ["tvm"])
    assert (results.verdict, results.total("failed")) == ("incomplete", 0)
    assert "a misspelling of 'save_params_tvm'" in results.gaps[0].message
