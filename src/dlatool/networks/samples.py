"""A workload's samples as an ONNX model's inputs."""

import contextlib
from collections.abc import Generator, Sequence

import numpy as np

from dlatool.networks.graph import Graph
from dlatool.networks.node_executor import Values
from dlatool.networks.onnx_stage import OnnxSpec
from dlatool.networks.quantisation.calibration import InferenceInputs
from dlatool.runtime.feeds import Feed
from dlatool.runtime.workloads import Workload
from dlatool.tensors.placement import Array, Buffers


def as_inputs_of(graph: Graph, inputs: Values) -> Values:
    """The values that a part of a model takes, in its own formats, shapes and types."""
    taken = {}
    for name in graph.inputs:
        values = inputs[name]
        if name in graph.input_formats:
            values = graph.input_formats[name].apply(values)
        taken[name] = values.reshape(graph.known_shape(name)).astype(graph.dtype(name), copy=False)
    return taken


def _inputs_in(buffers: Sequence[Buffers], spec: OnnxSpec, workload: Workload, run: int) -> Values:
    """A short last batch repeats its samples, since padding would count as a sample of zeros."""
    filled = []
    for feed, buffer in zip(workload.feeds, buffers, strict=True):
        batch = feed.tensor.batch
        rows = np.arange(batch) % (feed.count - run * batch)
        filled.append(buffer.reshape(batch, -1)[rows].ravel())
    return spec.arrays_in(filled)


def _run_at(spec: OnnxSpec, workload: Workload, run: int) -> Values:
    buffers = [np.zeros((1, feed.tensor.size_bytes), np.uint8) for feed in workload.feeds]
    for feed, buffer in zip(workload.feeds, buffers, strict=True):
        feed.fill(buffer, feed.read(range(run, run + 1)))
    return _inputs_in(buffers, spec, workload, run)


def runs_spread_over(spec: OnnxSpec, workload: Workload, most: int) -> list[Values]:
    """Not just the first, which in a folder may all be of one class."""
    step = -(-workload.inferences // most)
    return [_run_at(spec, workload, run) for run in range(0, workload.inferences, step)]


def real_runs_spread_over(workload: Workload, most: int) -> list[Values]:
    """The same, as real values, for a workload that may be packed for a DLA."""

    def values_of(feed: Feed, run: int) -> Array:
        samples = feed.in_real_values(feed.read(range(run, run + 1)))
        return samples[np.arange(feed.tensor.batch) % len(samples)]

    step = -(-workload.inferences // most)
    return [
        {feed.tensor.name: values_of(feed, run) for feed in workload.feeds}
        for run in range(0, workload.inferences, step)
    ]


def runs_of(spec: OnnxSpec, workload: Workload) -> Generator[InferenceInputs, None, None]:
    with contextlib.closing(workload.batches(1, 1)) as batches:
        for batch in batches:
            inputs = _inputs_in(batch.buffers, spec, workload, batch.first_inference)
            rows = min(workload.batch, workload.samples - batch.first_inference * workload.batch)
            yield InferenceInputs(inputs, rows, workload.batch)
