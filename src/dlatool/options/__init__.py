"""Options: how a request declares them on its fields, and how their values are read."""
