"""Learning the symbols of LTO-IR, which is opaque, by compiling it to unoptimised PTX.

A small piece is compiled whole. A library could take minutes, so it is compiled beside a stub that
asks for just the functions which the other inputs call.
"""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from dlatool.formats.arch import Arch
from dlatool.formats.ptx import count_names
from dlatool.linker import diagnostics
from dlatool.linker.cache import key_of
from dlatool.linker.job import LinkJob
from dlatool.linker.symbols import SymbolTable
from dlatool.linker.tasks import LinkTask, run_tasks
from dlatool.linker.units import Code, as_link_input, dialect_flags, read_code
from dlatool.native.toolchain import compilers, toolkit
from dlatool.process.children import Outcome

# Otherwise LTO drops each function that no kernel in the LTO-IR itself calls.
KEEP_FUNCTIONS = "-Xnvvm=--force-device-c"
LIBRARY_BYTES = 128 << 10
WANTED_TABLE = "dlatool_wanted"


class _Question(NamedTuple):
    wanted: tuple[str, ...] = ()  # functions whose signatures are needed
    taken: tuple[str, ...] = ()  # functions that code outside LTO defines


def is_library(code: Code) -> bool:
    return code.kind == "ltoir" and len(code.data) > LIBRARY_BYTES


def probe_whole(job: LinkJob, codes: list[Code], arch: Arch) -> list[Code]:
    """Return the codes, with the symbols of each small piece of LTO-IR filled in."""
    small = [code for code in codes if code.kind == "ltoir" and not is_library(code)]
    texts = run_tasks(job, [_task(job, code, arch, None) for code in small], "reading LTO-IR")
    probed = {code: _with_probe(code, text, ()) for code, text in zip(small, texts, strict=True)}
    return [probed.get(code, code) for code in codes]


def probe_libraries(
    job: LinkJob, codes: list[Code], arch: Arch, meanwhile: Sequence[LinkTask] = ()
) -> list[Code]:
    """Return the codes, with those symbols of each LTO-IR library that the others need."""
    known = SymbolTable(codes)
    taken = _identifiers(
        name
        for name, use in known.defined("function").items()
        if use.code.kind != "ltoir" and use.symbol.binding == "global"
    )
    libraries = [index for index, code in enumerate(codes) if is_library(code)]
    codes = list(codes)
    wanted = known.unresolved_functions()
    while libraries:
        question = _Question(_identifiers(wanted), taken)
        tasks = [_task(job, codes[index], arch, question, known) for index in libraries]
        texts = run_tasks(job, [*tasks, *meanwhile], "reading and linking LTO-IR")
        for index, text in zip(libraries, texts, strict=False):
            codes[index] = _with_probe(codes[index], text, question.wanted)
        # One library may call into another.
        more = [name for name in SymbolTable(codes).unresolved_functions() if name not in wanted]
        if not more or len(libraries) == 1:
            break
        wanted = wanted + more
        meanwhile = ()
    return codes


def stub_source(wanted: Sequence[str], taken: Sequence[str] = ()) -> bytes:
    """Write source that makes LTO keep the `wanted` functions.

    LLVM joins functions by name alone, and keeps those whose address is in a variable.
    """
    lines = [f'extern "C" __device__ void {name}();' for name in wanted]
    lines += [f'extern "C" __device__ void {name}() {{}}' for name in taken]
    lines.append(f"__device__ void (*{WANTED_TABLE}[])() = {{{', '.join([*wanted, '0'])}}};")
    return "\n".join(lines).encode()


def _identifiers(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(name for name in names if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)))


def _task(
    job: LinkJob,
    code: Code,
    arch: Arch,
    question: _Question | None,
    known: SymbolTable | None = None,
) -> LinkTask:
    flags = [f"-arch={arch}", "-lto", "-ptx", "-O0", *dialect_flags([code], arch)]
    nvrtc = toolkit.find_library("nvrtc", job.major) if question else None
    work = partial(_probe, job.linker.path, nvrtc, flags, as_link_input(code), arch, question)
    key = key_of("probe", job.linker.identity, flags, question, code.data)
    return LinkTask(key, len(code.data), work, partial(_read_probe, job, code, arch, known))


def _probe(
    linker: str,
    nvrtc: toolkit.Tool | None,
    flags: list[str],
    code: compilers.LinkInput,
    arch: Arch,
    question: _Question | None,
) -> compilers.Linked:
    if question == _Question():
        return compilers.link(linker, flags, [code])
    # A linker refuses LTO-IR from a later compiler.
    if (
        question
        and nvrtc
        and compilers.nvrtc_version(nvrtc.path) <= compilers.nvjitlink_version(linker)
    ):
        options = [f"-arch=compute_{arch.label}", "-dlto", "-rdc=true", "-w"]
        if stub := compilers.compile_source(
            nvrtc.path, stub_source(*question), "stub", options
        ).data:
            return compilers.link(linker, flags, [code, compilers.LinkInput("ltoir", stub)])
    return compilers.link(linker, [*flags, KEEP_FUNCTIONS], [code])


def _read_probe(
    job: LinkJob, code: Code, arch: Arch, known: SymbolTable | None, outcome: Outcome
) -> bytes:
    printed = diagnostics.printed_by(outcome, f"nvJitLink, reading {code.name},")
    linked: compilers.Linked = outcome.value
    diagnostics.check_created(linked, arch, printed, dialect_flags([code], arch))
    if known and (twice := re.search(diagnostics.DEFINED_TWICE, linked.log)):
        raise known.duplicate_error(twice[1], [code.name])
    if linked.data is None:
        headline = f"cannot read the LTO-IR in {code.name}"
        raise diagnostics.failure(headline, f"{linked.log}\n{printed}", major=job.major)
    return linked.data


def _with_probe(code: Code, text: bytes, wanted: Sequence[str]) -> Code:
    probe = read_code(code.name, "ptx", text)
    assert probe.module is not None
    asked = set(wanted)
    # The stub declares each and takes its address. A third mention is the library's own call.
    mentions = count_names(probe.data) if asked else {}
    only_in_stub = {name for name in asked if mentions.get(name, 0) <= 2}
    symbols = []
    for symbol in probe.module.symbols:
        if symbol.name == WANTED_TABLE:
            continue
        if symbol.name in only_in_stub and symbol.binding == "undefined":
            continue
        if symbol.name in asked and symbol.binding == "local":
            # LTO made it local. If it is defined twice, the link itself will say so.
            symbol = symbol._replace(binding="weak")
        symbols.append(symbol)
    return code._replace(module=probe.module._replace(symbols=tuple(symbols)), probe=probe.data)
