"""A build folder: its record, its files, and replacing it whole."""
