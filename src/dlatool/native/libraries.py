"""Finding and loading NVIDIA's shared libraries, and saying why when one does not load."""

import ctypes
import functools
import glob
import os
from dataclasses import dataclass

from dlatool import messages
from dlatool.errors import UnavailableError

NVSCI_PACKAGE = "nvidia-l4t-nvsci"
# cuda-pathfinder looks in none of these, and a Jetson's loader path often lacks them.
_JETSON_FOLDERS = (
    "/usr/local/cuda/lib64",
    "/usr/local/cuda*/targets/*/lib",
    "/usr/lib/aarch64-linux-gnu/nvidia",
    "/usr/lib/aarch64-linux-gnu/tegra",
)


@dataclass(frozen=True, slots=True)
class Library:
    """Holds a loaded shared library, and says where and how it was found."""

    path: str
    found_via: str
    handle: ctypes.CDLL


class LibraryError(UnavailableError):
    """A library did not load. The message has the loader's own reason."""


@functools.cache
def load_driver() -> Library:
    hint = "Install NVIDIA's driver. If this is a container, start it with `--runtime nvidia`."
    return _log_loading(_search("libcuda.so.1", hint))


@functools.cache
def load_cudla() -> Library:
    """Load libcudla. cuda.bindings then uses this copy instead of searching for one."""
    hint = (
        "On a Jetson, install JetPack's libcudla package (apt search libcudla). "
        "In a container, use --runtime nvidia and an image that has it."
    )
    if chosen := os.environ.get("DLATOOL_LIBCUDLA"):
        return _log_loading(
            load_path(chosen, "DLATOOL_LIBCUDLA", "Correct or unset DLATOOL_LIBCUDLA.")
        )
    return _log_loading(_from_pathfinder("cudla") or _search("libcudla.so.1", hint))


@functools.cache
def load_nvsci(family: str) -> Library:
    hint = (
        f"Standalone mode needs the package {NVSCI_PACKAGE}; a container needs --runtime nvidia. "
        "Otherwise use --mode hybrid."
    )
    return _log_loading(_search(f"lib{family.lower()}.so.1", hint))


def load_dla_compiler() -> Library:
    """Load the DLA compiler, which TensorRT needs and JetPack 6 does not always install."""
    return _log_loading(_search("libnvdla_compiler.so", "apt install nvidia-l4t-dla-compiler"))


def cudla_is_chosen() -> bool:
    """Tell whether the user named a libcudla, with DLATOOL_LIBCUDLA."""
    return bool(os.environ.get("DLATOOL_LIBCUDLA"))


def unnamed_status(error: ValueError) -> int:
    """Read the status from the ValueError that the bindings raise when their enum lacks it."""
    status = str(error).partition(" ")[0]
    if not status.isdigit():
        raise error
    return int(status)


def load_path(path: str, found_via: str, hint: str) -> Library:
    try:
        handle = ctypes.CDLL(path)
    except OSError as error:
        reason = str(error).removeprefix(f"{path}: ")
        raise LibraryError(f"cannot load {path}: {reason}", hint) from error
    return Library(_real_path(handle, path), found_via, handle)


def _from_pathfinder(name: str) -> Library | None:
    from cuda import pathfinder

    try:
        found = pathfinder.load_nvidia_dynamic_lib(name)
    except (RuntimeError, OSError):
        # Its message blames a missing file even when a dependency is at fault.
        return None
    return load_path(found.abs_path, found.found_via, "Reinstall that library.")


def _search(soname: str, hint: str) -> Library:
    try:
        return load_path(soname, "system-search", hint)
    except LibraryError:
        for folder in _JETSON_FOLDERS:
            if paths := glob.glob(f"{folder}/{soname}"):
                return load_path(max(paths), "jetpack-folder", hint)
        raise


def _real_path(handle: ctypes.CDLL, asked_for: str) -> str:
    """Ask the loader which file it chose (dlinfo's RTLD_DI_LINKMAP, then the map's l_name)."""
    link_map = ctypes.POINTER(ctypes.c_char_p)()
    dlinfo = ctypes.CDLL("libdl.so.2").dlinfo
    if dlinfo(ctypes.c_void_p(handle._handle), 2, ctypes.byref(link_map)):
        return asked_for
    return os.fsdecode(link_map[1])


def _log_loading(library: Library) -> Library:
    messages.log(f"loaded {library.path} ({library.found_via})")
    return library
