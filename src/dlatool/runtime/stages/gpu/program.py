"""Holds a graph's kernels and constants on the device, and queues them for a batch."""

import struct
from collections.abc import Callable, Mapping

import numpy as np

from dlatool.native.cuda.kernels import Function, Launch, LoadedModule
from dlatool.nvdla.graph import LayerGraph
from dlatool.nvdla.steps import LayerValue
from dlatool.process.resources import Resources
from dlatool.runtime.queues import CudaQueue
from dlatool.runtime.stages.gpu.calls import Call
from dlatool.runtime.stages.gpu.layers import starts_from_zeros
from dlatool.runtime.stages.gpu.storage import ALIGNMENT, bytes_of
from dlatool.units import round_up


class Program:
    """Loads the kernels and uploads the constants of a graph. `calls` has each layer's calls."""

    def __init__(
        self,
        graph: LayerGraph,
        calls: list[list[Call]],
        cubin: bytes,
        queue: CudaQueue,
        resources: Resources,
    ) -> None:
        self._graph = graph
        self._calls = calls
        self._stream = queue.stream
        all_calls = [call for layer_calls in calls for call in layer_calls]
        self._functions: dict[str, Function] = {}
        if all_calls:
            module = LoadedModule(queue.context, cubin, resources)
            self._functions = {call.name: module.function(call.name) for call in all_calls}
        self._constants = _upload_constants(all_calls, queue, resources)

    def queue(
        self,
        pointers: Mapping[LayerValue, int],
        samples: int,
        after_layer: Callable[[], None],
    ) -> None:
        """Queue every layer for that many samples, with each value at its pointer."""
        for layer, calls in zip(self._graph.layers, self._calls, strict=True):
            output = pointers[layer.output]
            if starts_from_zeros(layer):
                self._stream.fill(output, 0, samples * bytes_of(layer.output))
            for call in calls:
                packed = self._pack_arguments(call, output, pointers, samples)
                grid = (call.blocks(samples), 1, 1)
                block = (call.threads, 1, 1)
                Launch(self._functions[call.name], grid, block, [packed]).queue(self._stream)
            after_layer()

    def _pack_arguments(
        self, call: Call, output: int, pointers: Mapping[LayerValue, int], samples: int
    ) -> bytes:
        inputs = []
        for data in call.arguments.inputs:
            if isinstance(data, LayerValue):
                inputs.append(pointers[data])
            else:
                inputs.append(self._constants[id(data)])
        # C++ has no empty arrays, so there is always one number to spare.
        numbers = [*call.arguments.numbers, 0, samples]
        return struct.pack(f"<{1 + len(inputs)}Q{len(numbers)}q", output, *inputs, *numbers)


def _upload_constants(calls: list[Call], queue: CudaQueue, resources: Resources) -> dict[int, int]:
    """Upload the calls' arrays, and return their pointers by `id`.

    An array cannot be a key itself, and each is kept alive by its call.
    """
    constants = []
    for call in calls:
        constants += [data for data in call.arguments.inputs if not isinstance(data, LayerValue)]
    sizes = [round_up(constant.nbytes, ALIGNMENT) for constant in constants]
    pointer = queue.allocate(sum(sizes) or ALIGNMENT, resources)
    pointers = {}
    for constant, size in zip(constants, sizes, strict=True):
        contiguous = np.ascontiguousarray(constant)
        queue.stream.upload(pointer, contiguous)
        queue.wait()
        pointers[id(constant)] = pointer
        pointer += size
    return pointers
