"""Builds that no flag of a compiler gives: one that traces its values, or has a flag in part only.

`flags` makes the flags that ask for these. Whoever runs a compiler puts `stand_in` before it when
it sees them, so they work for a subject and for a project's own build alike.
"""
