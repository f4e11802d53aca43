"""A small run, repeated: all that depends only on its arrays' shapes is worked out once.

For small tensors, choosing a reading and making strided views take far longer than moving the
numbers. Here each element's place in its buffer is listed, so one NumPy call packs or unpacks it.
"""

import math
import time
from collections.abc import Sequence
from functools import partial

import numpy as np

from dlatool.data.datasets import Arrays
from dlatool.runtime.feeds import Feed
from dlatool.runtime.runner import PackedBatch, Runner
from dlatool.runtime.workloads import Workload
from dlatool.tensors.conversion import converter_for
from dlatool.tensors.packing import element_positions
from dlatool.tensors.placement import Array
from dlatool.tensors.ports import Tensor

# Beyond this, strided copies are quicker than a list of places.
_MAX_ELEMENTS = 1 << 15
# A core that has long been idle wakes slowly, so the caller stirs just before the run should end.
_SECONDS_TO_WAKE = 0.00025
_LONGEST_DOZE = 0.02


def has_shortcut(workload: Workload) -> bool:
    tensors = [*(feed.tensor for feed in workload.feeds), *workload.outputs]
    return (
        workload.inferences == 1
        and all(isinstance(feed.source, Arrays) for feed in workload.feeds)
        and all(map(_is_aligned, tensors))
        and not any(tensor.input_format for tensor in tensors)
        and not any(tensor.declared for tensor in workload.outputs)
        and sum(math.prod(tensor.shape) for tensor in tensors) <= _MAX_ELEMENTS
    )


def _is_aligned(tensor: Tensor) -> bool:
    if tensor.placement is None:
        return False
    strides = [stride for _, stride in tensor.placement.axes]
    common = math.gcd(tensor.size_bytes // tensor.batch, tensor.placement.offset, *strides)
    return common % np.dtype(tensor.placement.dtype).itemsize == 0


class Shortcut:
    """For arrays of the shapes and types that `workload` has, which must have run already."""

    def __init__(self, runner: Runner, workload: Workload) -> None:
        self._runner, self._doze = runner, 0.0
        self._inputs = [
            _Input(feed, workload.scales.get(feed.tensor.name)) for feed in workload.feeds
        ]
        self._batch = PackedBatch(1, [each.buffer for each in self._inputs])
        self._results = [np.empty((1, each.size_bytes), np.uint8) for each in workload.outputs]
        self._outputs = []
        for tensor, result in zip(workload.outputs, self._results, strict=True):
            (rows, *_), dtype = workload.stored_as(tensor)
            scale = workload.scale_of(tensor)
            factor = None if scale is None else np.array(scale, np.float32)
            places = element_positions(tensor)[:rows]
            self._outputs.append((tensor.name, result.view(dtype), places, factor))

    def run(self, arrays: Sequence[Array]) -> dict[str, Array]:
        # All on the worker, which keeps two threads from sharing the buffers.
        job = self._runner.worker.submit(partial(self._run, arrays))
        started = time.perf_counter()
        job.wait_briefly(self._doze)
        outputs = job.result()
        taken = time.perf_counter() - started
        self._doze = min(max(0, taken - _SECONDS_TO_WAKE), _LONGEST_DOZE)
        return outputs

    def _run(self, arrays: Sequence[Array]) -> dict[str, Array]:
        for each, array in zip(self._inputs, arrays, strict=True):
            each.elements.put(each.places, each.converter.convert(array))
            each.converter.warn_and_forget()
        self._runner.run_into(self._batch, self._results)
        return {
            name: stored.take(places) if factor is None else stored.take(places) * factor
            for name, stored, places, factor in self._outputs
        }


class _Input:
    def __init__(self, feed: Feed, scale: float | None) -> None:
        tensor, dataset = feed.tensor, feed.source
        assert isinstance(dataset, Arrays)
        self.converter = converter_for(tensor, scale, dataset.label, feed.allow_clipping)
        self.buffer = np.zeros((1, tensor.size_bytes), np.uint8)
        self.elements = self.buffer.view(np.dtype(tensor.dtype))
        self.places = np.empty(dataset.shape_given, np.intp)
        order = dataset.as_nchw(np.arange(self.places.size).reshape(dataset.shape_given))
        self.places.flat[order] = element_positions(tensor)[tuple(map(slice, order.shape))]
