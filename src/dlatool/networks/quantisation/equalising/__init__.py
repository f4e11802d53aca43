"""Equalising: giving the channels of a tensor about the same range, so that one scale suits all.

Each channel is divided by a factor in the weights that make it, and multiplied by that factor in
the weights that read it. The float result does not change.
"""
