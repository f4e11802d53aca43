"""Reads what operators' attributes and inputs mean, across opsets."""

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from dlatool.networks.graph import Graph, Node, every_node, subgraphs_of
from dlatool.tensors.placement import Array

# Each gives its input's elements, in the same order.
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
# Each only moves or copies elements.
MOVERS = (
    *RESHAPES,
    *("Transpose", "Gather", "Slice", "Split", "Concat", "Tile", "Expand", "Identity"),
    *("SpaceToDepth", "DepthToSpace"),
)
POOLS = ("MaxPool", "AveragePool")
GLOBAL_POOLS = ("GlobalAveragePool", "GlobalMaxPool")
WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# Height and width, as a Window numbers them. In an NCHW shape they are 2 further on.
SPATIAL_AXES = (0, 1)
_RECURRENT = ("LSTM", "GRU", "RNN")
# Going by the name also finds other domains' operators, such as FusedConv.
_MULTIPLYING = re.compile(r"Conv(?![a-z])|Convolution|Gemm|MatMul|Einsum|Attention|LSTM|GRU|RNN")


class Window(NamedTuple):
    """The geometry of a convolution or a pool in two dimensions."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[int, ...]  # top, left, bottom, right

    @property
    def is_dilated(self) -> bool:
        return max(self.dilations) > 1

    @property
    def is_padded_past_kernel(self) -> bool:
        """Whether any side has as much padding as the kernel is long, which the DLA refuses."""
        return any(pad >= length for pad, length in zip(self.pads, self.kernel * 2, strict=True))

    def reach(self, axis: int) -> int:
        """The length that one window covers, with its dilation."""
        return (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def span(self, axis: int, count: int) -> int:
        """The length that `count` windows in a row cover."""
        return (count - 1) * self.strides[axis] + self.reach(axis)

    def total_padding(self, axis: int) -> int:
        return sum(self.pads[axis::2])

    def as_attributes(self) -> dict[str, Any]:
        attributes = {"kernel_shape": self.kernel, "strides": self.strides, "pads": self.pads}
        if self.is_dilated:
            attributes["dilations"] = self.dilations
        return attributes


def window_of(graph: Graph, node: Node) -> Window:
    """Read a node's window, with any automatic padding spelt out."""
    attributes = node.attributes
    window = Window(
        kernel=tuple(attributes.get("kernel_shape") or graph.known_shape(node.inputs[1])[2:]),
        strides=tuple(attributes.get("strides", (1, 1))),
        dilations=tuple(attributes.get("dilations", (1, 1))),
        pads=tuple(attributes.get("pads", (0, 0, 0, 0))),
    )
    auto_pad = attributes.get("auto_pad", "NOTSET")
    if not auto_pad.startswith("SAME") and "output_shape" not in attributes:
        return window
    small = graph.known_shape(node.output)[2:]
    large = graph.known_shape(node.inputs[0])[2:]
    if node.op == "ConvTranspose":
        small, large = large, small
    output_padding = attributes.get("output_padding", (0, 0))
    less = []
    more = []
    for axis in SPATIAL_AXES:
        total = max(0, window.span(axis, small[axis]) + output_padding[axis] - large[axis])
        less.append(total // 2)
        more.append(total - total // 2)
    if auto_pad == "SAME_UPPER":
        return window._replace(pads=(*less, *more))
    return window._replace(pads=(*more, *less))


def overhang_of(graph: Graph, node: Node) -> tuple[int, ...]:
    """Measure how far a pool's last window reaches past its padding, as it can with ceil_mode."""
    window = window_of(graph, node)
    overhang = []
    for axis in SPATIAL_AXES:
        covered = window.span(axis, graph.known_shape(node.output)[2 + axis])
        available = graph.known_shape(node.inputs[0])[2 + axis] + window.total_padding(axis)
        overhang.append(max(0, covered - available))
    return tuple(overhang)


def setting(graph: Graph, node: Node, name: str, position: int, default: Any = None) -> Any:
    """Read an attribute that later opsets made the input at `position`.

    Such an input is given as a list. One that is not constant counts as missing.
    """
    if name in node.attributes:
        return node.attributes[name]
    value = graph.constants.get(node.input(position))
    if value is None or not value.size:
        return default
    return value.ravel().tolist()


def clip_bounds(graph: Graph, node: Node) -> tuple[float, float]:
    """Read a Clip's lower and upper bound. A missing one is infinite."""
    low = setting(graph, node, "min", 1, -math.inf)
    high = setting(graph, node, "max", 2, math.inf)
    return float(np.ravel(low)[0]), float(np.ravel(high)[0])


def resize_scales(graph: Graph, node: Node) -> list[float] | None:
    """Read the scales that a Resize or an Upsample states. None if it states sizes."""
    position = 1 if graph.opset < 11 else 2
    scales: list[float] | None = setting(graph, node, "scales", position)
    return scales


def reduced_axes(graph: Graph, node: Node) -> set[int]:
    """Read the axes that a reduction or a global pool works over."""
    rank = len(graph.known_shape(node.inputs[0]))
    if node.op in GLOBAL_POOLS:
        return set(range(2, rank))
    default = () if node.attributes.get("noop_with_empty_axes") else range(rank)
    return {axis % rank for axis in setting(graph, node, "axes", 1, default)}


def padding_of(graph: Graph, node: Node) -> list[int]:
    """Read the amounts of a Pad of rank 4: those before each axis, and then those after."""
    listed = setting(graph, node, "pads", 1)
    axes = setting(graph, node, "axes", 3, range(4))
    amounts = [0] * 8
    for index, axis in enumerate(axes):
        amounts[axis % 4] = listed[index]
        amounts[4 + axis % 4] = listed[len(axes) + index]
    return amounts


def slices_of(graph: Graph, node: Node) -> dict[int, range]:
    """Read what a Slice keeps of each axis that it changes."""
    shape = graph.known_shape(node.inputs[0])
    starts = setting(graph, node, "starts", 1)
    ends = setting(graph, node, "ends", 2)
    axes = setting(graph, node, "axes", 3, range(len(starts)))
    steps = setting(graph, node, "steps", 4, [1] * len(starts))
    kept = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=False):
        kept[axis % len(shape)] = range(shape[axis])[start:end:step]
    return {axis: part for axis, part in kept.items() if part != range(shape[axis])}


def softmax_axes(graph: Graph, node: Node) -> range:
    """Read a Softmax's axes. Before opset 13 they are all those from its `axis` on."""
    rank = len(graph.known_shape(node.inputs[0]))
    if graph.opset < 13:
        return range(node.attributes.get("axis", 1) % rank, rank)
    axis = node.attributes.get("axis", -1) % rank
    return range(axis, axis + 1)


def spans_several_axes(graph: Graph, softmax: Node) -> bool:
    """Whether a Softmax is over more than one axis that is longer than 1."""
    shape = graph.known_shape(softmax.inputs[0])
    return sum(shape[axis] > 1 for axis in softmax_axes(graph, softmax)) > 1


def fold_statistics(terms: Iterable[Array], epsilon: float) -> tuple[Array, Array]:
    """Turn a BatchNormalization's four constants into the factor and shift that it applies."""
    gain, bias, mean, variance = terms
    factor = gain / np.sqrt(variance.astype(np.float64) + epsilon)
    return factor, bias - mean * factor


def moved_inputs(mover: Node) -> list[str]:
    """List the inputs whose elements a pool or one of the MOVERS takes. Others say where to."""
    if mover.op == "Concat":
        return list(mover.inputs)
    return list(mover.inputs[:1])


def does_nothing(graph: Graph, node: Node) -> bool:
    """Whether the node's output is just its input."""
    if node.op == "Cast":
        return graph.dtype(node.inputs[0]) == graph.dtype(node.output)
    if node.op == "Dropout":
        masks = node.writes[1:]
        uses_mask = any(name in graph.consumers or name in graph.outputs for name in masks)
        return not uses_mask and not any(setting(graph, node, "training_mode", 2, ()))
    return node.op == "Identity"


def multiply_adds(graph: Graph, node: Node) -> int | None:
    """Count a node's multiply-adds. None if it has some, but they cannot be counted."""
    for subgraph in subgraphs_of(node.proto):
        if any(_MULTIPLYING.search(inner.op_type) for inner in every_node(subgraph)):
            return None
    if not _MULTIPLYING.search(node.op) or graph.is_folded(node):
        return 0
    if node.op == "Einsum":
        return _einsum_multiply_adds(graph, node)
    weights_position = 3 if node.op.startswith("QLinear") else 1
    data = graph.shape(node.input(0))
    weights = graph.shape(node.input(weights_position))
    result = graph.shape(node.writes[0])
    if not data or not weights or result is None:
        return None
    if node.op in ("Conv", "DeformConv", "ConvInteger", "QLinearConv"):
        return math.prod(result) * math.prod(weights[1:])
    if node.op == "ConvTranspose":
        return math.prod(data) * math.prod(weights[1:])
    if node.op in ("Gemm", "MatMul", "MatMulInteger", "QLinearMatMul"):
        matrix = data[-2:]
        inner_length = matrix[0] if node.attributes.get("transA") else matrix[-1]
        return math.prod(result) * inner_length
    if node.op in _RECURRENT:
        return math.prod(data[:2]) * (math.prod(weights) + graph.elements(node.input(2)))
    if node.op == "Attention" and len(weights) > 2:
        # Each query meets each key, and then each value.
        return (math.prod(data) + math.prod(result)) * weights[-2]
    return None


def total_multiply_adds(graph: Graph, nodes: Iterable[Node]) -> int:
    """Add up the multiply-adds of those nodes whose work can be counted."""
    return sum(multiply_adds(graph, node) or 0 for node in nodes)


def _einsum_multiply_adds(graph: Graph, node: Node) -> int | None:
    """Count one for each element of the result and each value of the summed indices."""
    if any(graph.shape(name) is None for name in (*node.inputs, node.output)):
        return None
    if len(node.inputs) < 2:
        return 0
    terms, arrow, result = node.attributes.get("equation", "").replace(" ", "").partition("->")
    lengths: dict[str, int] = {}
    for term, name in zip(terms.split(","), node.inputs, strict=False):
        shape = graph.known_shape(name)
        before, _, after = term.partition("...")
        lengths.update(zip(before, shape, strict=False))
        lengths.update(zip(reversed(after), reversed(shape), strict=False))
    if not arrow:
        result = [index for index in lengths if terms.count(index) == 1]
    summed = math.prod(length for index, length in lengths.items() if index not in result)
    return graph.elements(node.output) * summed
