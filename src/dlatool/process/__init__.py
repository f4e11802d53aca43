"""Keeping native code from taking the process with it: children, threads, signals and locks."""
