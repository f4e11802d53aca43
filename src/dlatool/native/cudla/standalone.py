"""A DLA core in standalone mode, which makes no CUDA call."""

import contextlib
import ctypes
from collections.abc import Sequence
from ctypes import addressof, byref, c_uint32, c_uint64, c_void_p
from typing import Any

from dlatool.errors import DeviceError
from dlatool.native.cuda.context import HostArray
from dlatool.native.cudla.core import Core
from dlatool.native.cudla.library import Cudla
from dlatool.native.nvsci.buffers import SharedMemory
from dlatool.native.nvsci.fences import Semaphore
from dlatool.process import ownership
from dlatool.process.resources import Resources

_Handle = ctypes.c_ssize_t  # signed, as the bindings take them

_STANDALONE = 1
_DLA_SIGNALS = 2
_END_OF_TASK = 1
_REBOOT = "Read dmesg; the board may need a reboot."


class _Memory(ctypes.Structure):
    _fields_ = (("buffer", c_void_p), ("size", c_uint64))


class _Fence(ctypes.Structure):
    _fields_ = (("fence", c_void_p), ("type", c_uint32))


class _SignalEvents(ctypes.Structure):
    _fields_ = (("semaphores", c_void_p), ("fences", c_void_p), ("count", c_uint32))


class StandaloneCore(Core):
    """Runs a DLA core in standalone mode: buffers are views of `memory`, and tasks signal a fence.

    Destroying a busy core can crash. So if a task's end is never seen, nothing in `resources` is
    released.
    """

    def __init__(
        self, cudla: Cudla, number: int, memory: SharedMemory, resources: Resources
    ) -> None:
        # A semaphore is freed only once the core that imported it is gone.
        outliving = resources.reserve()
        handle = _Handle()
        cudla.call_unbound("cudlaCreateDevice", c_uint64(number), byref(handle), _STANDALONE)
        super().__init__(cudla, handle.value, resources)
        self._number = number
        self._memory = memory
        self._outliving = outliving

    def import_semaphore(self) -> None:
        """Import the semaphore. Loading calls this, so it is released before the module."""
        self._done = Semaphore(self._describe_as_signaller, self._outliving)
        self._semaphore = _Handle(self._import("Semaphore", self._done.handle, 0))
        self._resources.defer(self._call, "cudlaMemUnregister", self.handle, self._semaphore.value)
        self._fence = _Fence(self._done.fence_address, _END_OF_TASK)
        self._events = _SignalEvents(addressof(self._semaphore), addressof(self._fence), 1)

    def make_task(self, inputs: Sequence[int], outputs: Sequence[int]) -> Any:
        task = super().make_task(inputs, outputs)
        task.signal_events = addressof(self._events)
        return task

    def submit(self, task: Any, flags: int) -> None:
        self._call("cudlaSubmitTask", self.handle, task.ptr, 1, 0, flags)

    def await_task(self, patience: float) -> None:
        if not self._done.has_fence:
            self._abandon()
            raise DeviceError(
                "cudlaSubmitTask gave no fence, so dlatool cannot tell when the task ends",
                f"Use --mode hybrid. {_REBOOT}",
            )
        if not self._await(patience):
            self._abandon()
            self.check_last_error()
            raise DeviceError(
                f"timed out: DLA core {self._number} did not signal the end of its task",
                f"Raise --timeout if the work really takes that long. {_REBOOT}",
            )

    def _load(self, data: bytes | int, size: int, flags: int) -> None:
        super()._load(data, size, flags)
        self.import_semaphore()

    def _await(self, patience: float) -> bool:
        try:
            return self._done.wait(patience)
        except DeviceError:
            # The run has failed. One more wait tells whether it is safe to clean up after it.
            with contextlib.suppress(DeviceError):
                self._done.wait(patience)
            if self._done.has_fence:
                self._abandon()
            raise

    def _abandon(self) -> None:
        self._resources.abandon()
        ownership.note_stuck_thread()

    def _register(self, buffer: HostArray, size: int, flags: int) -> int:
        return self._import("Memory", _Memory(self._memory.object_of(buffer), size), flags)

    def _import(self, kind: str, descriptor: Any, flags: int) -> int:
        registered = _Handle()
        device = _Handle(self.handle)
        self._cudla.call_unbound(
            f"cudlaImportExternal{kind}", device, byref(descriptor), byref(registered), flags
        )
        return registered.value

    def _describe_as_signaller(self, attributes: c_void_p) -> None:
        # cudla.h types it as a pointer to a number, but it takes the list's handle itself.
        self._cudla.call_unbound("cudlaGetNvSciSyncAttributes", attributes, _DLA_SIGNALS)
