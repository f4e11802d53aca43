"""Running a graph in float32 with each tensor rounded as the DLA would store it."""

import os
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
_RUNTIME_DOMAIN = "com.microsoft"
_MARK = "__rounding"
# Their constants are geometry, statistics or scales, which the DLA does not hold as they are.
_KEEP_THEIR_CONSTANTS = ("Resize", "Upsample", "BatchNormalization", *QUANTISERS)


class SimulatedOutputs(NamedTuple):
    outputs: list[Any]
    overflowed: str | None  # the first tensor whose values were too large for fp16


class RoundingSession:
    """Runs a simulation. Any thread may use it."""

    def __init__(self, path: str, simulation: Simulation, outputs: Sequence[str]) -> None:
        writer = _ModelWriter(simulation, outputs)
        self._inputs, self._watched = simulation.graph.inputs, writer.watched
        self._count = len(outputs)
        # The optimiser would take the rounding out again.
        self._session = OrtSession(
            path, writer.model, len(os.sched_getaffinity(0)), optimises=False
        )

    def run(self, inputs: Mapping[str, Any]) -> SimulatedOutputs:
        results = self._session.run({_given(name): inputs[name] for name in self._inputs})
        outputs, totals = results[: self._count], results[self._count :]
        for (name, is_fp16), total in zip(self._watched, totals, strict=True):
            has_overflowed = is_fp16 and bool(np.isinf(total))
            if has_overflowed or np.isnan(total):
                return SimulatedOutputs(_never_finite(outputs), name if has_overflowed else None)
        return SimulatedOutputs(outputs, None)


def overflow_message(graph: Graph, name: str) -> str:
    return f"{users_words_for(graph, name)} exceeds 65,504, the largest value that fp16 can hold"


def _never_finite(outputs: list[Any]) -> list[Any]:
    """A Relu or an int8 layer can turn NaN or infinity into a number that looks right."""
    floats = [at for at, output in enumerate(outputs) if np.asarray(output).dtype.kind == "f"]
    if all(np.isfinite(outputs[at]).all() for at in floats):
        for at in floats:
            outputs[at] = np.full_like(outputs[at], np.nan)
    return outputs


def _given(name: str) -> str:
    return f"{name}{_MARK}_given"


class _ModelWriter:
    """Each tensor keeps its name, and holds its rounded values in float32.

    After the outputs comes a total of each `watched` tensor, which is finite if its values are.
    """

    def __init__(self, simulation: Simulation, outputs: Sequence[str]) -> None:
        self._simulation, self._graph = simulation, simulation.graph
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._totals: list[str] = []
        self._fp16_copies: dict[str, str] = {}
        self.watched: list[tuple[str, bool]] = []  # each with whether it is in fp16
        graph = self._graph
        nodes = needed_for(outputs, graph.working_nodes)
        for name in graph.inputs:
            self._add_input(name)
        for node in nodes:
            self._add_node(node)
        self.model = self._model_of(nodes, outputs)

    def _model_of(self, nodes: Sequence[Node], outputs: Sequence[str]) -> onnx.ModelProto:
        graph = self._graph
        results = list(map(self._in_its_own_type, outputs))
        model = graph.model_of(nodes, (), outputs)
        model.opset_import.append(helper.make_opsetid(_RUNTIME_DOMAIN, 1))
        body = model.graph
        del body.node[:], body.output[:]
        body.initializer.extend(self._constants)
        _widen_graph(body)
        body.node.extend(self._nodes)
        for name in graph.inputs:
            body.input.append(helper.make_value_info(_given(name), graph.types[name]))
        body.output.extend(map(helper.make_empty_tensor_value_info, (*results, *self._totals)))
        return model

    def _in_its_own_type(self, name: str) -> str:
        if self._graph.dtype(name) == "float16":
            return self._emit("Cast", name, to=TensorProto.FLOAT16)
        return self._emit("Identity", name)

    def _add_input(self, name: str) -> None:
        if not self._graph.is_float(name):
            self._nodes.append(helper.make_node("Identity", [_given(name)], [name]))
            return
        wide = self._emit("Cast", _given(name), to=TensorProto.FLOAT)
        self._store(wide, name, is_fp16=name not in self._simulation.scales)

    def _add_node(self, node: Node) -> None:
        graph, is_int8 = self._graph, self._simulation.is_int8(node)
        inputs = self._int8_inputs(node) if is_int8 else self._fp16_inputs(node)
        stored = {
            name: f"{name}{_MARK}_exact"
            for name in node.writes
            if graph.is_float(name) and stored_name(graph, name) == name
        }
        outputs = (stored.get(name, name) for name in node.outputs)
        self._nodes.append(node.with_names("", inputs, outputs).proto)
        _widen_node(self._nodes[-1])
        for name, exact in stored.items():
            self._store(exact, name, is_fp16=not is_int8)

    def _int8_inputs(self, node: Node) -> list[str]:
        inputs = list(node.inputs)
        if node.op in WEIGHTED and (weights := self._graph.constants.get(inputs[1])) is not None:
            inputs[1] = self._constant(fake_quantise(weights, weight_scales(node, weights)))
        return inputs

    def _fp16_inputs(self, node: Node) -> list[str]:
        graph, inputs = self._graph, list(node.inputs)
        rounds_constants = node.op not in _KEEP_THEIR_CONSTANTS
        for at, name in enumerate(node.inputs):
            if name in self._simulation.scales:
                if name not in self._fp16_copies:
                    self._fp16_copies[name] = self._in_fp16(name, name)
                inputs[at] = self._fp16_copies[name]
            elif rounds_constants and name in graph.constants and graph.is_float(name):
                with np.errstate(over="ignore"):
                    inputs[at] = self._constant(graph.constants[name].astype(np.float16))
        return inputs

    def _store(self, values: str, name: str, is_fp16: bool) -> None:
        """Round what a layer has computed, and give it the tensor's name."""
        if is_fp16:
            values = self._in_fp16(values, name)
        else:
            self._watch(values, name, is_fp16=False)
        if (scale := self._simulation.scales.get(name)) is not None:
            terms = self._constant(np.array(scale, "f4")), self._constant(np.array(0, np.int8))
            steps = self._emit("QuantizeLinear", values, *terms, domain=_RUNTIME_DOMAIN)
            self._emit("DequantizeLinear", steps, *terms, domain=_RUNTIME_DOMAIN)
        else:
            self._emit("Identity", values)
        self._nodes[-1].output[0] = name

    def _in_fp16(self, values: str, name: str) -> str:
        half = self._emit("Cast", values, to=TensorProto.FLOAT16)
        wide = self._emit("Cast", half, to=TensorProto.FLOAT)
        self._watch(wide, name, is_fp16=True)
        return wide

    def _watch(self, values: str, name: str, is_fp16: bool) -> None:
        self._totals.append(self._emit("ReduceL1", values, keepdims=0))
        self.watched.append((name, is_fp16))

    def _constant(self, value: Array) -> str:
        name = f"{_MARK}_constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(value, name))
        return name

    def _emit(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = f"{_MARK}{len(self._nodes)}"
        self._nodes.append(helper.make_node(op, inputs, [output], **attributes))
        return output


def _widen_graph(graph: onnx.GraphProto) -> None:
    """Make all that is fp16 float32. ONNX Runtime would do so too, and then round nothing."""
    for node in graph.node:
        _widen_node(node)
    for tensor in graph.initializer:
        _widen_tensor(tensor)
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT


def _widen_node(node: onnx.NodeProto) -> None:
    for attribute in node.attribute:
        if attribute.HasField("t"):
            _widen_tensor(attribute.t)
        elif attribute.name in ("to", "dtype") and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
    for subgraph in subgraphs_of(node):
        _widen_graph(subgraph)


def _widen_tensor(tensor: TensorProto) -> None:
    if tensor.data_type == TensorProto.FLOAT16:
        wide = numpy_helper.to_array(tensor).astype(np.float32)
        tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
