"""Emulates the cpu backend's graph on a GPU, with kernels that are specialised at run time."""
