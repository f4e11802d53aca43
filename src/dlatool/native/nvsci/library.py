"""What the two libraries share: statuses, modules, attribute lists and objects.

They have no Python bindings, and their headers are not public. These numbers are the same in five
releases of DRIVE OS. A handle that is freed twice aborts the process, so `Resources` frees each.
"""

import ctypes
from collections.abc import Mapping, Sequence
from ctypes import byref, c_bool, c_size_t, c_uint32, c_void_p
from typing import Any

from dlatool import messages
from dlatool.errors import DeviceError, DlatoolError, UnavailableError
from dlatool.native import libraries
from dlatool.process.resources import Resources

OLDEST_VERSION = (2, 0)
TIMEOUT = 0x200
_SHORTAGES = {0x30: "InsufficientMemory", 0x32: "ResourceError"}
_STATUSES = _SHORTAGES | {
    0x11: "NotSupported",
    0x21: "NotPermitted",
    0x22: "InvalidState",
    0x100: "BadParameter",
    0x103: "Overflow",
    TIMEOUT: "Timeout",
    0x10100: "ReconciliationFailed",
    0x2000001: "UnsupportedConfig",
    0x2000002: "ClearedFence",
}


class _Attribute(ctypes.Structure):
    _fields_ = (("key", c_uint32), ("value", c_void_p), ("length", c_size_t))


class NvSci:
    """Calls NvSciBuf or NvSciSync, with a module open. Names leave out the `family` prefix."""

    def __init__(self, family: str, resources: Resources) -> None:
        self._family = family
        self.library = libraries.load_nvsci(family)
        is_compatible = c_bool()
        self.call("CheckVersionCompatibility", *OLDEST_VERSION, byref(is_compatible))
        if not is_compatible:
            raise UnavailableError(
                f"{self.library.path} is not compatible with version "
                f"{OLDEST_VERSION[0]} of {family}",
                "Use --mode hybrid.",
            )
        self.module = self.create("ModuleOpen", "ModuleClose", resources)

    def function(self, name: str) -> Any:
        try:
            return getattr(self.library.handle, self._family + name)
        except AttributeError as error:
            raise UnavailableError(
                f"{self.library.path} lacks {self._family}{name}", "Use --mode hybrid."
            ) from error

    def call(self, name: str, *arguments: object) -> None:
        status = self.function(name)(*arguments)
        messages.log(f"{self._family}{name} -> {status:#x}")
        if status:
            raise nvsci_failure(self._family + name, status)

    def create(
        self, name: str, opposite: str, resources: Resources, *arguments: object
    ) -> c_void_p:
        """Call a function whose last argument receives a handle, which `opposite` later frees."""
        handle = c_void_p()
        free = self.function(opposite)
        self.call(name, *arguments, byref(handle))
        resources.defer(free, handle)
        return handle

    def new_list(self, attributes: Mapping[int, Any], resources: Resources) -> c_void_p:
        """Create an attribute list. Each value must have the ctypes type that its key takes."""
        handle = self.create("AttrListCreate", "AttrListFree", resources, self.module)
        if attributes:
            pairs = [
                _Attribute(key, ctypes.addressof(value), ctypes.sizeof(value))
                for key, value in attributes.items()
            ]
            array = (_Attribute * len(pairs))(*pairs)
            self.call("AttrListSetAttrs", handle, array, c_size_t(len(pairs)))
        return handle

    def new_object(self, lists: Sequence[c_void_p], resources: Resources) -> c_void_p:
        """Create an object that satisfies every attribute list."""
        reconciled = c_void_p()
        conflicts = c_void_p()
        array = (c_void_p * len(lists))(*lists)
        count = c_size_t(len(lists))
        try:
            self.call("AttrListReconcile", array, count, byref(reconciled), byref(conflicts))
        finally:
            for attribute_list in filter(None, (reconciled, conflicts)):
                resources.defer(self.function("AttrListFree"), attribute_list)
        return self.create("ObjAlloc", "ObjFree", resources, reconciled)


def nvsci_failure(call: str, status: int) -> DlatoolError:
    name = f"NvSciError_{_STATUSES[status]}" if status in _STATUSES else "an unknown status"
    message = f"{call} failed with {name} ({status:#x})"
    if call == "NvSciSyncFenceWait":
        return DeviceError(message, "Read dmesg; the board may need a reboot.")
    if status in _SHORTAGES:
        return UnavailableError(
            message, "Memory is probably low, or this user is not in the video group."
        )
    return UnavailableError(message, "Use --mode hybrid, and report this with the output of -v.")
