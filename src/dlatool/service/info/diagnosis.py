"""Explains why no DLA core opened, and warns of libraries that do not work together."""

import shlex
import sys
from collections.abc import Mapping, Sequence

from dlatool import messages
from dlatool.errors import DlatoolError
from dlatool.native.board.facts import Board, DeviceNode
from dlatool.native.board.models import cudla_package
from dlatool.native.board.releases import needs_render_node
from dlatool.native.board.support import why_tensorrt_lacks_dla
from dlatool.native.libraries import LibraryError
from dlatool.native.toolchain.compilers import OLDEST_LINKER
from dlatool.service.info.report import LibraryFacts

_EMULATE = "Open-NVDLA loadables still run here, with --backend cpu."
_DRIVER_LIBRARIES = ("libnvcudla", "libnvdla_runtime")
_WHEELS = {
    "cudla": "nvidia-cudla",
    "nvjitlink": "nvidia-nvjitlink",
    "nvrtc": "nvidia-cuda-nvrtc",
    "nvfatbin": "nvidia-nvfatbin",
}


def why_no_dla(
    board: Board | None, nodes: Sequence[DeviceNode], error: DlatoolError | None
) -> tuple[str, str]:
    """Give one reason and one fix, trying the most basic causes first.

    `error` is cuDLA's first failure, or None if cuDLA simply counts no cores.
    """
    if board is None and isinstance(error, LibraryError):
        return "this machine is not a Jetson", _EMULATE
    if board and (from_files := _from_board(board, nodes)):
        return from_files
    if board and isinstance(error, LibraryError):
        return error.message, _install_hint(board, error)
    if error:
        return error.message, error.hint or "Read dmesg."
    if lack := why_tensorrt_lacks_dla(board):
        return f"cuDLA counts no cores; {lack.message}", lack.hint or ""
    return (
        "cuDLA counts no cores",
        "Search dmesg for nvdla, and check that the power mode enables the DLA.",
    )


def _from_board(board: Board, nodes: Sequence[DeviceNode]) -> tuple[str, str] | None:
    if board.dla_cores_fitted == 0:
        return f"the {board.module} module has no DLA", _EMULATE
    if not any("nvdla" in node.path for node in nodes):
        fix = "Load the kernel module with `sudo modprobe nvhost_nvdla`, and read dmesg."
        if board.container:
            fix = "Start the container with --runtime nvidia."
        return "there is no /dev/nvhost-ctrl-nvdla0", fix
    return missing_permission(board, nodes)


def missing_permission(board: Board, nodes: Sequence[DeviceNode]) -> tuple[str, str] | None:
    """Find a device node that this user cannot open, and give the problem and its fix.

    The fix names every group at once, so that a CI runner is restarted only once.
    """
    needed = list(nodes)
    if not needs_render_node(board.jetpack):
        needed = [node for node in nodes if "renderD" not in node.path]
    first = next((node for node in needed if not node.is_accessible), None)
    if first is None:
        return None
    problem = f"no permission for {first.path}, which belongs to the group {first.group}"
    if board.container:
        numbers = dict.fromkeys(node.group_id for node in needed if node.group_id or node == first)
        adding = " ".join(f"--group-add {group_id}" for group_id in numbers)
        return problem, f"Start the container with {adding}."
    # The render node may appear only later, when its module is loaded.
    groups = dict.fromkeys(map(_group_to_join, needed))
    if needs_render_node(board.jetpack):
        groups["render"] = None
    steps = [
        f"sudo chgrp {_group_to_join(node)} {node.path}; sudo chmod g+rw {node.path}"
        for node in needed
        if node.group == "root" and not node.is_accessible
    ]
    steps.append(f"sudo usermod -aG {','.join(groups)} $USER")
    return problem, f"Run `{'; '.join(steps)}`, then log in again and restart any CI runner."


def _group_to_join(node: DeviceNode) -> str:
    """Never root's, which a node keeps when no udev rule has run."""
    if node.group == "root" or node.group.isdecimal():
        return "render" if "renderD" in node.path else "video"
    return node.group


def _install_hint(board: Board, error: LibraryError) -> str:
    package = cudla_package(board.jetpack) or "libcudla-*"
    if any(name in error.message for name in _DRIVER_LIBRARIES):
        fix = "Reinstall L4T's driver packages"
        if board.container:
            fix = "Start the container with --runtime nvidia"
        return f"{fix}: {package} needs that driver library."
    if board.container:
        return f"Add the package {package} to the image: --runtime nvidia does not supply it."
    return f"Run `sudo apt install {package}`."


def bad_mixes(board: Board | None, libraries: Mapping[str, LibraryFacts]) -> list[str]:
    """List warnings about installed versions that do not work together."""
    warnings = []
    if lack := why_tensorrt_lacks_dla(board):
        warnings.append(f"{lack.message}, so `build` cannot compile here. {lack.hint}")
    driver, linker, nvrtc = (libraries[name].release for name in ("driver", "nvjitlink", "nvrtc"))
    wheels = []
    for name, wheel in _WHEELS.items():
        if libraries[name].found_via == "wheel":
            suffix = "-cu12" if libraries[name].release[:1] == (12,) else ""
            wheels.append(wheel + suffix)
    if board and wheels:
        uninstall = shlex.join([sys.executable, "-m", "pip", "uninstall", *wheels])
        problem = "pip's wheels shadow JetPack's libraries. Remove the wheels:"
        warnings.append(messages.with_command(problem, uninstall))
    if driver and linker and linker[0] > driver[0]:
        warnings.append(
            f"nvJitLink {linker[0]} is newer than the CUDA {driver[0]} driver, "
            "which refuses its code"
        )
    if linker and linker < OLDEST_LINKER:
        warnings.append("nvJitLink is older than 12.3, so `link` cannot use it")
    if linker and nvrtc > linker:
        warnings.append(
            "NVRTC is newer than nvJitLink, so nvJitLink will refuse the code that NVRTC compiles"
        )
    return warnings


def can_link(libraries: Mapping[str, LibraryFacts], is_for_this_driver: bool) -> bool:
    """Tell whether `link` works here. A driver refuses code from a later major version."""
    driver = libraries["driver"].release
    linker = libraries["nvjitlink"].release
    return linker >= OLDEST_LINKER and not (is_for_this_driver and driver and linker[0] > driver[0])
