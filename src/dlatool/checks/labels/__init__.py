"""Reads the right answers: labels, masks and the names of the classes."""
