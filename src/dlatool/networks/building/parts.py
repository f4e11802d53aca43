"""A partition as two models: one for the DLA, and the tail."""

import re
from typing import NamedTuple

import onnx

from dlatool.networks.building.parser_forms import (
    FIRST_OPSET_WITH_PLAIN_SOFTMAX,
    in_opset,
    rename_tensors,
    respelled,
)
from dlatool.networks.graph import QUANTISERS, Node, needed_for
from dlatool.networks.names import original_name
from dlatool.networks.partition import Partition
from dlatool.networks.reading import graph_of
from dlatool.networks.rewrites.context import RewriteContext
from dlatool.networks.rewrites.fronts import Front
from dlatool.tensors.input_formats import InputFormat


class Parts(NamedTuple):
    dla: onnx.ModelProto
    tail: onnx.ModelProto | None
    # For each tensor of the original that the DLA's part has too, its name there.
    twins: dict[str, str]
    input_formats: dict[str, InputFormat]
    fronts: dict[str, Front]  # by the inputs of the DLA's part


def parts_of(divided: Partition) -> Parts:
    graph, nchw_values = divided.graph, divided.rewriting.nchw_values
    nodes = [*_weights_quantisers(divided), *(respelled(graph, each) for each in divided.on_dla)]
    read = {name for node in nodes for name in node.reads}
    names = {given: name for name, given in divided.rewriting.inputs.items() if given in read}
    inputs = list(names)
    outputs = []
    for name in _in_order_of_outputs(divided):
        nchw_value = nchw_values[name]
        if nchw_value in names:
            nodes.append(_copy_of(divided, nchw_value))
            nchw_value = nodes[-1].output
        names[nchw_value] = name
        outputs.append(nchw_value)
    written = {name for node in nodes for name in node.writes} | set(names)
    # A new tensor that is just one of the original's takes that name.
    for name, nchw_value in nchw_values.items():
        is_own = name in graph.producers and name not in written and name not in divided.exports
        if is_own and nchw_value in written and nchw_value not in graph.producers:
            names.setdefault(nchw_value, name)
    model = graph.model_of(nodes, inputs, outputs)
    model = _with_plain_softmaxes(model)
    _name_nodes(model.graph)
    rename_tensors(model.graph, names)
    own = (name for name in (*graph.inputs, *graph.producers) if nchw_values.get(name) in written)
    twins = {name: names.get(nchw_values[name], nchw_values[name]) for name in own}
    fronts = {
        names[name]: front for name, front in divided.rewriting.fronts.items() if name in read
    }
    return Parts(model, _tail_of(divided), twins, divided.input_formats, fronts)


def _in_order_of_outputs(divided: Partition) -> list[str]:
    finals = [name for name in divided.graph.outputs if name in divided.exports]
    return list(dict.fromkeys((*finals, *divided.exports)))


def _weights_quantisers(divided: Partition) -> list[Node]:
    """JetPack 7 takes the Q/DQ nodes of weights as they are."""
    if not divided.target.is_strongly_typed:
        return []
    graph = divided.graph
    folded = [node for node in graph.nodes if node.op in QUANTISERS and graph.is_folded(node)]
    return needed_for((name for node in divided.on_dla for name in node.reads), folded)


def _copy_of(divided: Partition, name: str) -> Node:
    """For an output that has the very elements of another."""
    maker = next(node for node in divided.on_dla if name in node.writes)
    context = RewriteContext(divided.graph, maker, divided.target, {})
    context.scale(name, 1, 0)
    return context.emitted[0]


def _with_plain_softmaxes(model: onnx.ModelProto) -> onnx.ModelProto:
    opset = next(each.version for each in model.opset_import if not each.domain)
    has_softmax = any(node.op_type == "Softmax" for node in model.graph.node)
    if not has_softmax or opset >= FIRST_OPSET_WITH_PLAIN_SOFTMAX:
        return model
    return in_opset(graph_of("the DLA's part", model), model, FIRST_OPSET_WITH_PLAIN_SOFTMAX)


def _name_nodes(graph: onnx.GraphProto) -> None:
    """Nodes get names that trtexec's lists can hold. Each keeps its user's in `doc_string`."""
    # The parser would give a constant's layer that name, and so its pin.
    taken = {each.name for each in graph.initializer}
    for node in graph.node:
        name = node.name or node.output[0]
        node.doc_string, name = original_name(name), re.sub(r"""[^!-~]|[,'"*]""", "_", name)
        node.name = name if name not in taken else f"{name}_{len(taken)}"
        taken.add(node.name)


def _tail_of(divided: Partition) -> onnx.ModelProto | None:
    graph, tail = divided.graph, divided.tail
    if not tail:
        return None
    written = {name for node in tail for name in node.writes}
    read = dict.fromkeys(name for node in tail for name in graph.computed(node.reads))
    outputs = [name for name in dict.fromkeys(graph.outputs) if name in written]
    return graph.model_of(tail, [name for name in read if name not in written], outputs)
