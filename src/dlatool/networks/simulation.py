"""int8 in float arithmetic: each tensor that has a scale is rounded and clipped to it."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dlatool import messages
from dlatool.errors import FileError, UsageError
from dlatool.networks.graph import Graph, Node, needed_for
from dlatool.networks.operators import WEIGHTED
from dlatool.networks.reading import Network
from dlatool.networks.stepping import Stepper
from dlatool.tensors.placement import Array
from dlatool.tensors.scales import read_cache, scales_among

# ONNX Runtime's own Q and DQ work in any opset. The standard ones begin with 10.
_RUNTIME_DOMAIN = "com.microsoft"
_MARK = "__int8"
# From JetPack 6, exactly this scale on a Conv's output asks that the Add after it be fused in int8.
FUSED = 1.0


def activations_of(graph: Graph) -> list[str]:
    """Every float tensor that is given or computed."""
    written = (name for node in graph.working_nodes for name in node.writes)
    return [name for name in (*graph.inputs, *written) if graph.is_float(name)]


def stored_activations(graph: Graph) -> list[str]:
    """Less those inside a layer: TensorRT folds a BatchNormalization into the weights before it."""
    return [name for name in activations_of(graph) if after_normalising(graph, name) == name]


def after_normalising(graph: Graph, name: str) -> str:
    producer, readers = graph.producers.get(name), graph.consumers.get(name, [])
    is_folded = producer and producer.op in WEIGHTED and name not in graph.outputs
    if is_folded and [each.op for each in readers] == ["BatchNormalization"]:
        return readers[0].output
    return name


def can_fuse(graph: Graph, name: str) -> bool:
    producer = graph.producers.get(name)
    if producer and producer.op == "BatchNormalization":
        producer = graph.producers.get(producer.inputs[0])
    readers = [each.op for each in graph.consumers.get(name, ())]
    return (
        producer is not None
        and producer.op == "Conv"
        and readers == ["Add"]
        and name not in graph.outputs
    )


def fake_quantised(values: Array, scale: float | Array) -> Array:
    steps = np.clip(np.rint(values / np.asarray(scale, np.float32)), -128, 127)
    return np.asarray(steps * np.asarray(scale, np.float32), values.dtype)


def weight_axis(node: Node, weights: Array) -> int:
    """That of its output channels."""
    if node.op == "Conv" or (node.op == "Gemm" and node.attributes.get("transB")):
        return 0
    return 1 if node.op == "ConvTranspose" else weights.ndim - 1


def weight_scales(node: Node, weights: Array) -> Array:
    """As TensorRT chooses them, in a shape that broadcasts."""
    others = tuple(axis for axis in range(weights.ndim) if axis != weight_axis(node, weights))
    largest = np.abs(weights).max(axis=others, keepdims=True).astype(np.float32)
    return np.where(largest > 1e-30, largest / 127, np.float32(1))


class Simulation:
    """A node is in int8, with its weights rounded, if all that it reads and writes has a scale."""

    def __init__(
        self, graph: Graph, scales: Mapping[str, float], pinned: Collection[Node] = ()
    ) -> None:
        self._fused = {name for name in scales if scales[name] == FUSED and can_fuse(graph, name)}
        stored = [name for name in stored_activations(graph) if name not in self._fused]
        self.graph, self._pinned = graph, pinned
        self.scales = {name: scales[name] for name in stored if name in scales}
        self.unscaled = [name for name in stored if name not in scales and self._is_missed(name)]

    def _is_missed(self, name: str) -> bool:
        """A tensor between layers that are meant for fp16 needs no scale."""
        beside = (self.graph.producers.get(name), *self.graph.consumers.get(name, ()))
        return any(node and node not in self._pinned for node in beside)

    def is_int8(self, node: Node) -> bool:
        graph = self.graph
        names = [
            name for name in (*graph.computed(node.reads), *node.writes) if graph.is_float(name)
        ]
        return node not in self._pinned and all(
            name in self.scales or name in self._fused
            for name in map(partial(after_normalising, graph), names)
        )

    def model(self, outputs: Sequence[str]) -> onnx.ModelProto:
        graph = self.graph
        nodes = needed_for(outputs, graph.working_nodes)
        model = graph.model_of(nodes, graph.inputs, outputs)
        model.opset_import.append(helper.make_opsetid(_RUNTIME_DOMAIN, 1))
        del model.graph.node[:]
        # An input keeps its name, so its readers are given another. Any other tensor is renamed.
        rounded = {name: f"{name}{_MARK}" for name in graph.inputs if name in self.scales}
        for name, new_name in rounded.items():
            self._add_rounding(model.graph, name, new_name, name)
        for node in nodes:
            inputs = [rounded.get(name, name) for name in node.inputs]
            if node.op in WEIGHTED and inputs[1] in graph.constants and self.is_int8(node):
                weights, inputs[1] = graph.constants[inputs[1]], f"{node.output}{_MARK}_weights"
                array = fake_quantised(weights, weight_scales(node, weights))
                model.graph.initializer.append(numpy_helper.from_array(array, inputs[1]))
            exact = {name: f"{name}{_MARK}" for name in node.writes if name in self.scales}
            outputs_now = (exact.get(name, name) for name in node.outputs)
            model.graph.node.append(node.with_names("", inputs, outputs_now).proto)
            for name, new_name in exact.items():
                self._add_rounding(model.graph, new_name, name, name)
        return model

    def _add_rounding(self, into: onnx.GraphProto, source: str, result: str, name: str) -> None:
        scale, zero, wide, steps, real = (f"{name}{_MARK}_{at}" for at in range(5))
        into.initializer.append(numpy_helper.from_array(np.array(self.scales[name], "f4"), scale))
        into.initializer.append(numpy_helper.from_array(np.array(0, np.int8), zero))
        own_type = self.graph.types[name].tensor_type.elem_type
        if own_type != onnx.TensorProto.FLOAT:
            into.node.append(helper.make_node("Cast", [source], [wide], to=onnx.TensorProto.FLOAT))
            cast_back = [helper.make_node("Cast", [real], [result], to=own_type)]
        else:
            wide, real, cast_back = source, result, []
        for op, given, made in (("QuantizeLinear", wide, steps), ("DequantizeLinear", steps, real)):
            into.node.append(
                helper.make_node(op, [given, scale, zero], [made], domain=_RUNTIME_DOMAIN)
            )
        into.node.extend(cast_back)


def simulation_from(network: Network, calib: str, fp16_nodes: Collection[str] = ()) -> Simulation:
    graph = network.graph
    if graph.is_quantised:
        raise UsageError(f"{network.path} has Q/DQ nodes, and so its own scales", "Remove --calib.")
    # A tensor that was all zeros, or overflowed, has no range to take a scale from.
    entries = {name: each for name, each in read_cache(calib).items() if each not in (0, math.inf)}
    Stepper(network.path, graph).learn_types()
    pinned = {node for node in graph.nodes if node.name in fp16_nodes}
    if unknown := sorted(set(fp16_nodes) - {node.name for node in pinned}):
        raise UsageError(f"{network.path} has no node '{unknown[0]}'", "Correct `fp16-nodes:`.")
    simulation = Simulation(graph, scales_among(calib, entries, stored_activations(graph)), pinned)
    if not simulation.scales:
        raise FileError(
            f"{calib} has no scale for any tensor of {network.path}",
            "It is for another model, or another export. `dlatool calibrate` makes one.",
        )
    if unscaled := simulation.unscaled:
        count = len(unscaled) + len(simulation.scales)
        messages.warn(
            f"{calib} has no scale for {len(unscaled):,} of {count:,} tensors, which stay in "
            f"float: {messages.quoted(unscaled, 6)}"
        )
    return simulation
