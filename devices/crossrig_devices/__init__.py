"""Targets, and how files and processes reach a device. Standard library only."""
