"""Shapes that do not join, which ONNX's own inference lets pass and no runtime does."""

import math
from collections.abc import Callable

from dlatool.networks.graph import Graph, Node, Shape
from dlatool.networks.operators import POOLS
from dlatool.units import format_shape

_CONVOLUTIONS = ("Conv", "ConvTranspose")


def flaw_in(graph: Graph, node: Node) -> str | None:
    """Of a node whose outputs have been inferred."""
    shapes = [graph.shape(name) for name in filter(None, node.inputs)]
    known = [shape for shape in shapes if shape is not None]
    if not known or len(known) < len(shapes) or node.output not in graph.types:
        return None
    flaws = (check(graph, node, known) for ops, check in _CHECKS if node.op in ops)
    return next(filter(None, flaws), None)


def _weights(graph: Graph, node: Node, shapes: list[Shape]) -> str | None:
    given, weights, *bias = shapes
    groups = node.attributes.get("group", 1)
    listed = f"its weights of {format_shape(weights)}"
    if len(given) != len(weights) or len(given) < 3 or 0 in weights:
        return f"{listed} do not suit an input of {format_shape(given)}"
    if groups < 1 or weights[0] % groups:
        return f"{listed} do not divide into {groups} groups"
    channels, filters = weights[1] * groups, weights[0]
    if node.op == "ConvTranspose":
        channels, filters = filters, channels
    if given[1] != channels:
        return f"{listed} are for {channels} channels, and its input is {format_shape(given)}"
    if tuple(node.attributes.get("kernel_shape", weights[2:])) != weights[2:]:
        return f"{listed} do not match its kernel_shape"
    if bias and bias != [(filters,)]:
        return f"its bias is {format_shape(bias[0])}, for {filters} channels"
    return None


def _nothing_left(graph: Graph, node: Node, shapes: list[Shape]) -> str | None:
    axes = graph.types[node.output].tensor_type.shape.dim
    if len(axes) != len(shapes[0]):
        return f"its attributes do not suit an input of {format_shape(shapes[0])}"
    if all(axis.dim_value > 0 for axis in axes[2:] if axis.HasField("dim_value")):
        return None
    return f"its input of {format_shape(shapes[0])} is too small for its window"


def _overcropped(graph: Graph, node: Node, shapes: list[Shape]) -> str | None:
    if all(axis.dim_value >= 0 for axis in graph.types[node.output].tensor_type.shape.dim):
        return None
    return f"it crops more than its input of {format_shape(shapes[0])} has"


def _other_count(graph: Graph, node: Node, shapes: list[Shape]) -> str | None:
    made = graph.shape(node.output)
    if made is None or math.prod(made) == math.prod(shapes[0]):
        return None
    return f"it cannot make {format_shape(made)} of {format_shape(shapes[0])}"


def _early_negative_axis(graph: Graph, node: Node, shapes: list[Shape]) -> str | None:
    is_negative = min(node.attributes.get("axes", ()), default=0) < 0
    return "a negative axis needs opset 11" if is_negative and graph.opset < 11 else None


def _missing_axis(graph: Graph, node: Node, shapes: list[Shape]) -> str | None:
    rank = len(shapes[0])
    missing = [axis for axis in node.attributes.get("axes", ()) if not -rank <= axis < rank]
    return f"{format_shape(shapes[0])} has no axis {missing[0]}" if missing else None


def _uneven_bounds(graph: Graph, node: Node, shapes: list[Shape]) -> str | None:
    lengths = {math.prod(shape) for shape in shapes[1:]}
    is_even = len(lengths) <= 1 and 0 not in lengths
    return None if is_even else "its starts, ends, axes and steps are empty, or differ in length"


def _statistics(graph: Graph, node: Node, shapes: list[Shape]) -> str | None:
    given, *statistics = shapes
    wanted = given[1:2] if node.attributes.get("spatial", 1) else given[1:]
    odd = [shape for shape in statistics if shape != (wanted or (1,))]
    if not odd:
        return None
    return f"its statistics of {format_shape(odd[0])} do not suit {format_shape(given)}"


def _slope(graph: Graph, node: Node, shapes: list[Shape]) -> str | None:
    given, slope = shapes
    pairs = zip(reversed(slope), reversed(given), strict=False)
    if len(slope) <= len(given) and all(own in (1, other) for own, other in pairs):
        return None
    return f"its slope of {format_shape(slope)} does not broadcast to {format_shape(given)}"


def _inner_axes(graph: Graph, node: Node, shapes: list[Shape]) -> str | None:
    left, right = shapes[:2]
    if len(left) != 2 or len(right) != 2:  # as only the newest opsets allow, and check
        return None
    columns = left[0 if node.attributes.get("transA") else 1]
    if columns == right[1 if node.attributes.get("transB") else 0]:
        return None
    return f"it cannot multiply {format_shape(left)} by {format_shape(right)}"


_CHECKS: tuple[tuple[tuple[str, ...], Callable[[Graph, Node, list[Shape]], str | None]], ...] = (
    (_CONVOLUTIONS, _weights),
    ((*_CONVOLUTIONS, *POOLS), _nothing_left),
    (("Pad",), _overcropped),
    (("Reshape",), _other_count),
    (("Squeeze", "Unsqueeze"), _early_negative_axis),
    (("Slice", "Squeeze", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum"), _missing_axis),
    (("Slice",), _uneven_bounds),
    (("BatchNormalization",), _statistics),
    (("PRelu",), _slope),
    (("Gemm",), _inner_axes),
)
