"""Whole models: graphs, their import from ONNX, the C that describes them, and sessions."""
