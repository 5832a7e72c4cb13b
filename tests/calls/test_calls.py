import itertools
import os
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import crossrig
from crossrig.calls import wire
from crossrig.calls.frames import Forecaster
from crossrig.core import dtypes
from tests.calls.fixtures import subject
from tests.support import ALL_TARGETS, descendants, is_running, wait_until


def random_array(dtype, shape, seed=0):
    size = int(np.prod(shape, dtype=int)) * dtype.itemsize
    return np.frombuffer(np.random.default_rng(seed).bytes(size), dtype).reshape(shape)


@pytest.mark.parametrize("target", ALL_TARGETS)
def test_data_reaches_the_subject_in_the_devices_own_order(lab, target):
    order = ">" if target in ("powerpc64", "powerpc", "s390x", "mips") else "<"
    with lab.lease(target) as device:
        lib = device.load(subject(target))
        for host_order in "<>":
            for _ in range(2):  # The second call takes the encoder's fast path.
                raw = lib.call("raw", np.array([1, 2], f"{host_order}u4"))
                assert raw.tobytes() == struct.pack(f"{order}II", 1, 2)
        assert lib.call("raw", np.complex64(1 + 2j)).tobytes() == struct.pack(f"{order}ff", 1, 2)
        assert lib.call("raw", np.array(1, "bfloat16")).tobytes() == struct.pack(
            f"{order}H", 0x3F80
        )


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    dtype=st.sampled_from(list(dtypes.BY_CODE.values())),
    shape=st.lists(st.integers(0, 4), max_size=5),
    view=st.sampled_from([np.asarray, np.transpose, np.flip, np.asfortranarray]),
)
def test_every_bit_comes_back(lib, dtype, shape, view):
    array = np.asarray(view(random_array(dtype, shape)))
    for echoed in lib.map("echo", [array, array]):
        assert (echoed.dtype, echoed.shape) == (array.dtype, array.shape)
        assert echoed.tobytes() == array.tobytes()
        assert echoed.flags.writeable


def test_a_forecast_frame_is_the_one_that_the_runner_sends(leased, lib):
    plain = [dtype for dtype in dtypes.BY_CODE.values() if dtype.kind != "c"]
    arrays = [random_array(dtype, shape) for dtype in plain for shape in [(), (2, 0), (3, 1, 5)]]
    calls = [("echo", lib.raw.encode("echo", (array,))) for array in arrays]
    forecaster = Forecaster("big" if leased.target == "powerpc" else "little")
    sent = list(itertools.chain.from_iterable(lib.raw.send(calls)))
    assert sent == [forecaster.frame(array) for array in arrays]


@pytest.mark.parametrize("count", [wire.LARGE // 4 - 1, wire.LARGE // 4, (1 << 18) + 1, 1_500_001])
def test_sizes_around_the_chunk_boundaries(lib, count):
    large, small = random_array(np.dtype("uint32"), [count]), np.arange(3)
    cases = [(small, small), (large, small), (small, large), (small, small)]
    for case, results in zip(cases, lib.map("echo", cases), strict=True):
        assert all(map(np.array_equal, case, results))
    assert np.array_equal(lib.call("echo", large), large)


def test_many_medium_arguments_in_one_call(lib):
    arrays = [random_array(np.dtype("uint16"), [30_000], seed) for seed in range(100)]
    assert all(map(np.array_equal, arrays, lib.call("echo", *arrays)))


def test_the_result_follows_the_outputs(lib):
    assert lib.call("echo") == {}
    assert lib.call("echo", 5).shape == ()
    assert lib.call("echo", 1, 2.5, True) == (1, 2.5, True)
    assert lib.call("echo", {"a.b": 1}, function=2, timeout=3) == {
        "a.b": 1,
        "function": 2,
        "timeout": 3,
    }
    assert lib.call("echo", "é").tobytes() == "é".encode()
    assert list(lib.map("echo", [{"x": 1}, 2, [3, 4]])) == [{"x": 1}, 2, (3, 4)]
    with pytest.raises(crossrig.CallError, match=r"two outputs .* named 'x'"):
        lib.call("echo", {"x": 1}, x=2)


def test_an_out_argument_comes_back(lib):
    result = lib.call("fill", 7, crossrig.Out((2, 3), "int32"))
    assert result.dtype == np.int32
    assert result.tolist() == [[7] * 3] * 2


def test_tensors_are_aligned_and_bytes_are_not(lib):
    for before in (0, 100):  # Past the buffers that get guard pages, too.
        for size in (1, 2, 64, 65):
            assert lib.call("address", *[0] * before, np.zeros(size, np.uint8)) == 0
            assert lib.call("address", *[0] * before, bytes(size)) % 2 == 1


def test_a_stored_file_can_be_passed_again_and_again(leased, lib):
    file = crossrig.StoredFile(leased.put(b"stored"))
    for first, second in lib.map("echo", [(file, file)] * 3):
        assert first.tobytes() == second.tobytes() == b"stored"


def test_a_stored_file_is_there_for_the_next_call_however_slow_the_last_is_to_end(leased, lib):
    case = (crossrig.StoredFile(leased.put(b"stored")), *range(300))
    assert all(result[0].tobytes() == b"stored" for result in lib.map("echo", [case] * 60))


def test_map_keeps_order_and_runs_each_call_once(lib):
    assert [int(n) for n in lib.map("tick", [()] * 5000)] == list(range(1, 5001))


def test_map_is_lazy_and_can_be_left(lib):
    source = itertools.count()
    assert list(itertools.islice(lib.map("echo", source), 10)) == list(range(10))
    assert next(source) < 200
    assert lib.call("echo", -1) == -1


def test_a_source_may_reuse_its_array(lib):
    def cases(buffer):
        for value in range(4):
            buffer.fill(value)
            yield buffer

    for size in (4, wire.LARGE):
        assert [r[-1] for r in lib.map("echo", cases(np.zeros(size, np.uint8)))] == [0, 1, 2, 3]


def test_calls_may_nest_and_come_from_threads(lib):
    doubled = lib.map("echo", (2 * n for n in lib.map("echo", range(500))))
    assert [lib.call("echo", n) for n in doubled] == list(range(0, 1000, 2))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: lib.call("echo", n), range(200))) == list(range(200))


def test_the_cases_before_a_bad_one_are_answered(lib):
    results = lib.map("echo", [1, 2, object()])
    assert [next(results), next(results)] == [1, 2]
    with pytest.raises(crossrig.InputError, match="cannot pass"):
        next(results)


@pytest.mark.parametrize(
    "value", [None, 2**70, [[1], [1, 2]], np.zeros(2, np.longdouble), {"a\0": 1}]
)
def test_a_bad_argument_is_refused_on_the_host(lib, value):
    with pytest.raises(crossrig.InputError):
        lib.call("echo", value)
    assert lib.call("tick") == 1


def test_an_unknown_function_lists_the_exports(lib):
    with pytest.raises(crossrig.CallError, match=r"'ecko'.*Did you mean 'echo'.*act, address"):
        lib.call("ecko")


def test_an_output_too_large_for_the_device_is_not_a_crash(lib):
    with pytest.raises(crossrig.Unsupported, match="no memory"):
        lib.call("fill", 1, crossrig.Out((2**40, 2**20), "int32"), np.zeros(9))
    assert lib.call("tick") == 1


def test_each_load_has_its_own_globals(leased, lib):
    other = leased.load(lib.artifact)
    assert [lib.call("tick"), lib.call("tick"), other.call("tick")] == [1, 2, 1]


def load_and_find_runner(device, artifact):
    before = descendants(os.getpid())
    lib = device.load(artifact)
    after = descendants(os.getpid())
    (runner,) = (pid for pid in after.keys() - before if "-runner" in after[pid])
    return lib, runner


def test_a_dropped_library_stops_its_runner(leased, lib):
    other, runner = load_and_find_runner(leased, lib.artifact)
    del other
    wait_until(lambda: not is_running(runner))


def test_large_buffers_outlast_small_calls_but_not_other_large_ones(lab):
    def resident_mib():
        lib.call("tick")  # Buffers are recycled after a reply, and before the next.
        return psutil.Process(runner).memory_info().rss >> 20

    with lab.lease("x86_64") as device:
        lib, runner = load_and_find_runner(device, subject())
        lib.call("echo", np.ones(16 << 20, np.uint8))
        lib.call("tick")
        assert resident_mib() >= 32
        lib.call("echo", np.ones(2 << 20, np.uint8))
        assert resident_mib() < 16


def test_a_library_ends_with_its_lease(leased, lib):
    leased.release()
    with pytest.raises(crossrig.DeviceLost, match="lease"):
        lib.call("tick")


def test_an_artifact_for_another_cpu_is_refused_by_name(leased):
    for artifact in (subject("aarch64"), subject("aarch64").path):
        with pytest.raises(crossrig.BuildError, match=f"aarch64.* is {leased.target}"):
            leased.load(artifact)


def test_two_functions_under_one_name_are_refused(leased, tmp_path):
    twin = tmp_path / "twin.c"
    twin.write_text(
        '#include "crossrig.h"\n'
        "static crossrig_status f(crossrig_call *c, const crossrig_tensor *t, int32_t n)\n"
        "{ return 0; }\n"
        'CROSSRIG_EXPORT("add", f)\n'
    )
    other = tmp_path / "other.c"
    other.write_text(twin.read_text())
    with pytest.raises(crossrig.BuildError, match="two functions are exported as 'add'"):
        leased.load(crossrig.build([twin, other], target=leased.target))


def test_benchmark_times_the_function_on_the_device(lab):
    with lab.lease("x86_64") as device:
        lib = device.load(subject())
        timing = lib.benchmark("nap", 3, warmup=1, repeat=4)
        assert (len(timing.samples), timing.calls_per_sample, timing.emulated) == (4, 1, False)
        assert timing.min >= 0.003
        timing = lib.benchmark("tick", warmup=5, repeat=3)
        assert lib.call("tick") == 5 + (2 + 3) * timing.calls_per_sample
        assert lib.benchmark("fill", 1, crossrig.Out(4, "int32"), repeat=1).median > 0
        with pytest.raises(crossrig.CallError, match="act on x86_64: bad"):
            lib.benchmark("act", "refuse", 1)
    with lab.lease("powerpc") as device, pytest.warns(UserWarning, match="powerpc is emulated"):
        assert device.load(subject("powerpc")).benchmark("tick", repeat=1).emulated
