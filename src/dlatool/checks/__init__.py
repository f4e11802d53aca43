"""Checks a model's outputs against references and labels.

Start at `checker`, which runs the metrics that `metrics.registry` lists.
"""
