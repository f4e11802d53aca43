"""Whether this machine is a Jetson. A container can hide most of the signs, so any one counts."""

import os

from dlatool.native.board.sysroot import Sysroot

DLA_NODES = tuple(f"/dev/nvhost-{kind}nvdla{core}" for kind in ("ctrl-", "") for core in (0, 1))


def sign_of_tegra(root: Sysroot | None = None) -> str | None:
    """The first sign found, in words."""
    root = root or Sysroot()
    for path in ("/etc/nv_tegra_release", "/dev/nvmap", *DLA_NODES):
        if root.exists(path):
            return f"{path} exists"
    if "nvidia,tegra" in device_tree(root, "compatible"):
        return "the device tree names a Tegra"
    kernel = root.text("/proc/sys/kernel/osrelease") if root.folder else os.uname().release
    if "tegra" in kernel or "l4t" in kernel:  # as Yocto names it
        return "the kernel is a Tegra's"
    return None


def device_tree(root: Sysroot, name: str) -> str:
    return root.text(f"/proc/device-tree/{name}") or root.text(
        f"/sys/firmware/devicetree/base/{name}"
    )
