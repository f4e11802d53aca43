"""The sources of a link, compiled in parallel and cached one by one."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from dlatool.errors import FileError, LinkError, UnavailableError
from dlatool.formats.arch import Arch
from dlatool.linker import diagnostics
from dlatool.linker.cache import key_of
from dlatool.linker.diagnostics import Remarks
from dlatool.linker.headers import Headers
from dlatool.linker.inputs import Input
from dlatool.linker.job import LinkJob
from dlatool.linker.options import NVRTC_MACRO
from dlatool.linker.result import Source
from dlatool.linker.sources import C_HEADERS, CompileRequest, Translation, translate
from dlatool.linker.tasks import LinkTask, run_tasks
from dlatool.linker.units import Code, units_of, unpacked
from dlatool.messages import quoted
from dlatool.process.children import Outcome

_HOST_CODE = r"JIT mode|host code launches|open source file .[a-z_]+.(?!\.)\s"


def compile_sources(
    job: LinkJob, codes: list[Code], arch: Arch, lto: bool, remarks: Remarks
) -> tuple[list[Code], list[Source]]:
    """Replace each source in `codes` by its compiled form, and say how each was compiled."""
    sources = [code for code in codes if code.kind == "source"]
    is_alone = len(codes) == 1 and job.options.emit != "object"
    translations = translations_of(job, sources, arch, lto, is_alone)
    pairs = list(zip(sources, translations, strict=True))
    if failures := [_failure(job, code, result) for code, result in pairs if result.data is None]:
        # A mistake in a source comes first, since installing nvcc would not fix it.
        first = min(failures, key=lambda error: isinstance(error, UnavailableError))
        raise type(first)("\n".join(error.message for error in failures), first.hint)
    instantiated = {kernel for result in translations for kernel in result.instantiated}
    if lost := [name for name in job.options.source.instantiate if name not in instantiated]:
        raise LinkError(f"no source has a template for {quoted(lost)}", "Check --instantiate.")
    compiled = {}
    for code, translation in pairs:
        _take_warnings(translation, remarks)
        assert translation.data is not None
        (unit,) = units_of(Input(code.name, translation.kind, translation.data))
        compiled[code] = unpacked(max(unit.forms, key=lambda form: form.kind == "ltoir"))
    facts = [
        Source(code.name, result.compiler, result.reason, result.headers) for code, result in pairs
    ]
    return [compiled.get(code, code) for code in codes], facts


def translations_of(
    job: LinkJob, sources: Sequence[Code], arch: Arch, lto: bool, is_alone: bool
) -> list[Translation]:
    """Compile the sources in parallel. The translation of one that fails has no data."""
    options = job.options
    as_arch = dict(options.virtual_archs).get(arch, arch)
    nvrtc = None if options.source.compiler == "nvcc" else job.library("nvrtc")
    nvccs = tuple(nvcc.path for nvcc in job.nvccs)
    host = options.host_compiler, options.host_options, options.optimisation
    flags = options.for_compiler(as_arch, not is_alone), options.source, options.arch_list, host

    def task(code: Code) -> LinkTask:
        if b"\0" in code.data:
            raise FileError(f"{code.name} is not text: it has a NUL byte", "Check the file.")
        request = CompileRequest(
            code.name,
            code.data,
            options,
            as_arch,
            lto,
            is_alone,
            len(sources) == 1,
            nvrtc,
            nvccs,
            job.major,
            job.cache.enabled,
        )
        key = key_of(
            "source", job.compilers, flags, lto, request.is_only_source, code.name, code.data
        )
        work = partial(translate, request)
        finish = partial(_read_translation, code)
        return LinkTask(key, len(code.data), work, finish, _can_be_checked, _is_current)

    tasks = list(map(task, sources))
    return list(map(_from_cache, run_tasks(job, tasks, f"compiling for {arch}", makes_files=True)))


def _read_translation(code: Code, outcome: Outcome) -> Translation:
    diagnostics.printed_by(outcome, f"NVRTC, compiling {code.name},")
    translation: Translation = outcome.value
    return translation


def _from_cache(fields: Any) -> Translation:
    translation = Translation(*fields)
    return translation._replace(headers=Headers(*translation.headers))


def _can_be_checked(translation: Translation) -> bool:
    return bool(translation.data and translation.headers.fingerprint)


def _is_current(fields: Any) -> bool:
    return _from_cache(fields).headers.are_unchanged()


def _take_warnings(translation: Translation, remarks: Remarks) -> None:
    for block in filter(str.strip, re.split(r"\n(?=\S)", translation.log)):
        # Sources written for NVRTC define M_PI and INFINITY themselves.
        if diagnostics.severity_of(block) == "warning" and C_HEADERS not in block:
            remarks.warn(diagnostics.in_users_terms(block.rstrip(), None))


def _failure(job: LinkJob, code: Code, translation: Translation) -> LinkError | UnavailableError:
    failure = diagnostics.failure(f"cannot compile {code.name}", translation.log, major=job.major)
    if translation.remedy:
        headline = f"{code.name} needs nvcc: {translation.reason}"
        message = "\n".join([headline, *diagnostics.lines_of(translation.log)])
        return _needs_nvcc_error(job, translation, message, translation.remedy)
    if translation.compiler == "nvrtc" and re.search(_HOST_CODE, translation.log):
        message = f"{failure.message}\nNVRTC cannot compile host code or C++ library headers."
        remedy = (
            f"put that code under #ifndef {NVRTC_MACRO}, give -D{NVRTC_MACRO}, "
            "and name templates with --instantiate"
        )
        return _needs_nvcc_error(job, translation, message, remedy)
    if translation.compiler == "nvcc" and NVRTC_MACRO in (translation.reason or ""):
        failure.hint = f"{failure.hint} If the source is written for NVRTC, give -D{NVRTC_MACRO}."
    return failure


def _needs_nvcc_error(
    job: LinkJob, translation: Translation, message: str, remedy: str
) -> LinkError | UnavailableError:
    if translation.ways_to_nvcc:
        return UnavailableError(
            f"{message}\nThis machine has no nvcc of CUDA {job.major}, which the linker uses.",
            f"{translation.ways_to_nvcc}\nOr {remedy}.",
        )
    return LinkError(message, f"{_how_to_get_nvcc(job)}. Or {remedy}.")


def _how_to_get_nvcc(job: LinkJob) -> str:
    source = job.options.source
    if source.compiler == "nvrtc":
        return "Leave out --compiler nvrtc"
    if source.is_for_nvrtc:
        flag = "-Xnvrtc" if source.nvrtc_options else f"-D{NVRTC_MACRO}"
        return f"Leave out {flag}"
    return f"Put CUDA {job.major}'s nvcc on PATH, with its host compiler"
