"""What a Resize does along one axis, as a matrix.

It is worked out here, since inspecting a model must not need ONNX Runtime, and ONNX's own
evaluator lacks the older modes.
"""

import math
from typing import NamedTuple

import numpy as np

from dlatool.networks.graph import Graph, Node
from dlatool.tensors.placement import Array

# How far each filter reaches, in pixels.
_RADII = {"linear": 1, "bilinear": 1, "cubic": 2}
# A place this near the middle of two pixels is a tie, as in ONNX Runtime.
_TIE = 1e-6


class ResizedAxis(NamedTuple):
    given: int
    made: int
    scale: float  # need not be the ratio of the lengths, which are rounded


def resize_matrix(graph: Graph, node: Node, axis: ResizedAxis) -> Array | None:
    """The weight of each old pixel (column) in each new one (row). None for an unknown mode."""
    attributes, is_old = node.attributes, graph.opset < 11
    if attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    if axis.scale == 1:
        return np.eye(axis.given, dtype=np.float32)
    transformation = attributes.get("coordinate_transformation_mode", "half_pixel")
    places = _source_places("asymmetric" if is_old else transformation, axis)
    mode = attributes.get("mode", "nearest")
    if places is None:
        return None
    if mode in _RADII:
        return _filtered(node, places, axis)
    rounding = attributes.get("nearest_mode", "round_prefer_floor")
    if is_old:
        rounding = "floor" if axis.scale > 1 else "ceil"
    if mode != "nearest" or (nearest := _rounded(rounding, places)) is None:
        return None
    picked = nearest.clip(0, axis.given - 1)[:, np.newaxis] == np.arange(axis.given)
    return np.asarray(picked, np.float32)


def _source_places(transformation: str, axis: ResizedAxis) -> Array | None:
    """Where each new pixel lies among the old. Runtimes use float32, which decides ties."""
    new, scale = np.arange(axis.made, dtype=np.float32), np.float32(axis.scale)
    half = np.float32(0.5)
    if transformation in ("align_corners", "pytorch_half_pixel") and axis.made == 1:
        return new
    if transformation in ("half_pixel", "pytorch_half_pixel"):
        return (new + half) / scale - half
    if transformation == "half_pixel_symmetric":
        offset = axis.given / 2 * (1 - axis.made / (scale * axis.given))
        places = offset + (new.astype(np.float64) + 0.5) / scale - 0.5
        return np.asarray(places, np.float32)
    if transformation == "align_corners":
        return new * np.float32(axis.given - 1) / np.float32(axis.made - 1)
    if transformation == "tf_half_pixel_for_nn":
        return (new + half) / scale
    return new / scale if transformation == "asymmetric" else None


def _rounded(rounding: str, places: Array) -> Array | None:
    ways = {
        "floor": np.floor(places),
        "ceil": np.ceil(places),
        "round_prefer_floor": np.ceil(places - np.float64(0.5 + _TIE)),
        "round_prefer_ceil": np.floor(places + np.float64(0.5 + _TIE)),
    }
    return ways.get(rounding)


def _filtered(node: Node, places: Array, axis: ResizedAxis) -> Array:
    """Linear or cubic. Antialiasing widens the filter by as much as the axis shrinks."""
    mode = node.attributes["mode"]
    narrowing = min(1, axis.scale) if node.attributes.get("antialias") else 1
    reach = math.ceil(_RADII[mode] / narrowing)
    taps = np.add.outer(np.floor(places).astype(int), np.arange(-reach, reach + 1))
    distances = np.abs(taps - places[:, np.newaxis]) * narrowing
    if mode == "cubic":
        weights = _cubic(distances, node.attributes.get("cubic_coeff_a", -0.75))
    else:
        weights = np.maximum(0, 1 - distances)
    if node.attributes.get("exclude_outside"):
        weights[(taps < 0) | (taps >= axis.given)] = 0
    weights /= weights.sum(axis=1, keepdims=True)
    matrix = np.zeros((axis.made, axis.given), np.float32)
    rows = np.arange(axis.made)[:, np.newaxis]
    np.add.at(matrix, (rows, taps.clip(0, axis.given - 1)), weights)
    return matrix


def _cubic(distances: Array, coefficient: float) -> Array:
    """Keys' cubic convolution kernel."""
    near = ((coefficient + 2) * distances - (coefficient + 3)) * distances**2 + 1
    far = coefficient * (((distances - 5) * distances + 8) * distances - 4)
    return np.where(distances <= 1, near, np.where(distances < 2, far, 0))
