"""Where NVRTC takes a source, and yet may make other code of it than nvcc would."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from dlatool.native.toolchain import toolkit

LAUNCH = rb"<<<"

# Any other, such as -DNAME or -funsigned-char, reaches device code through nvcc's preprocessor.
_HOST_ONLY_OPTION = r"-(W(?!p,)|w$|O|g|m|pthread|pipe|pedantic|f(?!.*(char|short|pack)))"
_TEMPLATE_KERNEL = rb"\btemplate\s*<[^;{}]{0,2000}?__global__|\bcub::Device|\bthrust::"
_CONDITION = rb"(?m)^\s*#\s*(?:el)?if(?:[^\n\\]|\\\n)*"
# The host compiler or the headers that nvcc always reads define these, and NVRTC does not.
_HOSTS_MACRO = (
    rb"\b(?:__NVCC__|__GNU[CG]\w*|__(?:linux|unix|x86_64|aarch64|OPTIMIZE)__|_*LP64_*|_OPENMP"
    rb"|__SIZEOF_\w+|__ARM_\w+|__CUDACC_(?:EXTENDED_LAMBDA|RELAXED_CONSTEXPR)__"
    rb"|CUDA_API_PER_THREAD\w+|U?(?:INT|L?LONG)_M(?:AX|IN))\b|__has_include(?=\s*\(\s*<)"
)
_FAST_INTEGER = rb"\bu?int_fast(?:16|32)_t\b"
_WIDE_INTEGER = rb"\bu?int(?:(?:_fast|_least)?64|ptr|max)_t\b"
_TELLS_TYPES_APART = rb"\blong\b|\bis_same"
_MANGLED_LONG_LONG = rb"\.(?:entry|func)\s[^;{]{0,200}?\b_Z\w*[xy]"


class Attempt(NamedTuple):
    """A compilation by NVRTC that succeeded."""

    code: bytes  # the source and its own headers, without comments
    ptx: bytes | None  # None for LTO-IR
    system_headers: Sequence[str]
    took_host: Sequence[str]  # "function" and "variable", if such were taken as device code
    has_instances: bool  # from --instantiate


class Gap(NamedTuple):
    reason: str
    is_grave: bool  # enough for a warning, where there is no nvcc


def find_gap(attempt: Attempt, host_options: Sequence[str]) -> Gap | None:
    code = attempt.code
    for option in host_options:
        if not re.match(_HOST_ONLY_OPTION, option):
            return Gap(f"-Xcompiler {option} can change its device code", True)
    if "variable" in attempt.took_host:
        return Gap("it has a host variable, of which NVRTC makes a device variable", True)
    hides_host_code = attempt.took_host or b"__CUDACC_RTC__" in code
    if (
        hides_host_code
        and not attempt.has_instances
        and re.search(LAUNCH + b"|" + _TEMPLATE_KERNEL, code)
    ):
        return Gap("its host code may instantiate kernels, which NVRTC would leave out", True)
    if tested := re.search(_HOSTS_MACRO, b"\n".join(re.findall(_CONDITION, code))):
        return Gap(f"it tests {tested[0].decode()}, which differs under NVRTC", False)
    if setting := next(filter(os.environ.get, toolkit.NVCC_FLAGS), None):
        return Gap(f"{setting} is set, which NVRTC does not read", False)
    if any(path.endswith("cuda/std/cstdint") for path in attempt.system_headers):
        return _in_integers(code, attempt.ptx)
    return None


def _in_integers(code: bytes, ptx: bytes | None) -> Gap | None:
    if re.search(_FAST_INTEGER, code):
        return Gap("int_fast16_t and int_fast32_t are narrower under NVRTC", True)
    could_tell = (
        ptx is None or re.search(_MANGLED_LONG_LONG, ptx) or re.search(_TELLS_TYPES_APART, code)
    )
    if could_tell and re.search(_WIDE_INTEGER, code):
        return Gap(
            "int64_t is long long to NVRTC and long to nvcc, so C++ names and overloads can differ",
            False,
        )
    return None
