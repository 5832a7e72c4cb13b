"""`Device.call`. The functions here run on a device that has neither pytest nor crossrig."""

import ctypes
import dataclasses
import json
import platform
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import crossrig
from crossrig.core.python_files import load_module
from crossrig.subjects.python.on_device import crossrig_values as values
from crossrig.subjects.python.slicing import slice_for

SCALES = {}
SCALES["double"] = 2
PLAIN = [None, True, 2**70, -0.5, 1j, "né", b"\0", {(1, 2): {3}}, (), float("inf")]


@dataclasses.dataclass
class Pair:
    first: int


def scaled(x, by="double"):
    return {"y": x * SCALES[by], "sum": x.sum(), "raw": np.uint16(Pair(1).first).tobytes()}


def facts(*given):
    return platform.machine(), sys.byteorder, list(given)


def parsed(text):
    return json.loads(text)


def filled(x, size):
    ctypes.memset(x.ctypes.data, 1, size)
    return x


def gives_an_object():
    return Pair(1)


@pytest.mark.slow
def test_functions_run_on_the_devices_python(lab):
    with lab.lease("s390x") as device:
        result = device.call(scaled, np.float32([1, 2]), by="double")
        np.testing.assert_array_equal(result["y"], np.float32([2, 4]), strict=True)
        assert (repr(result["sum"]), result["raw"]) == ("np.float32(3.0)", b"\0\1")
        assert device.call(facts, *PLAIN) == ("s390x", "big", PLAIN)
        assert device.call(np.frombuffer, b"\0\1", "i2").tolist() == [1]
        with pytest.raises(crossrig.CallError, match=r"scaled on s390x: KeyError: 'x' .*SCALES"):
            device.call(scaled, np.ones(1), "x")
        with pytest.raises(crossrig.CallError, match=r"JSONDecodeError.*called from parsed \("):
            device.call(parsed, "{")
        with pytest.raises(crossrig.CallError, match="a Pair cannot travel"):
            device.call(gives_an_object)
        assert device.call(filled, np.zeros(3, "u1"), 3).tolist() == [1, 1, 1]
        with pytest.raises(crossrig.Crashed, match="wrote past the end of input"):
            device.call(filled, np.zeros(3, "u1"), 4)


def test_what_cannot_be_sent_is_refused_at_once(lab):
    with lab.lease("x86_64") as device:
        with pytest.raises(crossrig.InputError, match="defined at the top level"):
            device.call(lambda: 1)
        with pytest.raises(crossrig.InputError, match="a Pair cannot travel"):
            device.call(facts, Pair(1))


@pytest.mark.parametrize("sent", [["eval", ["1"]], {"__reduce__": 1}, ["int", 1], 7])
def test_a_reply_makes_only_plain_values(sent):
    with pytest.raises(ValueError, match="is no value"):
        values.decode(sent, [])


def test_a_slice_has_what_a_function_uses_on_the_same_lines():
    lines = [
        ("import pytest", False),
        ("import math as m", True),
        ("TABLE = []", True),
        ("TABLE.append(m.pi)", True),
        ("ROOT = m.sqrt(2)", False),
        ("pytest.importorskip(m.__name__)", False),
        ("OTHER = [x for x in TABLE]", False),
        ("@staticmethod", True),
        ("def f(x): return TABLE", True),
        ("if __name__ == '__main__': TABLE = 1", False),
    ]
    kept = slice_for("\n".join(line for line, _ in lines), "f").split("\n")
    assert kept == [line if needed else "" for line, needed in lines]


def test_a_slice_takes_only_the_used_names_of_an_import():
    source = "import sys, pytest, numpy as np, crossrig\ndef f(): return sys, np"
    assert slice_for(source, "f") == "import sys, numpy as np\ndef f(): return sys, np"


@pytest.mark.parametrize(
    "filling",
    [
        "def add(g): T[1] = 2\n@add\ndef g(): pass",
        "def add(k):\n def inner(g): T[k] = 2\n return inner\n@add(1)\nclass G: pass",
        "def fill(): T[1] = 2\nfill()",
        "def fill(): T.update({1: 2})\ndef start(n): fill(); n and start(0)\nx = start(1)",
        "def fill(table): table[1] = 2\nfill(T)",
        "def fill():\n global T\n T = {1: 2}\nfill()",
        "T.setdefault(1, []).append(2)",
        "T[1] = T[2] = 2\ndel T[2]",
        "import functools\n@functools.singledispatch\ndef g(x): return 1\n"
        "@g.register(int)\ndef _(x): return 2\nT[1] = g(0)",
    ],
)
def test_a_slice_has_the_state_that_importing_the_module_gives(filling):
    """Or a loop over a table of checks would run none of them on the device, and pass."""
    unrelated = "def other():\n T = {}\n T[1] = HOST_ONLY\nother()"
    source = f"T = {{}}\ndef f(): return T\n{filling}\n{unrelated}"
    whole, sliced = {"HOST_ONLY": 1}, {}
    exec(source, whole)
    exec(slice_for(source, "f"), sliced)
    assert sliced["f"]() == whole["f"]() != {}


@pytest.mark.parametrize(
    "setting",
    [
        "np.seterr(over='raise')",
        "from numpy import seterr\nseterr(over='raise')",
        "old = np.seterr(over='raise')",
        "def strict(): np.seterr(over='raise')\nif True:\n strict()",
        "try:\n import numpy\n numpy.seterr(over='raise')\nexcept ImportError: pass",
    ],
)
def test_a_slice_has_the_settings_that_the_module_makes(setting):
    source = f"import numpy as np\n{setting}\ndef f(): return __import__('numpy').geterr()['over']"
    sliced = {}
    with np.errstate(over="ignore"):
        exec(slice_for(source, "f"), sliced)
        assert sliced["f"]() == "raise"


@pytest.mark.slow
def test_the_test_in_the_guide_passes(lab, tmp_path):
    page = (Path(__file__).parents[2] / "docs/guides/python-subjects.md").read_text()
    (tmp_path / "guide.py").write_text(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1])
    with lab.lease("s390x") as device:
        load_module(str(tmp_path / "guide.py")).test_first_word(device)
