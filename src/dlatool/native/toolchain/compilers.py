"""nvJitLink, NVRTC and nvFatbin, through cuda.bindings.

Call each function in a child of its own (see `isolated`). The libraries crash on some inputs,
print errors instead of returning them, and nvJitLink crashes on a second link in one process.
"""

import contextlib
import ctypes
import importlib
import os
import re
import signal
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dlatool import messages
from dlatool.errors import LinkError, UnavailableError
from dlatool.process.children import Outcome

Version = tuple[int, int]

OLDEST_LINKER = (12, 3)
_NVRTC_WITH_A_CACHE = (12, 9)
# Undocumented, but in every release from 12.3. --fdevice-time-trace names headers only from 13.0.
_TRACE_INCLUDES = "-Xcudafe=--trace_includes"
_FIRST_TRACED, _LAST_TRACED = "__nv_nvrtc_builtin_header.h", "__nv_name_map"
_SEARCH_FOLDER = r"(?s)(?:-I|--include-path=)[= ]*(.+)"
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


class CompilerOutput(NamedTuple):
    data: bytes | None
    log: str
    files: Sequence[str] | None = None  # that the compiler read; None if it did not say
    folders: Sequence[str] = ()  # that it searched


def death_of(tool: str, outcome: Outcome) -> LinkError:
    return LinkError(
        f"{tool} {outcome.death}\n{outcome.printed}".strip(),
        "The system ended it, likely for want of memory. Lower -j, or free some."
        if outcome.status == -signal.SIGKILL
        else "An input is likely damaged: build them again. Otherwise try another version.",
    )


def nvjitlink_version(path: str) -> Version:
    """Through ctypes, which is ready in a tenth of the time that the bindings are."""
    return _version(_load(path), "nvJitLinkVersion", path)


def nvrtc_version(path: str) -> Version:
    return _version(_load(path), "nvrtcVersion", path)


def nvfatbin_version(path: str) -> Version:
    return _version(_load(path), "nvFatbinVersion", path)


def load_linker(path: str) -> None:
    _load(path)
    _bindings("nvjitlink")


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


def compile_source(
    path: str, source: bytes, name: str, options: Sequence[str], kernels: Sequence[str] = ()
) -> CompilerOutput:
    """To LTO-IR if the options have -dlto, or else to PTX. `kernels` are to be instantiated."""
    options = [*options, _TRACE_INCLUDES]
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
    for kernel in kernels:
        api.nvrtcAddNameExpression(program, kernel.encode())
    with _capturing_stderr() as trace:
        (status,) = api.nvrtcCompileProgram(program, len(options), list(map(os.fsencode, options)))

    def fetch(what: str) -> bytes:
        buffer = bytearray(getattr(api, f"nvrtcGet{what}Size")(program)[1])
        if buffer:
            getattr(api, f"nvrtcGet{what}")(program, buffer)
        return bytes(buffer)

    log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
    if int(status):
        log = log or f"nvrtcCompileProgram failed with {status.name}"
    data = None if int(status) else fetch("LTOIR" if "-dlto" in options else "PTX")
    # The headers inside a precompiled one are not opened, and so not traced.
    is_traced = _FIRST_TRACED in trace and not any(
        re.match(r"--?(use-)?pch", each) for each in options
    )
    files = [each for each in trace if each not in (_FIRST_TRACED, _LAST_TRACED)]
    folders = [found[1] for each in options if (found := re.fullmatch(_SEARCH_FOLDER, each))]
    return CompilerOutput(data, log, files if is_traced else None, folders)


def make_fatbin(path: str, images: Sequence[tuple[str, str, bytes]]) -> bytes:
    """Each image is "cubin" or "ptx", its arch written as in "90a", and its data."""
    _load(path)
    api = _bindings("nvfatbin")
    try:
        handle = api.create(["-compress=false"], 1)
        for kind, arch, data in images:
            if kind == "cubin":
                api.add_cubin(handle, data, len(data), arch, f"sm_{arch}")
            else:
                api.add_ptx(handle, data + b"\0", len(data) + 1, arch, f"compute_{arch}", "")
        fatbin = bytearray(api.size(handle))
        api.get(handle, fatbin)
    except api.nvFatbinError as error:
        raise LinkError(
            f"nvFatbin failed with {error}", f"Check that {path} is no older than nvJitLink."
        ) from error
    return bytes(fatbin)


@contextlib.contextmanager
def _capturing_stderr() -> Iterator[list[str]]:
    """The lines are there once the block has ended."""
    lines: list[str] = []
    saved = os.dup(2)
    with open(os.memfd_create("stderr"), "w+b") as file:
        os.dup2(file.fileno(), 2)
        try:
            yield lines
        finally:
            os.dup2(saved, 2)
            os.close(saved)
        file.seek(0)
        lines += [os.fsdecode(line).lstrip(" ") for line in file.read().splitlines()]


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
