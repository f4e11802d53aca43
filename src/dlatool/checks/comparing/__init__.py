"""Compares one output with its reference, element by element."""
