"""Where a runner's buffers live, and the order in which its work is done."""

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
    """A buffer is whatever `allocate` gives. Arrays must live, unchanged, until `wait` returns."""

    def allocate(self, size: int, resources: Resources) -> Any: ...

    def staging(self, size: int, resources: Resources) -> Buffers:
        """Host memory to time copies with."""

    def uploader(self, buffer: Any, data: Array) -> Callable[[], None]:
        """A function that enqueues a copy of whatever `data` then holds."""

    def download(self, data: Array, buffer: Any) -> None: ...

    def zero(self, buffer: Any, size: int) -> None: ...

    def wait(self) -> None: ...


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
    """Its buffers are the processor's views of memory that a DLA can import."""

    def __init__(self, resources: Resources) -> None:
        self.memory = SharedMemory(resources)

    def allocate(self, size: int, resources: Resources) -> Buffers:
        return self.memory.allocate(size, resources)


class CudaQueue:
    """One stream. Its buffers are device pointers."""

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
    """What `work` enqueues, as a CUDA graph: replaying it takes none of Python's time.

    `work` is given a function that marks a moment. Only the first `marks` of them are kept.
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
            if event := next(unused, None):
                self._stream.record(event)

        with self._stream.capturing(resources) as self._replay:
            work(mark)

    def enqueue(self) -> None:
        self._stream.replay(self._replay)

    def intervals(self) -> list[float]:
        """Seconds from each mark to the next, on the GPU's clock, once it has been waited for."""
        return [end.seconds_since(start) for start, end in itertools.pairwise(self._events)]
