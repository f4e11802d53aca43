"""Running stages on a device, a batch at a time."""
