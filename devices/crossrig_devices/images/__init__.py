"""Relocatable CPythons for devices that have none. This package runs on the host only."""
