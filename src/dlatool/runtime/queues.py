"""Defines queues, which own a runner's buffers and do its work in order."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from dlatool.native.cuda.context import Event, open_device
from dlatool.native.nvsci.buffers import SharedMemory
from dlatool.process.resources import Resources
from dlatool.tensors.placement import Array, Buffers


class Queue(Protocol):
    """Allocates a device's buffers, and copies to and from them in order.

    A buffer is whatever `allocate` returns. An array must live, unchanged, until `wait` returns.
    """

    def allocate(self, size: int, resources: Resources) -> Any:
        """Allocate a buffer of `size` bytes, which `resources` frees."""

    def staging(self, size: int, resources: Resources) -> Buffers:
        """Allocate host memory to time copies with."""

    def uploader(self, buffer: Any, data: Array) -> Callable[[], None]:
        """Return a function that enqueues a copy of whatever `data` then holds."""

    def download(self, data: Array, buffer: Any) -> None:
        """Enqueue a copy from the start of `buffer` that fills `data`."""

    def zero(self, buffer: Any, size: int) -> None:
        """Enqueue the clearing of a buffer's first `size` bytes."""

    def wait(self) -> None:
        """Block until all the enqueued work is done."""


class HostQueue:
    """Does each piece of work at once. Its buffers are flat arrays of bytes."""

    def allocate(self, size: int, resources: Resources) -> Buffers:
        return np.empty(size, np.uint8)

    staging = allocate

    def uploader(self, buffer: Buffers, data: Array) -> Callable[[], None]:
        return partial(np.copyto, buffer[: data.size].reshape(data.shape), data)

    def download(self, data: Array, buffer: Buffers) -> None:
        data[...] = buffer[: data.size].reshape(data.shape)

    def zero(self, buffer: Buffers, size: int) -> None:
        buffer[:size] = 0

    def wait(self) -> None:
        """Nothing is ever pending."""


class NvSciQueue(HostQueue):
    """Serves a DLA without CUDA. Its buffers are the CPU's views of memory that a DLA imports."""

    def __init__(self, resources: Resources) -> None:
        self.memory = SharedMemory(resources)

    def allocate(self, size: int, resources: Resources) -> Buffers:
        return self.memory.allocate(size, resources)


class CudaQueue:
    """Enqueues work on one CUDA stream. Its buffers are device pointers."""

    def __init__(
        self, device: int, allocator: str | None, resources: Resources, pins: bool = True
    ) -> None:
        self.context, self.stream = open_device(device, allocator, resources)
        self._pins = pins

    def allocate(self, size: int, resources: Resources) -> int:
        return self.context.allocate(size, resources)

    def staging(self, size: int, resources: Resources) -> Buffers:
        if self._pins:
            return self.context.pinned_bytes(size, resources)
        return np.empty(size, np.uint8)

    def uploader(self, buffer: int, data: Array) -> Callable[[], None]:
        return self.stream.uploader(buffer, data)

    def download(self, data: Array, buffer: int) -> None:
        self.stream.download(data, buffer)

    def zero(self, buffer: int, size: int) -> None:
        self.stream.fill(buffer, 0, size)

    def wait(self) -> None:
        self.stream.synchronise()


class CudaGraph:
    """Records what `work` enqueues as a CUDA graph, which replays without any Python.

    `work` is given a function that marks a moment. Only the first `marks` moments are kept.
    """

    def __init__(
        self,
        queue: CudaQueue,
        resources: Resources,
        work: Callable[[Callable[[], None]], None],
        marks: int = 0,
    ) -> None:
        self._stream = queue.stream
        self._events = [Event(queue.context, resources) for _ in range(marks)]
        unused = iter(self._events)

        def mark() -> None:
            event = next(unused, None)
            if event:
                self._stream.record(event)

        with self._stream.capturing(resources) as self._replay:
            work(mark)

    def enqueue(self) -> None:
        self._stream.replay(self._replay)

    def intervals(self) -> list[float]:
        """After a wait, return the seconds from each mark to the next, on the GPU's clock."""
        return [end.seconds_since(start) for start, end in itertools.pairwise(self._events)]
