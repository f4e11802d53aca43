"""A graph on the device: its kernels and constants, and queueing them for a batch."""

import struct
from collections.abc import Callable, Mapping

import numpy as np

from dlatool.native.cuda.kernels import Launch, LoadedModule
from dlatool.nvdla.graph import LayerGraph
from dlatool.nvdla.steps import LayerValue
from dlatool.process.resources import Resources
from dlatool.runtime.queues import CudaQueue
from dlatool.runtime.stages.gpu.calls import Call
from dlatool.runtime.stages.gpu.layers import starts_from_zeros
from dlatool.runtime.stages.gpu.storage import ALIGNMENT, bytes_of
from dlatool.units import round_up


class Program:
    def __init__(
        self,
        graph: LayerGraph,
        calls: list[list[Call]],
        cubin: bytes,
        queue: CudaQueue,
        resources: Resources,
    ) -> None:
        """`calls` has those of each layer."""
        self._graph, self._calls, self._stream = graph, calls, queue.stream
        every_call = [call for of_layer in calls for call in of_layer]
        module = LoadedModule(queue.context, cubin, resources) if every_call else None
        self._functions = {call.name: module.function(call.name) for call in every_call if module}
        constants = [
            each
            for call in every_call
            for each in call.arguments.inputs
            if not isinstance(each, LayerValue)
        ]
        sizes = [round_up(constant.nbytes, ALIGNMENT) for constant in constants]
        pointer = queue.allocate(sum(sizes) or ALIGNMENT, resources)
        # Arrays cannot be keys, and each is kept alive by its call.
        self._constants: dict[int, int] = {}
        for constant, size in zip(constants, sizes, strict=True):
            contiguous = np.ascontiguousarray(constant)
            queue.stream.upload(pointer, contiguous)
            queue.wait()
            self._constants[id(constant)] = pointer
            pointer += size

    def queue(
        self,
        pointers: Mapping[LayerValue, int],
        samples: int,
        after_layer: Callable[[], None],
    ) -> None:
        for layer, calls in zip(self._graph.layers, self._calls, strict=True):
            if starts_from_zeros(layer):
                self._stream.fill(pointers[layer.output], 0, samples * bytes_of(layer.output))
            for call in calls:
                inputs = [
                    pointers[each] if isinstance(each, LayerValue) else self._constants[id(each)]
                    for each in call.arguments.inputs
                ]
                # C++ has no empty arrays, so there is always one number to spare.
                numbers = [*call.arguments.numbers, 0, samples]
                packed = struct.pack(
                    f"<{1 + len(inputs)}Q{len(numbers)}q", pointers[layer.output], *inputs, *numbers
                )
                grid, block = (call.blocks(samples), 1, 1), (call.threads, 1, 1)
                Launch(self._functions[call.name], grid, block, [packed]).queue(self._stream)
            after_layer()
