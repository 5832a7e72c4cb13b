import numpy as np


def read_values(data):
    """The bug: the format is little-endian, and this reads the CPU's own order."""
    return np.frombuffer(data, np.uint16).tolist()
