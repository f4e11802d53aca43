"""A model's nodes in order, with the type of each tensor and the value of each constant."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dlatool.tensors.input_formats import InputFormat
from dlatool.tensors.placement import Array

Shape = tuple[int, ...]

QUANTISERS = ("QuantizeLinear", "DequantizeLinear")
_STANDARD = ("", "ai.onnx")
_WIDELY_READ_OPSET = 17
# Earlier inference counts a pool's window that starts in the padding, which runtimes leave out.
_FIRST_OPSET_WITHOUT_EMPTY_WINDOWS = 22
# Shapes, axes and the like. Weights say nothing about a shape.
_MAX_ELEMENTS_FOR_INFERENCE = 4096


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    proto: onnx.NodeProto
    name: str  # its first output's, if it has none of its own
    op: str  # after its domain, if that is not the standard one
    inputs: tuple[str, ...]  # an omitted one is empty
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    reads: tuple[str, ...]  # its inputs, and what its subgraphs take from outside

    @classmethod
    def of(cls, proto: onnx.NodeProto) -> "Node":
        op = proto.op_type if proto.domain in _STANDARD else f"{proto.domain}.{proto.op_type}"
        values = {each.name: helper.get_attribute_value(each) for each in proto.attribute}
        attributes = {
            name: value.decode(errors="replace") if isinstance(value, bytes) else value
            for name, value in values.items()
        }
        name, reads = proto.name or next(iter(proto.output), op), tuple(_reads_of(proto))
        return cls(proto, name, op, tuple(proto.input), tuple(proto.output), attributes, reads)

    @property
    def output(self) -> str:
        return self.outputs[0]

    @property
    def writes(self) -> list[str]:
        return list(filter(None, self.outputs))

    @property
    def has_subgraph(self) -> bool:
        return any(subgraphs_of(self.proto))

    def input(self, position: int) -> str:
        return self.inputs[position] if position < len(self.inputs) else ""

    def with_names(self, name: str, inputs: Iterable[str], outputs: Iterable[str]) -> "Node":
        proto = helper.make_node(self.proto.op_type, list(inputs), list(outputs), name)
        proto.domain = self.proto.domain
        proto.attribute.extend(self.proto.attribute)
        return Node.of(proto)


def subgraphs_of(proto: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in proto.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def every_node(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for subgraph in subgraphs_of(node):
            yield from every_node(subgraph)


def _reads_of(proto: onnx.NodeProto) -> Iterator[str]:
    yield from filter(None, proto.input)
    for graph in subgraphs_of(proto):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for node in graph.node for name in node.output)
        used = (name for node in graph.node for name in _reads_of(node))
        yield from (name for name in (*used, *(e.name for e in graph.output)) if name not in own)


class Graph:
    """Rewriting adds types and constants under new names, and leaves `nodes` as they were."""

    def __init__(self, opsets: dict[str, int], inputs: list[str], outputs: list[str]) -> None:
        self.opsets, self.inputs, self.outputs = opsets, inputs, outputs
        # For a DLA's part: how the original's inputs become its own, if they differ.
        self.input_formats: dict[str, InputFormat] = {}
        self.nodes: list[Node] = []
        self.types: dict[str, onnx.TypeProto] = {}
        self.constants: dict[str, Array] = {}
        self.positions: dict[Node, int] = {}
        self.producers: dict[str, Node] = {}
        self.consumers: dict[str, list[Node]] = {}
        self._shapes: dict[str, Shape | None] = {}
        self._imports = [helper.make_opsetid(*each) for each in opsets.items()]

    @property
    def opset(self) -> int:
        return self.opsets[""]

    @property
    def working_nodes(self) -> list[Node]:
        """Those whose results depend on the inputs' values."""
        return [node for node in self.nodes if not self.is_folded(node)]

    @property
    def is_quantised(self) -> bool:
        return any(node.op in QUANTISERS for node in self.nodes)

    def is_folded(self, node: Node) -> bool:
        return all(name in self.constants for name in node.writes)

    def shape(self, name: str) -> Shape | None:
        """None unless the length of every axis is known."""
        return self._shapes.get(name)

    def known_shape(self, name: str) -> Shape:
        shape = self._shapes[name]
        assert shape is not None
        return shape

    def dtype(self, name: str) -> str | None:
        element = self.types[name].tensor_type.elem_type if name in self.types else 0
        is_known = element in helper.get_all_tensor_dtypes()
        return np.dtype(helper.tensor_dtype_to_np_dtype(element)).name if is_known else None

    def is_float(self, name: str) -> bool:
        return self.dtype(name) in ("float32", "float16")

    def elements(self, name: str) -> int:
        return math.prod(self.shape(name) or ())

    def computed(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name and name not in self.constants]

    def set_type(self, name: str, kind: onnx.TypeProto) -> None:
        tensor = kind.tensor_type
        lengths = [
            each.dim_value if each.HasField("dim_value") else -1 for each in tensor.shape.dim
        ]
        is_static = tensor.HasField("shape") and min(lengths, default=0) >= 0
        self.types[name], self._shapes[name] = kind, tuple(lengths) if is_static else None

    def set_shape(self, name: str, dtype: Any, shape: Sequence[int]) -> None:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.set_type(name, helper.make_tensor_type_proto(element, shape))

    def set_constant(self, name: str, value: Array) -> None:
        self.constants[name] = value
        self.set_shape(name, value.dtype, value.shape)

    def add(self, node: Node) -> None:
        self.positions[node] = len(self.nodes)
        self.nodes.append(node)
        self.producers |= dict.fromkeys(node.writes, node)
        for name in dict.fromkeys(node.reads):
            self.consumers.setdefault(name, []).append(node)

    def infer(self, node: Node) -> None:
        """Set its outputs' types, as far as ONNX knows its operator."""
        domain = "" if node.proto.domain in _STANDARD else node.proto.domain
        version = self.opsets.get(domain, 0)
        if not onnx.defs.has(node.proto.op_type, version, domain):
            return
        if not all(name in self.types for name in node.reads):
            return
        small = {
            name: numpy_helper.from_array(value, name)
            for name in node.reads
            if (value := self.constants.get(name)) is not None
            and value.ndim <= 1
            and value.size <= _MAX_ELEMENTS_FOR_INFERENCE
        }
        if node.attributes.get("ceil_mode") and not domain:
            version = max(version, _FIRST_OPSET_WITHOUT_EMPTY_WINDOWS)
        schema = onnx.defs.get_schema(node.proto.op_type, version, domain)
        types = {name: self.types[name] for name in node.reads}
        found = onnx.shape_inference.infer_node_outputs(
            schema, node.proto, types, small, opset_imports=self._imports
        )
        for name, kind in found.items():
            if name and kind.WhichOneof("value"):
                self.set_type(name, kind)

    def value_info(self, name: str) -> onnx.ValueInfoProto:
        if name not in self.types:
            return helper.make_empty_tensor_value_info(name)
        return helper.make_value_info(name, self.types[name])

    def model_of(
        self, nodes: Sequence[Node], inputs: Iterable[str], outputs: Sequence[str]
    ) -> onnx.ModelProto:
        """With the constants that those nodes read and do not make."""
        made = {name for node in nodes for name in node.writes}
        used = dict.fromkeys((*(name for node in nodes for name in node.reads), *outputs))
        graph = helper.make_graph(
            [node.proto for node in nodes],
            "dlatool",
            list(map(self.value_info, inputs)),
            list(map(self.value_info, outputs)),
            [
                numpy_helper.from_array(self.constants[name], name)
                for name in used
                if name in self.constants and name not in made
            ],
        )
        imports = [helper.make_opsetid(*each) for each in self._oldest_opsets(graph).items()]
        # Before version 4, every initializer had to be an input too.
        version = max(4, helper.find_min_ir_version_for(imports, ignore_unknown=True))
        return helper.make_model(
            graph, opset_imports=imports, ir_version=version, producer_name="dlatool"
        )

    def _oldest_opsets(self, graph: onnx.GraphProto) -> dict[str, int]:
        """Runtimes lag behind the newest opset, in which few operators have changed."""
        if self.opset <= _WIDELY_READ_OPSET:
            return self.opsets
        ops = {node.op_type for node in every_node(graph) if node.domain in _STANDARD}
        known = (op for op in ops if onnx.defs.has(op, self.opset))
        changed = (onnx.defs.get_schema(op, self.opset).since_version for op in known)
        return self.opsets | {"": max([_WIDELY_READ_OPSET, *changed])}


def needed_for(outputs: Iterable[str], nodes: Sequence[Node]) -> list[Node]:
    """Those of the nodes, which are in order, that the outputs depend on."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            kept.append(node)
            wanted.update(node.reads)
    return kept[::-1]
