"""Checked calls into the CUDA driver, on every JetPack.

Calls go through cuda.bindings.driver where it works. It cannot start on CUDA 11 (JetPack 5), and
there the same calls go through ctypes. The runtime API is of no use: the one inside the bindings
refuses JetPack 6's driver.
"""

import ctypes
import functools
from ctypes import c_int, c_size_t, c_uint, c_uint8, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

from dlatool import messages
from dlatool.errors import UnavailableError
from dlatool.native import libraries
from dlatool.native.cuda_errors import cuda_failure

_FIRST_VERSION_FOR_BINDINGS = 12000


@dataclass(frozen=True, slots=True)
class _Signature:
    results: tuple[Any, ...]  # in C, pointers to these come first
    arguments: tuple[Any, ...]
    suffix: str = ""  # without it, the symbol is an obsolete variant
    # The bindings want an enum of their own here, or a revision that old drivers lack.
    always_ctypes: bool = False


_SIGNATURES = {
    "cuInit": _Signature((), (c_uint,)),
    "cuDeviceGet": _Signature((c_int,), (c_int,)),
    "cuDeviceGetAttribute": _Signature((c_int,), (c_int, c_int), always_ctypes=True),
    "cuDeviceGetCount": _Signature((c_int,), ()),
    "cuDeviceTotalMem": _Signature((c_size_t,), (c_int,), "_v2"),
    "cuMemGetInfo": _Signature((c_size_t, c_size_t), (), "_v2"),
    "cuDevicePrimaryCtxRetain": _Signature((c_void_p,), (c_int,)),
    "cuDevicePrimaryCtxRelease": _Signature((), (c_int,), "_v2"),
    "cuCtxSetCurrent": _Signature((), (c_void_p,)),
    "cuStreamCreate": _Signature((c_void_p,), (c_uint,)),
    "cuStreamSynchronize": _Signature((), (c_void_p,)),
    "cuStreamDestroy": _Signature((), (c_void_p,), "_v2"),
    "cuMemAlloc": _Signature((c_uint64,), (c_size_t,), "_v2"),
    "cuMemFree": _Signature((), (c_uint64,), "_v2"),
    "cuMemcpyHtoDAsync": _Signature((), (c_uint64, c_void_p, c_size_t, c_void_p), "_v2"),
    "cuMemcpyDtoHAsync": _Signature((), (c_void_p, c_uint64, c_size_t, c_void_p), "_v2"),
    "cuMemsetD8Async": _Signature((), (c_uint64, c_uint8, c_size_t, c_void_p)),
}


class Driver:
    def __init__(self) -> None:
        self.library = libraries.load_driver()
        version = c_int()
        self._check("cuDriverGetVersion", self._symbol("cuDriverGetVersion")(ctypes.byref(version)))
        self.version = version.value  # 12060 is 12.6
        self._bindings = None
        if self.version >= _FIRST_VERSION_FOR_BINDINGS:
            from cuda.bindings import driver

            self._bindings = driver

    def call(self, name: str, *arguments: Any) -> Any:
        """Return the call's result, a list if it has several. Handles are plain integers."""
        use_bindings = self._bindings and not _SIGNATURES[name].always_ctypes
        status, *results = (self._by_bindings if use_bindings else self._by_ctypes)(name, arguments)
        if messages.is_verbose():
            messages.log(f"{name}{arguments} -> {int(status)}")
        self._check(name, int(status))
        plain = [each if isinstance(each, float | bytes) else int(each or 0) for each in results]
        return plain[0] if len(plain) == 1 else plain

    def device_name(self, device: int) -> str:
        name = ctypes.create_string_buffer(256)
        self._check("cuDeviceGetName", self._symbol("cuDeviceGetName")(name, len(name), device))
        return name.value.decode(errors="replace")

    def _by_bindings(self, name: str, arguments: tuple[Any, ...]) -> Any:
        try:
            return getattr(self._bindings, name)(*arguments)
        except RuntimeError as error:
            raise self._lacks(name) from error
        except ValueError as error:
            # The bindings raise this for a status that their enum lacks, and lead with it.
            status = str(error).partition(" ")[0]
            if not status.isdigit():
                raise
            return (int(status),)

    def _by_ctypes(self, name: str, arguments: tuple[Any, ...]) -> Any:
        signature = _SIGNATURES[name]
        function = self._symbol(name + signature.suffix)
        function.argtypes = [*map(ctypes.POINTER, signature.results), *signature.arguments]
        results = [kind() for kind in signature.results]
        status = function(*map(ctypes.byref, results), *arguments)
        return status, *(result.value for result in results)

    def _symbol(self, name: str) -> Any:
        try:
            return getattr(self.library.handle, name)
        except AttributeError as error:
            raise self._lacks(name) from error

    def _lacks(self, name: str) -> UnavailableError:
        return UnavailableError(f"{self.library.path} lacks {name}", "That needs a newer driver.")

    def _check(self, call: str, status: int) -> None:
        if status:
            name, text = (self._words(f"cuGetError{what}", status) for what in ("Name", "String"))
            raise cuda_failure(call, status, name, text)

    def _words(self, getter: str, status: int) -> str | None:
        words = ctypes.c_char_p()
        if function := getattr(self.library.handle, getter, None):
            function(status, ctypes.byref(words))
        return words.value.decode(errors="replace") if words.value else None


@functools.cache
def started_driver() -> Driver:
    driver = Driver()
    driver.call("cuInit", 0)
    return driver
