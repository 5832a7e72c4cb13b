"""Python functions as a subject, run by the target's own CPython."""
