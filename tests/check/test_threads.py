import threading

from crossrig.core.threads import in_parallel


def test_work_that_is_often_cached_still_goes_side_by_side_once_it_waits():
    all_started = threading.Barrier(4, timeout=60)

    def work(item):
        if item:
            all_started.wait()
        return -item

    assert in_parallel(work, range(5), often_cached=True) == [0, -1, -2, -3, -4]
