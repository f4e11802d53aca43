"""Finds shapes that do not fit together, which ONNX's inference lets pass and no runtime does."""

import math
from collections.abc import Callable

from dlatool.networks.graph import Graph, Node, Shape
from dlatool.networks.operators import POOLS
from dlatool.units import format_shape

_CONVOLUTIONS = ("Conv", "ConvTranspose")
# It is given the shapes of the node's inputs, and returns the flaw or None.
_Check = Callable[[Graph, Node, list[Shape]], str | None]


def find_flaw(graph: Graph, node: Node) -> str | None:
    """Say why a node is not valid, if it is not. Its outputs must have been inferred."""
    shapes = []
    for name in filter(None, node.inputs):
        shape = graph.shape(name)
        if shape is None:
            return None
        shapes.append(shape)
    if not shapes or node.output not in graph.types:
        return None
    for ops, check in _CHECKS:
        if node.op in ops and (flaw := check(graph, node, shapes)):
            return flaw
    return None


def _check_weights(graph: Graph, node: Node, shapes: list[Shape]) -> str | None:
    data, weights, *bias = shapes
    groups = node.attributes.get("group", 1)
    subject = f"its weights of {format_shape(weights)}"
    if len(data) != len(weights) or len(data) < 3 or 0 in weights:
        return f"{subject} do not suit an input of {format_shape(data)}"
    if groups < 1 or weights[0] % groups:
        return f"{subject} do not divide into {groups} groups"
    if node.op == "ConvTranspose":
        channels = weights[0]
        filters = weights[1] * groups
    else:
        channels = weights[1] * groups
        filters = weights[0]
    if data[1] != channels:
        return f"{subject} are for {channels} channels, and its input is {format_shape(data)}"
    if tuple(node.attributes.get("kernel_shape", weights[2:])) != weights[2:]:
        return f"{subject} do not match its kernel_shape"
    if bias and bias != [(filters,)]:
        return f"its bias is {format_shape(bias[0])}, for {filters} channels"
    return None


def _check_window_fits(graph: Graph, node: Node, shapes: list[Shape]) -> str | None:
    axes = graph.types[node.output].tensor_type.shape.dim
    if len(axes) != len(shapes[0]):
        return f"its attributes do not suit an input of {format_shape(shapes[0])}"
    if all(axis.dim_value > 0 for axis in axes[2:] if axis.HasField("dim_value")):
        return None
    return f"its input of {format_shape(shapes[0])} is too small for its window"


def _check_cropping(graph: Graph, node: Node, shapes: list[Shape]) -> str | None:
    if all(axis.dim_value >= 0 for axis in graph.types[node.output].tensor_type.shape.dim):
        return None
    return f"it crops more than its input of {format_shape(shapes[0])} has"


def _check_element_count(graph: Graph, node: Node, shapes: list[Shape]) -> str | None:
    result = graph.shape(node.output)
    if result is None or math.prod(result) == math.prod(shapes[0]):
        return None
    return f"it cannot reshape {format_shape(shapes[0])} to {format_shape(result)}"


def _check_negative_axes(graph: Graph, node: Node, shapes: list[Shape]) -> str | None:
    if graph.opset < 11 and min(node.attributes.get("axes", ()), default=0) < 0:
        return "a negative axis needs opset 11"
    return None


def _check_axes_exist(graph: Graph, node: Node, shapes: list[Shape]) -> str | None:
    rank = len(shapes[0])
    for axis in node.attributes.get("axes", ()):
        if not -rank <= axis < rank:
            return f"its input of {format_shape(shapes[0])} has no axis {axis}"
    return None


def _check_slice_bounds(graph: Graph, node: Node, shapes: list[Shape]) -> str | None:
    lengths = set(map(math.prod, shapes[1:]))
    if len(lengths) > 1 or 0 in lengths:
        return "its starts, ends, axes and steps are empty, or differ in length"
    return None


def _check_statistics(graph: Graph, node: Node, shapes: list[Shape]) -> str | None:
    data, *statistics = shapes
    expected = data[1:2] if node.attributes.get("spatial", 1) else data[1:]
    for shape in statistics:
        if shape != (expected or (1,)):
            return f"its statistics of {format_shape(shape)} do not suit {format_shape(data)}"
    return None


def _check_slope(graph: Graph, node: Node, shapes: list[Shape]) -> str | None:
    data, slope = shapes
    lengths = zip(reversed(slope), reversed(data), strict=False)
    if len(slope) <= len(data) and all(length in (1, full) for length, full in lengths):
        return None
    return f"its slope of {format_shape(slope)} does not broadcast to {format_shape(data)}"


def _check_inner_axes(graph: Graph, node: Node, shapes: list[Shape]) -> str | None:
    left, right = shapes[:2]
    # Only the newest opsets allow other ranks, and those check this themselves.
    if len(left) != 2 or len(right) != 2:
        return None
    columns = left[0] if node.attributes.get("transA") else left[1]
    rows = right[1] if node.attributes.get("transB") else right[0]
    if columns == rows:
        return None
    return f"it cannot multiply {format_shape(left)} by {format_shape(right)}"


_CHECKS: tuple[tuple[tuple[str, ...], _Check], ...] = (
    (_CONVOLUTIONS, _check_weights),
    ((*_CONVOLUTIONS, *POOLS), _check_window_fits),
    (("Pad",), _check_cropping),
    (("Reshape",), _check_element_count),
    (("Squeeze", "Unsqueeze"), _check_negative_axes),
    (("Slice", "Squeeze", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum"), _check_axes_exist),
    (("Slice",), _check_slice_bounds),
    (("BatchNormalization",), _check_statistics),
    (("PRelu",), _check_slope),
    (("Gemm",), _check_inner_axes),
)
