"""A command-line toolchain for the Jetson DLA."""

__version__ = "0.1.0"
