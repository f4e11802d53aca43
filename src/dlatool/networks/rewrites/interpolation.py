"""Works out what a Resize does along one axis, as a matrix.

That is done here, since inspecting a model must not need ONNX Runtime, and ONNX's own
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
    """One axis of a Resize."""

    old_length: int
    new_length: int
    scale: float  # need not be the ratio of the lengths, which are rounded


def resize_matrix(graph: Graph, node: Node, axis: ResizedAxis) -> Array | None:
    """Find the weight of each old pixel (column) in each new one (row). None for unknown modes."""
    attributes = node.attributes
    if attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    if axis.scale == 1:
        return np.eye(axis.old_length, dtype=np.float32)
    transformation = attributes.get("coordinate_transformation_mode", "half_pixel")
    rounding = attributes.get("nearest_mode", "round_prefer_floor")
    if graph.opset < 11:
        transformation = "asymmetric"
        rounding = "floor" if axis.scale > 1 else "ceil"
    places = _source_places(transformation, axis)
    mode = attributes.get("mode", "nearest")
    if places is None:
        return None
    if mode in _RADII:
        return _filter_matrix(node, places, axis)
    nearest = _round_places(rounding, places)
    if mode != "nearest" or nearest is None:
        return None
    picked = nearest.clip(0, axis.old_length - 1)[:, np.newaxis] == np.arange(axis.old_length)
    return np.asarray(picked, np.float32)


def _source_places(transformation: str, axis: ResizedAxis) -> Array | None:
    """Find where each new pixel lies among the old. Runtimes use float32, which decides ties."""
    new = np.arange(axis.new_length, dtype=np.float32)
    scale = np.float32(axis.scale)
    half = np.float32(0.5)
    if transformation in ("align_corners", "pytorch_half_pixel") and axis.new_length == 1:
        return new
    if transformation in ("half_pixel", "pytorch_half_pixel"):
        return (new + half) / scale - half
    if transformation == "half_pixel_symmetric":
        offset = axis.old_length / 2 * (1 - axis.new_length / (scale * axis.old_length))
        places = offset + (new.astype(np.float64) + 0.5) / scale - 0.5
        return np.asarray(places, np.float32)
    if transformation == "align_corners":
        return new * np.float32(axis.old_length - 1) / np.float32(axis.new_length - 1)
    if transformation == "tf_half_pixel_for_nn":
        return (new + half) / scale
    if transformation == "asymmetric":
        return new / scale
    return None


def _round_places(rounding: str, places: Array) -> Array | None:
    ways = {
        "floor": np.floor(places),
        "ceil": np.ceil(places),
        "round_prefer_floor": np.ceil(places - np.float64(0.5 + _TIE)),
        "round_prefer_ceil": np.floor(places + np.float64(0.5 + _TIE)),
    }
    return ways.get(rounding)


def _filter_matrix(node: Node, places: Array, axis: ResizedAxis) -> Array:
    """Make the matrix of a linear or a cubic Resize."""
    mode = node.attributes["mode"]
    # Antialiasing widens the filter by as much as the axis shrinks.
    shrinkage = min(1, axis.scale) if node.attributes.get("antialias") else 1
    reach = math.ceil(_RADII[mode] / shrinkage)
    taps = np.add.outer(np.floor(places).astype(int), np.arange(-reach, reach + 1))
    distances = np.abs(taps - places[:, np.newaxis]) * shrinkage
    if mode == "cubic":
        weights = _cubic(distances, node.attributes.get("cubic_coeff_a", -0.75))
    else:
        weights = np.maximum(0, 1 - distances)
    if node.attributes.get("exclude_outside"):
        weights[(taps < 0) | (taps >= axis.old_length)] = 0
    weights /= weights.sum(axis=1, keepdims=True)
    matrix = np.zeros((axis.new_length, axis.old_length), np.float32)
    rows = np.arange(axis.new_length)[:, np.newaxis]
    np.add.at(matrix, (rows, taps.clip(0, axis.old_length - 1)), weights)
    return matrix


def _cubic(distances: Array, coefficient: float) -> Array:
    """Keys' cubic convolution kernel."""
    near = ((coefficient + 2) * distances - (coefficient + 3)) * distances**2 + 1
    far = coefficient * (((distances - 5) * distances + 8) * distances - 4)
    return np.where(distances <= 1, near, np.where(distances < 2, far, 0))
