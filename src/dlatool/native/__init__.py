"""NVIDIA's libraries and the facts of a Jetson board."""
