from setuptools import Extension, setup

setup(ext_modules=[Extension("packing._native", ["src/packing/native.c"])])
