"""Loaders of NumPy's files, and a saver of safetensors."""

from pathlib import Path

import numpy as np
import pytest

from crossrig.cases.dialect import Dialect
from tests.checking import outcomes_of
from tests.params.running import as_subject, check_params
from tests.support import sampled

PORTABLE = Path(__file__).with_name("portable.c")


def check(lab, device, *parts, fault="NONE", dtypes=("float32",), params=()):
    subject = as_subject([PORTABLE], [f"-DFAULT={fault}"])
    dialect = Dialect().with_setting("dtypes", list(dtypes))
    return check_params(lab, device, *parts, dialect=dialect, params=params, **subject)


@pytest.mark.slow
@pytest.mark.parametrize("part", ["npy-little", "npz-big", "safetensors-save"])
def test_correct_code_passes(lab, part):
    results = check(lab, "powerpc", part, dtypes=["float32", "int8"])
    outcomes = outcomes_of(results)
    assert {each.status for each in outcomes} <= {"passed", "unsupported"}
    assert not results.gaps
    assert sum(each.status == "passed" for each in outcomes) > 0.9 * len(outcomes) > 200


FAULTS = {
    "SAVES_A_SIZE_T": ("armv7", "safetensors-save", "invalid-file"),
    "IGNORES_BYTE_ORDER": ("x86_64", "npy-big", "not-swapped"),
    "SAVES_BARE_NAMES": ("x86_64", "safetensors-save", "invalid-file"),
    "IGNORES_FORTRAN_ORDER": ("x86_64", "npy-little", "fortran-order"),
    "ONE_BYTE_OF_LENGTH": ("x86_64", "npy-little", ""),
    "PRODUCT_WRAPS": ("x86_64", "npy-little", "accepted-overflow"),
    "IGNORES_ZIP64_HIGH_HALF": ("x86_64", "npz-little", "truncated-to-32-bits"),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", [*list(FAULTS)[:2], *sampled(list(FAULTS)[2:], 1)])
def test_a_planted_fault_is_one_finding(lab, fault):
    device, part, cause = FAULTS[fault]
    found = [each.cause for each in check(lab, device, part, fault=fault).findings]
    assert found
    assert not cause or [each[: len(cause)] for each in found] == [cause], found


def test_each_tensor_of_the_users_file_reaches_a_loader_of_one(lab, tmp_path):
    np.save(tmp_path / "w.npy", np.arange(6, dtype="f4"))
    for fault, status in {"NONE": "passed", "IGNORES_BYTE_ORDER": "failed"}.items():
        results = check(lab, "powerpc", "file-0-0", fault=fault, params=(str(tmp_path / "w.npy"),))
        assert [(each.function, each.status) for each in outcomes_of(results)] == [
            ("load_params_npy", status)
        ]


def test_an_export_for_another_format_is_not_taken_for_a_misspelling(lab, tmp_path):
    source = tmp_path / "more.c"
    source.write_text(f'#include "{PORTABLE}"\nCROSSRIG_EXPORT("load_params_h5", load_npy)\n')
    said = " ".join(check_params(lab, "x86_64", "tvm", **as_subject([source])).warnings)
    assert "'load_params_h5', so it is untested. Such a name ends in one of gguf, npy" in said
    assert "Did you mean" not in said
