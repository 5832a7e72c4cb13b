"""What runs in the device's Python. It may have an old NumPy, or none."""
