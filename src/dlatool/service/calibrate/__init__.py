"""`dlatool calibrate`."""
