"""Packs NCHW arrays into a device's layout, and unpacks them again."""

from dataclasses import replace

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
