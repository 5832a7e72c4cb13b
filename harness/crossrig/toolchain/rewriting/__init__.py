"""Builds that no flag of a compiler gives: one that traces its values, or has a flag in part only.

`request` has the flag that asks for these. Whoever runs a compiler puts `stand_in` before it when
it sees that flag, so they work for a subject and for a project's own build alike.
"""
