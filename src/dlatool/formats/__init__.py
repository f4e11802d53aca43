"""Bytes to frozen records, with every offset and count checked."""
