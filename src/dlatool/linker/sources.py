"""Compiling one CUDA source: with NVRTC where that gives what nvcc would, and else with nvcc.

It all happens in a child.
"""

import os
import re
import time
from typing import NamedTuple

from dlatool.errors import LinkError, UnavailableError
from dlatool.files.reading import read_bytes
from dlatool.formats.arch import Arch
from dlatool.formats.device_code import MAX_FILE_BYTES
from dlatool.linker import diagnostics
from dlatool.linker.conditions import without_comments
from dlatool.linker.foresight import reason_for_nvcc
from dlatool.linker.headers import Headers, record_headers
from dlatool.linker.missing_nvcc import ways_to_an_nvcc
from dlatool.linker.nvrtc_gaps import LAUNCH, Attempt, find_gap
from dlatool.linker.options import LinkOptions
from dlatool.native.toolchain import compilers, nvcc, toolkit
from dlatool.native.toolchain.compilers import CompilerOutput

C_HEADERS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")

_HOST_CODE = r"is considered a host (function|variable)"
_RELOCATABLE = "-rdc=true"
_NEEDS_LINKING = r"separate compilation|relocatable device code|treated as a static definition"
_LAUNCHES = "runtime APIs are not declared"
# What NVRTC complains of, and the option with which it may then succeed. One mistake can bring on
# the later complaints, so they are tried in turn.
_REMEDIES = (
    (f"{_NEEDS_LINKING}|{_LAUNCHES}", _RELOCATABLE),
    (_LAUNCHES, "--pre-include=cuda_device_runtime_api.h"),
    (r"expected an identifier\n.*\bM_[A-Z12]", "-D__dlatool_source_declares_constants"),
    (r'redeclaration of type name "u?int', "-D__dlatool_integers_of_libcudacxx"),
    (
        r'(identifier|member) "(u?int\w+_t|U?INT\d\w+|SIZE_MAX)"',
        f"--pre-include={C_HEADERS}/cstdint",
    ),
    (r'is undefined|"std" has no member', f"--pre-include={C_HEADERS}/implicit.h"),
    (_HOST_CODE, "-default-device"),
)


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
    is_cached: bool


class Translation(NamedTuple):
    """Plain data, for the cache."""

    data: bytes | None
    kind: str  # "ptx", "ltoir" or "fatbin"
    log: str
    compiler: str
    headers: Headers
    instantiated: tuple[str, ...]
    reason: str | None = None  # for which nvcc was, or should have been, chosen
    remedy: str | None = None  # where NVRTC's result was set aside: how to do without nvcc
    ways_to_nvcc: str | None = None  # where nvcc would have stepped in, and this machine has none


def translate(order: Order) -> Translation:
    """Of several sources, each instantiates the kernels whose names it has."""
    wanted = order.options.source.instantiate
    if order.is_only_source:
        return _by_either(order, wanted)
    plain = _by_either(order, ())
    code = "\n".join(_own_files(order, plain).values()) if wanted and plain.data else ""
    named = tuple(each for each in wanted if re.search(_template_of(each), code))
    return _by_either(order, named) if named else plain


def _by_either(order: Order, kernels: tuple[str, ...]) -> Translation:
    if order.nvrtc is None:
        if nvcc_path := _nvcc_for(order):
            return _by_nvcc(order, kernels, nvcc_path)
        raise UnavailableError(
            f"cannot find an nvcc of CUDA {order.major}, the linker's",
            f"{_ways_to_nvcc(order)}\nOr leave out --compiler nvcc.",
        )
    second = _if_foreseen(order, order.nvrtc, kernels)
    if second and second.data:
        return second
    # What nvcc has refused may yet be a source that was written for NVRTC.
    first, took_host = _by_nvrtc(order, order.nvrtc, kernels)
    first = _with_gap(order, first, took_host)
    if first.reason is None or order.options.source.is_for_nvrtc:
        return first
    if (nvcc_path := _nvcc_for(order)) is None:
        return first._replace(ways_to_nvcc=_ways_to_nvcc(order))
    second = (second or _by_nvcc(order, kernels, nvcc_path))._replace(reason=first.reason)
    # A failure that names no line is of nvcc's set-up.
    if second.data or re.search(r"(\(\d+\)|:\d+): (catastrophic |fatal )?error", second.log):
        return second
    return first._replace(log=f"{first.log}\n{second.log}")


def _if_foreseen(order: Order, nvrtc: toolkit.Tool, kernels: tuple[str, ...]) -> Translation | None:
    """nvcc's result, where the text shows that NVRTC would be tried in vain."""
    if not order.nvccs:
        return None
    folders = [*toolkit.include_folders(nvrtc), C_HEADERS]
    reason = reason_for_nvcc(order.name, order.text, order.options, folders)
    if reason is None or (nvcc_path := _nvcc_for(order)) is None:
        return None
    try:
        return _by_nvcc(order, kernels, nvcc_path)._replace(reason=reason)
    except LinkError:  # such as a path that nvcc cannot take, and NVRTC can
        return None


def _with_gap(order: Order, first: Translation, took_host: list[str]) -> Translation:
    """Where nvcc is needed, the result has the reason for that in place of its data."""
    if first.log.startswith("nvrtc: error"):  # about an option
        return first
    files = _own_files(order, first)
    if took_host and any(LAUNCH in text for text in files.values()):
        # Taken as device code, it would become a launch from the GPU.
        first = first._replace(data=None, log=f"{order.name}: error: host code launches a kernel")
    if first.data is None:
        return first._replace(reason=f"NVRTC refuses it ({diagnostics.first_error(first.log)})")
    ptx = None if order.lto else first.data
    attempt = Attempt(files, ptx, first.headers, took_host, bool(first.instantiated))
    if gap := find_gap(attempt, order.options):
        return first._replace(data=None, log="", reason=gap.reason, remedy=gap.remedy)
    return first


def _by_nvrtc(
    order: Order, nvrtc: toolkit.Tool, kernels: tuple[str, ...]
) -> tuple[Translation, list[str]]:
    """Also, which kinds of unmarked thing had to be taken as device code."""
    source, started_ns = order.options.source, time.time_ns()
    # The order in which nvcc has them searched.
    of_the_toolkit = toolkit.include_folders(nvrtc)
    cccl = [each for each in of_the_toolkit if each.endswith("/cccl")]
    others = [each for each in of_the_toolkit if each not in cccl]
    plain = [each for each in source.include if each not in source.system_include]
    folders = [*plain, *others, *source.system_include, *cccl, C_HEADERS]
    flags = order.options.for_compiler(order.arch, _is_relocatable(order)) + ["-dlto"] * order.lto
    flags += [*source.macros, *source.nvrtc_options, *(f"-I{each}" for each in folders)]
    if order.options.arch_list:
        flags.append(f"-D__dlatool_arch_list={order.options.arch_list}")
    # From the working folder first, as with nvcc. NVRTC would not look there.
    first_read = [f"{C_HEADERS}/constants.h", *source.pre_include]
    flags += [
        f"--pre-include={os.path.abspath(each) if os.path.isfile(each) else each}"
        for each in first_read
    ]
    remedies: list[str] = []
    took_host = []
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
        remedies.append(untried[0])
        if untried[0] == "-default-device":
            took_host = re.findall(_HOST_CODE, compiled.log)
    own_folders = [each for each in compiled.folders if each not in (*of_the_toolkit, C_HEADERS)]
    headers = _headers(order, compiled, own_folders, started_ns)
    kind = "ltoir" if order.lto else "ptx"
    return Translation(compiled.data, kind, compiled.log, "nvrtc", headers, kernels), took_host


def _by_nvcc(order: Order, kernels: tuple[str, ...], path: str) -> Translation:
    options, source, started_ns = order.options, order.options.source, time.time_ns()
    preprocessing = [*source.macros, *(f"-I{each}" for each in source.include)]
    preprocessing += [f"-isystem{each}" for each in source.system_include]
    if options.arch_list:
        preprocessing += ["-U__CUDA_ARCH_LIST__", f"-D__CUDA_ARCH_LIST__={options.arch_list}"]
    flags = options.for_compiler(order.arch, _is_relocatable(order)) + source.for_nvcc_alone()
    # The level reaches the host's preprocessor, as __OPTIMIZE__.
    level = [f"-O{options.optimisation}"] if options.optimisation else []
    flags += nvcc.for_the_host([*level, *options.host_options, *preprocessing])
    flags += [*nvcc.pre_including(source.pre_include), "-x=cu", "-Wno-deprecated-gpu-targets"]
    if options.host_compiler:
        flags.append(f"-ccbin={options.host_compiler}")
    # nvcc has no LTO with debugging, and CUDA 12's writes LTO-IR only inside a fatbin.
    kind = "fatbin" if order.lto and not options.debug else "ptx"
    flags += ["-fatbin", f"-code=lto_{order.arch.label}"] if kind == "fatbin" else ["-ptx"]
    compiled = nvcc.compile_source(path, order.name, flags, kernels)
    if _RELOCATABLE not in flags and re.search(_NEEDS_LINKING, compiled.log):
        compiled = nvcc.compile_source(path, order.name, [*flags, _RELOCATABLE], kernels)
    # Also those of CPATH and the like. The system's are under /usr, and the toolkit's are known.
    others = [
        each
        for each in compiled.folders
        if not each.startswith("/usr/") and not each.endswith("/cccl")
    ]
    headers = _headers(
        order, compiled, [*source.include, *source.system_include, *others], started_ns
    )
    return Translation(compiled.data, kind, compiled.log, "nvcc", headers, kernels)


def _is_relocatable(order: Order) -> bool:
    return bool(order.options.source.rdc) or order.lto or not order.is_alone


def _headers(
    order: Order, compiled: CompilerOutput, own_folders: list[str], started_ns: int
) -> Headers:
    macros = (*order.options.source.define, *order.options.host_options)
    text = order.text + os.fsencode("".join(f"\n#define {each}" for each in macros))
    since = started_ns if order.is_cached else None
    return record_headers(compiled.files, compiled.folders, own_folders, (order.name, text), since)


def _own_files(order: Order, translation: Translation) -> dict[str, str]:
    """The source and its own headers by path, without comments."""
    files = {path: read_bytes(path, MAX_FILE_BYTES) for path in translation.headers.own}
    files[order.name] = order.text
    return {path: without_comments(data) for path, data in files.items()}


def _template_of(kernel: str) -> str:
    """A pattern for `scale` in `image::scale<float>`."""
    name = kernel.partition("<")[0].rpartition("::")[2].strip(" &")
    return rf"\b{re.escape(name)}\s*\("


def _nvcc_for(order: Order) -> str | None:
    return nvcc.first_of_major(order.nvccs, order.major)


def _ways_to_nvcc(order: Order) -> str:
    found = [major for _, major in nvcc.with_majors(order.nvccs)]
    return ways_to_an_nvcc(order.major, found, order.arch)
