"""Reading files within limits, and writing them whole or not at all."""
