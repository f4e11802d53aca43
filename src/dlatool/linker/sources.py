"""Compiling one CUDA source: with NVRTC where that gives what nvcc would, and else with nvcc.

It all happens in a child.
"""

import os
import re
import time
from typing import NamedTuple

from dlatool.errors import UnavailableError
from dlatool.files.reading import read_bytes
from dlatool.formats.arch import Arch
from dlatool.formats.device_code import MAX_FILE_BYTES
from dlatool.linker import diagnostics
from dlatool.linker.headers import Headers, record_headers
from dlatool.linker.options import LinkOptions
from dlatool.native.toolchain import compilers, toolkit
from dlatool.native.toolchain.compilers import Compiled

C_HEADERS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")

_HOST_AS_DEVICE = "-default-device"
_RELOCATABLE = "-rdc=true"
_NEEDS_LINKING = r"separate compilation|relocatable device code|treated as a static definition"
# What NVRTC complains of, and the option with which it may then succeed.
_REMEDIES = (
    (_NEEDS_LINKING, _RELOCATABLE),
    (r"runtime APIs are not declared", "--pre-include=cuda_device_runtime_api.h"),
    (r"is considered a host (function|variable)", _HOST_AS_DEVICE),
    (r'is undefined|"std" has no member', f"--pre-include={C_HEADERS}/implicit.h"),
)
# Any other, such as -DNAME or -funsigned-char, reaches device code through nvcc's preprocessor.
_HOST_ONLY_OPTION = r"-(W(?!p,)|w$|O|g|m|pthread|pipe|pedantic|f(?!.*(char|short|pack)))"
_COMMENT = rb"(?s)//[^\n]*|/\*.*?(?:\*/|\Z)"
_LAUNCH = rb"<<<"
_TEMPLATE_KERNEL = rb"\btemplate\s*<[^;{}]{0,2000}?__global__|\bcub::Device|\bthrust::"
_WIDE_INTEGER = rb"\bu?int(?:(?:_fast|_least)?64|ptr|max)_t\b"
_MANGLED_LONG_LONG = rb"\.(?:entry|func)\s[^;{]{0,200}?\b_Z\w*[xy]"


class Order(NamedTuple):
    name: str
    text: bytes
    options: LinkOptions
    arch: Arch
    lto: bool
    is_alone: bool  # no other input can define what it lacks
    is_only_source: bool
    nvrtc: toolkit.Tool | None
    nvccs: tuple[str, ...]
    major: int | None


class Translation(NamedTuple):
    """Plain data, for the cache."""

    data: bytes | None
    kind: str  # "ptx", "ltoir" or "fatbin"
    log: str
    compiler: str
    headers: Headers
    instantiated: tuple[str, ...]
    reason: str | None = None  # for which nvcc was, or should have been, chosen


def translate(order: Order) -> Translation:
    """Of several sources, each instantiates the kernels whose names it has."""
    wanted = order.options.source.instantiate
    if order.is_only_source:
        return _by_either(order, wanted)
    plain = _by_either(order, ())
    code = _own_code(order, plain) if wanted and plain.data else b""
    named = tuple(each for each in wanted if re.search(_template_of(each), code))
    return _by_either(order, named) if named else plain


def _by_either(order: Order, kernels: tuple[str, ...]) -> Translation:
    if order.nvrtc is None:
        if nvcc := _nvcc_for(order):
            return _by_nvcc(order, kernels, nvcc)
        raise UnavailableError(
            f"cannot find an nvcc of CUDA {order.major}, the linker's",
            "Put the toolkit's bin folder on PATH, or leave out --compiler nvcc.",
        )
    first, took_host_code = _by_nvrtc(order, order.nvrtc, kernels)
    code = _own_code(order, first)
    if took_host_code and re.search(_LAUNCH, code):
        # Taken as device code, it would become a launch from the GPU.
        first = first._replace(data=None, log=f"{order.name}: error: host code launches a kernel")
    reason = _why_not_nvrtc(order, first, code, took_host_code)
    if reason is None or (nvcc := _nvcc_for(order)) is None:
        return first._replace(reason=reason)
    second = _by_nvcc(order, kernels, nvcc)._replace(reason=reason)
    # A failure that names no line is of nvcc's set-up, and tells nothing of the source.
    if second.data or re.search(r"(\(\d+\)|:\d+): (catastrophic |fatal )?error", second.log):
        return second
    return first._replace(log=f"{first.log}\n{second.log}", reason=reason)


def _why_not_nvrtc(
    order: Order, first: Translation, code: bytes, took_host_code: bool
) -> str | None:
    if first.data is None:
        if first.log.startswith("nvrtc: error"):  # about an option
            return None
        return f"NVRTC refuses it ({diagnostics.first_error(first.log)})"
    for option in order.options.host_options:
        if not re.match(_HOST_ONLY_OPTION, option):
            return f"-Xcompiler {option} can change its device code, and NVRTC does not take it"
    if re.search(rb"\b__NVCC__\b", code):
        return "it has code for nvcc alone, under __NVCC__"
    hides_host_code = took_host_code or b"__CUDACC_RTC__" in code
    if (
        hides_host_code
        and re.search(_LAUNCH + b"|" + _TEMPLATE_KERNEL, code)
        and not first.instantiated
    ):
        return "its host code may instantiate kernels, which NVRTC would leave out"
    has_long_names = order.lto or re.search(_MANGLED_LONG_LONG, first.data)
    if re.search(_WIDE_INTEGER, code) and has_long_names and _took_our_integers(first):
        return "int64_t is long long to NVRTC and long to nvcc, so C++ names that have it differ"
    return None


def _took_our_integers(translation: Translation) -> bool:
    return f"{C_HEADERS}/stdint.h" in translation.headers.system


def _by_nvrtc(
    order: Order, nvrtc: toolkit.Tool, kernels: tuple[str, ...]
) -> tuple[Translation, bool]:
    """Also, whether unmarked functions had to be taken as device code."""
    source, started_ns = order.options.source, time.time_ns()
    # The order in which nvcc has them searched.
    of_the_toolkit = toolkit.include_folders(nvrtc)
    cccl = [each for each in of_the_toolkit if each.endswith("/cccl")]
    others = [each for each in of_the_toolkit if each not in cccl]
    folders = [*source.include, *others, *source.system_include, *cccl, C_HEADERS]
    flags = order.options.for_compiler(order.arch, _is_relocatable(order)) + ["-dlto"] * order.lto
    flags += [*source.macros, *source.nvrtc_options, *(f"-I{each}" for each in folders)]
    # From the working folder first, as with nvcc. NVRTC would not look there.
    first_read = [f"{C_HEADERS}/constants.h", *source.pre_include]
    flags += [
        f"--pre-include={os.path.abspath(each) if os.path.isfile(each) else each}"
        for each in first_read
    ]
    remedies: list[str] = []
    while True:
        compiled = compilers.compile_source(
            nvrtc.path, order.text, order.name, remedies + flags, kernels
        )
        untried = [
            flag
            for complaint, flag in _REMEDIES
            if flag not in remedies + flags and re.search(complaint, compiled.log)
        ]
        if not untried or (compiled.data and _RELOCATABLE not in untried):
            break
        remedies += untried
    own_folders = [each for each in compiled.folders if each not in (*of_the_toolkit, C_HEADERS)]
    headers = _headers(order, compiled, own_folders, started_ns)
    kind = "ltoir" if order.lto else "ptx"
    return Translation(
        compiled.data, kind, compiled.log, "nvrtc", headers, kernels
    ), _HOST_AS_DEVICE in remedies


def _by_nvcc(order: Order, kernels: tuple[str, ...], path: str) -> Translation:
    from dlatool.native.toolchain import nvcc

    options, source, started_ns = order.options, order.options.source, time.time_ns()
    preprocessing = [*source.macros, *(f"-I{each}" for each in source.include)]
    preprocessing += [f"-isystem{each}" for each in source.system_include]
    flags = options.for_compiler(order.arch, _is_relocatable(order)) + source.for_nvcc_alone()
    flags += nvcc.for_the_host([*options.host_options, *preprocessing])
    flags += [*nvcc.pre_including(source.pre_include), "-x=cu", "-Wno-deprecated-gpu-targets"]
    if options.host_compiler:
        flags.append(f"-ccbin={options.host_compiler}")
    # nvcc has no LTO with debugging, and CUDA 12's writes LTO-IR only inside a fatbin.
    kind = "fatbin" if order.lto and not options.debug else "ptx"
    flags += ["-fatbin", f"-code=lto_{order.arch.label}"] if kind == "fatbin" else ["-ptx"]
    compiled = nvcc.compile_source(path, order.name, flags, kernels)
    if _RELOCATABLE not in flags and re.search(_NEEDS_LINKING, compiled.log):
        compiled = nvcc.compile_source(path, order.name, [*flags, _RELOCATABLE], kernels)
    given = [each.removeprefix("-I") for each in options.host_options]
    headers = _headers(
        order, compiled, [*source.include, *source.system_include, *given], started_ns
    )
    return Translation(compiled.data, kind, compiled.log, "nvcc", headers, kernels)


def _is_relocatable(order: Order) -> bool:
    return bool(order.options.source.rdc) or order.lto or not order.is_alone


def _headers(order: Order, compiled: Compiled, own_folders: list[str], started_ns: int) -> Headers:
    macros = (*order.options.source.define, *order.options.host_options)
    text = order.text + os.fsencode("".join(f"\n#define {each}" for each in macros))
    return record_headers(
        compiled.files, compiled.folders, own_folders, (order.name, text), started_ns
    )


def _own_code(order: Order, translation: Translation) -> bytes:
    texts = [order.text, *(read_bytes(path, MAX_FILE_BYTES) for path in translation.headers.own)]
    return b"\n".join(re.sub(_COMMENT, b" ", text) for text in texts)


def _template_of(kernel: str) -> bytes:
    """A pattern for `scale` in `image::scale<float>`."""
    name = kernel.partition("<")[0].rpartition("::")[2].strip(" &")
    return rb"\b%s\s*\(" % re.escape(name.encode())


def _nvcc_for(order: Order) -> str | None:
    if not order.nvccs:
        return None
    from dlatool.native.toolchain.nvcc import first_of_major

    return first_of_major(order.nvccs, order.major)
