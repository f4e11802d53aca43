"""Provides the values that outputs should have, from files or from a second model."""
