"""Checked calls into the CUDA driver, on every JetPack.

Calls go through cuda.bindings.driver where it works. It cannot start on CUDA 11 (JetPack 5), and
there the same calls go through ctypes. The runtime API is of no use: the one inside the bindings
refuses JetPack 6's driver.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from dlatool import messages
from dlatool.errors import UnavailableError
from dlatool.native import libraries
from dlatool.native.cuda.errors import cuda_failure
from dlatool.native.cuda.signatures import SIGNATURES

_FIRST_VERSION_FOR_BINDINGS = 12000


class Driver:
    """Calls the CUDA driver by C function name, and raises a DlatoolError when a call fails."""

    def __init__(self) -> None:
        self.library = libraries.load_driver()
        version = ctypes.c_int()
        self._check("cuDriverGetVersion", self._symbol("cuDriverGetVersion")(ctypes.byref(version)))
        self.version = version.value  # 12060 is 12.6
        self._bindings = None
        if self.version >= _FIRST_VERSION_FOR_BINDINGS:
            from cuda.bindings import driver

            self._bindings = driver

    def call(self, name: str, *arguments: Any) -> Any:
        """Return the call's result, a list if it has several. Handles are plain integers."""
        if self._bindings and not SIGNATURES[name].always_ctypes:
            status, *results = self._by_bindings(name, arguments)
        else:
            status, *results = self._by_ctypes(name, arguments)
        if messages.is_verbose():
            messages.log(f"{name}{arguments} -> {int(status)}")
        if status:
            self._check(name, int(status))
        if not results:
            return None
        plain = [
            value if isinstance(value, float | bytes) else int(value or 0) for value in results
        ]
        return plain[0] if len(plain) == 1 else plain

    def prepared(self, name: str, *arguments: Any) -> Callable[[], None]:
        """Prepare a frequent call that has no results. Converting arguments is most of its time."""
        signature = SIGNATURES[name]
        function = self._symbol(name + signature.suffix)
        typed = [kind(value) for kind, value in zip(signature.arguments, arguments, strict=True)]
        messages.log(f"prepared {name}{arguments}")

        def call() -> None:
            if status := function(*typed):
                self._check(name, status)

        return call

    def attribute(self, device: int, code: int) -> int:
        value: int = self.call("cuDeviceGetAttribute", code, device)
        return value

    def device_name(self, device: int) -> str:
        name = ctypes.create_string_buffer(256)
        self._check("cuDeviceGetName", self._symbol("cuDeviceGetName")(name, len(name), device))
        return name.value.decode(errors="replace")

    def pci_address(self, ordinal: int) -> bytes:
        address = ctypes.create_string_buffer(32)
        device = self.call("cuDeviceGet", ordinal)
        get = self._symbol("cuDeviceGetPCIBusId")
        self._check("cuDeviceGetPCIBusId", get(address, len(address), device))
        return address.value

    def _by_bindings(self, name: str, arguments: tuple[Any, ...]) -> Any:
        try:
            return getattr(self._bindings, name)(*arguments)
        except RuntimeError as error:
            raise self._lacks(name) from error
        except ValueError as error:
            return (libraries.unnamed_status(error),)

    def _by_ctypes(self, name: str, arguments: tuple[Any, ...]) -> Any:
        signature = SIGNATURES[name]
        function = self._symbol(name + signature.suffix)
        results = [kind() for kind in signature.results]
        pointers = list(map(ctypes.byref, results))
        typed = [kind(value) for kind, value in zip(signature.arguments, arguments, strict=True)]
        if signature.results_last:
            status = function(*typed, *pointers)
        else:
            status = function(*pointers, *typed)
        return status, *(result.value for result in results)

    def _symbol(self, name: str) -> Any:
        try:
            return getattr(self.library.handle, name)
        except AttributeError as error:
            raise self._lacks(name) from error

    def _lacks(self, name: str) -> UnavailableError:
        return UnavailableError(f"{self.library.path} lacks {name}", "Upgrade NVIDIA's driver.")

    def _check(self, call: str, status: int) -> None:
        if status:
            name = self._words("cuGetErrorName", status)
            text = self._words("cuGetErrorString", status)
            raise cuda_failure(call, status, name, text)

    def _words(self, getter: str, status: int) -> str | None:
        words = ctypes.c_char_p()
        if function := getattr(self.library.handle, getter, None):
            function(status, ctypes.byref(words))
        return words.value.decode(errors="replace") if words.value else None


@functools.cache
def started_driver() -> Driver:
    """Return the driver, after initialising it on first use."""
    driver = Driver()
    driver.call("cuInit", 0)
    return driver
