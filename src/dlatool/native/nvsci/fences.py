"""A semaphore that another engine signals, and that the processor waits for."""

import ctypes
import time
from collections.abc import Callable
from ctypes import c_bool, c_int64, c_uint64, c_void_p

from dlatool.native.nvsci.library import TIMEOUT, NvSci, nvsci_failure
from dlatool.process.resources import Resources

_NEEDS_CPU_ACCESS = 1
_PERMISSION = 2
_WAIT_ONLY = 1
_SLICE_MICROSECONDS = c_int64(100_000)
_CLEARED = bytes(48)


class Semaphore:
    """Lets the processor wait for the DLA. The DLA fills its one fence, and `wait` clears it."""

    def __init__(
        self, describe_signaller: Callable[[c_void_p], None], resources: Resources
    ) -> None:
        nvsci = NvSci("NvSciSync", resources)
        self._wait = nvsci.function("FenceWait")
        self._clear = nvsci.function("FenceClear")
        self._context = nvsci.create(
            "CpuWaitContextAlloc", "CpuWaitContextFree", resources, nvsci.module
        )
        signaller = nvsci.new_list({}, resources)
        describe_signaller(signaller)
        # Unlike a buffer's, this permission has eight bytes.
        waiter = {_NEEDS_CPU_ACCESS: c_bool(True), _PERMISSION: c_uint64(_WAIT_ONLY)}
        self.handle = nvsci.new_object([signaller, nvsci.new_list(waiter, resources)], resources)
        self._fence = (c_uint64 * 6)()
        self.fence_address = ctypes.addressof(self._fence)
        resources.defer(self._clear, self._fence)

    @property
    def has_fence(self) -> bool:
        """Whether the fence is filled. If it is not, a wait would succeed at once."""
        return bytes(self._fence) != _CLEARED

    def wait(self, seconds: float) -> bool:
        """Whether it was signalled in time."""
        deadline = time.monotonic() + seconds
        while True:
            # Checked before the wait, so that work paused by Ctrl-Z gets to finish.
            is_late = time.monotonic() > deadline
            status = self._wait(self._fence, self._context, _SLICE_MICROSECONDS)
            if not status:
                self._clear(self._fence)
                return True
            if status != TIMEOUT:
                raise nvsci_failure("NvSciSyncFenceWait", status)
            if is_late:
                return False
