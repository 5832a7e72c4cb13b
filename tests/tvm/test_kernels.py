import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import crossrig
from crossrig import Out
from tests.support import ALL_TARGETS, sampled

pytestmark = pytest.mark.slow

A = np.arange(6, dtype=np.float32).reshape(3, 2)
B = np.array([[10, 0.5]], np.float32)


@pytest.fixture(scope="module")
def tvm():
    """Imported late, so that collecting the other tests does not wait for it."""
    import tvm

    return tvm


@pytest.fixture(scope="module")
def modules(tvm):
    from tests.tvm import modules

    return modules


def compile_object(tvm, module, path, **options):
    target = tvm.target.Target({"kind": "llvm", "vector-width": 128, **options})
    tvm.compile(module, target=target).mod.write_to_file(str(path))
    return path


def check_add(lib, name="add", op=np.add):
    for rows in (3, 1, 0):
        answer = lib.call(name, A[:rows], B, Out((rows, 2), "float32"))
        np.testing.assert_array_equal(answer, op(A[:rows], B), strict=True)


def check_classifier(lib, tvm):
    random = np.random.default_rng(0)
    x, weight, bias = (random.normal(size=s).astype(np.float32) for s in ((5, 8), (4, 8), (4,)))
    blob = bytes(tvm.runtime.save_param_dict({"weight": weight, "bias": bias}))
    loaded = lib.device.load(crossrig.build(target=lib.device.target)).call("load_params_tvm", blob)
    answer = lib.call("classify", x, loaded["weight"], loaded["bias"], Out((5, 4), "float32"))
    exps = np.exp(np.maximum(x.astype(np.float64) @ weight.T + bias, 0))
    np.testing.assert_allclose(answer, exps / exps.sum(axis=1, keepdims=True), rtol=1e-5)


def check_scalars_and_parallel_loop(lib):
    a = np.arange(67, dtype=np.float32)
    for negate in (False, True):
        answer = lib.call("scale", a, 0.5, 2**40, -7, negate, Out(67, "float64"))
        expected = a.astype(np.float64) * 0.5 + (2**40 - 7)
        np.testing.assert_array_equal(answer, -expected if negate else expected)


@pytest.mark.parametrize("target", sampled(ALL_TARGETS, 1, always=["x86_64", "powerpc64"]))
def test_kernels_give_numpys_answers(lab, tvm, modules, target):
    with lab.lease(target) as device:
        lib = device.load(crossrig.build(tvm=modules.everything(), target=target))
        assert lib.exports == ("add", "classify", "halve", "scale", "total")
        check_add(lib)
        check_classifier(lib, tvm)
        check_scalars_and_parallel_loop(lib)
        halves = np.linspace(-4, 4, 9, dtype=np.float16)
        right = (lib.call("halve", halves, Out(9, "float16")) == halves / 2).all()
        # TVM's own conversions take a float16 in another register than its kernels pass it in.
        assert right == (target not in ("s390x", "riscv64")), "see the limits in docs/guides/tvm.md"
        assert lib.call("total", np.array([2**40, -1])) == 2**40 - 1
        with pytest.raises(crossrig.CallError, match=r"(?s)ValueError: .*T_add.shape\[0\]"):
            lib.call("add", A, B, Out((4, 2), "float32"))


@pytest.mark.parametrize("toolchain", ["clang", "zig"])
def test_the_powerpc64_abi_follows_the_toolchain(lab, modules, toolchain):
    with lab.lease("powerpc64") as device:
        artifact = crossrig.build(tvm=modules.everything(), target="powerpc64", toolchain=toolchain)
        check_scalars_and_parallel_loop(device.load(artifact))


def test_tvms_own_messages_come_back_and_the_runner_lives(lab, modules):
    out = Out((3, 2), "float32")
    with lab.lease("x86_64") as device:
        lib = device.load(crossrig.build(tvm=modules.everything(), target="x86_64")).pinned()
        for call, message in [
            (("add", A, B), "TypeError: Expected 3 arguments"),
            (("add", A.astype(np.float64), B, out), "Mismatched A.dtype"),
            (("add", A, 1.0, out), "Mismatched B.ndim"),
            (("add", b"text", B, out), "argument #0 is bytes or text"),
            (("scale", A, 1.0, 1.5, 0, True, out), "Mismatched type on argument #2"),
            (("scale", A, A, 1, 0, True, out), "Mismatched type on argument #1"),
        ]:
            with pytest.raises(crossrig.CallError, match=message):
                lib.call(*call)
        check_add(lib)


@pytest.mark.parametrize("target", ["x86_64", "powerpc64"])
def test_modules_with_the_same_names_share_an_artifact(lab, tvm, modules, target, tmp_path):
    def module(op):
        return modules.module(f=modules.broadcast(op))

    triple = f"{target}-linux-gnu"
    system_lib = module(tvm.topi.multiply).with_attr("system_lib_prefix", "mine_")
    compiled = tvm.compile(module(tvm.topi.maximum), target={"kind": "llvm", "mtriple": triple})
    compiled.export_library(str(tmp_path / "exported.tar"))
    compile_object(tvm, module(tvm.topi.minimum), tmp_path / "member.o", mtriple=triple)
    subprocess.run(["ar", "rcS", "libk.a", "member.o"], cwd=tmp_path, check=True)
    given = {
        "ir": (module(tvm.topi.add), np.add),
        'odd "name"\n': (module(tvm.topi.subtract), np.subtract),
        "object": (compile_object(tvm, system_lib, tmp_path / "k.o", mtriple=triple), np.multiply),
        "compiled": (compiled, np.maximum),
        "tar": (tmp_path / "exported.tar", np.maximum),
        "archive": (tmp_path / "libk.a", np.minimum),
    }
    artifact = crossrig.build(tvm={key: each for key, (each, _) in given.items()}, target=target)
    with lab.lease(target) as device:
        lib = device.load(artifact)
        for key, (_, op) in given.items():
            check_add(lib, f"{key}.f", op)


def test_objects_are_picked_by_target_and_need_no_tvm(lab, tvm, modules, tmp_path):
    module = modules.module(add=modules.broadcast(tvm.topi.add))
    objects = [
        str(compile_object(tvm, module, tmp_path / f"{name}.o", mtriple=f"{name}-linux-gnu"))
        for name in ("aarch64", "powerpc")
    ]
    script = (
        "import sys; sys.modules['tvm'] = None; import crossrig; "
        f"print(crossrig.build(tvm={objects}, target='powerpc').path)"
    )
    built = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    with lab.lease("powerpc") as device:
        check_add(device.load(built.stdout.decode().strip()))
    with pytest.raises(crossrig.BuildError, match=r"for x86_64: .*aarch64.o is built for aarch64"):
        crossrig.build(tvm=objects, target="x86_64")


def test_what_cannot_be_linked_is_refused_by_name(tvm, modules, tmp_path):
    add = modules.module(add=modules.broadcast(tvm.topi.add))
    builder, x = tvm.relax.BlockBuilder(), tvm.relax.Var("x", tvm.relax.TensorType((2,), "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(x)
    (tmp_path / "text.o").write_text("not an object")
    musl = compile_object(tvm, add, tmp_path / "v2.o", mtriple="powerpc64-unknown-linux-musl")
    soft = compile_object(
        tvm,
        add,
        tmp_path / "soft.o",
        mtriple="armv7a-unknown-linux-gnueabi",
        **{"mfloat-abi": "soft"},
    )
    for given, target, message in [
        ([add, add], "x86_64", "two TVM modules have a function 'add'"),
        (builder.get(), "x86_64", "main is written in Relax"),
        (modules.module(f=modules.packed), "x86_64", "only TVM's runtime has"),
        (tmp_path / "text.o", "x86_64", "text.o is not an ELF object"),
        (tmp_path / "absent.o", "x86_64", "cannot read"),
        (Path(sys.executable), "x86_64", "it is linked already"),
        (musl, "powerpc64", "powerpc64-unknown-linux-gnu"),
        (soft, "armv7", "hard-float ABI"),
        ([], "x86_64", "empty list"),
        ({}, "x86_64", "at least one name"),
        (42, "x86_64", "not 42"),
    ]:
        with pytest.raises(crossrig.BuildError, match=message):
            crossrig.build(tvm=given, target=target)


def test_the_page_on_moving_from_tvm_rpc_runs(tmp_path):
    """Both halves of each comparison run: TVM's against its own server, on loopback."""
    page = (Path(__file__).parents[2] / "docs/guides/tvm.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert sum("assert" in block for block in blocks) >= 4
    (tmp_path / "page.py").write_text("\n".join(blocks))
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
