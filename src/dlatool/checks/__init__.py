"""Judging outputs: against references, and against labels."""
