"""Resizing, and whatever else makes each row and each column from a blend of the old ones.

Such a node is a matrix for each axis, which a 1x1 Conv applies once that axis is the channels.
"""

from collections.abc import Mapping

import numpy as np

from dlatool.networks.operators import overhang_of, padding_of, setting, slices_of
from dlatool.networks.rewrites.interpolation import ResizedAxis, resize_matrix
from dlatool.networks.rewrites.site import Pattern, RewriteContext
from dlatool.networks.rules.general import LONGEST_AXIS
from dlatool.tensors.placement import Array

_ABOUT_SIZES = ("axes", "keep_aspect_ratio_policy", "scales")
_REPEATING = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def _manner(site: RewriteContext) -> dict[str, object]:
    return {key: each for key, each in site.node.attributes.items() if key not in _ABOUT_SIZES}


def _by_scales(
    site: RewriteContext, source: str, scales: Array, manner: Mapping[str, object]
) -> str:
    op, opset = site.node.op, site.graph.opset
    if opset < 9:
        return site.emit(op, source, scales=scales.tolist(), **manner)
    # Opset 11 wants the region of interest, even where it is unused.
    region = [site.constant([], "float32")] if opset >= 11 else []
    return site.emit(op, source, *region, site.constant(scales, "float32"), **manner)


def _stated_scales(site: RewriteContext) -> Array | None:
    """None if it gives sizes. A scale need not be the ratio of the sizes, which are rounded."""
    stated = setting(site.graph, site.node, "scales", 1 if site.graph.opset < 11 else 2)
    if stated is None:
        return None
    scales = np.ones(4)
    scales[list(site.attribute("axes", range(4)))] = stated
    return scales


def _resize(site: RewriteContext) -> str | None:
    source, graph = site.source, site.graph
    if not source or graph.computed(site.node.inputs[1:]):
        return None
    factors = np.divide(site.made, site.shape(source))
    if (factors % 1).any() or (factors[:2] != 1).any():
        return None
    if all(_repeats_pixels(site, axis, int(factors[axis])) for axis in (2, 3)):
        manner = {"mode": "nearest"} | (_REPEATING if graph.opset >= 11 else {})
        return source if max(factors) == 1 else _by_scales(site, source, factors, manner)
    has_sizes = _stated_scales(site) is None
    return _by_scales(site, source, factors, _manner(site)) if has_sizes else None


def _repeats_pixels(site: RewriteContext, axis: int, factor: int) -> bool:
    """Whether its way of rounding or blending comes to plain repetition here."""
    length = site.made[axis] // factor
    matrix = _of_resize(site, axis, length)
    if matrix is None:
        return False
    rows = np.arange(len(matrix))
    return bool(np.allclose(matrix[rows, rows // factor], 1, 1e-6))


def _of_resize(site: RewriteContext, axis: int, length: int) -> Array | None:
    made, scales = site.made[axis], _stated_scales(site)
    scale = np.float32(made) / np.float32(length) if scales is None else scales[axis]
    return resize_matrix(site.graph, site.node, ResizedAxis(length, made, float(scale)))


def _of_slice(site: RewriteContext, axis: int, length: int) -> Array:
    kept = slices_of(site.graph, site.node).get(axis, range(length))
    return np.eye(length, dtype=np.float32)[list(kept)]


def _of_pad(site: RewriteContext, axis: int, length: int) -> Array | None:
    amounts, mode = padding_of(site.graph, site.node)[axis::4], site.attribute("mode")
    if mode not in ("reflect", "edge", "wrap") or min(amounts) < 0:
        return None
    origins: Array = np.pad(np.arange(length), amounts, mode)
    return np.eye(length, dtype=np.float32)[origins]


def _of_average(site: RewriteContext, axis: int, length: int) -> Array | None:
    window, at = site.window, axis - 2
    if axis == 1:
        return np.eye(length, dtype=np.float32)
    if max(window.dilations) > 1 or any(overhang_of(site.graph, site.node)):
        return None
    starts = np.arange(site.made[axis]) * window.strides[at] - window.pads[at]
    offsets = np.arange(length) - starts[:, np.newaxis]
    covered = (offsets >= 0) & (offsets < window.kernel[at])
    if site.attribute("count_include_pad"):
        return covered / window.kernel[at]
    return np.asarray(covered / np.maximum(1, covered.sum(axis=1, keepdims=True)))


_MATRICES = {
    "Resize": _of_resize,
    "Upsample": _of_resize,
    "Slice": _of_slice,
    "Pad": _of_pad,
    "AveragePool": _of_average,
}


def _axis_by_axis(site: RewriteContext) -> str | None:
    source = site.source
    if not source or site.graph.computed(site.node.inputs[1:]):
        return None
    given = site.shape(source)
    if given[0] != site.made[0] or max(given) > LONGEST_AXIS:
        return None
    if site.node.op == "Slice" and 0 in slices_of(site.graph, site.node):
        return None
    matrices = {}
    for axis in (1, 2, 3):
        if (matrix := _MATRICES[site.node.op](site, axis, given[axis])) is None:
            return None
        if not np.array_equal(matrix, np.eye(given[axis], dtype=np.float32)):
            matrices[axis] = matrix
    return site.blend(source, matrices)


RESAMPLING = (
    Pattern("the same, with whole scales", ("Resize", "Upsample"), _resize),
    Pattern("a 1x1 Conv along each axis", tuple(_MATRICES), _axis_by_axis, is_last_resort=True),
)
