from crossrig.lab.dealing import choose_batch, choose_group

CAPACITY = {"a": 1, "b": 1, "pool": 3}


def test_a_worker_goes_to_an_idle_device_and_not_into_a_queue():
    assert choose_group({"a": 50, "b": 1}, CAPACITY, {"a": 1}) == "b"
    assert choose_group({"a": 50, "pool": 1}, CAPACITY, {"a": 1, "pool": 2}) == "pool"


def test_the_group_furthest_from_done_goes_first():
    assert choose_group({"a": 2, "b": 5, "pool": 9, "": 99}, CAPACITY, {}) == "b"


def test_tests_with_no_device_fill_in_when_all_are_busy():
    assert choose_group({"a": 5, "": 1}, CAPACITY, {"a": 1}) == ""
    assert choose_group({"a": 5, "b": 5}, CAPACITY, {"a": 2, "b": 1}) == "b"


def test_a_worker_keeps_to_its_batch_and_joins_another_only_at_the_end():
    assert choose_batch(["x", "y", "z"], "y", ["x", "y"]) == "y"
    assert choose_batch(["x", "z"], "y", ["x", "y"]) == "z"
    assert choose_batch(["x"], "y", ["x", "y"]) == "x"
