"""The speed gate's rules, on made-up samples. benchmarks/speed_gate.py measures it on real ones."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import crossrig
from crossrig.calls import speed_gate
from tests.calls.fixtures import subject

DESK = speed_gate.TimedMachine("desk", "x86_64", ["avx2"], emulated=False)


@pytest.fixture
def gate(tmp_path, monkeypatch):
    """Takes each round's time. The clock gives a hundred rounds' patience."""
    clock = itertools.count(step=0.05)
    monkeypatch.setattr(speed_gate, "time", type("", (), {"monotonic": lambda: next(clock)}))

    def gate(times, update=False, machine=DESK, name="f"):
        times = iter(times)

        def sample(count):
            return crossrig.Timing((next(times) * 1e-6,) * count, 1000, False)

        return speed_gate.gate(tmp_path / "speeds.json", machine, name, sample, update)

    return gate


def steady(time):
    return itertools.repeat(time)


@pytest.mark.parametrize(
    ("times", "status"),
    [
        (lambda: steady(0.5), "passed"),
        (lambda: steady(1.04), "passed"),
        (lambda: steady(1.07), "slower"),
        (lambda: itertools.cycle([1.2, 3, 1.5]), "slower"),
        (lambda: itertools.chain([1.6] * 60, steady(1.0)), "passed"),
        (lambda: itertools.count(1.2, 0.1), "unsteady"),
    ],
    ids=["faster", "the same", "slower", "slower and noisy", "disturbed for a while", "unsteady"],
)
def test_only_a_floor_that_stays_higher_is_slower(gate, times, status):
    assert gate(steady(1.0), update=True).status == "passed"
    assert gate(times()).status == status


def test_noise_in_the_saved_time_is_allowed_for(gate):
    gate(itertools.chain([1.0], steady(1.02)), update=True)
    assert [gate(steady(time)).status for time in (1.08, 1.1)] == ["passed", "slower"]


def test_an_unsteady_time_is_not_saved(gate, tmp_path):
    assert gate(itertools.count(1, 0.1), update=True).status == "unsteady"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"name": "g"}, "has no time for g on desk"),
        ({"machine": replace(DESK, name="rack")}, "has no time for f on rack"),
        ({"machine": replace(DESK, features=[])}, "another kind of CPU"),
    ],
)
def test_nothing_passes_without_a_time_to_compare_with(gate, other, words):
    gate(steady(1.0), update=True)
    with pytest.raises(crossrig.InputError, match=words):
        gate(steady(1.0), **other)


def test_workers_that_save_at_once_lose_nothing(gate, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: gate(steady(1.0), True, name=f"f{n}"), range(40)))
    assert len(json.loads((tmp_path / "speeds.json").read_text())["speeds"]["desk"]) == 40


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"verdict": "pass"}',
        '{"version": 2}',
        '{"version": 1, "speeds": {"desk": {"f": {"seconds": NaN, "noise": 0, "machine": ""}}}}',
        '{"version": 1, "speeds": {"desk": {"f": {"seconds": true, "noise": 0, "machine": ""}}}}',
    ],
)
@pytest.mark.parametrize("update", [False, True])
def test_another_file_is_neither_used_nor_overwritten(gate, tmp_path, text, update):
    (tmp_path / "speeds.json").write_text(text)
    with pytest.raises(crossrig.InputError, match=r"not a file of speeds|from a later crossrig"):
        gate(steady(1.0), update)
    assert (tmp_path / "speeds.json").read_text() == text


def test_a_library_saves_its_time_and_compares_with_the_file(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(speed_gate, "_MOST_NOISE", 1e6)  # This machine may be busy.
    monkeypatch.setattr(speed_gate, "_PATIENCE_SECONDS", 0)
    path = tmp_path / "speeds.json"
    with lab.lease("x86_64") as device:
        lib = device.load(subject())
        assert lib.benchmark("nap", 1, speeds=path, update=True).min >= 0.001
        saved = json.loads(path.read_text())
        entry = saved["speeds"]["x86_64"]["nap(1)"]
        entry.update(seconds=1000.0, noise=0)
        path.write_text(json.dumps(saved))
        lib.benchmark("nap", 1, speeds=path)
        entry.update(seconds=1e-12)
        path.write_text(json.dumps(saved))
        with pytest.raises(AssertionError, match=r"nap\(1\) on x86_64 takes .* against"):
            lib.benchmark("nap", 1, speeds=path)
    with lab.lease("powerpc") as device, pytest.raises(crossrig.InputError, match="is emulated"):
        device.load(subject("powerpc")).benchmark("tick", speeds=path, update=True)
