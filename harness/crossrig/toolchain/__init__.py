"""Compilers, the build cache, and the artifacts that they make."""
