"""A device's tensors: their layouts, types and scales."""
