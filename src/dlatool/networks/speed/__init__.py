"""Estimates how long one core of Orin's DLA takes to run a graph, with no board."""
