"""From a file to a graph with fixed shapes."""

import graphlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import external_data_helper, numpy_helper

from dlatool.errors import FileError, about, reporting
from dlatool.formats.onnx_limits import MAX_FILE_BYTES, MAX_NODES
from dlatool.networks.folding import fold_and_infer
from dlatool.networks.graph import Graph, Node, Shape, every_node, subgraphs_of
from dlatool.networks.input_shapes import GivenShape, fix_inputs
from dlatool.units import format_bytes

_EXPORT_AGAIN = "Copy or export it again."
_OLDEST_OPSET = 7


@dataclass(frozen=True, slots=True)
class Network:
    path: str
    data: bytes
    graph: Graph
    weight_files: list[str]
    dynamic_batches: list[str]  # the inputs whose batch was left open, and is now 1


def read_network(
    path: str,
    data: bytes,
    shapes: Sequence[GivenShape] = (),
    likely: Mapping[str, Shape] | None = None,
) -> Network:
    """`likely` are another model's inputs, whose shapes serve for axes that are left open."""
    with about(path, _EXPORT_AGAIN):
        model = _parse(data)
        weight_files = _load_weights(model, os.path.dirname(path), len(data))
        try:
            graph, nodes = _graph_of(
                onnx.inliner.inline_local_functions(model) if model.functions else model
            )
        except (
            ValueError,
            TypeError,
            KeyError,
            RuntimeError,
            onnx.checker.ValidationError,
        ) as error:
            raise FileError(f"it is damaged: {error}") from error
        symbols, dynamic_batches = fix_inputs(graph, path, shapes, likely or {})
        declared = {each.name: each.type for each in (*model.graph.value_info, *model.graph.output)}
        fold_and_infer(graph, _in_order(nodes, graph), declared, symbols)
    return Network(path, data, graph, weight_files, dynamic_batches)


def graph_of(path: str, model: onnx.ModelProto) -> Graph:
    """Of a model that dlatool has made, read back just as its file will be."""
    return read_network(path, model.SerializeToString()).graph


def _parse(data: bytes) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError as error:
        raise FileError("it is truncated or damaged") from error
    # A file that is cut between two fields still parses. The opsets come last.
    if not model.opset_import or not model.graph.output:
        raise FileError("it is a truncated ONNX model: it has no opset, or no output")
    for graph in (model.graph, *model.functions):
        _check_node_count(len(graph.node))
    if model.functions:
        _check_node_count(_inlined_count(model))
    return model


def _inlined_count(model: onnx.ModelProto) -> int:
    """Counted first, since a few functions that call each other can make any number of nodes."""

    def calls(body: onnx.GraphProto | onnx.FunctionProto) -> list[tuple[str, str, str]]:
        return [(node.domain, node.op_type, node.overload) for node in every_node(body)]

    bodies = {(each.domain, each.name, each.overload): calls(each) for each in model.functions}
    counts: dict[tuple[str, str, str], int] = {}
    try:
        for key in graphlib.TopologicalSorter(bodies).static_order():
            inner = sum(counts[each] for each in bodies.get(key, ()))
            counts[key] = min(max(1, inner), MAX_NODES + 1)
    except graphlib.CycleError as error:
        raise FileError(f"its function '{error.args[1][0][1]}' calls itself") from error
    return sum(counts.get(each, 1) for each in calls(model.graph))


def _check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise FileError(
            f"it has {count:,} nodes or more; the limit is {MAX_NODES:,}", "Split the model."
        )


def _load_weights(model: onnx.ModelProto, folder: str, size: int) -> list[str]:
    nodes = [node for body in (model.graph, *model.functions) for node in every_node(body)]
    _check_node_count(len(nodes))
    graphs = (model.graph, *(each for node in nodes for each in subgraphs_of(node)))
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    tensors += [each.t for node in nodes for each in node.attribute if each.HasField("t")]
    external = list(filter(external_data_helper.uses_external_data, tensors))
    places = (
        each.value for tensor in external for each in tensor.external_data if each.key == "location"
    )
    paths = [_within(folder, place) for place in dict.fromkeys(places)]
    for path in paths:
        with reporting("read its weights in", path):
            size += os.path.getsize(path)
    if size > MAX_FILE_BYTES:
        raise FileError(
            f"with its weights it takes {format_bytes(size)}; the limit is "
            f"{format_bytes(MAX_FILE_BYTES)}",
            "Split the model. A DLA holds far less.",
        )
    try:
        external_data_helper.load_external_data_for_model(model, folder or ".")
    except (ValueError, OSError, onnx.checker.ValidationError) as error:
        raise FileError(f"cannot read its weights: {error}") from error
    return paths


def _within(folder: str, location: object) -> str:
    root = os.path.realpath(folder)
    is_text = isinstance(location, str) and "\0" not in location
    path = os.path.join(folder, str(location))
    if not is_text or os.path.commonpath([root, os.path.realpath(path)]) != root:
        raise FileError(
            f"its weights are in {location}, outside its own folder",
            "Save it with its weights beside it, and copy files in place of links.",
        )
    return path


def _graph_of(model: onnx.ModelProto) -> tuple[Graph, list[Node]]:
    proto = model.graph
    opsets = {each.domain: each.version for each in model.opset_import}
    if "ai.onnx" in opsets:
        opsets[""] = opsets.pop("ai.onnx")
    newest = onnx.defs.onnx_opset_version()
    if not _OLDEST_OPSET <= opsets.setdefault("", newest) <= newest:
        raise FileError(
            f"its opset is {opsets['']}, and this onnx package reads {_OLDEST_OPSET} to {newest}",
            "Export it with one of those, or upgrade onnx.",
        )
    if proto.sparse_initializer:
        raise FileError("it has sparse weights", "Export it with dense ones.")
    _check_node_count(len(proto.node))
    weights = {each.name: each for each in proto.initializer}
    inputs = [each for each in proto.input if each.name not in weights]
    if len({each.name for each in inputs}) < len(inputs):
        raise FileError("two of its inputs have one name")
    graph = Graph(opsets, [each.name for each in inputs], [each.name for each in proto.output])
    nodes = list(map(Node.of, proto.node))
    names = [name for node in nodes for name in (node.name, *node.reads, *node.outputs)]
    names += [name for node in every_node(proto) for name in (node.op_type, node.domain)]
    if not all(isinstance(name, str) for name in (*names, *weights, *graph.inputs, *graph.outputs)):
        raise FileError("it has a name that is not UTF-8")
    for name, tensor in weights.items():
        graph.set_constant(name, numpy_helper.to_array(tensor))
    for each in inputs:
        graph.set_type(each.name, each.type)
    return graph, nodes


def _in_order(nodes: list[Node], graph: Graph) -> list[Node]:
    places = dict.fromkeys((*graph.inputs, *graph.constants), -1)
    for at, node in enumerate(nodes):
        if not node.writes:
            raise FileError(f"node '{node.name}' has no output")
        for name in node.writes:
            if name in places:
                raise FileError(f"'{name}' is written twice, once by node '{node.name}'")
            places[name] = at
    for name in (*(name for node in nodes for name in node.reads), *graph.outputs):
        if name not in places:
            raise FileError(f"nothing makes the tensor '{name}'")
    before = {at: {places[name] for name in node.reads} - {-1} for at, node in enumerate(nodes)}
    if all(max(earlier, default=-1) < at for at, earlier in before.items()):
        return nodes
    try:
        return [nodes[at] for at in graphlib.TopologicalSorter(before).static_order()]
    except graphlib.CycleError as error:
        raise FileError(f"it has a cycle, through node '{nodes[error.args[1][0]].name}'") from error
