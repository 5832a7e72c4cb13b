"""The results of a check, written out. Each format is one module."""
