"""Runs a finding's case again with one thing changed at a time, to prove its cause and its line.

`inquiry` decides what to try, from the `changes`. It runs the case through a `Reproducer`
(`trials`), of which `calls` is the one for a replay's calls. check/explaining.py starts all this,
once for each finding, after the verdict.
"""
