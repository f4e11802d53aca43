"""Finds the parts of an output that have lost their signal, which a tolerance could miss."""
