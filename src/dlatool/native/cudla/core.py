"""cuDLA in hybrid mode, through cuda.bindings.cudla."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

from dlatool import messages
from dlatool.errors import UnavailableError
from dlatool.formats.descriptor import TensorDescriptor, parse_cudla_descriptor
from dlatool.native import libraries
from dlatool.native.cudla.errors import cudla_failure
from dlatool.process.resources import Resources

_HYBRID = 0
_INPUT_DESCRIPTORS, _OUTPUT_DESCRIPTORS = 2, 3
_STATISTICS_DESCRIPTORS = 5
_STATISTICS_BUFFER = 2
_CSV_LENGTH, _CSV_TEXT = 0, 1
_LONGEST_TIMEOUT_MS = 1_000_000

_BINDINGS = {
    "cudlaGetVersion": "get_version",
    "cudlaDeviceGetCount": "device_get_count",
    "cudlaCreateDevice": "create_device",
    "cudlaDeviceGetAttribute": "device_get_attribute",
    "cudlaSetTaskTimeoutInMs": "set_task_timeout_in_ms",
    "cudlaModuleLoadFromMemory": "module_load_from_memory",
    "cudlaModuleGetAttributes": "module_get_attributes",
    "cudlaModuleUnload": "module_unload",
    "cudlaMemRegister": "mem_register",
    "cudlaMemUnregister": "mem_unregister",
    "cudlaSubmitTask": "submit_task",
    "cudlaGetLastError": "get_last_error",
    "cudlaDestroyDevice": "destroy_device",
}


_Translator = ctypes.CFUNCTYPE(
    ctypes.c_int,
    ctypes.c_void_p,
    ctypes.c_char_p,
    ctypes.c_uint32,
    ctypes.c_uint32,
    ctypes.c_int,
    ctypes.c_void_p,
)


class _MissingFunctionError(UnavailableError):
    pass


class Cudla:
    def __init__(self) -> None:
        self.library = libraries.load_cudla()
        from cuda.bindings import cudla

        self.bindings = cudla
        self.version: int = self.call("cudlaGetVersion")

    def core_count(self) -> int:
        count: int = self.call("cudlaDeviceGetCount")
        return count

    def call(self, name: str, *arguments: object) -> Any:
        if messages.is_verbose():
            shown = tuple("..." if isinstance(each, bytes) else each for each in arguments)
            messages.log(f"{name}{shown}")
        try:
            return getattr(self.bindings, _BINDINGS[name])(*arguments)
        except self.bindings.CudlaError as error:
            raise cudla_failure(name, int(error.status)) from error
        except ValueError as error:
            raise cudla_failure(name, libraries.unnamed_status(error)) from error
        except RuntimeError as error:
            raise _MissingFunctionError(
                f"{self.library.path} lacks {name}", "That needs a newer JetPack."
            ) from error


class Core:
    """A handle on one DLA core. It can load one module in its life."""

    def __init__(self, cudla: Cudla, number: int, resources: Resources) -> None:
        self._cudla = cudla
        self._call = cudla.call
        self._resources = resources
        self._module = 0
        self._loadable = b""
        self.handle = int(self._call("cudlaCreateDevice", number, _HYBRID))
        resources.defer(self._call, "cudlaDestroyDevice", self.handle)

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
        except _MissingFunctionError as error:
            messages.log(f"{error}; the timeout is left to our own deadline")

    def load(self, loadable: bytes) -> None:
        self._loadable = loadable  # the library may read it until the module is unloaded
        self._module = int(
            self._call("cudlaModuleLoadFromMemory", self.handle, loadable, len(loadable), 0)
        )
        self._resources.defer(self._call, "cudlaModuleUnload", self._module, 0)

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
        get_table = getattr(self._cudla.library.handle, "cudlaGetExternalExportTable", None)
        if get_table is None:
            raise UnavailableError(
                "this cuDLA cannot translate layer statistics", "That needs JetPack 6."
            )
        table = ctypes.POINTER(_Translator)()
        if status := get_table(ctypes.byref(table), 0):
            raise cudla_failure("cudlaGetExternalExportTable", status)

        def translate(request: int, value: int) -> int:
            union = ctypes.c_uint64(value)
            if status := table[0](self.handle, raw, megahertz, index, request, ctypes.byref(union)):
                raise cudla_failure("etiTranslateStats", status)
            return union.value

        text = ctypes.create_string_buffer(translate(_CSV_LENGTH, 0) + 1)
        translate(_CSV_TEXT, ctypes.addressof(text))
        return text.value.decode(errors="replace")

    def register(self, pointer: int, size: int, for_statistics: bool = False) -> int:
        """The result stands for the memory in tasks. Copies still use the CUDA pointer."""
        flags = _STATISTICS_BUFFER if for_statistics else 0
        registered = int(self._call("cudlaMemRegister", self.handle, pointer, size, flags))
        self._resources.defer(self._call, "cudlaMemUnregister", self.handle, registered)
        return registered

    def make_task(self, inputs: Sequence[int], outputs: Sequence[int]) -> Any:
        task = self._cudla.bindings.Task()
        task.module_handle = self._module
        task.input_tensor = list(inputs)
        task.output_tensor = list(outputs)
        return task

    def submit(self, task: Any, stream: int) -> None:
        self._call("cudlaSubmitTask", self.handle, task.ptr, 1, stream, 0)

    def check_last_error(self) -> None:
        """Meaningful after a wait. The binding returns the status and does not raise."""
        if status := int(self._call("cudlaGetLastError", self.handle)):
            raise cudla_failure("cudlaGetLastError", status)

    def _descriptors(self, attribute: int) -> list[TensorDescriptor]:
        # Read as raw bytes: the binding's `stride` dangles, and its `name` raises on a cut one.
        found = self._call("cudlaModuleGetAttributes", self._module, attribute)
        return [parse_cudla_descriptor(bytes(descriptor)) for descriptor in found]
