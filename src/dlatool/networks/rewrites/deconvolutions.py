"""Rewrites a ConvTranspose without the groups, dilation and padding that the DLA refuses."""

import numpy as np

from dlatool.networks.operators import SPATIAL_AXES
from dlatool.networks.rewrites.context import Pattern, RewriteContext
from dlatool.networks.rewrites.convolutions import MAX_PARTS
from dlatool.networks.rules.windows import MAX_KERNEL
from dlatool.tensors.placement import Array

# The DLA works on this many channels at once, so narrower pieces would save no time.
_CHANNELS_IN_A_PIECE = 32


def _plain_deconvolution(context: RewriteContext) -> str | None:
    """Turn groups, dilation and output padding into zeros in the kernel, and crop any padding."""
    source = context.source
    if not source or not context.has_constant_parameters:
        return None
    window = context.window
    kernel = tuple(_plain_kernel_length(context, source, axis) for axis in SPATIAL_AXES)
    is_plain = kernel == window.kernel and context.groups == 1 and not any(window.pads)
    if is_plain or max(kernel) > MAX_KERNEL:
        return None
    weights = context.constant(_dense_weights(context, source, kernel))
    inputs = [source, weights, *context.node.inputs[2:]]
    result = context.emit("ConvTranspose", *inputs, kernel_shape=kernel, strides=window.strides)
    for axis in SPATIAL_AXES:
        start = window.pads[axis]
        result = context.crop(result, 2 + axis, start, start + context.output_shape[2 + axis])
    return result


def _plain_kernel_length(context: RewriteContext, source: str, axis: int) -> int:
    """Find how far the kernel must reach, also for the last input to cover the last output."""
    window = context.window
    last_start = (context.shape(source)[2 + axis] - 1) * window.strides[axis]
    end = window.pads[axis] + context.output_shape[2 + axis]
    return max(end - last_start, window.reach(axis))


def _dense_weights(context: RewriteContext, source: str, kernel: tuple[int, ...]) -> Array:
    window = context.window
    channels = context.shape(source)[1]
    filters = context.output_shape[1]
    channels_in_a_group = channels // context.groups
    filters_in_a_group = filters // context.groups
    rows, columns = (slice(0, window.reach(axis), window.dilations[axis]) for axis in SPATIAL_AXES)
    dense = np.zeros((channels, filters, *kernel), context.weights.dtype)
    for group in range(context.groups):
        inputs = slice(group * channels_in_a_group, (group + 1) * channels_in_a_group)
        outputs = slice(group * filters_in_a_group, (group + 1) * filters_in_a_group)
        dense[inputs, outputs, rows, columns] = context.weights[inputs]
    return dense


def _deconvolution_in_pieces(context: RewriteContext) -> str | None:
    """Give each piece a few of the groups, so that fewer zeros will fill its kernel."""
    source = context.source
    if not source or not context.has_constant_parameters:
        return None
    groups = context.groups
    channels_in_a_group = context.shape(source)[1] // groups
    filters_in_a_group = context.output_shape[1] // groups
    groups_in_a_piece = max(1, _CHANNELS_IN_A_PIECE // channels_in_a_group)
    starts = range(0, groups, groups_in_a_piece)
    if not 1 < len(starts) <= MAX_PARTS:
        return None
    counts = [min(groups_in_a_piece, groups - start) for start in starts]
    pieces = context.split(source, 1, [count * channels_in_a_group for count in counts])
    results = []
    for piece, start, count in zip(pieces, starts, counts, strict=True):
        stop = start + count
        weights = context.weights[start * channels_in_a_group : stop * channels_in_a_group]
        inputs = [piece, context.constant(weights)]
        if context.bias is not None:
            bias = context.bias[start * filters_in_a_group : stop * filters_in_a_group]
            inputs.append(context.constant(bias))
        results.append(context.emit_again(inputs, group=count))
    return context.emit("Concat", *results, axis=1)


DECONVOLUTION_PATTERNS = (
    Pattern(
        ops=("ConvTranspose",),
        name="a plain ConvTranspose, cropped",
        when="It has groups, dilation, padding or output padding, and a plain kernel would be at "
        f"most {MAX_KERNEL} wide.",
        apply=_plain_deconvolution,
    ),
    Pattern(
        ops=("ConvTranspose",),
        name="several ConvTransposes with fewer groups",
        when=f"It has groups, and over {_CHANNELS_IN_A_PIECE} channels.",
        apply=_deconvolution_in_pieces,
    ),
)
