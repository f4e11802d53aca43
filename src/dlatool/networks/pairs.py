"""What the Q/DQ nodes of an activation do, and the symmetric int8 that stands for them."""

import math
from typing import NamedTuple

import numpy as np
from onnx import helper

from dlatool.networks.graph import Graph, Node
from dlatool.networks.names import MARK
from dlatool.networks.operators import GLOBAL_POOLS, POOLS, RESHAPES, clip_bounds, does_nothing

_BYTES = ("int8", "uint8")
_SAME_SCALE = 0.001
_KEEP_THE_SIGN = (*POOLS, *GLOBAL_POOLS, *RESHAPES, "Transpose", "Concat", "Add", "Identity")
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
        """The step itself if int8 reaches both ends with it, and else up to twice that."""
        if self.lowest >= -128 and self.highest <= 127:
            return self.step
        return self.step * max(-self.lowest, self.highest) / 127


class Pair(NamedTuple):
    source: str  # the floats that enter the QuantizeLinear
    nodes: list[Node]  # from the QuantizeLinear to the DequantizeLinear
    grid: Grid


def why_no_grid(graph: Graph, node: Node) -> str | None:
    """For the Q or DQ node of an activation."""
    scale = graph.constants.get(node.input(1))
    if scale is None or graph.computed(node.inputs[1:]):
        return "its scale is computed at run time"
    stored = stored_type(graph, node)
    if stored not in _BYTES:
        return f"it is {stored}, and the DLA's activations are int8"
    if scale.size > 1 or not 0 < scale.item() < math.inf:
        return "an activation needs one positive scale"
    return None


def stored_type(graph: Graph, node: Node) -> str | None:
    """The integer type that a Q node writes or a DQ node reads."""
    return graph.dtype(node.output if node.op == "QuantizeLinear" else node.inputs[0])


def zero_point(graph: Graph, node: Node) -> int:
    """The first that is not 0, if it has one for each channel."""
    points = np.ravel(graph.constants.get(node.input(2), 0))
    return int(next(iter(points[points != 0]), 0))


def grid_of(graph: Graph, node: Node) -> Grid:
    """Of a Q or DQ node that `why_no_grid` accepts."""
    limits = np.iinfo(str(stored_type(graph, node)))
    zero = zero_point(graph, node)
    step = float(graph.constants[node.inputs[1]].item())
    return Grid(step, limits.min - zero, limits.max - zero)


def _passes_integers_on(graph: Graph, node: Node) -> bool:
    """PyTorch puts a Cast between Q and DQ, and for its 7-bit ranges a Clip."""
    is_clip = node.op == "Clip" and not graph.computed(node.inputs[1:])
    return (is_clip or does_nothing(graph, node)) and graph.dtype(node.output) in _BYTES


def pair_ending_in(graph: Graph, last: Node) -> Pair | None:
    """The pair of that DequantizeLinear, if a QuantizeLinear of the same grid feeds it."""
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
    given = grid_of(graph, first)
    if given.lowest != lowest or not math.isclose(given.step, step, rel_tol=_SAME_SCALE):
        return None
    zero = zero_point(graph, last)
    for node in nodes:
        if node.op == "Clip":
            low, high = clip_bounds(graph, node)
            lowest = int(max(lowest, low - zero))
            highest = int(min(highest, high - zero))
    return Pair(first.inputs[0], [first, *nodes], Grid(step, lowest, highest))


def pairs_through(graph: Graph, node: Node) -> list[Pair]:
    """Those that the node is part of. Empty if anything else uses its integers."""
    if node.op == "DequantizeLinear":
        pair = pair_ending_in(graph, node)
        return [pair] if pair else []
    is_inside = node.op == "QuantizeLinear" or _passes_integers_on(graph, node)
    if not is_inside or node.output in graph.outputs:
        return []
    pairs: list[Pair] = []
    for reader in graph.consumers.get(node.output, ()):
        further = [] if reader.op == "QuantizeLinear" else pairs_through(graph, reader)
        if not further:
            return []
        pairs += further
    return pairs


def whole_pair(graph: Graph, last: Node) -> Pair | None:
    """The same as `pair_ending_in`, if its integers have no other use, so that it can go."""
    pair = pair_ending_in(graph, last)
    return pair if pair and pairs_through(graph, pair.nodes[0]) else None


def pairs_of(graph: Graph) -> list[Pair]:
    return list(filter(None, (whole_pair(graph, node) for node in graph.nodes)))


def is_only_rounding(graph: Graph, node: Node) -> bool:
    """Whether it is of a pair that can be taken out with nothing put in its place."""
    pairs = pairs_through(graph, node)
    return bool(pairs) and all(clamp_of(graph, pair) is None for pair in pairs)


def clamp_of(graph: Graph, pair: Pair) -> float | None:
    """The top of the Relu (infinite) or Relu6 that the pair stands in for, if it does.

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
        if node.op in _KEEP_THE_SIGN:
            waiting += node.inputs if node.op in ("Concat", "Add") else node.inputs[:1]
        elif not _makes_no_negatives(graph, node):
            return False
        if not waiting:
            return True
    return False


def _makes_no_negatives(graph: Graph, node: Node) -> bool:
    if node.op == "Clip":
        return clip_bounds(graph, node)[0] >= 0
    if pair := pair_ending_in(graph, node):
        return pair.grid.lowest >= 0
    return node.op in ("Relu", "Sigmoid", "HardSigmoid", "Softmax")


def dequantises_an_input(graph: Graph, node: Node) -> bool:
    """Whether it is the DQ node of an input of integers that only such nodes read."""
    name = node.input(0)
    if node.op != "DequantizeLinear" or name not in graph.inputs:
        return False
    return all(
        reader.op == "DequantizeLinear" and not why_no_grid(graph, reader)
        for reader in graph.consumers[name]
    )


def quantised_outputs(graph: Graph) -> list[str]:
    """The outputs whose integers are steps of a real value, and no choice such as a class."""
    return [
        name
        for name in graph.outputs
        if name in graph.producers and graph.producers[name].op == "QuantizeLinear"
    ]


def scales_of_quantisers(graph: Graph) -> dict[str, float]:
    """The int8 scale of each tensor that the Q/DQ nodes give one. Of two, the larger."""
    scales: dict[str, float] = {}
    for node in graph.working_nodes:
        found = {}
        if pair := pair_ending_in(graph, node):
            is_clamped = clamp_of(graph, pair) is not None
            found[node.output if is_clamped else pair.source] = pair.grid.int8_scale
        elif dequantises_an_input(graph, node):
            found[node.output] = grid_of(graph, node).int8_scale
            # The DLA takes the integers as they are. Half of uint8's need fp16.
            if stored_type(graph, node) == "int8":
                found[node.inputs[0]] = 1.0
        elif node.op == "QuantizeLinear" and not why_no_grid(graph, node):
            grid = grid_of(graph, node)
            if grid.is_symmetric and not pairs_through(graph, node):
                found[node.inputs[0]] = grid.step
        for name, scale in found.items():
            scales[name] = max(scales.get(name, 0), scale)
    return scales


def without_pairs(graph: Graph) -> Graph:
    """The same graph with no activation rounded. A pair that stands in for a Relu is one."""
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
    op, inputs = "Identity", [node.inputs[0]]
    if clamp == math.inf:
        op = "Relu"
    elif clamp is not None:
        op = "Clip"
        for bound in (0, clamp):
            inputs.append(f"{node.output}{MARK}_bound{bound}")
            graph.set_constant(inputs[-1], np.array(bound, graph.dtype(node.output)))
    return Node.of(helper.make_node(op, inputs, node.outputs, node.name))
