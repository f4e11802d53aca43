"""Reads the Q/DQ pairs of activations, and finds the symmetric int8 that stands for each."""

import math
from typing import NamedTuple

import numpy as np
from onnx import helper

from dlatool.networks.graph import Graph, Node
from dlatool.networks.names import MARK
from dlatool.networks.operators import GLOBAL_POOLS, POOLS, RESHAPES, clip_bounds, does_nothing

_BYTES = ("int8", "uint8")
_SAME_SCALE = 0.001
_KEEP_THE_SIGN = (*POOLS, *GLOBAL_POOLS, *RESHAPES, "Transpose", "Identity")
_RELU6_TOP = 6.0
_MAX_NODES_SEARCHED = 64


class Grid(NamedTuple):
    """The values that a quantised tensor can have: whole steps from `lowest` to `highest`."""

    step: float
    lowest: int
    highest: int

    @property
    def is_symmetric(self) -> bool:
        return self.lowest in (-128, -127) and self.highest == 127

    @property
    def int8_scale(self) -> float:
        """The scale with which symmetric int8 reaches both ends: the step, or up to twice that."""
        if self.lowest >= -128 and self.highest <= 127:
            return self.step
        return self.step * max(-self.lowest, self.highest) / 127


class Pair(NamedTuple):
    """A QuantizeLinear and a DequantizeLinear that together round an activation."""

    source: str  # the floats that enter the QuantizeLinear
    nodes: list[Node]  # from the QuantizeLinear to the DequantizeLinear
    grid: Grid


def why_no_grid(graph: Graph, node: Node) -> str | None:
    """Say why an activation's Q or DQ node has no `Grid`, if it has none."""
    scale = graph.constants.get(node.input(1))
    if scale is None or graph.computed(node.inputs[1:]):
        return "The scale is computed at run time; the DLA needs a constant"
    stored = stored_type(graph, node)
    if stored not in _BYTES:
        return f"The activation is quantised to {stored}; the DLA's activations are int8"
    if scale.size > 1 or not 0 < scale.item() < math.inf:
        return "The DLA needs one positive scale for the whole activation"
    return None


def stored_type(graph: Graph, node: Node) -> str | None:
    """The integer type that a Q node writes or a DQ node reads."""
    return graph.dtype(node.output if node.op == "QuantizeLinear" else node.inputs[0])


def zero_point(graph: Graph, node: Node) -> int:
    """Read a Q or DQ node's zero point. Of one for each channel, take the first that is not 0."""
    points = np.ravel(graph.constants.get(node.input(2), 0))
    return int(next(iter(points[points != 0]), 0))


def grid_of(graph: Graph, node: Node) -> Grid:
    """Read the grid of a Q or DQ node that `why_no_grid` accepts."""
    limits = np.iinfo(str(stored_type(graph, node)))
    zero = zero_point(graph, node)
    step = float(graph.constants[node.inputs[1]].item())
    return Grid(step, limits.min - zero, limits.max - zero)


def _passes_integers_on(graph: Graph, node: Node) -> bool:
    """Whether the node may stand inside a pair, as PyTorch's Cast and 7-bit Clip do."""
    is_clip = node.op == "Clip" and not graph.computed(node.inputs[1:])
    return (is_clip or does_nothing(graph, node)) and graph.dtype(node.output) in _BYTES


def pair_ending_in(graph: Graph, last: Node) -> Pair | None:
    """Find the pair of a DequantizeLinear, if a QuantizeLinear of the same grid feeds it."""
    if last.op != "DequantizeLinear" or graph.is_folded(last) or why_no_grid(graph, last):
        return None
    nodes = [last]
    first = graph.producers.get(last.inputs[0])
    while first and _passes_integers_on(graph, first):
        nodes.insert(0, first)
        first = graph.producers.get(first.inputs[0])
    if first is None or first.op != "QuantizeLinear" or why_no_grid(graph, first):
        return None
    step, lowest, highest = grid_of(graph, last)
    first_grid = grid_of(graph, first)
    if first_grid.lowest != lowest or not math.isclose(first_grid.step, step, rel_tol=_SAME_SCALE):
        return None
    zero = zero_point(graph, last)
    for node in nodes:
        if node.op == "Clip":
            low, high = clip_bounds(graph, node)
            lowest = int(max(lowest, low - zero))
            highest = int(min(highest, high - zero))
    return Pair(first.inputs[0], [first, *nodes], Grid(step, lowest, highest))


def pairs_through(graph: Graph, node: Node) -> list[Pair]:
    """List the pairs that a node is part of. There are none if anything else uses its integers."""
    if node.op == "DequantizeLinear":
        pair = pair_ending_in(graph, node)
        return [pair] if pair else []
    is_inside = node.op == "QuantizeLinear" or _passes_integers_on(graph, node)
    if not is_inside or node.output in graph.outputs:
        return []
    pairs: list[Pair] = []
    for reader in graph.consumers.get(node.output, ()):
        if reader.op == "QuantizeLinear":
            return []
        further = pairs_through(graph, reader)
        if not further:
            return []
        pairs += further
    return pairs


def whole_pair(graph: Graph, last: Node) -> Pair | None:
    """Find a DequantizeLinear's pair, if its integers have no other use, so that it can go."""
    pair = pair_ending_in(graph, last)
    if pair and pairs_through(graph, pair.nodes[0]):
        return pair
    return None


def pairs_of(graph: Graph) -> list[Pair]:
    """List all the pairs whose integers have no other use."""
    return list(filter(None, (whole_pair(graph, node) for node in graph.nodes)))


def is_only_rounding(graph: Graph, node: Node) -> bool:
    """Whether the node is part of a pair that can be taken out with nothing put in its place."""
    pairs = pairs_through(graph, node)
    return bool(pairs) and all(clamp_of(graph, pair) is None for pair in pairs)


def clamp_of(graph: Graph, pair: Pair) -> float | None:
    """Find the top of the Relu (infinite) or Relu6 that the pair stands in for, if it does.

    Exporters delete such a node before a pair that has no negative values.
    """
    if pair.grid.lowest != 0 or _is_never_negative(graph, pair.source):
        return None
    top = pair.grid.step * pair.grid.highest
    # Before opset 11, a Clip has another form.
    is_relu6 = math.isclose(top, _RELU6_TOP, rel_tol=_SAME_SCALE) and graph.opset >= 11
    return _RELU6_TOP if is_relu6 else math.inf


def _is_never_negative(graph: Graph, name: str) -> bool:
    waiting = [name]
    for _ in range(_MAX_NODES_SEARCHED):
        node = graph.producers.get(waiting.pop())
        if node is None:
            return False
        if node.op in ("Concat", "Add"):
            waiting += node.inputs
        elif node.op in _KEEP_THE_SIGN:
            waiting += node.inputs[:1]
        elif not _makes_no_negatives(graph, node):
            return False
        if not waiting:
            return True
    return False


def _makes_no_negatives(graph: Graph, node: Node) -> bool:
    if node.op == "Clip":
        return clip_bounds(graph, node)[0] >= 0
    pair = pair_ending_in(graph, node)
    if pair:
        return pair.grid.lowest >= 0
    return node.op in ("Relu", "Sigmoid", "HardSigmoid", "Softmax")


def dequantises_an_input(graph: Graph, node: Node) -> bool:
    """Whether the node dequantises an integer input, which only such nodes read."""
    name = node.input(0)
    if node.op != "DequantizeLinear" or name not in graph.inputs:
        return False
    return all(
        reader.op == "DequantizeLinear" and not why_no_grid(graph, reader)
        for reader in graph.consumers[name]
    )


def quantised_outputs(graph: Graph) -> list[str]:
    """List the outputs whose integers are steps of a real value, not a choice such as a class."""
    return [
        name
        for name in graph.outputs
        if name in graph.producers and graph.producers[name].op == "QuantizeLinear"
    ]


def scales_of_quantisers(graph: Graph) -> dict[str, float]:
    """Find the int8 scale that Q/DQ nodes give each tensor. Of two scales, the larger wins."""
    scales: dict[str, float] = {}
    for node in graph.working_nodes:
        for name, scale in _scales_from(graph, node).items():
            scales[name] = max(scales.get(name, 0), scale)
    return scales


def _scales_from(graph: Graph, node: Node) -> dict[str, float]:
    pair = pair_ending_in(graph, node)
    if pair:
        is_clamped = clamp_of(graph, pair) is not None
        name = node.output if is_clamped else pair.source
        return {name: pair.grid.int8_scale}
    if dequantises_an_input(graph, node):
        scales = {node.output: grid_of(graph, node).int8_scale}
        # The DLA takes int8 inputs as they are. Half of uint8's values need fp16.
        if stored_type(graph, node) == "int8":
            scales[node.inputs[0]] = 1.0
        return scales
    if node.op == "QuantizeLinear" and not why_no_grid(graph, node):
        grid = grid_of(graph, node)
        if grid.is_symmetric and not pairs_through(graph, node):
            return {node.inputs[0]: grid.step}
    return {}


def without_pairs(graph: Graph) -> Graph:
    """Copy the graph with no activation rounded. A pair that stands in for a Relu becomes one."""
    if not graph.is_quantised:
        return graph
    plain = Graph(graph.opsets, graph.inputs, graph.outputs)
    for name, kind in graph.types.items():
        plain.set_type(name, kind)
    plain.constants = dict(graph.constants)
    plain.input_formats = graph.input_formats
    pairs = pairs_of(graph)
    inside = {node for pair in pairs for node in pair.nodes}
    clamps = {pair.nodes[-1]: clamp_of(graph, pair) for pair in pairs}
    for node in graph.nodes:
        if node in inside:
            plain.set_type(node.output, plain.types[node.inputs[0]])
            node = _float_node(plain, node, clamps.get(node))
        plain.add(node)
    return plain


def _float_node(graph: Graph, node: Node, clamp: float | None) -> Node:
    """Make what replaces a node of a pair: an Identity, or the activation it stood in for."""
    op = "Identity"
    inputs = [node.inputs[0]]
    if clamp == math.inf:
        op = "Relu"
    elif clamp is not None:
        op = "Clip"
        for bound in (0, clamp):
            inputs.append(f"{node.output}{MARK}_bound{bound}")
            graph.set_constant(inputs[-1], np.array(bound, graph.dtype(node.output)))
    return Node.of(helper.make_node(op, inputs, node.outputs, node.name))
