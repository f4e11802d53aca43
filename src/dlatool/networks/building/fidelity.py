"""How close a DLA's part, followed by the tail, comes to the original."""

import math
import os
from collections.abc import Sequence

import numpy as np
import onnx

from dlatool.networks.graph import Graph, needed_for
from dlatool.networks.sessions import Session
from dlatool.networks.stepping import Values


class Fidelity:
    def __init__(
        self, path: str, original: Graph, tail: onnx.ModelProto | None, runs: Sequence[Values]
    ) -> None:
        self._path, self._tail, self._runs = path, tail and _Part(path, tail), runs
        nodes = needed_for(original.outputs, original.working_nodes)
        whole = _Part(
            path, original.model_of(nodes, original.inputs, list(dict.fromkeys(original.outputs)))
        )
        self._expected = list(map(whole.run, runs))

    def cosine(self, dla: onnx.ModelProto) -> float:
        """The lowest output's, over all the samples."""
        part = _Part(self._path, dla)
        sums = {name: np.zeros(3) for name in self._expected[0]}
        for inputs, expected in zip(self._runs, self._expected, strict=True):
            made = {**inputs, **part.run(inputs)}
            made |= self._tail.run(made) if self._tail else {}
            for name, values in expected.items():
                ours, theirs = (np.ravel(each).astype(np.float64) for each in (made[name], values))
                dot = ours @ theirs if ours.size == theirs.size else 0
                sums[name] += np.array([dot, ours @ ours, theirs @ theirs])
        return min(_cosine(*each) for each in sums.values())


class _Part:
    def __init__(self, path: str, model: onnx.ModelProto) -> None:
        self._session = Session(path, model, len(os.sched_getaffinity(0)), optimises=False)
        self._outputs = [each.name for each in model.graph.output]
        self._inputs = {
            each.name: (
                [axis.dim_value for axis in each.type.tensor_type.shape.dim],
                onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type),
            )
            for each in model.graph.input
        }

    def run(self, values: Values) -> Values:
        inputs = {
            name: values[name].reshape(shape).astype(dtype, copy=False)
            for name, (shape, dtype) in self._inputs.items()
        }
        return dict(zip(self._outputs, self._session.run(inputs), strict=True))


def _cosine(dot: float, ours: float, theirs: float) -> float:
    if not ours or not theirs:
        return float(ours == theirs)
    cosine = dot / math.sqrt(ours * theirs)
    return min(1.0, float(cosine)) if math.isfinite(cosine) else 0.0
