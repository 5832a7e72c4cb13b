"""Kernels that TVM compiles, linked with the runner and no TVM runtime."""
