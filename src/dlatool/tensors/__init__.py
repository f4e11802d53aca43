"""Describes a device's tensors: their layouts, types and scales."""
