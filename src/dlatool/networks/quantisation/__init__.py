"""Choosing int8 scales and precisions, and simulating what they do to a model's results."""
