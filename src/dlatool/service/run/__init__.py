"""`dlatool run`."""
