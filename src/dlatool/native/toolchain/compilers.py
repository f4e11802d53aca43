"""nvJitLink, NVRTC and nvFatbin, through cuda.bindings.

Call each function in a child of its own (see `isolated`). The libraries crash on some inputs,
print errors instead of returning them, and nvJitLink crashes on a second link in one process.
"""

import ctypes
import importlib
import os
import sys
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

from dlatool import messages
from dlatool.errors import LinkError, UnavailableError

Version = tuple[int, int]

OLDEST_LINKER = (12, 3)
_NVRTC_WITH_A_CACHE = (12, 9)
_INPUT_TYPES = {"cubin": 1, "ptx": 2, "ltoir": 3, "fatbin": 4}


class LinkInput(NamedTuple):
    kind: str
    data: bytes


class Linked(NamedTuple):
    data: bytes | None
    log: str
    version: Version
    failed_call: str | None = None
    status: int = 0
    failed_input: int | None = None


class Compiled(NamedTuple):
    data: bytes | None
    log: str


def nvjitlink_version(path: str) -> Version:
    """Through ctypes, which is ready in a tenth of the time that the bindings are."""
    return _version(_load(path), "nvJitLinkVersion", path)


def nvrtc_version(path: str) -> Version:
    return _version(_load(path), "nvrtcVersion", path)


def nvfatbin_version(path: str) -> Version:
    return _version(_load(path), "nvFatbinVersion", path)


def link(path: str, options: Sequence[str], inputs: Sequence[LinkInput]) -> Linked:
    version = nvjitlink_version(path)
    if version < OLDEST_LINKER:
        raise _too_old(path)
    api = _bindings("nvjitlink")
    # The library's own cache would drop ptxas's warnings on a hit.
    options = [*options, "-no-cache"]
    messages.log(f"nvJitLinkCreate({' '.join(options)})")
    try:
        handle = api.create(len(options), options)
    except api.nvJitLinkError as error:
        return Linked(None, "", version, "nvJitLinkCreate", int(error.status))
    call, index = "nvJitLinkAddData", None
    try:
        for index, (kind, data) in enumerate(inputs):
            terminated = data + b"\0" if kind == "ptx" else data
            api.add_data(handle, _INPUT_TYPES[kind], terminated, len(terminated), f"input{index}")
        call, index = "nvJitLinkComplete", None
        api.complete(handle)
        output = _fetch(api, "linked_ptx" if "-ptx" in options else "linked_cubin", handle)
    except api.nvJitLinkError as error:
        return Linked(None, _logs(api, handle), version, call, int(error.status), index)
    return Linked(
        output.rstrip(b"\0") if "-ptx" in options else output, _logs(api, handle), version
    )


def compile_source(path: str, source: bytes, name: str, options: Sequence[str]) -> Compiled:
    """To LTO-IR if the options have -dlto, and otherwise to PTX."""
    if nvrtc_version(path) >= _NVRTC_WITH_A_CACHE:
        options = [*options, "-no-cache"]
    # NVRTC opens its built-in headers by name, which fails outside the loader's path.
    folder = os.path.dirname(path)
    for builtins in os.listdir(folder):
        if builtins.startswith("libnvrtc-builtins.so."):
            _load(os.path.join(folder, builtins))
    api = _bindings("nvrtc")
    messages.log(f"nvrtcCompileProgram({name} {' '.join(options)})")
    _, program = api.nvrtcCreateProgram(source, os.fsencode(name), 0, [], [])
    (status,) = api.nvrtcCompileProgram(program, len(options), list(map(os.fsencode, options)))

    def fetch(what: str) -> bytes:
        buffer = bytearray(getattr(api, f"nvrtcGet{what}Size")(program)[1])
        if buffer:
            getattr(api, f"nvrtcGet{what}")(program, buffer)
        return bytes(buffer)

    log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
    if int(status):
        return Compiled(None, log or f"nvrtcCompileProgram failed with {status.name}")
    return Compiled(fetch("LTOIR" if "-dlto" in options else "PTX"), log)


def make_fatbin(path: str, cubins: Sequence[tuple[str, bytes]]) -> bytes:
    """Each cubin comes with its arch, written as in "90a"."""
    _load(path)
    api = _bindings("nvfatbin")
    try:
        handle = api.create(["-compress=false"], 1)
        for arch, cubin in cubins:
            api.add_cubin(handle, cubin, len(cubin), arch, f"sm_{arch}")
        fatbin = bytearray(api.size(handle))
        api.get(handle, fatbin)
    except api.nvFatbinError as error:
        raise LinkError(
            f"nvFatbin failed with {error}", f"Check that {path} is no older than nvJitLink."
        ) from error
    return bytes(fatbin)


def _load(path: str) -> ctypes.CDLL:
    """As a global library, whose symbols the bindings then take instead of searching."""
    try:
        library = ctypes.CDLL(os.path.abspath(path), ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise UnavailableError(
            f"cannot load {error}", "Reinstall it, or choose another."
        ) from error
    messages.log(f"loaded {path}")
    return library


def _version(library: ctypes.CDLL, function: str, path: str) -> Version:
    if not hasattr(library, function):
        if hasattr(library, "__nvJitLinkCreate_12_0"):
            raise _too_old(path)
        raise UnavailableError(f"{path} lacks {function}", "Check that it is the right library.")
    major, minor = ctypes.c_uint(), ctypes.c_uint()
    getattr(library, function)(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def _too_old(path: str) -> UnavailableError:
    return UnavailableError(
        f"{path} is older than nvJitLink 12.3, the first that can be used",
        "Upgrade to JetPack 6.1, or pip install nvidia-nvjitlink-cu12.",
    )


def _bindings(name: str) -> Any:
    """Import a binding without cuda.pathfinder, which is a third of a small link's time.

    The binding calls the pathfinder only for a library that is not loaded yet. If it does, or
    wants anything else from it, the placeholder gives way to the real one.
    """
    if "cuda.pathfinder" not in sys.modules:
        placeholder = types.ModuleType("cuda.pathfinder")

        def real(attribute: str) -> Any:
            if sys.modules.get("cuda.pathfinder") is placeholder:
                del sys.modules["cuda.pathfinder"]
            return getattr(importlib.import_module("cuda.pathfinder"), attribute)

        vars(placeholder).update(
            __path__=[],
            __getattr__=real,
            load_nvidia_dynamic_lib=lambda library: real("load_nvidia_dynamic_lib")(library),
        )
        sys.modules["cuda.pathfinder"] = placeholder
    return importlib.import_module(f"cuda.bindings.{name}")


def _fetch(api: Any, what: str, handle: int) -> bytes:
    buffer = bytearray(getattr(api, f"get_{what}_size")(handle))
    if buffer:
        getattr(api, f"get_{what}")(handle, buffer)
    return bytes(buffer)


def _logs(api: Any, handle: int) -> str:
    logs = (_fetch(api, log, handle).rstrip(b"\0") for log in ("error_log", "info_log"))
    return b"\n".join(logs).decode(errors="replace")
