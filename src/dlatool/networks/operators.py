"""What operators' attributes and inputs mean, across opsets."""

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from dlatool.networks.graph import Graph, Node, every_node, subgraphs_of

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
_RECURRENT = ("LSTM", "GRU", "RNN")


class Window(NamedTuple):
    """Of a convolution or a pool in two dimensions."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[int, ...]  # top, left, bottom, right

    def reach(self, axis: int) -> int:
        return (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def as_attributes(self) -> dict[str, Any]:
        dilations = {"dilations": self.dilations} if max(self.dilations) > 1 else {}
        return {
            "kernel_shape": self.kernel,
            "strides": self.strides,
            "pads": self.pads,
            **dilations,
        }


def window_of(graph: Graph, node: Node) -> Window:
    """With any automatic padding spelt out."""
    attributes = node.attributes
    kernel = attributes.get("kernel_shape") or graph.known_shape(node.inputs[1])[2:]
    strides, dilations = (tuple(attributes.get(key, (1, 1))) for key in ("strides", "dilations"))
    window = Window(tuple(kernel), strides, dilations, tuple(attributes.get("pads", (0,) * 4)))
    automatic = attributes.get("auto_pad", "NOTSET")
    if not automatic.startswith("SAME") and "output_shape" not in attributes:
        return window
    small, large = graph.known_shape(node.output)[2:], graph.known_shape(node.inputs[0])[2:]
    if node.op == "ConvTranspose":
        small, large = large, small
    extra = attributes.get("output_padding", (0, 0))
    totals = [
        max(0, (small[at] - 1) * strides[at] + window.reach(at) + extra[at] - large[at])
        for at in (0, 1)
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return window._replace(pads=(*less, *more) if automatic == "SAME_UPPER" else (*more, *less))


def overhang_of(graph: Graph, node: Node) -> tuple[int, ...]:
    """How far a pool's last window reaches past its padding, as it can with ceil_mode."""
    window = window_of(graph, node)
    given, made = graph.known_shape(node.inputs[0])[2:], graph.known_shape(node.output)[2:]
    covered = [(made[at] - 1) * window.strides[at] + window.reach(at) for at in (0, 1)]
    return tuple(max(0, covered[at] - given[at] - sum(window.pads[at::2])) for at in (0, 1))


def setting(graph: Graph, node: Node, name: str, position: int, default: Any = None) -> Any:
    """An attribute that later opsets made an input, which must then be constant, as a list."""
    if name in node.attributes:
        return node.attributes[name]
    value = graph.constants.get(node.input(position))
    return default if value is None or not value.size else value.ravel().tolist()


def clip_bounds(graph: Graph, node: Node) -> tuple[float, float]:
    low, high = setting(graph, node, "min", 1, -math.inf), setting(graph, node, "max", 2, math.inf)
    return float(np.ravel(low)[0]), float(np.ravel(high)[0])


def reduced_axes(graph: Graph, node: Node) -> set[int]:
    rank = len(graph.known_shape(node.inputs[0]))
    if node.op in GLOBAL_POOLS:
        return set(range(2, rank))
    by_default = () if node.attributes.get("noop_with_empty_axes") else range(rank)
    return {axis % rank for axis in setting(graph, node, "axes", 1, by_default)}


def padding_of(graph: Graph, node: Node) -> list[int]:
    """Of a Pad of rank 4: for each axis the amount before, and then the amounts after."""
    listed, axes = setting(graph, node, "pads", 1), setting(graph, node, "axes", 3, range(4))
    amounts = [0] * 8
    for at, axis in enumerate(axes):
        amounts[axis % 4], amounts[4 + axis % 4] = listed[at], listed[len(axes) + at]
    return amounts


def slices_of(graph: Graph, node: Node) -> dict[int, range]:
    """What a Slice keeps of each axis that it changes."""
    shape = graph.known_shape(node.inputs[0])
    starts, ends = setting(graph, node, "starts", 1), setting(graph, node, "ends", 2)
    axes = setting(graph, node, "axes", 3, range(len(starts)))
    steps = setting(graph, node, "steps", 4, [1] * len(starts))
    kept = {
        axis % len(shape): range(shape[axis])[start:end:step]
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=False)
    }
    return {axis: part for axis, part in kept.items() if part != range(shape[axis])}


def softmax_axes(graph: Graph, node: Node) -> range:
    """Before opset 13, it took every axis from that one on."""
    rank, is_old = len(graph.known_shape(node.inputs[0])), graph.opset < 13
    axis = node.attributes.get("axis", 1 if is_old else -1) % rank
    return range(axis, rank if is_old else axis + 1)


def spans_several_axes(graph: Graph, softmax: Node) -> bool:
    given = graph.known_shape(softmax.inputs[0])
    return sum(given[axis] > 1 for axis in softmax_axes(graph, softmax)) > 1


def moved_inputs(mover: Node) -> list[str]:
    """The inputs whose elements one of the MOVERS moves. The others say where to."""
    return list(mover.inputs if mover.op == "Concat" else mover.inputs[:1])


def does_nothing(graph: Graph, node: Node) -> bool:
    if node.op == "Cast":
        return graph.dtype(node.inputs[0]) == graph.dtype(node.output)
    if node.op == "Dropout":
        uses_mask = any(
            name in graph.consumers or name in graph.outputs for name in node.writes[1:]
        )
        return not uses_mask and not any(setting(graph, node, "training_mode", 2, ()))
    return node.op == "Identity"


def multiply_adds(graph: Graph, node: Node) -> int | None:
    """None if it has some, and they cannot be counted."""
    inner = (each.op_type for body in subgraphs_of(node.proto) for each in every_node(body))
    if any(map(_multiplies, inner)):
        return None
    if not _multiplies(node.op) or graph.is_folded(node):
        return 0
    if node.op == "Einsum":
        return _einsum_products(graph, node)
    second = node.input(3 if node.op.startswith("QLinear") else 1)
    given, weights, made = map(graph.shape, (node.input(0), second, node.writes[0]))
    if not given or not weights or made is None:
        return None
    if node.op in ("Conv", "DeformConv", "ConvInteger", "QLinearConv"):
        return math.prod(made) * math.prod(weights[1:])
    if node.op == "ConvTranspose":
        return math.prod(given) * math.prod(weights[1:])
    if node.op in ("Gemm", "MatMul", "MatMulInteger", "QLinearMatMul"):
        return math.prod(made) * given[-2:][0 if node.attributes.get("transA") else -1]
    if node.op in _RECURRENT:
        return math.prod(given[:2]) * (math.prod(weights) + graph.elements(node.input(2)))
    # Each query meets each key, and then each value.
    is_attention = node.op == "Attention" and len(weights) > 2
    return (math.prod(given) + math.prod(made)) * weights[-2] if is_attention else None


def total_multiply_adds(graph: Graph, nodes: Iterable[Node]) -> int:
    """Of those nodes whose work can be counted."""
    return sum(multiply_adds(graph, node) or 0 for node in nodes)


def _multiplies(op: str) -> bool:
    """By its name, which tells of other domains' operators too, such as FusedConv."""
    return (
        re.search(r"Conv(?![a-z])|Convolution|Gemm|MatMul|Einsum|Attention|LSTM|GRU|RNN", op)
        is not None
    )


def _einsum_products(graph: Graph, node: Node) -> int | None:
    """One for each element of the result, and each value of the indices that are summed."""
    terms, arrow, result = node.attributes.get("equation", "").replace(" ", "").partition("->")
    shapes = [graph.shape(name) for name in node.inputs]
    if None in shapes or graph.shape(node.output) is None:
        return None
    lengths: dict[str, int] = {}
    for term, shape in zip(terms.split(","), shapes, strict=False):
        before, _, after = term.partition("...")
        lengths.update(zip(before, shape or (), strict=False))
        lengths.update(zip(reversed(after), reversed(shape or ()), strict=False))
    kept = result if arrow else [index for index in lengths if terms.count(index) == 1]
    summed = math.prod(length for index, length in lengths.items() if index not in kept)
    return graph.elements(node.output) * summed if len(shapes) > 1 else 0
