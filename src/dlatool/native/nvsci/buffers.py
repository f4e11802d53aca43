"""Memory that the processor and the DLA share."""

import ctypes
from ctypes import byref, c_bool, c_uint32, c_uint64, c_void_p

from dlatool.native.cuda.context import HostArray, address_of
from dlatool.native.nvsci.library import NvSci
from dlatool.process.resources import Resources

_TYPES = 1
_NEEDS_CPU_ACCESS = 2
_PERMISSION = 3
_DATA_TYPE = 0x30000
_AXES = 0x30001
_LENGTHS = 0x30002
_ALIGNMENTS = 0x30003
_BASE_ALIGNMENT = 0x30006
_TENSOR = 3
_READ_WRITE = 3
_INT8 = 2


class SharedMemory:
    """Allocates buffers that the processor and the DLA share. They are uncached: no flushing."""

    def __init__(self, resources: Resources) -> None:
        self._nvsci = NvSci("NvSciBuf", resources)
        self._objects: dict[int, c_void_p] = {}

    def allocate(self, size: int, resources: Resources) -> HostArray:
        """The processor's view of a new buffer. It must not outlive `resources`."""
        import numpy as np

        # As in NVIDIA's samples: a tensor of one axis, with its type first.
        recipe = {
            _TYPES: c_uint32(_TENSOR),
            _DATA_TYPE: c_uint32(_INT8),
            _AXES: c_uint32(1),
            _LENGTHS: c_uint64(size),
            _ALIGNMENTS: c_uint32(1),
            _BASE_ALIGNMENT: c_uint64(512),
            _PERMISSION: c_uint32(_READ_WRITE),
            _NEEDS_CPU_ACCESS: c_bool(True),
        }
        handle = self._nvsci.new_object([self._nvsci.new_list(recipe, resources)], resources)
        pointer = c_uint64()
        self._nvsci.call("ObjGetCpuPtr", handle, byref(pointer))
        self._objects[pointer.value] = handle
        return np.frombuffer(
            memoryview((ctypes.c_uint8 * size).from_address(pointer.value)), np.uint8
        )

    def object_of(self, view: HostArray) -> c_void_p:
        return self._objects[address_of(view)]
