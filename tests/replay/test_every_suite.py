"""In every suite, each saved replay fails on unchanged code, and passes once the code is fixed.

A scene writes its files into a folder, with or without the fault, and gives its command line.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import crossrig
from crossrig.cases.suite import all_suites
from tests.runtimes import support as runtimes
from tests.support import sampled

EXAMPLES = Path(__file__).parents[2] / "examples"
BOTH_ORDERS = "--device=x86_64", "--device=powerpc"

FUNCTIONS = """
#include <math.h>
#include <stdint.h>
#include <string.h>
float three_ulp_off(float x) {
  for (int i = 0; i < 3 * FAULT; i++) x = nextafterf(x, 4);
  return x;
}
/* The device that is taken to be right is the wrong one. */
int32_t wrong_on_x86(int32_t x) {
#ifdef __x86_64__
  if (FAULT) return x ^ 1;
#endif
  return x;
}
/* Its reference is the wrong one. */
int32_t twice(int16_t x) { return 2 * x; }
int32_t twice_plain(int16_t x) { return x + x + FAULT; }
/* Only an earlier call makes it wrong. */
int32_t tires(int32_t x) {
  static int calls;
  return x ^ (FAULT && ++calls > 30);
}
"""
RUNTIME = """
#include <crossrig.h>
static crossrig_status run(crossrig_call *call, const crossrig_tensor *in, int32_t count) {
  *(int32_t *)crossrig_output(call, "y", in[1].dtype, 0, 0) = *(int32_t *)in[1].data + OFF;
  return CROSSRIG_OK;
}
CROSSRIG_EXPORT("run_model_raw", run)
"""
KERNEL = """
import tvm
from tvm import te
x = te.placeholder((4,), name="x")
y = te.compute((4,), lambda at: tvm.tirx.call_pure_extern("float32", "f", x[at]))
module = tvm.IRModule({"k": te.create_prim_func([x, y]).with_attr("global_symbol", "k")})
"""
FUNCTION_TABLES = [
    '{ call = "three_ulp_off(x)", reference = "numpy:positive", tolerance = { ulps = 2 }, '
    "values = { x = [1.6, 1.9] } }",
    "wrong_on_x86(x)",
    '{ call = "twice(x)", reference = "twice_plain" }',
]


def example(folder, name, faulty):
    shutil.copyfile(EXAMPLES / name / ("buggy.c" if faulty else "fixed.c"), folder / "subject.c")
    return "check", "--subject=subject.c", "--device=powerpc"


def broadcast(folder, faulty):
    dtypes = '--dialect=dtypes=["int8"]'
    return *example(folder, "kernels", faulty), "--suite=broadcast", dtypes


def params(folder, faulty):
    weights = {"w": np.arange(300, dtype=np.int16)}
    (folder / "w.params").write_bytes(crossrig.save_param_dict(weights))
    return *example(folder, "loader", faulty), "--params=w.params", "--case=*w.params:*"


def params_made_by_the_suite(folder, faulty):
    return *example(folder, "loader", faulty), "--suite=params", '--dialect=dtypes=["int16"]'


def functions(folder, faulty, tables=FUNCTION_TABLES):
    (folder / "f.c").write_text(f"#define FAULT {faulty:d}\n{FUNCTIONS}")
    flags = [f"--function={table}" for table in tables]
    return "check", "--subject=f.c", "--suite=functions", *flags, *BOTH_ORDERS


def functions_with_a_memory(folder, faulty):
    return functions(folder, faulty, ['{ call = "tires(x)", reference = "numpy:positive" }'])


def runtime(folder, faulty, right, wrong):
    for source in runtimes.EXAMPLE.iterdir():
        (folder / source.name).write_text(source.read_text().replace(right, [right, wrong][faulty]))
    sources = [Path(source).name for source in runtimes.SOURCES]
    return "check", "--device=x86_64", "--subject", *sources


def models(folder, faulty):
    runtimes.cnn(folder / "cnn.onnx")
    edit = "place % h.kernel * h.dilation", "place % h.kernel * (weight ? 1 : h.dilation)"
    return *runtime(folder, faulty, *edit), "--suite=models", "--model=cnn.onnx"


def models_with_a_wrong_judge(folder, faulty):
    wrong = f"#define OFF ({faulty:d} && sizeof(long) == 8)\n"
    (folder / "rt.c").write_text(wrong + RUNTIME)
    (folder / "m.raw").write_text("a model")
    (folder / "m.data.json").write_text('{"inputs": {"x": {"dtype": "int32", "shape": []}}}')
    flags = "--suite=models", "--model=m.raw", "--against=x86_64"
    return "check", "--subject=rt.c", *flags, *BOTH_ORDERS


def tvm_with_a_wrong_judge(folder, faulty):
    (folder / "k.py").write_text(KERNEL)
    (folder / "f.c").write_text(
        f"float f(float x) {{ return x + ({faulty:d} && sizeof(long) == 8); }}"
    )
    return "check", "--tvm=k.py:module", "--subject=f.c", "--suite=tvm", *BOTH_ORDERS


def conformance(folder, faulty):
    edit = 'beta = get_real(c, "beta", 1);', "beta = 1;"
    return *runtime(folder, faulty, *edit), "--suite=conformance", "--case=*gemm*"


def redefining(folder, faulty, macro):
    """A fault in crossrig's own C, which a header that is included everywhere plants."""
    (folder / "fault.h").write_text(f"#define {macro}\n" if faulty else "")
    return "check", "--device=x86_64", f"--cflags=-include {folder / 'fault.h'}"


def models_on_the_reference_runtime(folder, faulty):
    text = "g (float[3] x) => (float[3] y) { n = Neg(x) y = Tanh(n) }"
    runtimes.saved(folder / "m.onnx", text)
    return *redefining(folder, faulty, "tanhf sinhf"), "--suite=models", "--model=m.onnx"


def backends(folder, faulty):
    return *redefining(folder, faulty, "tanhf sinhf"), "--suite=backends"


def system_lib(folder, faulty):
    return *redefining(folder, faulty, "strcmp strcasecmp"), "--suite=system-lib"


def platform(folder, faulty):
    return *redefining(folder, faulty, "sysconf labs"), "--suite=platform"


def of_a_project(folder, faulty):
    (folder / "right.c").write_text("int main(void) { return 0; }\n")
    (folder / "word.c").write_text(
        "#include <stdlib.h>\nint main(void) {\n"
        f'  return !getenv("KEY") || ({faulty:d} && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__);\n}}\n'
    )
    return "test", "--program=*.c", "--env=KEY=hunter2", *BOTH_ORDERS


SCENES = {
    broadcast: ("broadcast", 2),
    params: ("params", 1),
    params_made_by_the_suite: ("params", 1),
    functions: ("functions", 3),
    functions_with_a_memory: ("functions", 1),
    models: ("models", 1),
    models_on_the_reference_runtime: ("models", 1),
    models_with_a_wrong_judge: ("models", 1),
    tvm_with_a_wrong_judge: ("tvm", 1),
    conformance: ("conformance", 1),
    backends: ("backends", 1),
    system_lib: ("system-lib", 1),
    platform: ("platform", 1),
    of_a_project: ("tests", 1),
}
"""Each one's suite, and the least number of findings."""


def test_every_suite_has_a_scene():
    assert {suite for suite, _ in SCENES.values()} == set(all_suites())


@pytest.mark.slow
@pytest.mark.parametrize("scene", sampled(SCENES, 0, [functions, params, models, of_a_project]))
def test_each_replay_fails_until_the_code_is_fixed(cli, tmp_path, scene):
    project, found = tmp_path / "project", tmp_path / "found"
    project.mkdir()
    done = cli(*scene(project, True), f"--findings={found}", cwd=project)
    assert done.returncode == 1, done.stdout + done.stderr
    replays = list(found.glob("[0-9]*"))
    count = len(replays)
    assert count == done.stdout.count("\nFAILED ") + done.stdout.startswith("FAILED ")
    assert count >= SCENES[scene][1]
    assert not any(b"hunter2" in path.read_bytes() for path in found.rglob("*.json"))

    unchanged = cli("replay", found, cwd=project, env={"KEY": "hunter2"})
    assert f"\n0 passed, {count} failed, 0 not run" in unchanged.stdout, unchanged.stderr
    scene(project, False)
    fixed = cli("replay", found, cwd=project, env={"KEY": "hunter2"})
    assert f"\n{count} passed, 0 failed, 0 not run" in fixed.stdout, fixed.stdout + fixed.stderr
    assert not (project / "crossrig-findings").exists()
