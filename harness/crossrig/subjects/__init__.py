"""Turns the code under test into an artifact."""
