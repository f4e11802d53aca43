"""Writing a graph whose channels are divided by their factors."""

import numpy as np
import onnx
from onnx import helper

from dlatool.networks.graph import Graph, Node
from dlatool.networks.names import equalised_name, users_name
from dlatool.networks.quantisation.equalising.factors import Equalisation
from dlatool.networks.quantisation.equalising.ties import ScaleLayer
from dlatool.networks.rewrites.context import SCALE_EPSILON, fresh_name
from dlatool.tensors.placement import Array


def rescale(graph: Graph, equalisation: Equalisation) -> Graph:
    """Make a new graph with the same outputs. Each Conv of it has its own weights and bias.

    A tensor whose values change gets another name, so that its scale is never taken for the
    original's.
    """
    return _Rescaler(graph, equalisation).result


class _Rescaler:
    """Copies a graph a node at a time, changing the constants that take up factors."""

    def __init__(self, graph: Graph, equalisation: Equalisation) -> None:
        self._graph = graph
        self._factors = equalisation.factors
        self._node_names = {node.name for node in graph.nodes}
        self.result = Graph(graph.opsets, graph.inputs, graph.outputs)
        self.result.input_formats = graph.input_formats
        for name, kind in graph.types.items():
            self.result.set_type(self._new_name(name), kind)
        scale_layers = {layer.reader: layer for layer in equalisation.scale_layers}
        for node in graph.working_nodes:
            inputs = list(map(self._new_name, node.inputs))
            if node in scale_layers:
                inputs[scale_layers[node].position] = self._add_scale_layer(scale_layers[node])
            elif node.op in ("Conv", "ConvTranspose"):
                inputs[1:] = self._add_constants(node, self._convolution_constants(node))
            elif node.op == "BatchNormalization":
                inputs[1:] = self._add_constants(node, self._normalisation_constants(node))
            self._add_copy(node, inputs)

    def _add_copy(self, node: Node, inputs: list[str]) -> None:
        proto = onnx.NodeProto()
        proto.CopyFrom(node.proto)
        proto.input[:] = inputs
        proto.output[:] = map(self._new_name, node.outputs)
        for name in inputs:
            if name in self._graph.constants:
                self.result.constants[name] = self._graph.constants[name]
        self.result.add(Node.of(proto))

    def _convolution_constants(self, node: Node) -> list[Array]:
        weights = self._graph.constants[node.inputs[1]]
        groups = node.attributes.get("group", 1)
        multipliers = self._factors_of(node.inputs[0]).reshape(groups, -1)
        divisors = self._factors_of(node.output).reshape(groups, -1)
        if node.op == "Conv":
            gains = multipliers[:, np.newaxis, :] / divisors[:, :, np.newaxis]
        else:
            gains = multipliers[:, :, np.newaxis] / divisors[:, np.newaxis, :]
        gains = gains.reshape(*weights.shape[:2], 1, 1).astype(np.float32)
        bias = self._graph.constants.get(node.input(2), np.zeros(divisors.size))
        return [weights * gains, bias / divisors.ravel()]

    def _normalisation_constants(self, node: Node) -> list[Array]:
        gain, bias, mean, variance = (self._graph.constants[name] for name in node.inputs[1:])
        multipliers = self._factors_of(node.inputs[0])
        divisors = self._factors_of(node.output)
        return [gain * multipliers / divisors, bias / divisors, mean / multipliers, variance]

    def _add_scale_layer(self, layer: ScaleLayer) -> str:
        """Add a BatchNormalization, the only node of which TensorRT makes a single Scale layer."""
        reader = layer.reader
        source = reader.inputs[layer.position]
        gains = self._factors_of(layer.freed)
        if layer.tied_to:
            gains = self._factors_of(layer.tied_to) / gains
        if (gains == 1).all():
            return self._new_name(source)
        zeros = np.zeros_like(gains)
        constants = self._add_constants(reader, [gains, zeros, zeros, zeros + 1 - SCALE_EPSILON])
        output = self._fresh_name(reader)
        self.result.set_type(output, self._graph.types[source])
        proto = helper.make_node(
            "BatchNormalization",
            [self._new_name(source), *constants],
            [output],
            name=output,
            doc_string=users_name(reader),
            epsilon=SCALE_EPSILON,
        )
        self.result.add(Node.of(proto))
        return output

    def _add_constants(self, node: Node, values: list[Array]) -> list[str]:
        """Name new constants for a node, since others may share the ones that it had."""
        names = []
        for value in values:
            names.append(self._fresh_name(node))
            self.result.set_constant(names[-1], value.astype(self._graph.dtype(node.output)))
        return names

    def _fresh_name(self, origin: Node) -> str:
        """The parser names a layer after its node or its constant, so no node may have the name."""
        name = fresh_name(self.result, origin.name)
        while name in self._node_names:
            name = fresh_name(self.result, origin.name)
        return name

    def _factors_of(self, name: str) -> Array:
        return self._factors.get(name, np.ones(self._graph.known_shape(name)[1]))

    def _new_name(self, name: str) -> str:
        return equalised_name(name) if name in self._factors else name
