"""The one table of options, from which the command line, suites and Python make requests."""
