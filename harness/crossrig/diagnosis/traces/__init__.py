"""Finds the statement at which a wrong run first departs from a right one.

`trace` reads what c/tracing/record.c wrote, and `memory` says who wrote the bytes that an event
read. `alignment` pairs the events of two runs. `symptoms` finds where the failure shows in the
wrong run, `slicing` follows that back to its origin, and `telling` puts the origin in words.
None of this touches a device or a compiler.
"""
