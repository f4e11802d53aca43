"""Emulates the open NVDLA exactly, with NumPy."""
