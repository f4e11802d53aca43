"""A PC's GPU, through the driver's management library. It counts the card, and not the host."""

import contextlib
import ctypes
from collections.abc import Callable
from typing import Any

from dlatool.errors import UnavailableError
from dlatool.native import libraries
from dlatool.native.cuda.driver import started_driver
from dlatool.native.power.meter import TOO_HOT, Meter
from dlatool.process.resources import Resources

_CARD = "GPU"
_CHECK_IT = "Check whether `nvidia-smi` shows the GPU's power."
_STATUSES = {
    3: "this GPU does not report it",
    4: "no permission",
    9: "no driver is loaded",
    15: "the GPU is lost",
    18: "the library and the driver do not match",
}
# Each follows "the GPU throttled:".
_THROTTLING = {
    "it reached its power limit": 0x4,
    "its hardware slowed it": 0x8 | 0x80,
    f"it {TOO_HOT}": 0x20 | 0x40,
}
_REASONS = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")


class Card(Meter):
    """Reads a PC GPU's power through NVML."""

    subject = "gpu"
    rails = (_CARD,)
    summed = (_CARD,)

    def __init__(self, ordinal: int, resources: Resources) -> None:
        hint = "NVML comes with NVIDIA's driver; a container needs the `utility` capability."
        self._library = libraries.load_path("libnvidia-ml.so.1", "system-search", hint).handle
        self._call("nvmlInit_v2")
        resources.defer(self._library.nvmlShutdown)
        # NVML may number the GPUs otherwise than CUDA does.
        address = started_driver().pci_address(ordinal)
        self._device = ctypes.c_void_p()
        self._call("nvmlDeviceGetHandleByPciBusId_v2", address, ctypes.byref(self._device))
        self._ask("nvmlDeviceGetPowerUsage", ctypes.c_uint32())

    def watts(self) -> dict[str, float]:
        with contextlib.suppress(UnavailableError):
            return {_CARD: self._ask("nvmlDeviceGetPowerUsage", ctypes.c_uint32()) / 1000}
        return {}

    def joules(self) -> float | None:
        with contextlib.suppress(UnavailableError):
            return self._ask("nvmlDeviceGetTotalEnergyConsumption", ctypes.c_uint64()) / 1000
        return None

    def why_no_total(self) -> UnavailableError:
        return UnavailableError("NVML gives no reading", _CHECK_IT)

    def watch_throttling(self) -> Callable[[], set[str]]:
        return self._signs_of_throttling

    def _signs_of_throttling(self) -> set[str]:
        for name in _REASONS:
            with contextlib.suppress(UnavailableError):
                bits = self._ask(name, ctypes.c_uint64())
                return {sign for sign, mask in _THROTTLING.items() if bits & mask}
        return set()

    def _ask(self, name: str, answer: Any) -> int:
        self._call(name, self._device, ctypes.byref(answer))
        return int(answer.value)

    def _call(self, name: str, *arguments: Any) -> None:
        if not hasattr(self._library, name):
            raise UnavailableError(f"NVML lacks {name}", "Upgrade NVIDIA's driver.")
        if status := getattr(self._library, name)(*arguments):
            raise UnavailableError(
                f"{name} failed: {_STATUSES.get(status, f'status {status}')}", _CHECK_IT
            )
