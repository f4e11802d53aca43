"""Runs a user's own CUDA kernel."""
