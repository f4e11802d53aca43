"""Reductions, and pools that are too wide."""

from itertools import accumulate, pairwise
from operator import mul

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dlatool.networks.graph import Shape
from dlatool.networks.operators import GLOBAL_POOLS, Window, overhang_of, reduced_axes
from dlatool.networks.rewrites.context import Pattern, RewriteContext, swapping
from dlatool.networks.rules.windows import WIDEST_KERNEL, WIDEST_POOL

_REDUCTIONS = ("ReduceMean", "ReduceSum", "ReduceMax")


def _factor_of(length: int) -> int | None:
    """The widest window that divides it. None if only 1 does, and there is more to divide."""
    factor = max(each for each in range(1, WIDEST_POOL + 1) if length % each == 0)
    return factor if factor > 1 or length == 1 else None


def _pool_whole(context: RewriteContext, source: str, axes: set[int], is_max: bool) -> str:
    """A chain whose windows multiply to the size."""
    while (sizes := [context.shape(source)[at] if at in axes else 1 for at in (2, 3)]) != [1, 1]:
        factors = [_factor_of(size) for size in sizes]
        # Where no window divides a size, the last one hangs over the edge.
        kernel = [each or WIDEST_POOL for each in factors]
        if None in factors and not is_max:
            kernel = [size if size <= WIDEST_KERNEL else WIDEST_POOL for size in sizes]
        ends = [-size % each for size, each in zip(sizes, kernel, strict=True)]
        strides = [1 if size == each else each for size, each in zip(sizes, kernel, strict=True)]
        window = Window(tuple(kernel), tuple(strides), (1, 1), (0, 0, *ends)).as_attributes()
        if is_max or None not in factors:
            source = context.emit("MaxPool" if is_max else "AveragePool", source, **window)
        else:
            # Weighted so that the mean of what comes out is the mean of what went in.
            weight = np.prod((np.add(sizes, ends) // kernel) / sizes)
            source = context.depthwise(source, np.full(kernel, weight), **window)
    return source


def _axes_of_nchw_value(context: RewriteContext, nchw_value: Shape) -> set[int] | None:
    """Those that are reduced. None if only a part of one is."""
    given, reduced = (
        context.shape(context.node.inputs[0]),
        reduced_axes(context.graph, context.node),
    )
    # In the order of the elements, an axis lies between the products of the lengths up to it.
    theirs, ours = (list(pairwise(accumulate((1, *each), mul))) for each in (given, nchw_value))
    axes = set()
    for axis, (start, stop) in enumerate(ours):
        shared = [at for at, span in enumerate(theirs) if max(start, span[0]) < min(stop, span[1])]
        fates = {at in reduced for at in shared}
        if len(fates) > 1:
            return None
        axes |= {axis} if True in fates else set()
    return axes


def _reduction(context: RewriteContext) -> str | None:
    source, op = context.nchw_values.get(context.node.inputs[0]), context.node.op
    if not source or context.graph.computed(context.node.inputs[1:]):
        return None
    shape, is_max = context.shape(source), "Max" in op
    if (axes := _axes_of_nchw_value(context, shape)) is None or 0 in axes:
        return None
    source = _pool_whole(context, source, axes, is_max)
    if 1 in axes and is_max:
        as_rows = context.transpose(source, swapping(1, 2))
        source = context.transpose(_pool_whole(context, as_rows, {2}, is_max), swapping(1, 2))
    elif 1 in axes:
        source = context.conv(source, np.full((1, shape[1], 1, 1), 1 / shape[1]))
    count = int(np.prod([shape[axis] for axis in axes]))
    return context.affine(source, count if op == "ReduceSum" else 1, 0)


def _with_overhang(context: RewriteContext) -> Window:
    window, (down, across) = context.window, overhang_of(context.graph, context.node)
    top, left, bottom, right = window.pads
    return window._replace(pads=(top, left, bottom + down, right + across))


def _max_pool(context: RewriteContext) -> str | None:
    """Windows of stride 1 add up, less one each. The last takes the stride."""
    source = context.source
    if not source or len(context.node.writes) > 1 or max(context.window.dilations) > 1:
        return None
    window = _with_overhang(context)
    # Steps of 4 keep a centred window centred, as in 13 = 5, 5, 5.
    count = 1 if max(window.kernel) <= WIDEST_POOL else -(-(max(window.kernel) - 1) // 4)
    if count == 1 and not context.attribute("ceil_mode"):
        return None
    reaches, pads = [each - 1 for each in window.kernel], list(window.pads)
    for left in range(count, 0, -1):
        steps = [-(-each // left) for each in reaches]
        taken = [min(-(-pad // left), step) for pad, step in zip(pads, steps * 2, strict=True)]
        strides = window.strides if left == 1 else (1, 1)
        part = Window(tuple(each + 1 for each in steps), strides, (1, 1), tuple(taken))
        source = context.emit("MaxPool", source, **part.as_attributes())
        reaches = [each - step for each, step in zip(reaches, steps, strict=True)]
        pads = [pad - each for pad, each in zip(pads, taken, strict=True)]
    return source


def _tiling_average(context: RewriteContext) -> str | None:
    """Windows that do not overlap, as a chain of smaller ones."""
    if not (source := context.source):
        return None
    window = _with_overhang(context)
    if any(window.pads) or max(window.dilations) > 1:
        return None
    if window.kernel == context.shape(source)[2:]:
        is_wide = max(window.kernel) > WIDEST_POOL or window.strides != (1, 1)
        return _pool_whole(context, source, {2, 3}, is_max=False) if is_wide else None
    if window.kernel != window.strides or max(window.kernel) <= WIDEST_POOL:
        return None
    left = window.kernel
    while left != (1, 1):
        if None in (factors := [_factor_of(each) for each in left]):
            return None
        source = context.emit("AveragePool", source, kernel_shape=factors, strides=factors)
        left = tuple(each // (factor or 1) for each, factor in zip(left, factors, strict=True))
    return source


def _average_as_conv(context: RewriteContext) -> str | None:
    """A sum, and for each place a factor that leaves out the padding that does not count."""
    if not (source := context.source):
        return None
    window = _with_overhang(context)
    if max(window.dilations) > 1 or max(window.kernel) > WIDEST_KERNEL:
        return None
    area = int(np.prod(window.kernel))
    means = context.depthwise(source, np.full(window.kernel, 1 / area), **window.as_attributes())
    counted = np.ones(context.shape(source)[2:])
    top, left, bottom, right = context.window.pads
    included = context.attribute("count_include_pad", 0)
    counted = np.pad(counted, [(top, bottom), (left, right)], constant_values=included)
    counted = np.pad(counted, [(0, each) for each in overhang_of(context.graph, context.node)])
    down, across = window.strides
    counts = sliding_window_view(counted, window.kernel)[::down, ::across].sum(axis=(2, 3))
    if not counts.all():
        return None
    # Each count is a row's times a column's. A constant for each place would be a layer of its own.
    by_row = area / counts.max(axis=1)
    by_column = counts.max() / counts.max(axis=0)
    for axis, factors in ((2, by_row), (3, by_column)):
        if (factors != 1).any():
            swap = swapping(1, axis)
            means = context.transpose(
                context.scale(context.transpose(means, swap), factors, 0), swap
            )
    return means


POOLS = (
    Pattern("pools of at most 8", (*GLOBAL_POOLS, *_REDUCTIONS), _reduction),
    Pattern("a chain of smaller pools", ("MaxPool",), _max_pool),
    Pattern("a chain of smaller pools", ("AveragePool",), _tiling_average),
    Pattern("a depthwise Conv", ("AveragePool",), _average_as_conv),
)
