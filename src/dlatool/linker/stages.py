"""The work done on each input by itself, in parallel and cached: compile, probe, assemble."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from dlatool import messages
from dlatool.errors import FileError, LinkError
from dlatool.formats.arch import Arch
from dlatool.linker import diagnostics
from dlatool.linker.cache import key_of
from dlatool.linker.diagnostics import Remarks
from dlatool.linker.job import Job
from dlatool.linker.units import Code, read_code
from dlatool.native.toolchain import compilers, toolkit
from dlatool.process.children import Outcome
from dlatool.process.isolated import run_all_isolated

# Otherwise LTO drops each function that no kernel in the LTO-IR itself calls.
KEEP_FUNCTIONS = "-Xnvvm=--force-device-c"
# Below this much PTX, starting ptxas costs more than it can save.
_WORTH_ASSEMBLING_BYTES = 32_000
_SECONDS_TO_REMOVE_SCRATCH = 1

_Product = tuple[bytes, str]  # data, and the tool's log


class _Task(NamedTuple):
    code: Code
    key: str | None
    work: Callable[[], Any]
    finish: Callable[[Outcome], _Product]


def compile_sources(
    job: Job, codes: list[Code], arch: Arch, lto: bool, remarks: Remarks
) -> list[Code]:
    sources = [code for code in codes if code.kind == "source"]
    if not sources:
        return codes
    nvrtc = job.library("nvrtc")
    flags = job.options.for_nvrtc(arch, lto) + [
        f"-I{each}" for each in toolkit.include_folders(nvrtc)
    ]

    def task(code: Code) -> _Task:
        source_key = job.source_keys[code.name]
        if b"\0" in code.data:
            raise FileError(f"{code.name} is not text: it has a NUL byte", "Check the file.")
        work = partial(compilers.compile_source, nvrtc.path, code.data, code.name, flags)
        return _Task(
            code, source_key and key_of("nvrtc", source_key, flags), work, partial(_compiled, code)
        )

    products = _run(job, list(map(task, sources)), job.headers_are_unchanged)
    for _, log in products.values():
        for block in filter(str.strip, re.split(r"\n(?=\S)", log)):
            if diagnostics.severity_of(block) == "warning":
                remarks.warn(diagnostics.in_users_terms(block.rstrip(), None))
    kind = "ltoir" if lto else "ptx"
    return [
        read_code(code.name, kind, products[code][0]) if code in products else code
        for code in codes
    ]


def probe_ltoir(job: Job, codes: list[Code], arch: Arch) -> dict[Code, Code]:
    """Each piece of LTO-IR as unoptimised PTX, which is the only way to see its symbols."""
    flags = [f"-arch={arch}", "-lto", "-ptx", "-O0", KEEP_FUNCTIONS]

    def task(code: Code) -> _Task:
        work = partial(compilers.link, job.linker.path, flags, [as_link_input(code)])
        key = key_of("probe", job.linker.identity, flags, code.data)
        return _Task(code, key, work, partial(_probed, code, arch))

    products = _run(job, [task(code) for code in codes if code.kind == "ltoir"])
    return {code: read_code(code.name, "ptx", data) for code, (data, _) in products.items()}


def assemble(job: Job, codes: list[Code], arch: Arch, remarks: Remarks) -> list[Code]:
    """PTX through `ptxas -c`, which gives the code of a direct link. nvJitLink's -r does not."""
    texts = [code for code in codes if code.kind == "ptx"]
    size = sum(len(code.data) for code in texts)
    if size < _WORTH_ASSEMBLING_BYTES:
        return codes
    from dlatool.native.toolchain.ptxas import has_scratch_room, run_ptxas

    ptxas = matching_assembler(job)
    if ptxas is None or not has_scratch_room(size):
        return codes
    flags = job.options.for_ptxas(arch)
    messages.log(f"{ptxas.path} {' '.join(flags)}")

    def task(code: Code) -> _Task:
        work = partial(run_ptxas, [ptxas.path, *flags], code.data)
        key = key_of("ptxas", ptxas.identity, flags, code.data)
        return _Task(code, key, work, partial(_assembled, code))

    products = _run(job, list(map(task, texts)), grace=_SECONDS_TO_REMOVE_SCRATCH)
    for code, (_, log) in products.items():
        remarks.take(log, ptx_name(code))
    return [
        code._replace(kind="cubin", data=products[code][0], entry=None)
        if code in products
        else code
        for code in codes
    ]


def matching_assembler(job: Job) -> toolkit.Tool | None:
    """Even a ptxas of another patch release can give other code than the linker does."""
    assemblers = toolkit.find_assemblers(job.major)
    key = key_of("assembler", job.linker.identity, [each.identity for each in assemblers])
    position = job.cache.get(key)
    if position is None and assemblers:
        wanted = toolkit.release_of(job.linker.path)
        releases = (toolkit.release_of(each.path) for each in assemblers)
        position = next(
            (at for at, release in enumerate(releases) if wanted and release == wanted), -1
        )
        job.cache.put(key, position)
    if position is None or position < 0:
        messages.log("no ptxas of the linker's release; linking PTX directly")
        return None
    found: toolkit.Tool = assemblers[position]
    return found


def as_link_input(code: Code) -> compilers.LinkInput:
    """LTO-IR from a fatbin is packed in a way that only nvJitLink can undo, so it stays in one."""
    return compilers.LinkInput(
        "fatbin" if code.entry and code.kind == "ltoir" else code.kind, code.data
    )


def ptx_name(code: Code) -> str:
    """What a line number in an assembler's message counts lines of."""
    return f"the PTX of {code.name}" if code.entry or code.name.endswith(".cu") else code.name


def check_created(linked: compilers.Linked, arch: Arch, printed: str) -> None:
    """nvJitLink does not say which of its options it refused."""
    if linked.failed_call != "nvJitLinkCreate":
        return
    version = "{}.{}".format(*linked.version)
    if linked.status == 1:
        raise LinkError(
            f"nvJitLink {version} does not know one of the options, or {arch}",
            "-v shows them. A newer nvJitLink may know it.",
        )
    is_dropped = arch.number < 75 and linked.version >= (13, 0)
    raise LinkError(
        "\n".join([f"nvJitLink {version} cannot link for {arch}", *diagnostics.lines_of(printed)]),
        "Use --cuda 12, with the cu12 extra."
        if is_dropped
        else "Check --arch, or upgrade nvJitLink.",
    )


def _run(
    job: Job, tasks: Sequence[_Task], may_store: Callable[[], bool] = lambda: True, grace: float = 0
) -> dict[Code, _Product]:
    stored = {task.code: job.cache.get(task.key) for task in tasks}
    # The largest first, so that no core is left with a long job at the end.
    missing = sorted(
        (task for task in tasks if not stored[task.code]), key=lambda task: -len(task.code.data)
    )
    outcomes = run_all_isolated([task.work for task in missing], job.parallel, grace=grace)
    storing = bool(missing) and may_store()
    failures = []
    for task, outcome in zip(missing, outcomes, strict=True):
        try:
            stored[task.code] = task.finish(outcome)
        except LinkError as error:
            failures.append(error)
        else:
            job.cache.put(task.key if storing else None, stored[task.code])
    if failures:
        raise LinkError(
            "\n".join(dict.fromkeys(error.message for error in failures)), failures[0].hint
        )
    return stored


def _compiled(code: Code, outcome: Outcome) -> _Product:
    printed = diagnostics.printed_by(outcome, f"NVRTC, compiling {code.name},")
    data, log = outcome.value
    if not data:
        raise diagnostics.failure(f"cannot compile {code.name}", f"{log}\n{printed}")
    return data, log


def _probed(code: Code, arch: Arch, outcome: Outcome) -> _Product:
    printed = diagnostics.printed_by(outcome, f"nvJitLink, reading {code.name},")
    linked: compilers.Linked = outcome.value
    check_created(linked, arch, printed)
    if linked.data is None:
        raise diagnostics.failure(
            f"cannot read the LTO-IR in {code.name}", f"{linked.log}\n{printed}"
        )
    return linked.data, ""


def _assembled(code: Code, outcome: Outcome) -> _Product:
    diagnostics.printed_by(outcome, f"ptxas, assembling {code.name},")
    assembled: Outcome = outcome.value
    if assembled.error or (assembled.status or 0) < 0:
        diagnostics.printed_by(assembled, f"ptxas, assembling {code.name},")
    if assembled.value is None:
        raise diagnostics.failure(f"cannot assemble {code.name}", assembled.printed, ptx_name(code))
    return assembled.value, assembled.printed
