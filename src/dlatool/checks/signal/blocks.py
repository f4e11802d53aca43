"""Cuts arrays of samples into blocks that stay in the processor's cache."""

import math
from collections.abc import Iterator

import numpy as np

from dlatool.tensors.placement import Array

_BLOCK_ELEMENTS = 1 << 16

BlockIndex = tuple[slice, ...]


def block_indices(shape: tuple[int, ...]) -> Iterator[BlockIndex]:
    """Cuts along a sample's longest axis, so that each block has a part of every sample."""
    longest = 1 + int(np.argmax(shape[1:]))
    step = max(1, _BLOCK_ELEMENTS * shape[longest] // math.prod(shape))
    for start in range(0, shape[longest], step):
        index = [slice(None)] * len(shape)
        index[longest] = slice(start, start + step)
        yield tuple(index)


def channels_in_block(index: BlockIndex, axis: int, length: int) -> tuple[slice, tuple[int, ...]]:
    """Returns which channels of a sample's `axis` a block has, and the axes to sum to get them.

    A `length` of 1 takes the whole axis as one channel.
    """
    if length == 1:
        return slice(None), tuple(range(len(index)))
    return index[axis + 1], (*range(axis + 1), *range(axis + 2, len(index)))


def in_shares(values: Array, peak: float) -> Array:
    """Divides by the peak, so that no square overflows. What is not finite becomes zero."""
    with np.errstate(all="ignore"):
        shares: Array = np.divide(values, peak, dtype=np.float64)
    shares[~np.isfinite(shares)] = 0
    return shares
