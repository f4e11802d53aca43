"""The command line. Each command imports its service in its body, to start quickly."""
