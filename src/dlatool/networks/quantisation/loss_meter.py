"""Measuring quickly what rounding some tensors does to a graph's outputs, to guide a search.

The rest of the graph runs in float, with ONNX Runtime's optimiser. That is several times faster
than a simulation, which still has the last word.
"""

import contextlib
from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from dlatool.networks.graph import Graph
from dlatool.networks.node_executor import Values
from dlatool.networks.quantisation.rounding import RUNTIME_DOMAIN, graph_to_float32
from dlatool.networks.quantisation.simulation import Scales
from dlatool.networks.sessions import OrtSession
from dlatool.process.threads import READING_THREADS, prefetch
from dlatool.tensors.placement import Array

# A channel that hardly varies counts as if it varied by this share of its output's average.
_MIN_VARIANCE_SHARE = 0.01
_MAX_LOSS = 1e6
_MARK = "__meter"


class LossMeter:
    """Measures the squared error of a DLA part's outputs, as a share of their variance."""

    def __init__(self, path: str, graph: Graph, inferences: Sequence[Values]) -> None:
        self._path = path
        self._model = graph.model_of(graph.working_nodes, graph.inputs, graph.outputs)
        graph_to_float32(self._model.graph)
        self._inferences = []
        for inputs in inferences:
            self._inferences.append({name: np.float32(inputs[name]) for name in graph.inputs})
        self._rounded: frozenset[str] = frozenset()
        self._session = self._load(self._rounded)
        self._expected = self._run({})
        self._variances = list(map(_variances_of, self._expected))

    def loss_with(self, scales: Scales) -> float:
        """Round just these tensors. Each channel of an output counts alike, and each output."""
        return float(np.mean([losses.mean() for losses in self.channel_losses_with(scales)]))

    def channel_losses_with(self, scales: Scales) -> list[Array]:
        """Round just these tensors, and give the loss in each channel of each output."""
        if scales.keys() != self._rounded:
            self._rounded = frozenset(scales)
            self._session = self._load(self._rounded)
        losses = []
        results = zip(self._run(scales), self._expected, self._variances, strict=True)
        with np.errstate(all="ignore"):
            for actual, expected, variances in results:
                errors = np.square(actual - expected).mean(axis=(0, 2, 3))
                losses.append(np.nan_to_num(errors / variances, nan=_MAX_LOSS, posinf=_MAX_LOSS))
        return losses

    def losses_by_tensor(self, scales: Scales, min_loss: float) -> dict[str, float]:
        """Find each tensor's own loss, by halving the list of tensors again and again.

        A run of tensors with less loss than `min_loss` shares that equally.
        """
        losses: dict[str, float] = {}
        to_measure = _halves(list(scales))
        while to_measure:
            names = to_measure.pop()
            loss = self.loss_with({name: scales[name] for name in names})
            if len(names) > 1 and loss > min_loss:
                to_measure += _halves(names)
            else:
                losses |= dict.fromkeys(names, loss / len(names))
        return {name: losses[name] for name in scales}

    def _run(self, scales: Scales) -> list[Array]:
        """Give each output, with all the inferences along its first axis."""
        feeds = {_scale_name(name): np.array(scale, np.float32) for name, scale in scales.items()}
        tasks = (partial(self._session.run, inputs | feeds) for inputs in self._inferences)
        with contextlib.closing(prefetch(tasks, READING_THREADS)) as results:
            return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    def _load(self, rounded: frozenset[str]) -> OrtSession:
        """Put a Q/DQ pair after each of these tensors. Their scales are inputs of the model."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        model.opset_import.append(helper.make_opsetid(RUNTIME_DOMAIN, 1))
        graph = model.graph
        graph.initializer.append(numpy_helper.from_array(np.array(0, np.int8), _MARK))
        results = {name: f"{name}{_MARK}" for name in sorted(rounded)}
        for node in graph.node:
            node.input[:] = [results.get(name, name) for name in node.input]
        for output in graph.output:
            output.name = results.get(output.name, output.name)
        # ONNX Runtime puts the nodes in order.
        for name, result in results.items():
            scale = _scale_name(name)
            graph.input.append(helper.make_tensor_value_info(scale, TensorProto.FLOAT, ()))
            graph.node.append(_make_node("QuantizeLinear", name, scale, f"{result}_steps"))
            graph.node.append(_make_node("DequantizeLinear", f"{result}_steps", scale, result))
        return OrtSession(self._path, model, threads=1, optimises=True, fuses_quantisers=False)


def _halves(names: list[str]) -> list[list[str]]:
    middle = len(names) // 2
    return [half for half in (names[:middle], names[middle:]) if half]


def _variances_of(output: Array) -> Array:
    variances = output.var(axis=(0, 2, 3), dtype=np.float64)
    if output.shape[1] > 1:
        # A Softmax or an ArgMax sees only how the channels differ, which may be far less.
        differences = output - output.mean(axis=1, keepdims=True)
        variances = np.minimum(variances, differences.var(axis=(0, 2, 3), dtype=np.float64))
    # One sample of a classifier has no variance in any channel.
    floor = _MIN_VARIANCE_SHARE * variances.mean() or output.var(dtype=np.float64) or 1
    floored: Array = np.maximum(variances, floor)
    return floored


def _scale_name(tensor: str) -> str:
    return f"{tensor}{_MARK}_scale"


def _make_node(op: str, source: str, scale: str, result: str) -> onnx.NodeProto:
    return helper.make_node(op, [source, scale, _MARK], [result], domain=RUNTIME_DOMAIN)
