"""Whether ONNX Runtime would abort on this board, as it does where some cores are offline."""

import importlib.metadata
import os

from dlatool.errors import UnavailableError
from dlatool.native.board.sysroot import Sysroot

_CPUS = "/sys/devices/system/cpu"
# 1.19 and 1.20 can be imported, and abort at the first session.
_FIRST_RELEASE_THAT_ABORTS = (1, 19)
_FIRST_FIXED_RELEASE = (1, 27)
_DISTRIBUTIONS = ("onnxruntime", "onnxruntime-gpu")


def why_onnx_runtime_aborts(root: Sysroot) -> UnavailableError | None:
    """Predict the abort, which cannot be caught. An Orin's low-power modes cause it."""
    online, present = (root.text(f"{_CPUS}/{name}") for name in ("online", "present"))
    if os.uname().machine != "aarch64" or online == present or not (online and present):
        return None
    for name in _DISTRIBUTIONS:
        try:
            # Of several copies this finds the first, as an import does.
            version = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
        release = tuple(map(int, version.split(".")[:2]))
        if _FIRST_RELEASE_THAT_ABORTS <= release < _FIRST_FIXED_RELEASE:
            return UnavailableError(
                f"{name} {version} aborts when processor cores are offline, and only cores "
                f"{online} of {present} are online",
                "Choose a power mode with every core, as `sudo nvpmodel -m 0` does, or upgrade "
                f"{name} to 1.27, which needs Python 3.11. Or prepare the folder on a PC, and "
                "compile it here.",
            )
    return None
