"""Turns sources into artifacts."""
