"""Packs NCHW arrays into a device's layout, and unpacks them again."""

import math
from dataclasses import replace

import numpy as np

from dlatool.tensors.placement import Array, Buffers, load, store
from dlatool.tensors.ports import PLAIN, Tensor


def pack(tensor: Tensor, samples: Array, buffers: Buffers) -> None:
    """Write NCHW samples into device buffers whose padding is already zero."""
    assert tensor.placement is not None
    rows = buffers.reshape(-1, tensor.size_bytes // tensor.batch)
    placement = tensor.placement
    if tensor.layout == PLAIN:
        samples = samples.reshape(len(samples), *placement.shape)
    elif samples.shape[1] < tensor.shape[1]:
        # An image input may be given fewer channels than it has.
        placement = replace(placement, shape=(samples.shape[1], *placement.shape[1:]))
    store(rows[: len(samples)], placement, samples.transpose(0, 2, 3, 1))
    rows[len(samples) :] = 0


def unpack(tensor: Tensor, buffers: Buffers) -> Array:
    """Read NCHW samples from device buffers. The result may be a view of them."""
    assert tensor.placement is not None
    rows = buffers.reshape(-1, tensor.size_bytes // tensor.batch)
    samples = load(rows, tensor.placement).transpose(0, 3, 1, 2)
    return samples.reshape(-1, *tensor.shape[1:]) if tensor.layout == PLAIN else samples


def element_positions(tensor: Tensor) -> Array:
    """Return an NCHW array of each element's position in one buffer, counted in elements."""
    placement = tensor.placement
    assert placement is not None
    if tensor.layout == PLAIN:
        return np.arange(math.prod(tensor.shape)).reshape(tensor.shape)
    n, c, y, x = np.ogrid[tuple(map(slice, tensor.shape))]
    group, lane = divmod(c, placement.lanes)
    offsets = placement.offset + n * (tensor.size_bytes // tensor.batch)
    offsets = offsets + group * placement.surface_stride + lane * placement.lane_stride
    offsets = offsets + y * placement.line_stride + x * placement.pixel_stride
    positions: Array = offsets // np.dtype(placement.dtype).itemsize
    return positions
