"""`dlatool inspect-module`."""
