"""Rewrites reductions, and pools that are too wide, as chains of small pools or as Convs."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from operator import mul

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dlatool.networks.graph import Shape
from dlatool.networks.operators import GLOBAL_POOLS, Window, overhang_of, reduced_axes
from dlatool.networks.rewrites.context import Pattern, RewriteContext
from dlatool.networks.rules.windows import MAX_KERNEL, MAX_POOL_WINDOW
from dlatool.tensors.placement import Array

_REDUCTIONS = ("ReduceMean", "ReduceSum", "ReduceMax")
# Steps of 4 keep a centred window centred, as a window of 13 becomes 5, 5 and 5.
_REACH_OF_A_STEP = 4


def _dividing_window(length: int) -> int | None:
    """Find the widest window that divides a length. None if none would make it shorter."""
    if length == 1:
        return 1
    for window in range(MAX_POOL_WINDOW, 1, -1):
        if length % window == 0:
            return window
    return None


def _pool_whole(context: RewriteContext, source: str, axes: set[int], is_max: bool) -> str:
    """Pool the height, the width or both down to 1, with as many pools as it takes."""
    while True:
        sizes = [context.shape(source)[axis] if axis in axes else 1 for axis in (2, 3)]
        if sizes == [1, 1]:
            return source
        source = _pool_once(context, source, sizes, is_max)


def _pool_once(context: RewriteContext, source: str, sizes: list[int], is_max: bool) -> str:
    divisors = list(map(_dividing_window, sizes))
    if is_max or None not in divisors:
        # Where no window divides a size, the last one hangs over the edge.
        window = _tiling_window(sizes, [divisor or MAX_POOL_WINDOW for divisor in divisors])
        op = "MaxPool" if is_max else "AveragePool"
        return context.emit(op, source, **window.as_attributes())
    kernel = [size if size <= MAX_KERNEL else MAX_POOL_WINDOW for size in sizes]
    window = _tiling_window(sizes, kernel)
    # Weighted so that the mean of what comes out is the mean of what went in.
    weight = np.prod((np.add(sizes, window.pads[2:]) // kernel) / sizes)
    return context.depthwise(source, np.full(kernel, weight), **window.as_attributes())


def _tiling_window(sizes: Sequence[int], kernel: Sequence[int]) -> Window:
    """Make windows that cover a map without overlapping, padded at its far edges."""
    strides = []
    end_pads = []
    for size, length in zip(sizes, kernel, strict=True):
        strides.append(1 if size == length else length)
        end_pads.append(-size % length)
    return Window(tuple(kernel), tuple(strides), (1, 1), (0, 0, *end_pads))


def _reduced_nchw_axes(context: RewriteContext, nchw_shape: Shape) -> set[int] | None:
    """Find which axes of the input's NCHW value are reduced. None if only a part of one is."""
    reduced = reduced_axes(context.graph, context.node)
    input_spans = _axis_spans(context.shape(context.node.inputs[0]))
    axes = set()
    for nchw_axis, (nchw_start, nchw_stop) in enumerate(_axis_spans(nchw_shape)):
        overlapping = set()
        for axis, (start, stop) in enumerate(input_spans):
            if max(start, nchw_start) < min(stop, nchw_stop):
                overlapping.add(axis)
        if overlapping & reduced and overlapping - reduced:
            return None
        if overlapping & reduced:
            axes.add(nchw_axis)
    return axes


def _axis_spans(shape: Shape) -> list[tuple[int, int]]:
    """Place each axis in the order of the elements: between the products of the lengths so far."""
    return list(pairwise(accumulate((1, *shape), mul)))


def _reduction(context: RewriteContext) -> str | None:
    source = context.nchw_values.get(context.node.inputs[0])
    if not source or not context.has_constant_parameters:
        return None
    shape = context.shape(source)
    axes = _reduced_nchw_axes(context, shape)
    if axes is None or 0 in axes:
        return None
    is_max = "Max" in context.node.op
    result = _pool_whole(context, source, axes, is_max)
    if 1 in axes and is_max:
        as_rows = context.swap_with_channels(result, 2)
        result = context.swap_with_channels(_pool_whole(context, as_rows, {2}, is_max), 2)
    elif 1 in axes:
        result = context.conv(result, np.full((1, shape[1], 1, 1), 1 / shape[1]))
    if context.node.op == "ReduceSum":
        return context.affine(result, math.prod(shape[axis] for axis in axes), 0)
    return result


def _window_with_overhang(context: RewriteContext) -> Window:
    """Give the pool's window, with what ceil_mode adds spelt out as padding."""
    down, across = overhang_of(context.graph, context.node)
    top, left, bottom, right = context.window.pads
    return context.window._replace(pads=(top, left, bottom + down, right + across))


def _max_pool(context: RewriteContext) -> str | None:
    """Chain pools of stride 1, whose reaches add up. The last pool takes the stride."""
    source = context.source
    if not source or len(context.node.writes) > 1 or context.window.is_dilated:
        return None
    window = _window_with_overhang(context)
    reaches = np.subtract(window.kernel, 1)
    pads = np.array(window.pads)
    count = 1
    if max(window.kernel) > MAX_POOL_WINDOW:
        count = -(-int(reaches.max()) // _REACH_OF_A_STEP)
    elif not context.attribute("ceil_mode"):
        return None
    for remaining in range(count, 0, -1):
        step_reaches = -(-reaches // remaining)
        step_pads = np.minimum(-(-pads // remaining), np.tile(step_reaches, 2))
        step = Window(
            kernel=tuple((step_reaches + 1).tolist()),
            strides=window.strides if remaining == 1 else (1, 1),
            dilations=(1, 1),
            pads=tuple(step_pads.tolist()),
        )
        source = context.emit("MaxPool", source, **step.as_attributes())
        reaches -= step_reaches
        pads -= step_pads
    return source


def _tiling_average(context: RewriteContext) -> str | None:
    """Write an average over windows that do not overlap as a chain of smaller ones."""
    source = context.source
    if not source:
        return None
    window = _window_with_overhang(context)
    if any(window.pads) or window.is_dilated:
        return None
    is_wide = max(window.kernel) > MAX_POOL_WINDOW
    if window.kernel == context.shape(source)[2:]:
        if is_wide or window.strides != (1, 1):
            return _pool_whole(context, source, {2, 3}, is_max=False)
        return None
    if window.kernel != window.strides or not is_wide:
        return None
    height, width = window.kernel
    while (height, width) != (1, 1):
        down = _dividing_window(height)
        across = _dividing_window(width)
        if down is None or across is None:
            return None
        kernel = (down, across)
        source = context.emit("AveragePool", source, kernel_shape=kernel, strides=kernel)
        height //= down
        width //= across
    return source


def _average_as_conv(context: RewriteContext) -> str | None:
    """Average with a Conv, and then correct the places whose padding should not count."""
    source = context.source
    if not source:
        return None
    window = _window_with_overhang(context)
    if window.is_dilated or max(window.kernel) > MAX_KERNEL:
        return None
    area = math.prod(window.kernel)
    means = context.depthwise(source, np.full(window.kernel, 1 / area), **window.as_attributes())
    counts = _count_averaged_elements(context, source)
    if not counts.all():
        return None
    # Each count is a row's times a column's. A constant for each place would be a layer of its own.
    row_factors = area / counts.max(axis=1)
    column_factors = counts.max() / counts.max(axis=0)
    for axis, factors in ((2, row_factors), (3, column_factors)):
        if (factors != 1).any():
            scaled = context.scale(context.swap_with_channels(means, axis), factors, 0)
            means = context.swap_with_channels(scaled, axis)
    return means


def _count_averaged_elements(context: RewriteContext, source: str) -> Array:
    """Count, for each place of the output, the elements that the average divides by."""
    window = context.window
    top, left, bottom, right = window.pads
    padding_counts = context.attribute("count_include_pad", 0)
    counted = np.ones(context.shape(source)[2:])
    counted = np.pad(counted, [(top, bottom), (left, right)], constant_values=padding_counts)
    overhang_down, overhang_across = overhang_of(context.graph, context.node)
    counted = np.pad(counted, [(0, overhang_down), (0, overhang_across)])
    down, across = window.strides
    windows = sliding_window_view(counted, window.kernel)[::down, ::across]
    return np.asarray(windows.sum(axis=(2, 3)))


POOL_PATTERNS = (
    Pattern(
        ops=(*GLOBAL_POOLS, *_REDUCTIONS),
        name="a chain of small pools",
        when="The batch is not reduced. A mean over channels, or over a length that no window "
        "divides, takes a Conv.",
        apply=_reduction,
    ),
    Pattern(
        ops=("MaxPool",),
        name="a chain of smaller pools",
        when=f"The window is over {MAX_POOL_WINDOW}, or ceil_mode adds a partial window.",
        apply=_max_pool,
    ),
    Pattern(
        ops=("AveragePool",),
        name="a chain of smaller pools",
        when=f"The windows are over {MAX_POOL_WINDOW}, have no padding, and do not overlap.",
        apply=_tiling_average,
    ),
    Pattern(
        ops=("AveragePool",),
        name="a depthwise Conv",
        when=f"It breaks any other limit, is not dilated, and its window is at most {MAX_KERNEL}.",
        apply=_average_as_conv,
    ),
)
