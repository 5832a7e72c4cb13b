"""Makes Meson take this machine for the target, so that its build is a native one.

Meson asks its own Python for the CPU and the byte order. A cross file would tell it too, but
projects leave tests out of a cross build. Python loads this from PYTHONPATH.
"""

import os
import platform
import sys

if any("meson" in word.rpartition("/")[2] for word in sys.orig_argv[:3]):
    _machine, _order = os.environ["CROSSRIG_MACHINE"].split()
    platform.machine = lambda: _machine
    vars(sys)["byteorder"] = _order
