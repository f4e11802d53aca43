"""Loading device code, and launching its kernels."""

import ctypes
from collections.abc import Sequence

from dlatool.native.cuda import attributes
from dlatool.native.cuda.context import Context, Stream
from dlatool.process.resources import Resources
from dlatool.units import round_up

Extent = tuple[int, int, int]

_MAX_THREADS = 0
_STATIC_SHARED = 1
_REGISTERS = 4
_MAX_DYNAMIC_SHARED = 8
_WARP = 32


class LoadedModule:
    """Holds device code that is loaded into a context."""

    def __init__(self, context: Context, image: bytes, resources: Resources) -> None:
        self._context = context
        self._image = image
        self._handle = context.call("cuModuleLoadData", image)
        resources.defer(context.call, "cuModuleUnload", self._handle)

    def function(self, name: str) -> "Function":
        handle = self._context.call("cuModuleGetFunction", self._handle, name.encode())
        return Function(self._context, handle, name, self._image)


class Function:
    """Refers to one kernel of a loaded module."""

    def __init__(self, context: Context, handle: int, name: str, image: bytes) -> None:
        self.context = context
        self.handle = handle
        self.name = name
        self.image = image  # of its module

    @property
    def max_threads(self) -> int:
        """The most threads that a block can have, given the registers and launch bounds."""
        return self._attribute(_MAX_THREADS)

    @property
    def static_shared_bytes(self) -> int:
        return self._attribute(_STATIC_SHARED)

    @property
    def registers(self) -> int:
        return self._attribute(_REGISTERS)

    def allow_shared_bytes(self, size: int) -> None:
        """Dynamic shared memory beyond 48 KiB has to be asked for."""
        self.context.call("cuFuncSetAttribute", self.handle, _MAX_DYNAMIC_SHARED, size)

    def occupancy(self, threads: int, shared_bytes: int) -> float:
        """The share of a multiprocessor's warps that can be resident."""
        blocks: int = self.context.call(
            "cuOccupancyMaxActiveBlocksPerMultiprocessor", self.handle, threads, shared_bytes
        )
        whole_warps = round_up(threads, _WARP)
        return blocks * whole_warps / self.context.attribute(attributes.THREADS_PER_MULTIPROCESSOR)

    def _attribute(self, code: int) -> int:
        value: int = self.context.call("cuFuncGetAttribute", code, self.handle)
        return value


class Launch:
    """Holds a kernel with its grid and arguments, ready to queue. Each argument is raw bytes."""

    def __init__(
        self,
        function: Function,
        grid: Extent,
        block: Extent,
        arguments: Sequence[bytes],
        shared_bytes: int = 0,
    ) -> None:
        if shared_bytes:
            function.allow_shared_bytes(shared_bytes)
        self._call = function.context.call
        self._shape = (function.handle, *grid, *block, shared_bytes)
        self._values = [ctypes.create_string_buffer(argument) for argument in arguments]
        self._pointers = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, self._values))

    def queue(self, stream: Stream) -> None:
        self._call(
            "cuLaunchKernel", *self._shape, stream.handle, ctypes.addressof(self._pointers), 0
        )


def pointer_bytes(pointer: int) -> bytes:
    return pointer.to_bytes(8, "little")
