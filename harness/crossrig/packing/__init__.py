"""Debian packages and Python for a target, the files that may travel, and their packs."""
