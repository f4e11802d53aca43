"""What `run --layers` adds: the tensors of a model or a folder, by their sensitivity to int8."""

import copy
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter

from dlatool import messages
from dlatool.data.loader import DataLoader, fill_with_repeats
from dlatool.errors import UsageError
from dlatool.networks.compared_tensors import ComparedTensors
from dlatool.networks.graph import Graph, Node
from dlatool.networks.names import original_name, users_name
from dlatool.networks.node_executor import NodeExecutor, Values
from dlatool.networks.onnx_stage import OnnxSpec
from dlatool.networks.output_kinds import comparable_tensors
from dlatool.networks.pairs import scales_of_quantisers, without_pairs
from dlatool.networks.quantisation.sensitivity import (
    ComputeCompared,
    TensorSensitivity,
    affordable_inferences,
    rank_by_sensitivity,
)
from dlatool.networks.quantisation.simulation import Simulation
from dlatool.reports import Progress
from dlatool.runtime.encoding import Encoding
from dlatool.runtime.stages.base import StageSpec
from dlatool.service.folder.graphs import dla_graph_of, graph_in, scales_of
from dlatool.service.folder.reading import read_prepared
from dlatool.service.folder.record import TAIL


@dataclass(frozen=True, slots=True)
class SensitivityRanker:
    """Ranks a graph's tensors by how much rounding each to int8 changes the outputs."""

    path: str
    graph: Graph
    scales: Mapping[str, float]
    compared: ComputeCompared
    name_of: Callable[[Node], str]

    def rank(
        self, loader: DataLoader, encoding: Encoding, progress: Progress
    ) -> list[TensorSensitivity]:
        inferences = []
        for batch in loader.read_spread(affordable_inferences(self.graph, len(self.scales))):
            inputs = {}
            for name, encoder in encoding.inputs.items():
                values = encoder.real_values(batch.arrays[name])
                inputs[name] = fill_with_repeats(values, encoder.tensor.batch)
            inferences.append(inputs)
        if len(inferences) < loader.inferences:
            messages.note(
                f"--layers ranks on {len(inferences) * loader.batch_size:,} of the "
                f"{loader.samples:,} samples, spread evenly"
            )
        executor = NodeExecutor(self.path, self.graph)
        ranked = rank_by_sensitivity(
            executor, self.scales, inferences, self.compared, self.name_of, progress
        )
        return [replace(tensor, name=original_name(tensor.name)) for tensor in ranked]


def sensitivity_ranker_for(spec: StageSpec) -> SensitivityRanker:
    """Make the ranker for an ONNX model with a cache, or for a build folder, compiled or not."""
    if isinstance(spec, OnnxSpec) and spec.simulation:
        return _ranker_for_model(spec.path, spec.simulation)
    return _ranker_for_folder(spec)


def _ranker_for_model(path: str, simulation: Simulation) -> SensitivityRanker:
    graph = copy.copy(simulation.graph)
    graph.outputs = comparable_tensors(graph)

    def outputs_in(values: Values) -> Values:
        return {name: values[name] for name in graph.outputs}

    return SensitivityRanker(path, graph, simulation.scales, outputs_in, attrgetter("name"))


def _ranker_for_folder(spec: StageSpec) -> SensitivityRanker:
    place = os.path.dirname(spec.path) or "."
    folder = read_prepared(place)
    if folder.record.precision != "int8":
        raise UsageError(f"--layers does not apply: {place} is built for fp16", "Remove --layers.")
    dla = dla_graph_of(place, folder)
    tail = graph_in(place, folder, TAIL) if folder.record.has_tail else None
    given = {port.name for port in spec.ports().inputs}
    if not given >= set(dla.inputs):
        raise UsageError(
            f"--layers does not apply: another stage of {place} comes before the DLA's",
            "Rank a folder as `dlatool build` wrote it.",
        )
    scales = Simulation(dla, scales_of(place, folder, dla)).scales or scales_of_quantisers(dla)
    outputs = [name for name in dla.outputs if name not in folder.record.cut]
    compared = ComparedTensors(TAIL, dla, tail, outputs)
    return SensitivityRanker(spec.path, _without_quantisers(dla), scales, compared, users_name)


def _without_quantisers(dla: Graph) -> Graph:
    """For JetPack 7, whose scales are Q/DQ pairs. A tensor's readers are those behind its pair."""
    graph = without_pairs(dla)
    if graph is dla:
        return graph
    for node in reversed(graph.nodes):
        if node.op == "Identity":
            readers = graph.consumers[node.inputs[0]]
            readers.remove(node)
            readers += graph.consumers.get(node.output, [])
    return graph
