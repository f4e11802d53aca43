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


class CompileRequest(NamedTuple):
    """Holds all that a child process needs to compile one source."""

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
    """Holds the result of compiling one source, as plain data for the cache."""

    data: bytes | None
    kind: str  # "ptx", "ltoir" or "fatbin"
    log: str
    compiler: str
    headers: Headers
    instantiated: tuple[str, ...]
    reason: str | None = None  # why nvcc was chosen, or should have been
    remedy: str | None = None  # where NVRTC's result was set aside: how to do without nvcc
    ways_to_nvcc: str | None = None  # where nvcc would have stepped in, and this machine has none


def translate(request: CompileRequest) -> Translation:
    """Compile one source. Of several sources, each instantiates the kernels that it names."""
    wanted = request.options.source.instantiate
    if request.is_only_source:
        return _compile(request, wanted)
    plain = _compile(request, ())
    code = "\n".join(_own_files(request, plain).values()) if wanted and plain.data else ""
    named = tuple(name for name in wanted if re.search(_template_of(name), code))
    return _compile(request, named) if named else plain


def _compile(request: CompileRequest, kernels: tuple[str, ...]) -> Translation:
    if request.nvrtc is None:
        if nvcc_path := _nvcc_for(request):
            return _compile_with_nvcc(request, kernels, nvcc_path)
        raise UnavailableError(
            f"cannot find an nvcc of CUDA {request.major}, which the linker uses",
            f"{_ways_to_nvcc(request)}\nOr leave out --compiler nvcc.",
        )
    by_nvcc = _try_nvcc_first(request, request.nvrtc, kernels)
    if by_nvcc and by_nvcc.data:
        return by_nvcc
    # What nvcc has refused may yet be a source that was written for NVRTC.
    by_nvrtc, took_host = _compile_with_nvrtc(request, request.nvrtc, kernels)
    by_nvrtc = _with_gap(request, by_nvrtc, took_host)
    if by_nvrtc.reason is None or request.options.source.is_for_nvrtc:
        return by_nvrtc
    if (nvcc_path := _nvcc_for(request)) is None:
        return by_nvrtc._replace(ways_to_nvcc=_ways_to_nvcc(request))
    by_nvcc = (by_nvcc or _compile_with_nvcc(request, kernels, nvcc_path))._replace(
        reason=by_nvrtc.reason
    )
    # A failure that names no line comes from nvcc's set-up, and not from the source.
    if by_nvcc.data or re.search(r"(\(\d+\)|:\d+): (catastrophic |fatal )?error", by_nvcc.log):
        return by_nvcc
    return by_nvrtc._replace(log=f"{by_nvrtc.log}\n{by_nvcc.log}")


def _try_nvcc_first(
    request: CompileRequest, nvrtc: toolkit.Tool, kernels: tuple[str, ...]
) -> Translation | None:
    """Compile with nvcc straight away, if the text shows that NVRTC would not do."""
    if not request.nvccs:
        return None
    folders = [*toolkit.include_folders(nvrtc), C_HEADERS]
    reason = reason_for_nvcc(request.name, request.text, request.options, folders)
    if reason is None or (nvcc_path := _nvcc_for(request)) is None:
        return None
    try:
        return _compile_with_nvcc(request, kernels, nvcc_path)._replace(reason=reason)
    except LinkError:  # such as a path that nvcc cannot take, and NVRTC can
        return None


def _with_gap(request: CompileRequest, by_nvrtc: Translation, took_host: list[str]) -> Translation:
    """If nvcc is needed, replace the data in NVRTC's result by the reason."""
    if by_nvrtc.log.startswith("nvrtc: error"):  # about an option
        return by_nvrtc
    files = _own_files(request, by_nvrtc)
    if took_host and any(LAUNCH in text for text in files.values()):
        # Taken as device code, it would become a launch from the GPU.
        by_nvrtc = by_nvrtc._replace(
            data=None, log=f"{request.name}: error: host code launches a kernel"
        )
    if by_nvrtc.data is None:
        return by_nvrtc._replace(
            reason=f"NVRTC refuses it ({diagnostics.first_error(by_nvrtc.log)})"
        )
    ptx = None if request.lto else by_nvrtc.data
    attempt = Attempt(files, ptx, by_nvrtc.headers, took_host, bool(by_nvrtc.instantiated))
    if gap := find_gap(attempt, request.options):
        return by_nvrtc._replace(data=None, log="", reason=gap.reason, remedy=gap.remedy)
    return by_nvrtc


def _compile_with_nvrtc(
    request: CompileRequest, nvrtc: toolkit.Tool, kernels: tuple[str, ...]
) -> tuple[Translation, list[str]]:
    """Compile, and also list the kinds of unmarked host code that were taken as device code."""
    source = request.options.source
    started_ns = time.time_ns()
    # The order in which nvcc has them searched.
    toolkit_folders = toolkit.include_folders(nvrtc)
    cccl = [folder for folder in toolkit_folders if folder.endswith("/cccl")]
    others = [folder for folder in toolkit_folders if folder not in cccl]
    plain = [folder for folder in source.include if folder not in source.system_include]
    folders = [*plain, *others, *source.system_include, *cccl, C_HEADERS]
    flags = request.options.for_compiler(request.arch, _is_relocatable(request))
    if request.lto:
        flags.append("-dlto")
    flags += [*source.macros, *source.nvrtc_options, *(f"-I{folder}" for folder in folders)]
    if request.options.arch_list:
        flags.append(f"-D__dlatool_arch_list={request.options.arch_list}")
    # From the working folder first, as with nvcc. NVRTC would not look there.
    first_read = [f"{C_HEADERS}/constants.h", *source.pre_include]
    for header in first_read:
        if os.path.isfile(header):
            header = os.path.abspath(header)
        flags.append(f"--pre-include={header}")
    remedies: list[str] = []
    took_host = []
    while True:
        compiled = compilers.compile_source(
            nvrtc.path, request.text, request.name, remedies + flags, kernels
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
    own_folders = [
        folder for folder in compiled.folders if folder not in (*toolkit_folders, C_HEADERS)
    ]
    headers = _headers(request, compiled, own_folders, started_ns)
    kind = "ltoir" if request.lto else "ptx"
    return Translation(compiled.data, kind, compiled.log, "nvrtc", headers, kernels), took_host


def _compile_with_nvcc(request: CompileRequest, kernels: tuple[str, ...], path: str) -> Translation:
    options = request.options
    source = request.options.source
    started_ns = time.time_ns()
    preprocessing = [*source.macros, *(f"-I{folder}" for folder in source.include)]
    preprocessing += [f"-isystem{folder}" for folder in source.system_include]
    if options.arch_list:
        preprocessing += ["-U__CUDA_ARCH_LIST__", f"-D__CUDA_ARCH_LIST__={options.arch_list}"]
    flags = options.for_compiler(request.arch, _is_relocatable(request)) + source.for_nvcc_alone()
    # The level reaches the host's preprocessor, as __OPTIMIZE__.
    level = [f"-O{options.optimisation}"] if options.optimisation else []
    flags += nvcc.for_the_host([*level, *options.host_options, *preprocessing])
    flags += [*nvcc.pre_including(source.pre_include), "-x=cu", "-Wno-deprecated-gpu-targets"]
    if options.host_compiler:
        flags.append(f"-ccbin={options.host_compiler}")
    # nvcc has no LTO with debugging, and CUDA 12's writes LTO-IR only inside a fatbin.
    kind = "fatbin" if request.lto and not options.debug else "ptx"
    flags += ["-fatbin", f"-code=lto_{request.arch.label}"] if kind == "fatbin" else ["-ptx"]
    compiled = nvcc.compile_source(path, request.name, flags, kernels)
    if _RELOCATABLE not in flags and re.search(_NEEDS_LINKING, compiled.log):
        compiled = nvcc.compile_source(path, request.name, [*flags, _RELOCATABLE], kernels)
    # Also those of CPATH and the like. The system's are under /usr, and the toolkit's are known.
    others = [
        folder
        for folder in compiled.folders
        if not folder.startswith("/usr/") and not folder.endswith("/cccl")
    ]
    headers = _headers(
        request, compiled, [*source.include, *source.system_include, *others], started_ns
    )
    return Translation(compiled.data, kind, compiled.log, "nvcc", headers, kernels)


def _is_relocatable(request: CompileRequest) -> bool:
    return bool(request.options.source.rdc) or request.lto or not request.is_alone


def _headers(
    request: CompileRequest, compiled: CompilerOutput, own_folders: list[str], started_ns: int
) -> Headers:
    macros = (*request.options.source.define, *request.options.host_options)
    text = request.text + os.fsencode("".join(f"\n#define {macro}" for macro in macros))
    since = started_ns if request.is_cached else None
    return record_headers(
        compiled.files, compiled.folders, own_folders, (request.name, text), since
    )


def _own_files(request: CompileRequest, translation: Translation) -> dict[str, str]:
    """The source and its own headers by path, without comments."""
    files = {path: read_bytes(path, MAX_FILE_BYTES) for path in translation.headers.own}
    files[request.name] = request.text
    return {path: without_comments(data) for path, data in files.items()}


def _template_of(kernel: str) -> str:
    """A pattern for `scale` in `image::scale<float>`."""
    name = kernel.partition("<")[0].rpartition("::")[2].strip(" &")
    return rf"\b{re.escape(name)}\s*\("


def _nvcc_for(request: CompileRequest) -> str | None:
    return nvcc.first_of_major(request.nvccs, request.major)


def _ways_to_nvcc(request: CompileRequest) -> str:
    found = [major for _, major in nvcc.with_majors(request.nvccs)]
    return ways_to_an_nvcc(request.major, found, request.arch)
