"""Whether this machine is a Jetson. A container can hide most of the signs, so any one counts."""

import contextlib
import os

_FILES = (
    "/etc/nv_tegra_release",
    "/dev/nvmap",
    "/dev/nvhost-ctrl-nvdla0",
    "/dev/nvhost-ctrl-nvdla1",
    "/dev/nvhost-nvdla0",
)


def sign_of_tegra(root: str = "") -> str | None:
    """The first sign found under `root`, in words."""
    for path in _FILES:
        if os.path.exists(root + path):
            return f"{path} exists"
    with contextlib.suppress(OSError), open(f"{root}/proc/device-tree/compatible", "rb") as file:
        if b"nvidia,tegra" in file.read(4096):
            return "the device tree names a Tegra"
    if not root and "tegra" in os.uname().release:
        return "the kernel is a Tegra's"
    return None
