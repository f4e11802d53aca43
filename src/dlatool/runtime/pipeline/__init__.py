"""Runs kernels and models one after another, on one queue."""
