"""A handle on a DLA core: what both modes share, and hybrid mode."""

import ctypes
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from dlatool import messages
from dlatool.errors import UnavailableError
from dlatool.formats.descriptor import TensorDescriptor, parse_cudla_descriptor
from dlatool.native.cudla.errors import cudla_failure
from dlatool.native.cudla.library import Cudla, MissingFunctionError
from dlatool.process.resources import Resources

# Flags of a submit.
NO_OP = 1
DIAGNOSTICS = 4

_HYBRID = 0
_DIAGNOSTICS_MODULE = 1
_INPUT_DESCRIPTORS = 2
_OUTPUT_DESCRIPTORS = 3
_STATISTICS_DESCRIPTORS = 5
_STATISTICS_BUFFER = 2
_CSV_LENGTH = 0
_CSV_TEXT = 1
_MAX_TIMEOUT_MS = 1_000_000

_Translator = ctypes.CFUNCTYPE(
    ctypes.c_int,
    ctypes.c_void_p,
    ctypes.c_char_p,
    ctypes.c_uint32,
    ctypes.c_uint32,
    ctypes.c_int,
    ctypes.c_void_p,
)


class Core(ABC):
    """Drives one DLA core through a cuDLA handle. A handle can load only one module, ever."""

    def __init__(self, cudla: Cudla, handle: int, resources: Resources) -> None:
        self._cudla = cudla
        self._call = cudla.call
        self._resources = resources
        self._module = 0
        self._loadable = b""
        self.handle = handle
        resources.defer(self._call, "cudlaDestroyDevice", handle)

    @abstractmethod
    def submit(self, task: Any, flags: int) -> None: ...

    @abstractmethod
    def await_task(self, patience: float) -> None:
        """Wait until later work is sure to run after the task. Call it after each submit.

        It does not detect a fault, because a fault signals the fence too.
        """

    @abstractmethod
    def _register(self, buffer: Any, size: int, flags: int) -> int: ...

    # Attributes come in a union, in which only the field that was asked for is valid.
    def has_unified_addressing(self) -> bool:
        return bool(
            self._call("cudlaDeviceGetAttribute", self.handle, 0).unified_addressing_supported
        )

    def hardware_version(self) -> int:
        """Return the raw version. cudla.h does not say how it encodes 1.0 (Xavier) and 2.0."""
        return int(self._call("cudlaDeviceGetAttribute", self.handle, 1).device_version)

    def set_timeout(self, seconds: float) -> None:
        milliseconds = math.ceil(seconds * 1000)
        if milliseconds > _MAX_TIMEOUT_MS:
            messages.note("cuDLA ends any task after 1000 s, whatever --timeout says")
        try:
            self._call("cudlaSetTaskTimeoutInMs", self.handle, min(milliseconds, _MAX_TIMEOUT_MS))
        except MissingFunctionError as error:
            messages.log(f"{error}; dlatool will enforce the timeout itself")

    def load(self, loadable: bytes) -> None:
        self._loadable = loadable  # the library may read it until the module is unloaded
        self._load(loadable, len(loadable), 0)

    def load_diagnostics(self) -> None:
        self._load(0, 0, _DIAGNOSTICS_MODULE)

    def inputs(self) -> list[TensorDescriptor]:
        return self._descriptors(_INPUT_DESCRIPTORS)

    def outputs(self) -> list[TensorDescriptor]:
        return self._descriptors(_OUTPUT_DESCRIPTORS)

    def statistics_sizes(self) -> list[int]:
        """Return the size of each buffer for layer statistics. Xavier and JetPack 5 have none."""
        try:
            return [descriptor.size for descriptor in self._descriptors(_STATISTICS_DESCRIPTORS)]
        except UnavailableError as error:
            messages.log(error.message)
            return []

    def statistics_as_csv(self, raw: bytes, index: int, megahertz: int) -> str:
        """Translate raw layer statistics, through an export table that the bindings lack."""
        table = ctypes.POINTER(_Translator)()
        self._cudla.call_unbound("cudlaGetExternalExportTable", ctypes.byref(table), 0)

        def translate(request: int, value: int) -> int:
            union = ctypes.c_uint64(value)
            if status := table[0](self.handle, raw, megahertz, index, request, ctypes.byref(union)):
                raise cudla_failure("etiTranslateStats", status)
            return union.value

        text = ctypes.create_string_buffer(translate(_CSV_LENGTH, 0) + 1)
        translate(_CSV_TEXT, ctypes.addressof(text))
        return text.value.decode(errors="replace")

    def register(self, buffer: Any, size: int, for_statistics: bool = False) -> int:
        """Register a buffer with the core, and return the pointer by which tasks refer to it."""
        registered = self._register(buffer, size, _STATISTICS_BUFFER if for_statistics else 0)
        self._resources.defer(self._call, "cudlaMemUnregister", self.handle, registered)
        return registered

    def make_task(self, inputs: Sequence[int], outputs: Sequence[int]) -> Any:
        task = self._cudla.bindings.Task()
        task.module_handle = self._module
        # The diagnostics task needs NULL here, which an empty list does not give.
        if inputs:
            task.input_tensor = list(inputs)
        task.output_tensor = list(outputs)
        return task

    def check_last_error(self) -> None:
        """Raise the fault of a finished task, if any. The binding only returns the status."""
        if status := int(self._call("cudlaGetLastError", self.handle)):
            raise cudla_failure("cudlaGetLastError", status)

    def _load(self, data: bytes | int, size: int, flags: int) -> None:
        self._module = int(self._call("cudlaModuleLoadFromMemory", self.handle, data, size, flags))
        self._resources.defer(self._call, "cudlaModuleUnload", self._module, 0)

    def _descriptors(self, attribute: int) -> list[TensorDescriptor]:
        # Read as raw bytes: the binding's `stride` dangles, and its `name` raises on a cut one.
        found = self._call("cudlaModuleGetAttributes", self._module, attribute)
        return [parse_cudla_descriptor(bytes(descriptor)) for descriptor in found]


class HybridCore(Core):
    """Runs a DLA core in hybrid mode: buffers are CUDA pointers, and tasks queue on a stream."""

    def __init__(self, cudla: Cudla, number: int, stream: int, resources: Resources) -> None:
        super().__init__(cudla, int(cudla.call("cudlaCreateDevice", number, _HYBRID)), resources)
        self._stream = stream

    def submit(self, task: Any, flags: int) -> None:
        self._call("cudlaSubmitTask", self.handle, task.ptr, 1, self._stream, flags)

    def await_task(self, patience: float) -> None:
        """Do nothing, since the stream keeps the order."""

    def _register(self, buffer: int, size: int, flags: int) -> int:
        return int(self._call("cudlaMemRegister", self.handle, buffer, size, flags))
