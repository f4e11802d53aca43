"""`dlatool test`."""
