"""cuDLA."""
