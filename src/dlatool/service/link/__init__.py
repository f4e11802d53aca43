"""`dlatool link`."""
