"""Adds two arrays on each built-in device."""

import numpy as np

import crossrig

with crossrig.Lab.open() as lab:
    for name in ("x86_64", "powerpc64", "powerpc", "aarch64", "armv7"):
        with lab.lease(name) as device:
            lib = device.load(crossrig.build(target=device.target))
            assert lib.call("add", np.ones(3), np.ones(3)).tolist() == [2, 2, 2]
print("5 passed")
