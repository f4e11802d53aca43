"""Reports as tables, JSON or YAML."""
