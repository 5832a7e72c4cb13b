"""Finds the statement at which a wrong run first departs from a right one.

`trace` reads what c/tracing/record.c wrote, and `memory` says who wrote the bytes that an event
read. `alignment` pairs the events of two runs. `symptoms` finds where the failure shows in the
wrong run, and `slicing` follows that back to its origin. `choosers` moves the blame from there to
the statement that chose, and `telling` puts it in words.
None of this touches a device or a compiler.
"""
