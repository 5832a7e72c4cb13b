"""What is linked: symbols, vector instructions, weights, and exported libraries."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import crossrig
from crossrig.models.codegen import generate
from crossrig.models.suites.backends import lowering
from crossrig.toolchain.toolchains import find_toolchain
from crossrig_devices.targets import get_target
from tests.models.support import graph_of, loaded, prepared

pytestmark = pytest.mark.slow


def affine(scale):
    return graph_of(lambda g, x: x * g.param("w", value=[scale, -scale]) + 1, x=[("n", 2)])


def test_models_have_their_own_symbols_and_share_kernels():
    artifact = crossrig.build(models={"a.b": affine(1), "a_b": affine(2)}, target="powerpc64")
    with artifact.path.open("rb") as file:
        elf = ELFFile(file)
        names = [symbol.name for symbol in elf.get_section_by_name(".symtab").iter_symbols()]
        assert not list(elf.iter_sections("SHT_DYNAMIC"))
    assert len({name for name in names if name.startswith("crm_model_")}) == 2
    kernels = sorted(name for name in names if name.startswith("crm_kernel_"))
    assert kernels == ["crm_kernel_add_float32", "crm_kernel_mul_float32"]


@pytest.mark.parametrize(
    ("target", "add", "sub", "mul", "relu"),
    [
        ("x86_64", "addps", "subps", "mulps", r"cmp\w+ps"),
        (
            "aarch64",
            r"fadd\s+v\d+\.4s",
            r"fsub\s+v\d+\.4s",
            r"fmul\s+v\d+\.4s",
            r"cm[lg][et]\s+v\d+\.4s",
        ),
        ("armv7", r"vadd\.f32\s+q", r"vsub\.f32\s+q", r"vmul\.f32\s+q", r"vc[lg][et]\.s32\s+q"),
        ("powerpc64", "vaddfp", "vsubfp", "vmaddfp", "vcmpgefp"),
    ],
)
def test_simd_kernels_hold_vector_instructions(target, add, sub, mul, relu):
    artifact = crossrig.build(models=lowering.models(), target=target)
    objdump = f"{get_target(target).gnu_triple}-objdump"
    text = subprocess.check_output([objdump, "-d", "-j", ".text", artifact.path], text=True)
    functions = dict(re.findall(r"^\w+ <\.?(crm_\w+)>:\n(.*?)\n\n", text, re.MULTILINE | re.DOTALL))
    patterns = {"add": add, "sub": sub, "mul": mul, "relu": relu, "product": mul}
    for kernel, pattern in patterns.items():
        assert re.search(pattern, functions[f"crm_simd_{kernel}"]), kernel


def test_weights_are_stored_once_and_never_become_c(lab):
    table = np.random.default_rng(0).standard_normal((1000, 1000), np.float32)

    def lookup(size):
        return graph_of(
            lambda g, i: g.op("Gather", g.param("t", value=table), i), i=[(size,), "int64"]
        )

    models = {"one": lookup(1), "eight": lookup(8)}
    generated = generate(models, "big")
    assert len(generated.tables + generated.kernels) < 3000
    assert len(generated.weights) < table.nbytes + 64
    with loaded(lab, "powerpc64", models) as lib:
        session = prepared(lib, "one")
        np.testing.assert_array_equal(session.run(i=np.int64([-1]))["y"], table[-1:])
        blob = crossrig.save_param_dict({"t": -table})
        session.load_params(blob)
        assert session.save_params() == blob


def test_an_unknown_name_lists_hundreds_of_models(lab):
    names = [f"a_model_with_quite_a_long_name_{number}" for number in range(200)]
    with loaded(lab, "x86_64", dict.fromkeys(names, affine(1))) as lib:
        with pytest.raises(crossrig.CallError) as caught:
            lib.session("absent")
        assert re.findall("'(.*?)'", caught.value.reason) == ["absent", *names]


def export_both(folder, target):
    for side, scale in (("left", 2), ("right", 3)):
        models = {"net": affine(scale), f"only */ {side}": affine(0)}
        crossrig.build(models=models, target=target, export=folder / side / f"lib{side}.a")
    return [f"-I{folder}/left", f"-I{folder}/right", *map(str, sorted(folder.glob("*/*.a")))]


APP = str(Path(__file__).with_name("app.c"))
APP_SAYS = """\
left: 'net' 'only */ left' 7 7
right: 'net' 'only */ right' 13 16
there is no model 'only */ left'. The models are 'net', 'only */ right'
trained: 1
"""


def test_an_app_links_two_libraries_on_big_endian(lab, tmp_path):
    cc, app = find_toolchain(get_target("powerpc64")).cc, tmp_path / "app"
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-static", "-o", app]
    subprocess.run([*cc, APP, *export_both(tmp_path, "powerpc64"), "-lm", *flags], check=True)
    with lab.lease("powerpc64") as device:
        done = device.run(app)
    assert (done.returncode, done.stdout.decode()) == (0, APP_SAYS)


def test_an_app_leaks_nothing_and_may_be_a_shared_object(tmp_path):
    libraries, app = export_both(tmp_path, "x86_64"), tmp_path / "app"
    subprocess.run(["gcc", APP, *libraries, "-lm", "-fsanitize=address", "-o", app], check=True)
    assert subprocess.check_output([app], text=True) == APP_SAYS
    shared = ["-shared", "-fPIC", "-Wl,-z,text,-z,defs", "-o", tmp_path / "app.so"]
    subprocess.run(["gcc", APP, *libraries, "-lm", *shared], check=True)
    subprocess.run(["g++", "-fsyntax-only", "-xc++", tmp_path / "left/left.h"], check=True)


def test_a_header_never_reaches_another_library_of_its_name(tmp_path):
    libraries = export_both(tmp_path, "x86_64")
    other = tmp_path / "libleft.a"
    crossrig.build(models={"net": affine(9)}, target="x86_64", export=other)
    app = tmp_path / "app"
    subprocess.run(["gcc", APP, other, *libraries, "-lm", "-o", app], check=True)
    assert subprocess.check_output([app], text=True) == APP_SAYS


@pytest.mark.parametrize(
    ("models", "name", "message"),
    [(None, "libx.a", "needs models"), ({"m": affine(1)}, "x.so", "such as libvision.a")],
)
def test_bad_exports(tmp_path, models, name, message):
    with pytest.raises(crossrig.InputError, match=message):
        crossrig.build(models=models, target="x86_64", export=tmp_path / name)
    assert not list(tmp_path.iterdir())
