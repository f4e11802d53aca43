"""A Jetson, as its files describe it."""
