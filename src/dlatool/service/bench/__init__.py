"""`dlatool bench`."""
