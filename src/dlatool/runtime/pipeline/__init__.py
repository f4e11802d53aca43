"""Kernels and models in a row, on one queue."""
