"""Targets, and how files and processes reach a device.

All but `images` also runs on devices, and so uses only the standard library.
"""
