"""How often the speed gate catches a 20% slowdown on x86_64, and how often it raises a false alarm.

    python -m benchmarks.speed_gate [TRIES]

Each try saves a time, and then compares the same build and a slower one with it, each in a new
runner. The slower one does six passes over its data, not five. An unsteady time counts as a miss
and as a false alarm.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import crossrig

SOURCE = Path(__file__).with_name("passes.c")


def verdict(device: crossrig.Device, passes: int, data: np.ndarray, **gate: object) -> str:
    lib = device.load(crossrig.build(SOURCE, target=device.target, cflags=f"-DPASSES={passes}"))
    try:
        lib.benchmark("total", data, **gate)
    except AssertionError:
        return "slower"
    except crossrig.DeviceUnavailable:
        return "unsteady"
    finally:
        lib.close()
    return "passed"


def main() -> None:
    tries = int(sys.argv[1]) if sys.argv[1:] else 20
    with (
        crossrig.Lab.open() as lab,
        lab.lease("x86_64") as device,
        tempfile.TemporaryDirectory() as folder,
    ):
        for kib in (4, 4096):
            data, caught, alarms = np.ones(kib * 256, np.uint32), 0, 0
            for turn in range(tries):
                speeds = Path(folder, f"{kib}-{turn}.json")
                if verdict(device, 5, data, speeds=speeds, update=True) != "passed":
                    alarms += 1
                    continue
                alarms += verdict(device, 5, data, speeds=speeds) != "passed"
                caught += verdict(device, 6, data, speeds=speeds) == "slower"
            print(f"{kib} KiB: caught {caught} of {tries}, with {alarms} false alarms", flush=True)


if __name__ == "__main__":
    main()
