"""Finds the cases where NVRTC accepts a source, but may compile it differently from nvcc."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dlatool.linker.compiler_macros import AGREED, disputed_macros, listed_macros
from dlatool.linker.conditions import MacroConditions, read_conditions, without_comments
from dlatool.linker.headers import Headers
from dlatool.linker.options import NVRTC_MACRO, LinkOptions
from dlatool.native.toolchain import toolkit

LAUNCH = "<<<"

# Any other, such as -DNAME or -funsigned-char, reaches device code through nvcc's preprocessor.
_HOST_ONLY_OPTION = r"-(W(?!p,)|w$|O|g|m|pthread|pipe|pedantic|f(?!.*(char|short|pack)))"
_CHANGES_DEVICE_CODE = r"-(frandom-seed|keep-device-functions|device-stack-protector=true|nohd)"
_HOST_COMPILER_FLAG = r"(?:-ccbin|--compiler-bindir)[=\s]+\S+|--?allow-unsupported-compiler"
_RESERVED_NAME = r"_[_A-Z]"
_TEMPLATE_KERNEL = r"\btemplate\s*<[^;{}]{0,2000}?__global__|\bcub::Device|\bthrust::"
_FAST_INTEGER = r"\bu?int_fast(?:16|32)_t\b"
_WIDE_INTEGER = r"\bu?int(?:(?:_fast|_least)?64|ptr|max)_t\b"
_TELLS_TYPES_APART = r"\blong\b|\bis_same"
_MANGLED_LONG_LONG = rb"\.(?:entry|func)\s[^;{]{0,200}?\b_Z\w*[xy]"


class Attempt(NamedTuple):
    """Describes a compilation by NVRTC that succeeded."""

    files: dict[str, str]  # the source and its own headers by path, without comments
    ptx: bytes | None  # None for LTO-IR
    headers: Headers
    took_host: Sequence[str]  # "function" and "variable", if such were taken as device code
    has_instances: bool  # from --instantiate


class Gap(NamedTuple):
    """Says why a source needs nvcc, and how to avoid needing it."""

    reason: str
    remedy: str  # follows "Or"


def find_gap(attempt: Attempt, options: LinkOptions) -> Gap | None:
    gaps = (
        *_in_options(options),
        *_in_conditions(attempt, options),
        *_in_host_code(attempt),
        *_in_integers(attempt),
    )
    return next(iter(gaps), None)


def gap_in_options(options: LinkOptions) -> Gap | None:
    return next(_in_options(options), None)


def gap_in_text(files: dict[str, str], options: LinkOptions) -> Gap | None:
    """Find a gap that shows without compiling. `files` are as in `Attempt`."""
    unseen = Attempt(files, None, Headers(is_complete=True), (), has_instances=False)
    return next(_in_conditions(unseen, options), None)


def _in_options(options: LinkOptions) -> Iterator[Gap]:
    source = options.source
    for option in options.host_options:
        if not re.match(_HOST_ONLY_OPTION, option):
            yield Gap(f"-Xcompiler {option} can change its device code", "leave that option out")
    checks = [f"-Werror {kind}" for kind in source.error_kinds]
    checks += [flag for flag in source.nvcc_options if flag.startswith("-diag-error")]
    for check in checks:
        yield Gap(f"only nvcc supports {check}", "leave that option out")
    for flag in source.nvcc_options:
        if re.match(_CHANGES_DEVICE_CODE, flag):
            yield Gap(f"only nvcc supports {flag}", "leave that option out")
    for setting in toolkit.NVCC_FLAGS:
        # conda names its host compiler there.
        flags = re.sub(_HOST_COMPILER_FLAG, "", os.environ.get(setting, ""))
        if flags.strip() and not source.is_for_nvrtc:
            yield Gap(f"{setting} is set, which NVRTC does not read", f"unset {setting}")


def _in_conditions(attempt: Attempt, options: LinkOptions) -> Iterator[Gap]:
    source = options.source
    has_headers = source.pre_include or any("include" in text for text in attempt.files.values())
    if has_headers and not attempt.headers.is_complete:
        yield Gap("NVRTC did not list its headers, so their #if lines are unknown", "drop -pch")
    conditions = read_conditions(
        [*attempt.files.items(), ("", _as_definitions(options))], listed_macros()
    )
    differing = disputed_macros(conditions, attempt.headers.system)
    differing |= _set_by_the_host(conditions, options)
    for name in sorted(differing - {NVRTC_MACRO}):
        yield Gap(
            f"an #if depends on {name}, which can differ under NVRTC",
            f"test a macro of your own in place of {name}",
        )
    for path, name in conditions.asked_headers:
        beside = [os.path.dirname(path)] if name.startswith('"') else []
        folders = [*beside, *source.include, *source.system_include]
        if not any(os.path.isfile(os.path.join(folder, name[1:-1])) for folder in folders):
            yield Gap(
                f"an #if asks for {name}, and only nvcc searches the system's headers",
                "test a macro of your own in place of __has_include",
            )
    for directive in conditions.extensions:
        yield Gap(
            f"it has {directive}, which NVRTC may ignore", "use #if or #elif with defined() instead"
        )
    if NVRTC_MACRO in conditions.names and NVRTC_MACRO not in source.defined_names:
        yield Gap(
            f"an #if depends on {NVRTC_MACRO}, which only NVRTC defines",
            f"give -D{NVRTC_MACRO} to take NVRTC's branch on purpose",
        )


def _as_definitions(options: LinkOptions) -> str:
    """The macros of the command line, as #define lines."""
    for_nvrtc = (
        re.sub(r"^(-D|--define-macro=)", "", flag) for flag in options.source.nvrtc_options
    )
    lines = (
        f"#define {macro.replace('=', ' ', 1)}" for macro in (*options.source.define, *for_nvrtc)
    )
    return without_comments(os.fsencode("\n".join(lines)))


def _set_by_the_host(conditions: MacroConditions, options: LinkOptions) -> set[str]:
    """The tested names that nvcc's settings could define, beyond those of a plain gcc."""
    settings = " ".join(os.environ.get(name, "") for name in toolkit.NVCC_FLAGS)
    names = conditions.names & set(re.findall(r"(?:-[DU]|\b)(\w+)", settings))
    if "-default-stream=per-thread" in options.source.nvcc_options:
        names |= conditions.names & {"CUDA_API_PER_THREAD_DEFAULT_STREAM"}
    is_plain_gcc = not (
        options.host_compiler
        or os.environ.get("NVCC_CCBIN")
        or re.search(_HOST_COMPILER_FLAG, settings)
        or any(option.startswith(("-m", "-f")) for option in options.host_options)
    )
    if not is_plain_gcc:
        reserved = {name for name in conditions.names if re.match(_RESERVED_NAME, name)}
        names |= reserved.difference(conditions.own_macros, AGREED)
    return {name for name in names if name.isidentifier()}


def _in_host_code(attempt: Attempt) -> Iterator[Gap]:
    if "variable" in attempt.took_host:
        yield Gap(
            "it has a host variable, which NVRTC would turn into a device variable",
            "mark the variable __device__ or __constant__",
        )
    code = "\n".join(attempt.files.values())
    hides_host_code = attempt.took_host or NVRTC_MACRO in code
    has_templates = re.search(_TEMPLATE_KERNEL, code) or (LAUNCH in code and "template" in code)
    if hides_host_code and has_templates and not attempt.has_instances:
        yield Gap(
            "its host code may instantiate kernels, which NVRTC would leave out",
            "name each kernel, as in --instantiate 'scale<float, 4>'",
        )


def _in_integers(attempt: Attempt) -> Iterator[Gap]:
    """libcu++ declares these types for NVRTC, and not as glibc does."""
    if not any(path.endswith("cuda/std/cstdint") for path in attempt.headers.system):
        return
    code = "\n".join(attempt.files.values())
    if re.search(_FAST_INTEGER, code):
        yield Gap("int_fast16_t and int_fast32_t are narrower under NVRTC", "write long instead")
    could_tell = (
        attempt.ptx is None
        or re.search(_MANGLED_LONG_LONG, attempt.ptx)
        or re.search(_TELLS_TYPES_APART, code)
    )
    if could_tell and re.search(_WIDE_INTEGER, code):
        yield Gap(
            "int64_t is long long to NVRTC and long to nvcc, so C++ names and overloads can differ",
            "write long and unsigned long in place of the 64-bit types of stdint.h",
        )
