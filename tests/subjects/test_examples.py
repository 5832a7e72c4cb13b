import pytest

from tests.subjects.support import EXAMPLES, check

pytestmark = pytest.mark.slow

DEVICES = "x86_64", "powerpc"


@pytest.mark.parametrize(
    ("name", "suite", "bugs"),
    [
        ("loader", "params", {"not-swapped": ["powerpc"], "wrong-swap-unit": ["powerpc"]}),
        ("kernels", "broadcast", {"unsigned-char": ["powerpc"], "operands-exchanged": [*DEVICES]}),
    ],
)
def test_each_bug_is_found_and_its_fix_passes(cli, tmp_path, name, suite, bugs):
    buggy, fixed = (f"--subject={EXAMPLES / name / file}" for file in ("buggy.c", "fixed.c"))
    done, report = check(cli, tmp_path, buggy, f"--suite={suite}", devices=DEVICES)
    assert done.returncode == 1
    assert {each["cause"]: list(each["devices"]) for each in report["findings"]} == bugs
    replay = report["findings"][0]["replay"]
    assert f"crossrig replay {replay}" in done.stdout
    assert cli("replay", replay, cwd=tmp_path).returncode == 1

    strict = "--sanitize", "--cflags=-std=c99 -Wall -Wextra -Werror"
    done, _ = check(cli, tmp_path, fixed, f"--suite={suite}", *strict, devices=DEVICES)
    assert done.returncode == 0, done.stdout
