from crossrig.lab.scheduler import choose_group

CAPACITY = {"a": 1, "b": 1, "pool": 3}


def test_a_worker_goes_to_an_idle_device_and_not_into_a_queue():
    assert choose_group({"a": 50, "b": 1}, CAPACITY, {"a": 1}) == "b"
    assert choose_group({"a": 50, "pool": 1}, CAPACITY, {"a": 1, "pool": 2}) == "pool"


def test_the_lane_furthest_from_done_goes_first():
    assert choose_group({"a": 2, "b": 5, "pool": 9, "": 99}, CAPACITY, {}) == "b"


def test_tests_with_no_device_fill_in_when_all_are_busy():
    assert choose_group({"a": 5, "": 1}, CAPACITY, {"a": 1}) == ""
    assert choose_group({"a": 5, "b": 5}, CAPACITY, {"a": 2, "b": 1}) == "b"
