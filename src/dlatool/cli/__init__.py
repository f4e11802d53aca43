"""The command line, and the only owner of the process's signals, stdout and exit."""
