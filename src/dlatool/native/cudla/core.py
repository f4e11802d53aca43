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
NO_OP, DIAGNOSTICS = 1, 4

_HYBRID = 0
_DIAGNOSTICS_MODULE = 1
_INPUT_DESCRIPTORS, _OUTPUT_DESCRIPTORS = 2, 3
_STATISTICS_DESCRIPTORS = 5
_STATISTICS_BUFFER = 2
_CSV_LENGTH, _CSV_TEXT = 0, 1
_LONGEST_TIMEOUT_MS = 1_000_000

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
    """A handle on one DLA core. It can load one module in its life."""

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
        """After each submit. It returns once later work is sure to come after the task.

        It says nothing of a fault, after which a fence is signalled too.
        """

    @abstractmethod
    def _register(self, buffer: Any, size: int, flags: int) -> int: ...

    # Both come in a union, of which only the field that was asked for means anything.
    def has_unified_addressing(self) -> bool:
        return bool(
            self._call("cudlaDeviceGetAttribute", self.handle, 0).unified_addressing_supported
        )

    def hardware_version(self) -> int:
        """Raw: cudla.h does not say how it encodes Xavier's 1.0 and Orin's 2.0."""
        return int(self._call("cudlaDeviceGetAttribute", self.handle, 1).device_version)

    def set_timeout(self, seconds: float) -> None:
        milliseconds = math.ceil(seconds * 1000)
        if milliseconds > _LONGEST_TIMEOUT_MS:
            messages.note("cuDLA ends any task after 1000 s, whatever --timeout says")
        try:
            self._call(
                "cudlaSetTaskTimeoutInMs", self.handle, min(milliseconds, _LONGEST_TIMEOUT_MS)
            )
        except MissingFunctionError as error:
            messages.log(f"{error}; the timeout is left to our own deadline")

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
        """Of the buffers for layer statistics. There are none before JetPack 6, or on Xavier."""
        try:
            return [each.size for each in self._descriptors(_STATISTICS_DESCRIPTORS)]
        except UnavailableError as error:
            messages.log(error.message)
            return []

    def statistics_as_csv(self, raw: bytes, index: int, megahertz: int) -> str:
        """The translator is in an export table, which the bindings do not offer."""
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
        """The result stands for the memory in tasks, and nowhere else."""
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
        """Meaningful after a wait. The binding returns the status and does not raise."""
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
    """Its buffers are CUDA pointers, and its tasks take their turn on a stream."""

    def __init__(self, cudla: Cudla, number: int, stream: int, resources: Resources) -> None:
        super().__init__(cudla, int(cudla.call("cudlaCreateDevice", number, _HYBRID)), resources)
        self._stream = stream

    def submit(self, task: Any, flags: int) -> None:
        self._call("cudlaSubmitTask", self.handle, task.ptr, 1, self._stream, flags)

    def await_task(self, patience: float) -> None:
        """The stream keeps the order."""

    def _register(self, buffer: int, size: int, flags: int) -> int:
        return int(self._call("cudlaMemRegister", self.handle, buffer, size, flags))
