"""Reads users' arrays and images as samples. Nothing here knows a device's layout."""
