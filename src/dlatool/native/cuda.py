"""A GPU's primary context, its memory and its streams."""

import threading
from typing import TYPE_CHECKING, Any, TypeAlias

from dlatool.native.driver import started_driver
from dlatool.native.resources import Resources

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Any contiguous array. NumPy is not imported here, to keep `info` quick.
HostArray: TypeAlias = "NDArray[Any]"

_NON_BLOCKING = 1


class Context:
    """The primary context, which is the one that cuDLA works in."""

    def __init__(self, ordinal: int, resources: Resources) -> None:
        self.driver = started_driver()
        self.device = self.driver.call("cuDeviceGet", ordinal)
        self._handle = self.driver.call("cuDevicePrimaryCtxRetain", self.device)
        resources.defer(self.driver.call, "cuDevicePrimaryCtxRelease", self.device)
        self._thread = threading.local()
        self.make_current()

    def make_current(self) -> None:
        """Each thread must do this before its first call."""
        if not hasattr(self._thread, "is_current"):
            self.driver.call("cuCtxSetCurrent", self._handle)
            self._thread.is_current = True

    def free_memory(self) -> int:
        free: int = self.driver.call("cuMemGetInfo")[0]
        return free

    def allocate(self, size: int, resources: Resources) -> int:
        pointer: int = self.driver.call("cuMemAlloc", size)
        resources.defer(self.driver.call, "cuMemFree", pointer)
        return pointer


class Stream:
    """Work on it is only queued. Host arrays must live, unchanged, until `synchronise`."""

    def __init__(self, context: Context, resources: Resources) -> None:
        self._call = context.driver.call
        self.handle: int = self._call("cuStreamCreate", _NON_BLOCKING)
        resources.defer(self._call, "cuStreamDestroy", self.handle)

    def upload(self, pointer: int, data: HostArray) -> None:
        self._call("cuMemcpyHtoDAsync", pointer, address_of(data), data.nbytes, self.handle)

    def download(self, data: HostArray, pointer: int) -> None:
        self._call("cuMemcpyDtoHAsync", address_of(data), pointer, data.nbytes, self.handle)

    def fill(self, pointer: int, byte: int, size: int) -> None:
        self._call("cuMemsetD8Async", pointer, byte, size, self.handle)

    def synchronise(self) -> None:
        self._call("cuStreamSynchronize", self.handle)


def address_of(data: HostArray) -> int:
    if not data.flags.c_contiguous:
        raise ValueError("the driver needs contiguous bytes")
    return data.ctypes.data
