"""Puts an agent on a device's own CPU."""
