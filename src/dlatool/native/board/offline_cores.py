"""Whether ONNX Runtime would abort on this board, as it does where some cores are offline."""

import importlib.metadata
import os

from dlatool.errors import UnavailableError
from dlatool.native.board.sysroot import Sysroot

_CPUS = "/sys/devices/system/cpu"
_FIRST_MENDED_RELEASE = (1, 27)
_DISTRIBUTIONS = ("onnxruntime", "onnxruntime-gpu")


def why_onnx_runtime_aborts(root: Sysroot) -> UnavailableError | None:
    """It happens on import, so it has to be foreseen. An Orin's low power modes cause it."""
    online, present = (root.text(f"{_CPUS}/{name}") for name in ("online", "present"))
    if os.uname().machine != "aarch64" or online == present or not (online and present):
        return None
    for name in _DISTRIBUTIONS:
        for found in importlib.metadata.distributions(name=name):
            if tuple(map(int, found.version.split(".")[:2])) < _FIRST_MENDED_RELEASE:
                return UnavailableError(
                    f"{name} {found.version} aborts where processor cores are offline, and of "
                    f"{present} only {online} are online",
                    "Choose a power mode with every core, as `sudo nvpmodel -m 0` does, or upgrade "
                    "it to 1.27. Or prepare the model on a PC: compiling a folder works here.",
                )
    return None
