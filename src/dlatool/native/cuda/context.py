"""The CUDA layer that every backend shares: a context, its memory, streams and events."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from dlatool.errors import UnavailableError
from dlatool.native.cuda import attributes
from dlatool.native.cuda.driver import started_driver
from dlatool.process.resources import Resources

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Any contiguous array. NumPy is not imported here, to keep `info` quick.
HostArray: TypeAlias = "NDArray[Any]"

_NON_BLOCKING = 1
_RELEASE_THRESHOLD = 4
_CAPTURE_THREAD_LOCAL = 1
_RECORD_EXTERNAL = 1


class Allocator(Protocol):
    """Allocates and frees device memory."""

    def allocate(self, size: int) -> int: ...

    def free(self, pointer: int) -> None: ...


class Context:
    """Holds a GPU's primary context, in which cuDLA works. Only this thread may use it."""

    def __init__(self, ordinal: int, resources: Resources) -> None:
        self.driver = started_driver()
        self.call = self.driver.call
        self.device = self.call("cuDeviceGet", ordinal)
        handle = self.call("cuDevicePrimaryCtxRetain", self.device)
        resources.defer(self.call, "cuDevicePrimaryCtxRelease", self.device)
        self._allocator: Allocator = PlainAllocator(self)
        self._has_allocated = False
        self.call("cuCtxSetCurrent", handle)

    @property
    def name(self) -> str:
        return self.driver.device_name(self.device)

    def attribute(self, code: int) -> int:
        return self.driver.attribute(self.device, code)

    def free_memory(self) -> int:
        free: int = self.call("cuMemGetInfo")[0]
        return free

    def use_allocator(self, allocator: Allocator) -> None:
        if self._has_allocated:
            raise RuntimeError("the allocator can be changed only before its first use")
        self._allocator = allocator

    def allocate(self, size: int, resources: Resources) -> int:
        self._has_allocated = True
        pointer = self._allocator.allocate(size)
        resources.defer(self._allocator.free, pointer)
        return pointer

    def pinned_bytes(self, size: int, resources: Resources) -> HostArray:
        """Host memory that the GPU can copy without staging. It must not outlive `resources`."""
        import numpy as np

        pointer = self.call("cuMemHostAlloc", size, 0)
        resources.defer(self.call, "cuMemFreeHost", pointer)
        return np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(pointer)), np.uint8)

    def upload(self, pointer: int, data: HostArray) -> None:
        """Copy to the device. `data` may change afterwards; only the default stream is ordered."""
        self.call("cuMemcpyHtoD", pointer, address_of(data), data.nbytes)

    def download(self, data: HostArray, pointer: int) -> None:
        self.call("cuMemcpyDtoH", address_of(data), pointer, data.nbytes)


class Stream:
    """Queues work on the GPU. Host arrays must stay alive and unchanged until `synchronise`."""

    def __init__(self, context: Context, resources: Resources) -> None:
        self._call = context.call
        self._prepared = context.driver.prepared
        self.handle: int = self._call("cuStreamCreate", _NON_BLOCKING)
        resources.defer(self._call, "cuStreamDestroy", self.handle)
        self._is_capturing = False

    def upload(self, pointer: int, data: HostArray) -> None:
        self._call("cuMemcpyHtoDAsync", pointer, address_of(data), data.nbytes, self.handle)

    def uploader(self, pointer: int, data: HostArray) -> Callable[[], None]:
        """Return a function that does an `upload`, and is quicker to call repeatedly."""
        return self._prepared(
            "cuMemcpyHtoDAsync", pointer, address_of(data), data.nbytes, self.handle
        )

    def download(self, data: HostArray, pointer: int) -> None:
        self._call("cuMemcpyDtoHAsync", address_of(data), pointer, data.nbytes, self.handle)

    def copy(self, target: int, source: int, size: int) -> None:
        self._call("cuMemcpyDtoDAsync", target, source, size, self.handle)

    def fill(self, pointer: int, byte: int, size: int) -> None:
        self._call("cuMemsetD8Async", pointer, byte, size, self.handle)

    def record(self, event: "Event") -> None:
        flags = _RECORD_EXTERNAL if self._is_capturing else 0
        self._call("cuEventRecordWithFlags", event.handle, self.handle, flags)

    def synchronise(self) -> None:
        self._call("cuStreamSynchronize", self.handle)

    @contextlib.contextmanager
    def capturing(self, resources: Resources) -> Iterator["Replay"]:
        """Turn what is queued inside the block into a CUDA graph, instead of doing it."""
        replay = Replay()
        self._call("cuStreamBeginCapture", self.handle, _CAPTURE_THREAD_LOCAL)
        self._is_capturing = True
        try:
            yield replay
        finally:
            self._is_capturing = False
            graph = self._call("cuStreamEndCapture", self.handle)
            resources.defer(self._call, "cuGraphDestroy", graph)
        replay.handle = self._call("cuGraphInstantiateWithFlags", graph, 0)
        resources.defer(self._call, "cuGraphExecDestroy", replay.handle)

    def replay(self, replay: "Replay") -> None:
        self._call("cuGraphLaunch", replay.handle, self.handle)


class Replay:
    """Holds a captured CUDA graph. It is ready once its `capturing` block has ended."""

    handle: int


class Event:
    """Marks a point on a stream, for timing."""

    def __init__(self, context: Context, resources: Resources) -> None:
        self._call = context.call
        self.handle: int = self._call("cuEventCreate", 0)
        resources.defer(self._call, "cuEventDestroy", self.handle)

    def seconds_since(self, start: "Event") -> float:
        milliseconds: float = self._call("cuEventElapsedTime", start.handle, self.handle)
        return milliseconds / 1000


class PlainAllocator:
    """Allocates device memory with cuMemAlloc."""

    def __init__(self, context: Context) -> None:
        self._call = context.call

    def allocate(self, size: int) -> int:
        pointer: int = self._call("cuMemAlloc", size)
        return pointer

    def free(self, pointer: int) -> None:
        self._call("cuMemFree", pointer)


class PoolAllocator:
    """Allocates from CUDA's memory pool. Other streams may use the memory only after a wait."""

    def __init__(self, context: Context, stream: Stream, resources: Resources) -> None:
        if not context.attribute(attributes.MEMORY_POOLS):
            raise UnavailableError(f"{context.name} has no memory pools", "Use --allocator plain.")
        self._call = context.call
        self._stream = stream
        self._pool = self._call("cuDeviceGetDefaultMemPool", context.device)
        # By default a pool gives its memory back at every wait, which defeats its purpose.
        self._keep_up_to(2**64 - 1)
        resources.defer(self._keep_up_to, 0)
        resources.defer(self._call, "cuMemPoolTrimTo", self._pool, 0)
        resources.defer(stream.synchronise)

    def allocate(self, size: int) -> int:
        pointer: int = self._call("cuMemAllocFromPoolAsync", size, self._pool, self._stream.handle)
        return pointer

    def free(self, pointer: int) -> None:
        self._call("cuMemFreeAsync", pointer, self._stream.handle)

    def _keep_up_to(self, size: int) -> None:
        value = ctypes.c_uint64(size)
        self._call("cuMemPoolSetAttribute", self._pool, _RELEASE_THRESHOLD, ctypes.addressof(value))


def open_device(
    ordinal: int, allocator: str | None, resources: Resources
) -> tuple[Context, Stream]:
    """Open a GPU's context and a stream on it, with the named allocator."""
    context = Context(ordinal, resources)
    stream = Stream(context, resources)
    if allocator == "pool":
        context.use_allocator(PoolAllocator(context, stream, resources))
    return context, stream


def address_of(data: HostArray) -> int:
    if not data.flags.c_contiguous:
        raise ValueError("the driver needs contiguous bytes")
    return data.ctypes.data
