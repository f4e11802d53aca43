"""A workload's samples as an ONNX model's inputs."""

import contextlib
from collections.abc import Generator

from dlatool.networks.calibration import Run
from dlatool.networks.graph import Graph
from dlatool.networks.stage import OnnxBlueprint
from dlatool.networks.stepping import Values
from dlatool.runtime.workloads import Workload


def as_inputs_of(graph: Graph, inputs: Values) -> Values:
    """A part of a model may take only some of them, and with other unit axes or as float32."""
    return {
        name: inputs[name].reshape(graph.known_shape(name)).astype(graph.dtype(name), copy=False)
        for name in graph.inputs
    }


def runs_of(blueprint: OnnxBlueprint, workload: Workload) -> Generator[Run, None, None]:
    with contextlib.closing(workload.batches(1, 1)) as batches:
        for batch in batches:
            inputs = blueprint.arrays_in([buffer[0].copy() for buffer in batch.buffers])
            rows = min(workload.batch, workload.samples - batch.first_run * workload.batch)
            yield Run(inputs, rows, workload.batch)
