"""Resizing, and whatever else makes each row and each column from a blend of the old ones.

Such a node is a matrix for each axis, which a 1x1 Conv applies once that axis is the channels.
"""

from collections.abc import Mapping

import numpy as np

from dlatool.networks.operators import overhang_of, padding_of, setting, slices_of
from dlatool.networks.rewrites.context import Pattern, RewriteContext
from dlatool.networks.rewrites.interpolation import ResizedAxis, resize_matrix
from dlatool.networks.rules.general import LONGEST_AXIS
from dlatool.tensors.placement import Array

_ABOUT_SIZES = ("axes", "keep_aspect_ratio_policy", "scales")
_REPEATING = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def _manner(context: RewriteContext) -> dict[str, object]:
    return {key: each for key, each in context.node.attributes.items() if key not in _ABOUT_SIZES}


def _by_scales(
    context: RewriteContext, source: str, scales: Array, manner: Mapping[str, object]
) -> str:
    op, opset = context.node.op, context.graph.opset
    if opset < 9:
        return context.emit(op, source, scales=scales.tolist(), **manner)
    # Opset 11 wants the region of interest, even where it is unused.
    region = [context.constant([], "float32")] if opset >= 11 else []
    return context.emit(op, source, *region, context.constant(scales, "float32"), **manner)


def _stated_scales(context: RewriteContext) -> Array | None:
    """None if it gives sizes. A scale need not be the ratio of the sizes, which are rounded."""
    stated = setting(context.graph, context.node, "scales", 1 if context.graph.opset < 11 else 2)
    if stated is None:
        return None
    scales = np.ones(4)
    scales[list(context.attribute("axes", range(4)))] = stated
    return scales


def _resize(context: RewriteContext) -> str | None:
    source, graph = context.source, context.graph
    if not source or graph.computed(context.node.inputs[1:]):
        return None
    factors = np.divide(context.made, context.shape(source))
    if (factors % 1).any() or (factors[:2] != 1).any():
        return None
    if all(_repeats_pixels(context, axis, int(factors[axis])) for axis in (2, 3)):
        manner = {"mode": "nearest"} | (_REPEATING if graph.opset >= 11 else {})
        return source if max(factors) == 1 else _by_scales(context, source, factors, manner)
    has_sizes = _stated_scales(context) is None
    return _by_scales(context, source, factors, _manner(context)) if has_sizes else None


def _repeats_pixels(context: RewriteContext, axis: int, factor: int) -> bool:
    """Whether its way of rounding or blending comes to plain repetition here."""
    length = context.made[axis] // factor
    matrix = _of_resize(context, axis, length)
    if matrix is None:
        return False
    rows = np.arange(len(matrix))
    return bool(np.allclose(matrix[rows, rows // factor], 1, 1e-6))


def _of_resize(context: RewriteContext, axis: int, length: int) -> Array | None:
    made, scales = context.made[axis], _stated_scales(context)
    scale = np.float32(made) / np.float32(length) if scales is None else scales[axis]
    return resize_matrix(context.graph, context.node, ResizedAxis(length, made, float(scale)))


def _of_slice(context: RewriteContext, axis: int, length: int) -> Array:
    kept = slices_of(context.graph, context.node).get(axis, range(length))
    return np.eye(length, dtype=np.float32)[list(kept)]


def _of_pad(context: RewriteContext, axis: int, length: int) -> Array | None:
    amounts, mode = padding_of(context.graph, context.node)[axis::4], context.attribute("mode")
    if mode not in ("reflect", "edge", "wrap") or min(amounts) < 0:
        return None
    origins: Array = np.pad(np.arange(length), amounts, mode)
    return np.eye(length, dtype=np.float32)[origins]


def _of_average(context: RewriteContext, axis: int, length: int) -> Array | None:
    window, at = context.window, axis - 2
    if axis == 1:
        return np.eye(length, dtype=np.float32)
    if max(window.dilations) > 1 or any(overhang_of(context.graph, context.node)):
        return None
    starts = np.arange(context.made[axis]) * window.strides[at] - window.pads[at]
    offsets = np.arange(length) - starts[:, np.newaxis]
    covered = (offsets >= 0) & (offsets < window.kernel[at])
    if context.attribute("count_include_pad"):
        return covered / window.kernel[at]
    return np.asarray(covered / np.maximum(1, covered.sum(axis=1, keepdims=True)))


_MATRICES = {
    "Resize": _of_resize,
    "Upsample": _of_resize,
    "Slice": _of_slice,
    "Pad": _of_pad,
    "AveragePool": _of_average,
}


def _axis_by_axis(context: RewriteContext) -> str | None:
    source = context.source
    if not source or context.graph.computed(context.node.inputs[1:]):
        return None
    given = context.shape(source)
    if given[0] != context.made[0] or max(given) > LONGEST_AXIS:
        return None
    if context.node.op == "Slice" and 0 in slices_of(context.graph, context.node):
        return None
    matrices = {}
    for axis in (1, 2, 3):
        if (matrix := _MATRICES[context.node.op](context, axis, given[axis])) is None:
            return None
        if not np.array_equal(matrix, np.eye(given[axis], dtype=np.float32)):
            matrices[axis] = matrix
    return context.blend(source, matrices)


RESAMPLING = (
    Pattern("the same, with whole scales", ("Resize", "Upsample"), _resize),
    Pattern("a 1x1 Conv along each axis", tuple(_MATRICES), _axis_by_axis, is_last_resort=True),
)
