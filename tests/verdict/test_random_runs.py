"""Bad subjects under seeded mixes of flags, suites, selectors and absent devices."""

import random

import numpy as np
import pytest

import crossrig
from tests.models.support import onnx_model, write_layout
from tests.support import free_port, sampled, write_lab
from tests.verdict.subjects import SAME_SHAPES, evasive

MISBEHAVIOURS = [
    "if (total == 48) abort()",
    "if (total == 48) error = 7",
    "if (rank == 3) exit(0)",
    'if (total > 1) return crossrig_error(call, "no")',
    "DECLINE",
    "if (rank > 0) DECLINE",
    SAME_SHAPES,
]
SELECTORS = {
    "little": {"little"},
    "big": {"big"},
    "big-endian": {"big"},
    "little,big": {"little", "big"},
    "not dead": {"little", "big"},
    "dead": {"dead"},
    "typo": {"typo"},
}


def draw(rng):
    """The subject is right in one run of four, so that a harness which never passes fails too."""
    return {
        "how": rng.choice(MISBEHAVIOURS) if rng.random() < 0.75 else "",
        "only_big": rng.random() < 0.5,
        "selectors": rng.sample(list(SELECTORS), rng.choice([0, 1, 1, 1, 2])),
        "suites": rng.sample(
            ["broadcast", "broadcast", "platform", "params", "models"], rng.choice([0, 1, 1, 2])
        ),
        "flags": [
            flag
            for flag, chance in {
                "--allow-missing": 0.5,
                "--allow-unsupported": 0.3,
                "--require=subtract": 0.3,
                "--require=checksum": 0.1,
                "--model=net": 0.2,
                "--params=w.params": 0.1,
            }.items()
            if rng.random() < chance
        ],
    }


def may_pass(how, only_big, selectors, suites, flags):
    """Whether all that the run leaves untested or wrong was chosen or accepted by its user."""
    chosen = set().union(*map(SELECTORS.get, selectors or ["little,big", "dead"]))
    present = chosen & {"little", "big"}
    if not present or (chosen != present and "--allow-missing" not in flags):
        return False
    # The subject has no loader, and no suite knows `checksum`.
    if "params" in suites or "--params=w.params" in flags or "--require=checksum" in flags:
        return False
    if "models" in suites and "--model=net" not in flags:
        return False
    if suites and "broadcast" not in suites:
        return set(suites) == {"platform"} and not {"--model=net", "--require=subtract"} & set(
            flags
        )
    return not how or (only_big and "big" not in present)


@pytest.mark.slow
@pytest.mark.parametrize("seed", sampled(range(80), 6))
def test_a_run_passes_only_if_its_user_accepted_all_that_is_amiss(cli, tmp_path, seed):
    run = draw(random.Random(seed))
    (tmp_path / "token").write_text("x" * 32)
    (tmp_path / "token").chmod(0o600)
    write_lab(
        tmp_path / "lab.toml",
        little={"via": "local"},
        big={"via": "qemu", "target": "powerpc"},
        dead={"address": f"127.0.0.1:{free_port()}", "token_file": "token", "target": "x86_64"},
    )
    x = np.float32([1, 2])
    model = onnx_model("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    write_layout(tmp_path / "net", model, [([x], [-x])])
    (tmp_path / "w.params").write_bytes(crossrig.save_param_dict({"w": x}))
    how = f"if (big_endian) {{ {run['how']}; }}" if run["only_big"] else run["how"]
    argv = ["check", "-n1", "--lab=lab.toml", *evasive(how), *run["flags"]]
    argv += [f"--device={each}" for each in run["selectors"]]
    argv += [f"--suite={each}" for each in run["suites"]]
    done = cli(*argv, cwd=tmp_path)
    assert done.returncode in ((0,) if may_pass(**run) else (1, 3)), (run, done.stdout, done.stderr)
