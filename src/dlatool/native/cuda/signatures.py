"""The driver's functions that dlatool uses, as cuda.h declares them."""

from ctypes import c_char_p, c_float, c_int, c_size_t, c_uint, c_uint8, c_uint64, c_void_p
from typing import Any, NamedTuple


class Signature(NamedTuple):
    """Gives a driver function's C types, so that ctypes can call it."""

    results: tuple[Any, ...]  # in C, pointers to these come first
    arguments: tuple[Any, ...]
    suffix: str = ""  # without it, the symbol is an obsolete variant
    # The bindings want types of their own here, or a revision that JetPack 6's drivers lack.
    always_ctypes: bool = False
    results_last: bool = False


_HANDLE = c_void_p
_DEVICE_POINTER = c_uint64

SIGNATURES = {
    "cuInit": Signature((), (c_uint,)),
    "cuDeviceGet": Signature((c_int,), (c_int,)),
    "cuDeviceGetAttribute": Signature((c_int,), (c_int, c_int), always_ctypes=True),
    "cuDeviceGetCount": Signature((c_int,), ()),
    "cuDeviceTotalMem": Signature((c_size_t,), (c_int,), "_v2"),
    "cuDevicePrimaryCtxRetain": Signature((_HANDLE,), (c_int,)),
    "cuDevicePrimaryCtxRelease": Signature((), (c_int,), "_v2"),
    "cuCtxSetCurrent": Signature((), (_HANDLE,)),
    # Memory
    "cuMemGetInfo": Signature((c_size_t, c_size_t), (), "_v2"),
    "cuMemAlloc": Signature((_DEVICE_POINTER,), (c_size_t,), "_v2"),
    "cuMemFree": Signature((), (_DEVICE_POINTER,), "_v2"),
    "cuMemHostAlloc": Signature((c_void_p,), (c_size_t, c_uint)),
    "cuMemFreeHost": Signature((), (c_void_p,)),
    "cuDeviceGetDefaultMemPool": Signature((_HANDLE,), (c_int,)),
    "cuMemPoolSetAttribute": Signature((), (_HANDLE, c_int, c_void_p), always_ctypes=True),
    "cuMemPoolTrimTo": Signature((), (_HANDLE, c_size_t)),
    "cuMemAllocFromPoolAsync": Signature((_DEVICE_POINTER,), (c_size_t, _HANDLE, _HANDLE)),
    "cuMemFreeAsync": Signature((), (_DEVICE_POINTER, _HANDLE)),
    # Copies
    "cuMemcpyHtoD": Signature((), (_DEVICE_POINTER, c_void_p, c_size_t), "_v2"),
    "cuMemcpyDtoH": Signature((), (c_void_p, _DEVICE_POINTER, c_size_t), "_v2"),
    "cuMemcpyHtoDAsync": Signature((), (_DEVICE_POINTER, c_void_p, c_size_t, _HANDLE), "_v2"),
    "cuMemcpyDtoHAsync": Signature((), (c_void_p, _DEVICE_POINTER, c_size_t, _HANDLE), "_v2"),
    "cuMemcpyDtoDAsync": Signature(
        (), (_DEVICE_POINTER, _DEVICE_POINTER, c_size_t, _HANDLE), "_v2"
    ),
    "cuMemsetD8Async": Signature((), (_DEVICE_POINTER, c_uint8, c_size_t, _HANDLE)),
    # Streams, events and graphs
    "cuStreamCreate": Signature((_HANDLE,), (c_uint,)),
    "cuStreamSynchronize": Signature((), (_HANDLE,)),
    "cuStreamDestroy": Signature((), (_HANDLE,), "_v2"),
    "cuEventCreate": Signature((_HANDLE,), (c_uint,)),
    "cuEventRecordWithFlags": Signature((), (_HANDLE, _HANDLE, c_uint)),
    "cuEventElapsedTime": Signature((c_float,), (_HANDLE, _HANDLE), always_ctypes=True),
    "cuEventDestroy": Signature((), (_HANDLE,), "_v2"),
    "cuStreamBeginCapture": Signature((), (_HANDLE, c_int), "_v2", always_ctypes=True),
    "cuStreamEndCapture": Signature((_HANDLE,), (_HANDLE,), results_last=True),
    "cuGraphInstantiateWithFlags": Signature((_HANDLE,), (_HANDLE, c_uint64), always_ctypes=True),
    "cuGraphLaunch": Signature((), (_HANDLE, _HANDLE)),
    "cuGraphExecDestroy": Signature((), (_HANDLE,)),
    "cuGraphDestroy": Signature((), (_HANDLE,)),
    # Kernels
    "cuModuleLoadData": Signature((_HANDLE,), (c_char_p,)),
    "cuModuleUnload": Signature((), (_HANDLE,)),
    "cuModuleGetFunction": Signature((_HANDLE,), (_HANDLE, c_char_p)),
    "cuFuncGetAttribute": Signature((c_int,), (c_int, _HANDLE), always_ctypes=True),
    "cuFuncSetAttribute": Signature((), (_HANDLE, c_int, c_int), always_ctypes=True),
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": Signature((c_int,), (_HANDLE, c_int, c_size_t)),
    "cuLaunchKernel": Signature((), (_HANDLE, *[c_uint] * 7, _HANDLE, c_void_p, c_void_p)),
}
