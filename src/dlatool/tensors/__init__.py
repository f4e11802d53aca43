"""Between users' arrays and images and the bytes that a device reads and writes."""
