"""Putting stored convolution weights into the order kernels, rows, columns, channels."""

import numpy as np

from dlatool.nvdla.hardware import Hardware
from dlatool.tensors.placement import Array

WeightShape = tuple[int, int, int, int]

_WINOGRAD_INPUT = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
_WINOGRAD_OUTPUT = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])


def decode_direct(stored: Array, shape: WeightShape, hardware: Hardware) -> Array:
    """Stored by kernel group, channel group, row, column, kernel and channel."""
    _, rows, columns, channels = shape
    weights = np.empty(shape, stored.dtype)
    for block, target in _kernel_groups(stored, weights, hardware):
        count, kernels = target.shape[:2]
        position = 0
        for first, groups, size in _group_spans(channels, hardware.channel_group):
            length = groups * rows * columns * kernels * size
            part = block[:, position : position + length]
            part = part.reshape(count, groups, rows, columns, kernels, size)
            ordered = part.transpose(0, 4, 2, 3, 1, 5).reshape(count, kernels, rows, columns, -1)
            target[..., first : first + groups * size] = ordered
            position += length
    return weights


def decode_grouped_rows(
    stored: Array, shape: WeightShape, hardware: Hardware, row_group: int
) -> Array:
    """Image weights, stored by kernel group, row group, kernel, row, column and channel."""
    _, rows, columns, channels = shape
    weights = np.empty(shape, stored.dtype)
    for block, target in _kernel_groups(stored, weights, hardware):
        count, kernels = target.shape[:2]
        row_length = kernels * columns * channels
        for first in range(0, rows, row_group):
            part = block[:, first * row_length : (first + row_group) * row_length]
            target[:, :, first : first + row_group] = part.reshape(
                count, kernels, -1, columns, channels
            )
    return weights


def decode_winograd(stored: Array, shape: WeightShape, hardware: Hardware) -> Array:
    """The 4x4 kernels that, at stride 2, give the four outputs of each Winograd tile.

    Both transforms are linear, so they fold into the weights, exactly in float64. The result has
    all kernels for a tile's first output, then all for its second, and so on.
    """
    channels = shape[3]
    transformed = np.empty(shape, stored.dtype)
    for block, target in _kernel_groups(stored, transformed, hardware):
        count, kernels = target.shape[:2]
        part = block.reshape(count, channels // 4, kernels, 4, 4, 4)
        target[...] = part.transpose(0, 2, 3, 4, 1, 5).reshape(target.shape)
    along_one_axis = np.einsum("ia,ar->iar", _WINOGRAD_OUTPUT, _WINOGRAD_INPUT)
    with np.errstate(invalid="ignore"):
        direct: Array = np.einsum(
            "iar,jbs,kabc->ijkrsc",
            along_one_axis,
            along_one_axis,
            transformed.astype(np.float64),
            optimize=True,
        )
    return direct.reshape(-1, 4, 4, channels)


def _kernel_groups(stored: Array, weights: Array, hardware: Hardware) -> list[tuple[Array, Array]]:
    """Pair the stored and the decoded data of the full groups, and then of a short last one."""
    per_kernel = weights[0].size
    pairs = []
    for first, groups, size in _group_spans(
        len(weights), hardware.kernel_group_bytes // stored.itemsize
    ):
        end = first + groups * size
        block = stored[first * per_kernel : end * per_kernel].reshape(groups, -1)
        pairs.append((block, weights[first:end].reshape(groups, size, *weights.shape[1:])))
    return pairs


def _group_spans(total: int, group: int) -> list[tuple[int, int, int]]:
    """The first index, count and size of the full groups, and of a shorter last one."""
    full, rest = divmod(total, group)
    spans = [(0, full, group), (full * group, 1, rest)]
    return [(first, count, size) for first, count, size in spans if count and size]
