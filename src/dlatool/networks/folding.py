"""Finds each tensor's shape, and the value of whatever does not depend on the inputs' values.

ONNX's own inference and evaluator do the work, a node at a time. An optimiser would fold as well,
but would not tell what became of each node, nor open a model that has an operator of its own.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dlatool.errors import FileError
from dlatool.formats.onnx_limits import MAX_FILE_BYTES
from dlatool.networks.graph import QUANTISERS, Graph, Node
from dlatool.networks.rules.validity import find_flaw
from dlatool.tensors.placement import Array
from dlatool.units import format_bytes

_BYTES_PER_ELEMENT = 4
# The evaluator lacks their earlier versions, which compute the same.
_FIRST_OPSET_WITH_EVALUATED_QUANTISERS = 19


def fold_and_infer(
    graph: Graph,
    nodes: Sequence[Node],
    declared: Mapping[str, onnx.TypeProto],
    symbols: Mapping[str, int],
) -> None:
    """Add the nodes to the graph, with their outputs' types and any constant values.

    Where nothing can be inferred, the types that the file `declared` serve. `symbols` gives the
    lengths of their named axes.
    """
    folded_bytes = 0
    for node in nodes:
        graph.add(node)
        _infer(graph, node)
        if _is_foldable(graph, node):
            size = _BYTES_PER_ELEMENT * sum(map(graph.elements, node.writes))
            folded_bytes += size
            # A weight that is transposed or reshaped is counted again.
            if size > MAX_FILE_BYTES or folded_bytes > 2 * MAX_FILE_BYTES:
                raise FileError(
                    f"with node '{node.name}', the model's constants would take over "
                    f"{format_bytes(MAX_FILE_BYTES)}",
                    "Check the shape of that node's output.",
                )
            for name, value in zip(node.writes, _compute_constants(graph, node), strict=False):
                graph.set_constant(name, value)
        for name in node.writes:
            if graph.shape(name) is None and name in declared:
                _take_declared(graph, name, declared[name], symbols)


def evaluate(graph: Graph, node: Node, inputs: Mapping[str, Array]) -> list[Array]:
    """Run one node with ONNX's evaluator. Any exception of the evaluator's is passed on."""
    from onnx.reference import ReferenceEvaluator  # importing it takes half a second

    # Given a bare node, the evaluator would assume the newest opset.
    alone = helper.make_graph(
        [node.proto],
        "one node",
        list(map(helper.make_empty_tensor_value_info, inputs)),
        list(map(helper.make_empty_tensor_value_info, node.writes)),
    )
    opsets = graph.opsets
    if node.op in QUANTISERS:
        opsets = opsets | {"": max(graph.opset, _FIRST_OPSET_WITH_EVALUATED_QUANTISERS)}
    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(alone, opsets=opsets).run(None, dict(inputs))
    return [np.asarray(result) for result in results]


def _infer(graph: Graph, node: Node) -> None:
    try:
        graph.infer(node)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        raise _invalid_node_error(node, str(error).strip().partition("\n")[0]) from error
    flaw = find_flaw(graph, node)
    if flaw:
        raise _invalid_node_error(node, flaw)


def _invalid_node_error(node: Node, flaw: str) -> FileError:
    return FileError(
        f"node '{node.name}' ({node.op}) is not valid: {flaw}",
        "If you gave --shape, check it. Otherwise export the model again.",
    )


def _is_foldable(graph: Graph, node: Node) -> bool:
    if node.op in ("Shape", "Size"):
        return graph.shape(node.input(0)) is not None
    is_pure = not node.is_random and not node.has_subgraph
    return is_pure and not graph.computed(node.reads) and all(map(graph.dtype, node.writes))


def _compute_constants(graph: Graph, node: Node) -> list[Array]:
    """Compute a foldable node's results. With none, the node is checked as any other is."""
    attributes = node.attributes
    try:
        if node.op == "Constant" and "value" in attributes:
            return [numpy_helper.to_array(attributes["value"])]
        if node.op == "Shape":
            part = slice(attributes.get("start"), attributes.get("end"))
            return [np.array(graph.known_shape(node.input(0))[part], np.int64)]
        if node.op == "Size":
            return [np.array(math.prod(graph.known_shape(node.input(0))), np.int64)]
        if node.op == "ConstantOfShape":
            value = np.zeros(1, np.float32)
            if attributes:
                value = numpy_helper.to_array(attributes["value"])
            # As a view, which takes no memory.
            return [np.broadcast_to(value.reshape(()), graph.known_shape(node.output))]
        values = evaluate(graph, node, {name: graph.constants[name] for name in node.reads})
        named = zip(node.writes, values, strict=False)
        return [value.astype(graph.dtype(name), copy=False) for name, value in named]
    except MemoryError:
        raise
    except Exception:  # the evaluator raises anything at all for an operator or type that it lacks
        return []


def _take_declared(
    graph: Graph, name: str, declared: onnx.TypeProto, symbols: Mapping[str, int]
) -> None:
    kind = onnx.TypeProto()
    kind.CopyFrom(declared)
    axes = kind.tensor_type.shape.dim
    for axis in axes:
        if axis.dim_param in symbols:
            axis.dim_value = symbols[axis.dim_param]
        elif axis.dim_value < 0:  # for an open axis, which inference would take as a length
            axis.ClearField("dim_value")
    is_static = bool(axes) and all(axis.dim_value > 0 for axis in axes)
    if kind.tensor_type.elem_type and (is_static or name not in graph.types):
        graph.set_type(name, kind)
