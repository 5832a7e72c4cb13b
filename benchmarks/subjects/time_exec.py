"""Run under `crossrig hold`: prints the median time of `crossrig exec`."""

import statistics
import subprocess
import time

times = []
for _ in range(7):
    started = time.perf_counter()
    subprocess.run(["crossrig", "exec", "./empty"], stdin=subprocess.DEVNULL, check=True)
    times.append(time.perf_counter() - started)
print(f"each took {statistics.median(times):.4f} s")
