"""Rewrites a Resize, and whatever else blends old rows and columns into new ones.

Such a node is a matrix for each axis, which a 1x1 Conv applies once that axis is the channels.
"""

from collections.abc import Mapping

import numpy as np

from dlatool.networks.operators import overhang_of, padding_of, resize_scales, slices_of
from dlatool.networks.rewrites.context import Pattern, RewriteContext
from dlatool.networks.rewrites.interpolation import ResizedAxis, resize_matrix
from dlatool.networks.rules.general import MAX_AXIS_LENGTH
from dlatool.tensors.placement import Array

_SIZE_ATTRIBUTES = ("axes", "keep_aspect_ratio_policy", "scales")


def _resize(context: RewriteContext) -> str | None:
    source = context.source
    if not source or not context.has_constant_parameters:
        return None
    factors = np.divide(context.output_shape, context.shape(source))
    if (factors % 1).any() or (factors[:2] != 1).any():
        return None
    if all(_repeats_pixels(context, axis, int(factors[axis])) for axis in (2, 3)):
        return _repeat_pixels(context, source, factors)
    if _stated_scales(context) is not None:
        return None
    attributes = context.node.attributes
    modes = {key: value for key, value in attributes.items() if key not in _SIZE_ATTRIBUTES}
    return _resize_by_scales(context, source, factors, modes)


def _repeats_pixels(context: RewriteContext, axis: int, factor: int) -> bool:
    """Whether the node's way of rounding or blending comes to plain repetition along an axis."""
    matrix = _matrix_of_resize(context, axis, context.output_shape[axis] // factor)
    if matrix is None:
        return False
    rows = np.arange(len(matrix))
    return bool(np.allclose(matrix[rows, rows // factor], 1, 1e-6))


def _repeat_pixels(context: RewriteContext, source: str, factors: Array) -> str:
    if max(factors) == 1:
        return source
    modes = {"mode": "nearest"}
    if context.graph.opset >= 11:
        modes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return _resize_by_scales(context, source, factors, modes)


def _resize_by_scales(
    context: RewriteContext, source: str, scales: Array, modes: Mapping[str, object]
) -> str:
    op = context.node.op
    if context.graph.opset < 9:
        return context.emit(op, source, scales=scales.tolist(), **modes)
    inputs = [source]
    if context.graph.opset >= 11:
        # Opset 11 wants the region of interest, even where it is unused.
        inputs.append(context.constant([], "float32"))
    inputs.append(context.constant(scales, "float32"))
    return context.emit(op, *inputs, **modes)


def _stated_scales(context: RewriteContext) -> Array | None:
    """Read the scales of all four axes. None if the node states sizes."""
    stated = resize_scales(context.graph, context.node)
    if stated is None:
        return None
    scales = np.ones(4)
    scales[list(context.attribute("axes", range(4)))] = stated
    return scales


def _matrix_of_resize(context: RewriteContext, axis: int, length: int) -> Array | None:
    new_length = context.output_shape[axis]
    scales = _stated_scales(context)
    # A stated scale need not be the ratio of the lengths, which are rounded.
    scale = np.float32(new_length) / np.float32(length) if scales is None else scales[axis]
    return resize_matrix(context.graph, context.node, ResizedAxis(length, new_length, float(scale)))


def _matrix_of_slice(context: RewriteContext, axis: int, length: int) -> Array:
    kept = slices_of(context.graph, context.node).get(axis, range(length))
    return np.eye(length, dtype=np.float32)[list(kept)]


def _matrix_of_pad(context: RewriteContext, axis: int, length: int) -> Array | None:
    amounts = padding_of(context.graph, context.node)[axis::4]
    mode = context.attribute("mode")
    if mode not in ("reflect", "edge", "wrap") or min(amounts) < 0:
        return None
    origins: Array = np.pad(np.arange(length), amounts, mode)
    return np.eye(length, dtype=np.float32)[origins]


def _matrix_of_average(context: RewriteContext, axis: int, length: int) -> Array | None:
    if axis == 1:
        return np.eye(length, dtype=np.float32)
    window = context.window
    if window.is_dilated or any(overhang_of(context.graph, context.node)):
        return None
    side = axis - 2
    starts = np.arange(context.output_shape[axis]) * window.strides[side] - window.pads[side]
    offsets = np.arange(length) - starts[:, np.newaxis]
    covered = (offsets >= 0) & (offsets < window.kernel[side])
    if context.attribute("count_include_pad"):
        return covered / window.kernel[side]
    return np.asarray(covered / np.maximum(1, covered.sum(axis=1, keepdims=True)))


# Each gives the weight of every old element (column) in every new one (row), along one axis.
_MATRIX_MAKERS = {
    "Resize": _matrix_of_resize,
    "Upsample": _matrix_of_resize,
    "Slice": _matrix_of_slice,
    "Pad": _matrix_of_pad,
    "AveragePool": _matrix_of_average,
}


def _axis_by_axis(context: RewriteContext) -> str | None:
    source = context.source
    if not source or not context.has_constant_parameters:
        return None
    shape = context.shape(source)
    if shape[0] != context.output_shape[0] or max(shape) > MAX_AXIS_LENGTH:
        return None
    if context.node.op == "Slice" and 0 in slices_of(context.graph, context.node):
        return None
    make_matrix = _MATRIX_MAKERS[context.node.op]
    matrices = {}
    for axis in (1, 2, 3):
        matrix = make_matrix(context, axis, shape[axis])
        if matrix is None:
            return None
        if not np.array_equal(matrix, np.eye(shape[axis], dtype=np.float32)):
            matrices[axis] = matrix
    return context.blend(source, matrices)


RESAMPLING_PATTERNS = (
    Pattern(
        ops=("Resize", "Upsample"),
        name="a Resize by whole scales",
        when="It enlarges by whole factors, and has sizes or a mode that only repeats pixels.",
        apply=_resize,
    ),
    Pattern(
        ops=tuple(_MATRIX_MAKERS),
        name="a 1x1 Conv along each axis",
        when="It is any other Resize, such as with align_corners; a Slice with steps; a Pad that "
        "reflects, wraps or repeats the edge; or an average that is too wide for a Conv.",
        apply=_axis_by_axis,
        is_last_resort=True,
    ),
)
