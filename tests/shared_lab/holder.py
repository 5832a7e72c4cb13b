"""A client that leases a device, starts an endless program, and says what becomes of that.

Arguments: the lab file, the program, and "hang" or "spew". It prints the program's id first.
"""

import sys

import crossrig

shown = []


def show_id(_, printed):
    if not shown:
        shown.append(printed.split()[0])
        print(int(shown[0]), flush=True)


with crossrig.Lab.open(sys.argv[1]) as lab, lab.lease() as device:
    for attempt in (
        lambda: device.run(sys.argv[2], [sys.argv[3]], on_output=show_id),
        lambda: device.put(b"after the end"),
    ):
        try:
            attempt()
        except crossrig.DeviceLost as error:
            print(f"lost: {error}", flush=True)
