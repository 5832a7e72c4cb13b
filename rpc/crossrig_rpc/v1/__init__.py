"""Stubs generated from protos/ by scripts/stubs."""
