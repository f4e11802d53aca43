"""Checked calls into libcudla: through cuda.bindings.cudla, and ctypes for what that lacks."""

from typing import Any

from dlatool import messages
from dlatool.errors import UnavailableError
from dlatool.native import libraries
from dlatool.native.cudla.errors import cudla_failure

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


class MissingFunctionError(UnavailableError):
    """This libcudla is too old to have a function."""


class Cudla:
    """Calls libcudla by C function name, and raises a DlatoolError when a call fails."""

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
            shown = tuple("..." if isinstance(value, bytes) else value for value in arguments)
            messages.log(f"{name}{shown}")
        try:
            return getattr(self.bindings, _BINDINGS[name])(*arguments)
        except self.bindings.CudlaError as error:
            raise cudla_failure(name, int(error.status)) from error
        except ValueError as error:
            raise cudla_failure(name, libraries.unnamed_status(error)) from error
        except RuntimeError as error:
            raise self._lacks(name) from error

    def call_unbound(self, name: str, *arguments: object) -> None:
        """Call a function that the bindings lack. The arguments must be ctypes values."""
        messages.log(f"{name}{arguments}")
        function = getattr(self.library.handle, name, None)
        if function is None:
            raise self._lacks(name)
        if status := function(*arguments):
            raise cudla_failure(name, status)

    def _lacks(self, name: str) -> MissingFunctionError:
        return MissingFunctionError(
            f"{self.library.path} lacks {name}", "Upgrade JetPack to get that function."
        )
