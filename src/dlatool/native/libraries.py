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
    path: str
    found_via: str
    handle: ctypes.CDLL


class LibraryError(UnavailableError):
    """A library did not load. The message has the loader's own reason."""


@functools.cache
def load_driver() -> Library:
    hint = "Install NVIDIA's driver. In a container, start it with --runtime nvidia."
    return _logged(_search("libcuda.so.1", hint))


@functools.cache
def load_cudla() -> Library:
    """Once it is loaded, cuda.bindings adopts this copy."""
    hint = (
        "On a Jetson, install JetPack's libcudla package (apt search libcudla). "
        "In a container, use --runtime nvidia and an image that has it."
    )
    if chosen := os.environ.get("DLATOOL_LIBCUDLA"):
        return _logged(load_path(chosen, "DLATOOL_LIBCUDLA", "Correct or unset DLATOOL_LIBCUDLA."))
    return _logged(_from_pathfinder("cudla") or _search("libcudla.so.1", hint))


@functools.cache
def load_nvsci(family: str) -> Library:
    hint = (
        f"Standalone mode needs the package {NVSCI_PACKAGE}, or in a container --runtime nvidia. "
        "Otherwise use --mode hybrid."
    )
    return _logged(_search(f"lib{family.lower()}.so.1", hint))


def load_dla_compiler() -> Library:
    """TensorRT needs it to build a loadable, and JetPack 6 does not always install it."""
    return _logged(_search("libnvdla_compiler.so", "apt install nvidia-l4t-dla-compiler"))


def cudla_is_chosen() -> bool:
    return bool(os.environ.get("DLATOOL_LIBCUDLA"))


def unnamed_status(error: ValueError) -> int:
    """The bindings raise ValueError for a status that their enum lacks, and lead with it."""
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
    return load_path(found.abs_path, found.found_via, "Reinstall it.")


def _search(soname: str, hint: str) -> Library:
    try:
        return load_path(soname, "system-search", hint)
    except LibraryError:
        for folder in _JETSON_FOLDERS:
            for path in sorted(glob.glob(f"{folder}/{soname}"), reverse=True):
                return load_path(path, "jetpack-folder", hint)
        raise


def _real_path(handle: ctypes.CDLL, asked_for: str) -> str:
    """Ask the loader which file it chose (dlinfo's RTLD_DI_LINKMAP, then the map's l_name)."""
    link_map = ctypes.POINTER(ctypes.c_char_p)()
    dlinfo = ctypes.CDLL("libdl.so.2").dlinfo
    if dlinfo(ctypes.c_void_p(handle._handle), 2, ctypes.byref(link_map)):
        return asked_for
    return os.fsdecode(link_map[1])


def _logged(library: Library) -> Library:
    messages.log(f"loaded {library.path} ({library.found_via})")
    return library
