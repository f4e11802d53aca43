"""Running a graph in float32 with each tensor rounded as the DLA would store it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from dlatool.networks.graph import QUANTISERS, Graph, Node, needed_for, subgraphs_of
from dlatool.networks.names import users_words_for
from dlatool.networks.operators import WEIGHTED
from dlatool.networks.quantisation.simulation import (
    Simulation,
    fake_quantise,
    stored_name,
    weight_scales,
)
from dlatool.networks.sessions import OrtSession
from dlatool.tensors.placement import Array

# ONNX Runtime's own Q and DQ work in any opset. The standard ones begin with 10.
RUNTIME_DOMAIN = "com.microsoft"
_MARK = "__rounding"
# Their constants are geometry, statistics or scales, which the DLA does not hold as they are.
_KEEP_THEIR_CONSTANTS = ("Resize", "Upsample", "BatchNormalization", *QUANTISERS)


class SimulatedOutputs(NamedTuple):
    """The results of one simulated inference."""

    outputs: list[Any]
    overflowed: str | None  # the first tensor whose values were too large for fp16


class RoundingSession:
    """Runs a simulation in ONNX Runtime. Any thread may use it."""

    def __init__(
        self, path: str, simulation: Simulation, outputs: Sequence[str], threads: int | None = None
    ) -> None:
        writer = _ModelWriter(simulation, outputs)
        self._inputs = simulation.graph.inputs
        self._output_count = len(outputs)
        self._watched = writer.watched
        # The optimiser would take the rounding out again.
        self._session = OrtSession(path, writer.model, threads, optimises=False)

    def run(self, inputs: Mapping[str, Any]) -> SimulatedOutputs:
        """Run one inference. If any tensor stops being finite, so does an output."""
        results = self._session.run({_unrounded(name): inputs[name] for name in self._inputs})
        outputs = results[: self._output_count]
        totals = results[self._output_count :]
        for tensor, total in zip(self._watched, totals, strict=True):
            if tensor.is_fp16 and np.isinf(total):
                return SimulatedOutputs(_ensure_not_finite(outputs), tensor.name)
            if np.isnan(total):
                return SimulatedOutputs(_ensure_not_finite(outputs), None)
        return SimulatedOutputs(outputs, None)


def overflow_message(graph: Graph, name: str) -> str:
    return f"{users_words_for(graph, name)} exceeds 65,504, the largest value that fp16 can hold"


def _ensure_not_finite(outputs: list[Any]) -> list[Any]:
    """A Relu or an int8 layer can turn NaN or infinity into a number that looks right."""
    floats = [index for index, output in enumerate(outputs) if np.asarray(output).dtype.kind == "f"]
    if all(np.isfinite(outputs[index]).all() for index in floats):
        for index in floats:
            outputs[index] = np.full_like(outputs[index], np.nan)
    return outputs


def _unrounded(name: str) -> str:
    return f"{name}{_MARK}_exact"


class _WatchedTensor(NamedTuple):
    name: str
    is_fp16: bool


class _ModelWriter:
    """Writes a simulation as an ONNX model, with rounding nodes after each layer.

    Each tensor keeps its name, and holds its rounded values in float32. After the model's outputs
    comes a total of each `watched` tensor, which is finite if its values are.
    """

    def __init__(self, simulation: Simulation, outputs: Sequence[str]) -> None:
        self._simulation = simulation
        self._graph = simulation.graph
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._totals: list[str] = []
        self._fp16_copies: dict[str, str] = {}
        self.watched: list[_WatchedTensor] = []

        nodes = needed_for(outputs, self._graph.working_nodes)
        for name in self._graph.inputs:
            self._add_input(name)
        for node in nodes:
            self._add_node(node)
        self.model = self._assemble(nodes, outputs)

    def _assemble(self, nodes: Sequence[Node], outputs: Sequence[str]) -> onnx.ModelProto:
        graph = self._graph
        results = [self._in_declared_type(name) for name in outputs]
        model = graph.model_of(nodes, (), outputs)
        model.opset_import.append(helper.make_opsetid(RUNTIME_DOMAIN, 1))
        body = model.graph
        del body.node[:]
        del body.output[:]
        body.initializer.extend(self._constants)
        graph_to_float32(body)
        body.node.extend(self._nodes)
        for name in graph.inputs:
            body.input.append(helper.make_value_info(_unrounded(name), graph.types[name]))
        for name in (*results, *self._totals):
            body.output.append(helper.make_empty_tensor_value_info(name))
        return model

    def _in_declared_type(self, name: str) -> str:
        if self._graph.dtype(name) == "float16":
            return self._emit("Cast", name, to=TensorProto.FLOAT16)
        return self._emit("Identity", name)

    def _add_input(self, name: str) -> None:
        if not self._graph.is_float(name):
            self._nodes.append(helper.make_node("Identity", [_unrounded(name)], [name]))
            return
        values = self._emit("Cast", _unrounded(name), to=TensorProto.FLOAT)
        self._store(values, name, is_fp16=name not in self._simulation.scales)

    def _add_node(self, node: Node) -> None:
        graph = self._graph
        is_int8 = self._simulation.is_int8(node)
        inputs = self._int8_inputs(node) if is_int8 else self._fp16_inputs(node)
        unrounded = {}
        for name in node.writes:
            if graph.is_float(name) and stored_name(graph, name) == name:
                unrounded[name] = _unrounded(name)
        outputs = [unrounded.get(name, name) for name in node.outputs]
        proto = node.with_names("", inputs, outputs).proto
        _node_to_float32(proto)
        self._nodes.append(proto)
        for name, values in unrounded.items():
            self._store(values, name, is_fp16=not is_int8)

    def _int8_inputs(self, node: Node) -> list[str]:
        inputs = list(node.inputs)
        if node.op in WEIGHTED and inputs[1] in self._graph.constants:
            weights = self._graph.constants[inputs[1]]
            inputs[1] = self._constant(fake_quantise(weights, weight_scales(node, weights)))
        return inputs

    def _fp16_inputs(self, node: Node) -> list[str]:
        graph = self._graph
        inputs = list(node.inputs)
        rounds_constants = node.op not in _KEEP_THEIR_CONSTANTS
        for index, name in enumerate(node.inputs):
            if name in self._simulation.scales:
                if name not in self._fp16_copies:
                    self._fp16_copies[name] = self._round_to_fp16(name, name)
                inputs[index] = self._fp16_copies[name]
            elif rounds_constants and name in graph.constants and graph.is_float(name):
                with np.errstate(over="ignore"):
                    inputs[index] = self._constant(graph.constants[name].astype(np.float16))
        return inputs

    def _store(self, values: str, name: str, is_fp16: bool) -> None:
        """Round what a layer has computed, and give it the tensor's name."""
        if is_fp16:
            values = self._round_to_fp16(values, name)
        else:
            self._watch(values, name, is_fp16=False)
        if name in self._simulation.scales:
            self._round_to_int8(values, self._simulation.scales[name])
        else:
            self._emit("Identity", values)
        self._nodes[-1].output[0] = name

    def _round_to_int8(self, values: str, scale: float) -> str:
        step = self._constant(np.array(scale, np.float32))
        zero_point = self._constant(np.array(0, np.int8))
        steps = self._emit("QuantizeLinear", values, step, zero_point, domain=RUNTIME_DOMAIN)
        return self._emit("DequantizeLinear", steps, step, zero_point, domain=RUNTIME_DOMAIN)

    def _round_to_fp16(self, values: str, name: str) -> str:
        in_fp16 = self._emit("Cast", values, to=TensorProto.FLOAT16)
        rounded = self._emit("Cast", in_fp16, to=TensorProto.FLOAT)
        self._watch(rounded, name, is_fp16=True)
        return rounded

    def _watch(self, values: str, name: str, is_fp16: bool) -> None:
        self._totals.append(self._emit("ReduceL1", values, keepdims=0))
        self.watched.append(_WatchedTensor(name, is_fp16))

    def _constant(self, value: Array) -> str:
        name = f"{_MARK}_constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(value, name))
        return name

    def _emit(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = f"{_MARK}{len(self._nodes)}"
        self._nodes.append(helper.make_node(op, inputs, [output], **attributes))
        return output


def graph_to_float32(graph: onnx.GraphProto) -> None:
    """Turn all fp16 into float32. ONNX Runtime would do so too, and then round nothing."""
    for node in graph.node:
        _node_to_float32(node)
    for tensor in graph.initializer:
        _tensor_to_float32(tensor)
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT


def _node_to_float32(node: onnx.NodeProto) -> None:
    for attribute in node.attribute:
        if attribute.HasField("t"):
            _tensor_to_float32(attribute.t)
        elif attribute.name in ("to", "dtype") and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
    for subgraph in subgraphs_of(node):
        graph_to_float32(subgraph)


def _tensor_to_float32(tensor: TensorProto) -> None:
    if tensor.data_type == TensorProto.FLOAT16:
        values = numpy_helper.to_array(tensor).astype(np.float32)
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
