"""Holds one file for each way to score outputs. `base` has the interface, `registry` the list."""
