"""`dlatool info`."""
