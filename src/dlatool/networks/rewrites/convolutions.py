"""Rewrites a Conv that is beyond the DLA's limits as several that are within them."""

import numpy as np

from dlatool.networks.operators import SPATIAL_AXES, Window
from dlatool.networks.rewrites.context import Pattern, RewriteContext
from dlatool.networks.rules.windows import BANKS, MAX_DILATION, MAX_KERNEL, count_banks_at_worst
from dlatool.tensors.placement import Array

MAX_PARTS = 128  # as DeepLab needs, for 2,048 channels dilated by 36


def _is_within_limits(window: Window) -> bool:
    return not window.is_padded_past_kernel and max(window.dilations) <= MAX_DILATION


def _without_idle_taps(context: RewriteContext) -> str | None:
    """Drop the outer rows and columns of a kernel, where those only ever meet padding."""
    source = context.source
    if not source or not context.has_constant_parameters:
        return None
    window = context.window
    weights = context.weights
    pads = list(window.pads)
    dilations = list(window.dilations)
    for axis in SPATIAL_AXES:
        taps = _taps_that_meet_the_map(context, source, axis)
        if not taps:
            return None
        before = min(taps[0], pads[axis] // dilations[axis])
        after = min(window.kernel[axis] - 1 - taps[-1], pads[2 + axis] // dilations[axis])
        # A view, since most convolutions keep every tap and their weights may be large.
        kept = slice(before, window.kernel[axis] - after)
        weights = weights[:, :, kept] if axis == 0 else weights[..., kept]
        pads[axis] -= before * dilations[axis]
        pads[2 + axis] -= after * dilations[axis]
        if weights.shape[2 + axis] == 1:
            dilations[axis] = 1
    smaller = Window(weights.shape[2:], window.strides, tuple(dilations), tuple(pads))
    if smaller == window:
        return None
    inputs = [source, context.constant(weights), *context.node.inputs[2:]]
    return context.emit("Conv", *inputs, group=context.groups, **smaller.as_attributes())


def _taps_that_meet_the_map(context: RewriteContext, source: str, axis: int) -> list[int]:
    window = context.window
    starts = np.arange(context.output_shape[2 + axis]) * window.strides[axis] - window.pads[axis]
    places = np.add.outer(np.arange(window.kernel[axis]) * window.dilations[axis], starts)
    is_on_the_map = (places >= 0) & (places < context.shape(source)[2 + axis])
    taps: list[int] = np.flatnonzero(is_on_the_map.any(axis=1)).tolist()
    return taps


def _in_tiles(context: RewriteContext) -> str | None:
    """Write a kernel as large as its map, such as a Gemm's, as a sum over pieces of the map."""
    source = context.source
    if not source or not context.has_constant_parameters:
        return None
    kernel = context.window.kernel
    covers_the_map = kernel == context.shape(source)[2:] and not any(context.window.pads)
    if not covers_the_map or max(kernel) <= MAX_KERNEL:
        return None
    axis = 2 + kernel.index(max(kernel))
    count = -(-max(kernel) // MAX_KERNEL)
    pieces = np.array_split(context.weights, count, axis)
    tiles = context.split(source, axis, [piece.shape[axis] for piece in pieces])
    terms: list[str] = []
    for tile, weights in zip(tiles, pieces, strict=True):
        inputs = [tile, context.constant(weights)]
        if not terms:
            inputs += context.node.inputs[2:]  # the bias, only once
        term = context.emit("Conv", *inputs, kernel_shape=weights.shape[2:], group=context.groups)
        terms.append(term)
    return context.fold("Add", terms)


def _pad_separately(context: RewriteContext) -> str | None:
    if not context.source or not context.has_constant_parameters:
        return None
    window = context.window
    if not window.is_padded_past_kernel or max(window.dilations) > MAX_DILATION:
        return None
    padded = context.pad_with_zeros(context.source, window.pads)
    if not padded:
        return None
    attributes = window._replace(pads=(0, 0, 0, 0)).as_attributes()
    parameters = context.node.inputs[1:]
    return context.emit("Conv", padded, *parameters, group=context.groups, **attributes)


def _tap_by_tap(context: RewriteContext) -> str | None:
    """Sum over the kernel's rows, or its columns, each on the part of the map that it meets."""
    source = context.source
    if not source or not context.has_constant_parameters:
        return None
    window = context.window
    dilated_axes = [axis for axis in SPATIAL_AXES if window.reach(axis) > window.kernel[axis]]
    if not dilated_axes or _is_within_limits(window):
        return None
    axis = max(dilated_axes, key=window.dilations.__getitem__)
    input_length = context.shape(source)[2 + axis]
    output_length = context.output_shape[2 + axis]
    stride = window.strides[axis]
    attributes = _one_tap_of(window, axis).as_attributes()
    terms = []
    for tap in range(window.kernel[axis]):
        offset = tap * window.dilations[axis] - window.pads[axis]
        # The part of the output for which this tap is on the map.
        start = max(0, -(offset // stride))
        stop = min(output_length, (input_length - 1 - offset) // stride + 1)
        if start >= stop:
            continue
        first = start * stride + offset
        last = (stop - 1) * stride + offset
        part = context.crop(source, 2 + axis, first, last + 1)
        weights = context.weights.take([tap], 2 + axis)
        product = context.conv(part, weights, group=context.groups, **attributes)
        pads = [0, 0, 0, 0]
        pads[axis] = start
        pads[2 + axis] = output_length - stop
        term = context.pad_with_zeros(product, pads)
        if not term:
            return None
        terms.append(term)
    if not terms:
        return None
    total = context.fold("Add", terms)
    if context.bias is None:
        return total
    return context.scale(total, 1, context.bias)


def _one_tap_of(window: Window, axis: int) -> Window:
    """Make the window of one row of the kernel, or of one column."""
    kernel = list(window.kernel)
    dilations = list(window.dilations)
    pads = list(window.pads)
    kernel[axis] = dilations[axis] = 1
    pads[axis] = pads[2 + axis] = 0
    return Window(tuple(kernel), window.strides, tuple(dilations), tuple(pads))


def _in_parts(context: RewriteContext) -> str | None:
    """Divide the input channels among Convs that each fit the convolution buffer."""
    source = context.source
    if not source or not context.has_constant_parameters or not _is_within_limits(context.window):
        return None
    count = _count_parts(context, source)
    if not 1 < count <= MAX_PARTS:
        return None
    if context.groups > 1:
        return _divide_groups(context, source, count)
    return _divide_channels(context, source, count)


def _count_parts(context: RewriteContext, source: str) -> int:
    """Find the fewest parts that fit. A Conv with groups is divided only between its groups."""
    _, channels, _, width = context.shape(source)
    window = context.window
    groups = context.groups
    units = groups if groups > 1 else channels
    for count in range(1, min(units, MAX_PARTS) + 1):
        units_in_a_part = -(-units // count)
        channels_in_a_part = units_in_a_part * (channels // units)
        groups_in_a_part = min(groups, units_in_a_part)
        if count_banks_at_worst(channels_in_a_part, width, window, groups_in_a_part) <= BANKS:
            return count
    # A group that overflows even alone is divided in its turn.
    return groups


def _divide_channels(context: RewriteContext, source: str, count: int) -> str:
    pieces = np.array_split(context.weights, count, axis=1)
    parts = context.split(source, 1, [piece.shape[1] for piece in pieces])
    bias = context.bias
    terms = []
    for part, weights in zip(parts, pieces, strict=True):
        terms.append(_emit_part(context, part, weights, bias, groups=1))
        bias = None  # it is added only once
    return context.fold("Add", terms)


def _divide_groups(context: RewriteContext, source: str, count: int) -> str:
    channels_in_a_group = context.shape(source)[1] // context.groups
    filters_in_a_group = len(context.weights) // context.groups
    shares = np.array_split(np.arange(context.groups), count)
    parts = context.split(source, 1, [len(share) * channels_in_a_group for share in shares])
    results = []
    for part, share in zip(parts, shares, strict=True):
        filters = slice(share[0] * filters_in_a_group, (share[-1] + 1) * filters_in_a_group)
        bias = None if context.bias is None else context.bias[filters]
        results.append(_emit_part(context, part, context.weights[filters], bias, len(share)))
    return context.emit("Concat", *results, axis=1)


def _emit_part(
    context: RewriteContext, source: str, weights: Array, bias: Array | None, groups: int
) -> str:
    inputs = [source, context.constant(weights)]
    if bias is not None:
        inputs.append(context.constant(bias))
    return context.emit("Conv", *inputs, group=groups, **context.window.as_attributes())


CONVOLUTION_PATTERNS = (
    Pattern(
        ops=("Conv",),
        name="a Conv without the taps that meet only padding",
        when="It breaks a limit, and the outer rows or columns of its kernel never meet the map.",
        apply=_without_idle_taps,
    ),
    Pattern(
        ops=("Conv",),
        name="a sum of Convs over pieces of the map",
        when=f"The kernel covers the whole map, as a Gemm's does, and is over {MAX_KERNEL} wide.",
        apply=_in_tiles,
    ),
    Pattern(
        ops=("Conv",),
        name="a Conv that pads, and a Conv without padding",
        when="The padding is not less than the kernel.",
        apply=_pad_separately,
    ),
    Pattern(
        ops=("Conv",),
        name="a sum of Convs, one for each row or column of the kernel",
        when=f"It is dilated past {MAX_DILATION}, or is dilated and padded past its kernel.",
        apply=_tap_by_tap,
    ),
    Pattern(
        ops=("Conv",),
        name="several Convs with fewer input channels",
        when=f"It may overflow the convolution buffer, and at most {MAX_PARTS} parts would not.",
        apply=_in_parts,
    ),
)
