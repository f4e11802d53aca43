"""Traces where each element comes from, through the nodes at the front of a model.

The nodes are run on the input's element numbers, with a factor and a shift for each element.
"""

from typing import NamedTuple

import numpy as np

from dlatool.networks.folding import evaluate
from dlatool.networks.graph import Graph, Node
from dlatool.networks.operators import MOVERS, does_nothing, fold_statistics, moved_inputs, setting
from dlatool.tensors.placement import Array

MAX_ELEMENTS = 1 << 25
PADDING = -1  # the origin of a zero that a Pad has added
_MAX_NODES = 48
# Arithmetic on more channels than a picture has is cheaper as it is than in a 1x1 Conv.
_MAX_PICTURE_CHANNELS = 16


class Trace(NamedTuple):
    """For each element of a tensor: the number of its origin, its factor and its shift."""

    origins: Array
    factors: Array
    shifts: Array


def element_numbers(graph: Graph, name: str) -> Array:
    """Number a tensor's elements in order, in the tensor's shape."""
    return np.arange(graph.elements(name), dtype=np.int32).reshape(graph.known_shape(name))


def trace_front(graph: Graph, input_name: str) -> dict[str, Trace]:
    """Trace an input as far as possible, and return the traced tensors that other nodes read."""
    shape = graph.known_shape(input_name)
    traces = {
        input_name: Trace(
            origins=element_numbers(graph, input_name),
            factors=np.broadcast_to(np.float32(1), shape),
            shifts=np.broadcast_to(np.float32(0), shape),
        )
    }
    ends: dict[str, Trace] = {}
    count = 0
    for node in graph.working_nodes:
        inputs = graph.computed(node.reads)
        if traces.keys().isdisjoint(inputs):
            continue
        results = None
        if count < _MAX_NODES and traces.keys() >= set(inputs):
            results = _trace_node(graph, input_name, node, traces)
        if results is None:
            ends |= {name: traces[name] for name in inputs if name in traces}
        else:
            traces.update(zip(node.writes, results, strict=False))
            count += 1
        # A trace is large, so each goes after its last reader.
        for name in inputs:
            if graph.consumers[name][-1] is node:
                traces.pop(name, None)
    return ends


def _trace_node(
    graph: Graph, input_name: str, node: Node, traces: dict[str, Trace]
) -> list[Trace] | None:
    """Trace a node's outputs. None if the node is no part of that input's front."""
    if not all(0 < graph.elements(output) <= MAX_ELEMENTS for output in node.writes):
        return None
    inputs = graph.computed(node.inputs)
    if does_nothing(graph, node) or _is_lossless_cast(graph, node, graph.dtype(input_name)):
        return [traces[inputs[0]]]
    if node.op in MOVERS and inputs == moved_inputs(node) and _keeps_sides(graph, node):
        return _trace_mover(graph, node, traces)
    if len(inputs) != 1:
        return None
    source = inputs[0]
    if node.op == "Pad" and source == node.inputs[0]:
        return _trace_pad(graph, node, traces[source])
    # The channels are axis 1 or axis 3.
    is_picture = min(graph.known_shape(input_name)[1::2]) <= _MAX_PICTURE_CHANNELS
    keeps_shape = graph.shape(node.output) == graph.shape(source)
    if is_picture and keeps_shape and graph.is_float(node.output):
        return _trace_arithmetic(graph, node, traces[source])
    return None


def _is_lossless_cast(graph: Graph, node: Node, pixel_type: str | None) -> bool:
    """Whether the node is a Cast that loses nothing which the DLA would keep."""
    if node.op != "Cast":
        return False
    # A front's integers have 8 bits, whatever holds them, and the DLA's floats have 16.
    if graph.is_float(node.output):
        return True
    is_from_integers = "int" in str(graph.dtype(node.inputs[0]))
    return is_from_integers and graph.dtype(node.output) in ("int16", "int32", "int64", pixel_type)


def _keeps_sides(graph: Graph, node: Node) -> bool:
    """Whether a mover leaves the picture's sides whole, unlike a crop or YOLO's Focus."""
    sides = sorted(graph.known_shape(node.inputs[0]))[-2:]
    return all(sorted(graph.known_shape(name))[-2:] == sides for name in node.writes)


def _trace_mover(graph: Graph, node: Node, traces: dict[str, Trace]) -> list[Trace] | None:
    """Run the mover on the origins, the factors and the shifts in turn."""
    constants = {name: graph.constants[name] for name in node.reads if name not in traces}
    moved_fields = []
    for field in Trace._fields:
        values = {name: getattr(traces[name], field) for name in moved_inputs(node)}
        try:
            moved_fields.append(evaluate(graph, node, constants | values))
        except Exception:  # the evaluator raises anything at all for what it lacks
            return None
    return [Trace(*fields) for fields in zip(*moved_fields, strict=True)]


def _trace_pad(graph: Graph, node: Node, trace: Trace) -> list[Trace] | None:
    is_zeros = not np.any(setting(graph, node, "value", 2, 0))
    if node.attributes.get("mode", "constant") != "constant" or not is_zeros or node.input(3):
        return None
    amounts = np.reshape(setting(graph, node, "pads", 1), (2, -1)).T
    if amounts.min() < 0:
        return None
    origins = np.pad(trace.origins, amounts, constant_values=PADDING)
    return [Trace(origins, np.pad(trace.factors, amounts), np.pad(trace.shifts, amounts))]


def _trace_arithmetic(graph: Graph, node: Node, trace: Trace) -> list[Trace] | None:
    terms = _factor_and_shift(graph, node)
    if terms is None:
        return None
    factor, shift = terms
    if shift.any() and trace.origins.min() == PADDING:
        # The padding would no longer be zeros.
        return None
    if not (np.isfinite(factor).all() and np.isfinite(shift).all() and np.all(factor)):
        return None
    return [Trace(trace.origins, trace.factors * factor, trace.shifts * factor + shift)]


def _factor_and_shift(graph: Graph, node: Node) -> tuple[Array, Array] | None:
    """Read a node as `factor * x + shift`, if it is that."""
    constants = [graph.constants[name] for name in node.inputs if name in graph.constants]
    if node.op == "BatchNormalization" and len(constants) == 4 and len(node.writes) == 1:
        later_axes = (1,) * (len(graph.known_shape(node.output)) - 2)
        terms = np.array(constants, float).reshape(4, -1, *later_axes)
        return fold_statistics(terms, node.attributes.get("epsilon", 1e-5))
    if len(node.inputs) != 2 or len(constants) != 1:
        return None
    value = constants[0].astype(np.float32)
    if value.size > _MAX_PICTURE_CHANNELS:
        return None
    one = np.array(1.0)
    zero = np.array(0.0)
    is_constant_last = node.inputs[1] in graph.constants
    if node.op == "Mul":
        return value, zero
    if node.op == "Add":
        return one, value
    if node.op == "Sub" and is_constant_last:
        return one, -value
    if node.op == "Sub":
        return -one, value
    if node.op == "Div" and is_constant_last and value.all():
        return 1 / value, zero
    return None
