"""The exact NumPy emulator of the open NVDLA."""
