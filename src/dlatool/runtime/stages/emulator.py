"""Holds what the cpu and gpu emulators share: a loadable as a graph of layers."""

from collections.abc import Iterable

from dlatool import messages
from dlatool.errors import UnavailableError, about
from dlatool.nvdla.graph import LayerGraph
from dlatool.nvdla.lower import lower
from dlatool.runtime.loadable_file import DAMAGED_HINT, LoadableFile
from dlatool.runtime.stages.base import ExecutionTarget, LayerTime, StageSpec
from dlatool.tensors.ports import Ports


class EmulatorSpec(StageSpec):
    """Lowers an open-NVDLA loadable to a graph, which a subclass then runs."""

    emulated = True

    def __init__(self, model: LoadableFile, target: ExecutionTarget) -> None:
        super().__init__(model.path, model.data, target)
        if target.core:
            raise UnavailableError(
                f"there is no DLA core {target.core}: "
                f"the {target.backend.name} backend has only core 0",
                "Remove --core, or run on a Jetson.",
            )
        loadable = model.require_loadable()
        with about(model.path, DAMAGED_HINT):
            self.graph = lower(loadable, target.nvdla_config, target.every_layer)
        self.layers = dict.fromkeys(self.graph.taps, 1)
        for caveat in self.graph.caveats:
            messages.warn(f"{model.path} uses {caveat}; no hardware result confirms that emulation")

    def ports(self) -> Ports:
        return Ports(self.graph.inputs, self.graph.outputs)


def layer_times(graph: LayerGraph, seconds: Iterable[float]) -> list[LayerTime]:
    """Turn the seconds of each emulated layer into times of the loadable's own operations."""
    times: list[LayerTime] = []
    start = 0.0
    for layer, taken in zip(graph.layers, seconds, strict=True):
        name = graph.labels[layer.output]
        duration = 1000 * float(taken)
        if times and times[-1].name == name:
            times[-1] = times[-1]._replace(duration_ms=times[-1].duration_ms + duration)
        else:
            times.append(LayerTime(name, start, duration))
        start += duration
    return times
