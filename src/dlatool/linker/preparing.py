"""All that is decided for one arch before nvJitLink runs: what it is given, and how."""

from typing import NamedTuple

from dlatool.errors import LinkError
from dlatool.formats.arch import Arch
from dlatool.formats.ptx import count_names
from dlatool.linker import libraries, plan, probes
from dlatool.linker.diagnostics import Remarks
from dlatool.linker.gathering import Gathered
from dlatool.linker.job import LinkJob
from dlatool.linker.options import LinkOptions
from dlatool.linker.result import Source
from dlatool.linker.symbols import SymbolTable
from dlatool.linker.units import Code, dialect_flags
from dlatool.messages import quoted


class LinkTarget(NamedTuple):
    """Says what one run of nvJitLink must produce."""

    arch: Arch
    lto: bool
    as_ptx: bool = False


class PreparedInputs(NamedTuple):
    """Holds the code and flags for one run of nvJitLink, and what to check its output for."""

    target: LinkTarget
    codes: list[Code]
    flags: list[str]
    symbols: SymbolTable
    kernels: list[str]  # that must come out
    runtime: list[Code]  # those of `codes` that are the device runtime's


def read_codes(
    job: LinkJob, gathered: Gathered, target: LinkTarget, remarks: Remarks
) -> tuple[list[Code], list[Source]]:
    """Choose one form of each unit, compile the sources, and read the symbols.

    Only large LTO-IR libraries are left unread.
    """
    plan.check_arch(gathered.units, target.arch, target.lto, job.major)
    codes = plan.select(gathered.units, target.arch, target.lto)
    sources: list[Source] = []
    if job.source_names:
        from dlatool.linker.compiling import compile_sources

        codes, sources = compile_sources(job, codes, target.arch, target.lto, remarks)
    others = [code.name for code in codes if code.kind != "ltoir"]
    if job.options.emit == "ptx" and others:
        raise LinkError(
            f"PTX can be written only from LTO-IR or source, and not from {quoted(others)}",
            "Build those inputs with nvcc -dlto, or write a cubin.",
        )
    plan.check_cuda_version(codes, job.major)
    codes = probes.probe_whole(job, codes, target.arch)
    for code in codes:
        if code.module and not code.module.symbols and not code.entry:
            remarks.warn(f"{code.name} defines nothing; was it built without -dc or -rdc=true?")
    return codes, sources


def prepare(
    job: LinkJob, gathered: Gathered, codes: list[Code], target: LinkTarget, remarks: Remarks
) -> PreparedInputs:
    arch = target.arch
    symbols = SymbolTable(codes)
    options = _with_recorded_fmad(job, codes, remarks)
    kernels = _wanted_kernels(job, symbols)
    has_ltoir = any(code.kind == "ltoir" for code in codes)
    flags = options.for_nvjitlink(arch, has_ltoir, target.as_ptx) + dialect_flags(codes, arch)
    if calls := symbols.calls_into_ltoir():
        flags.append(probes.KEEP_FUNCTIONS)
    for caller, library in calls:
        if probes.is_library(library):
            remarks.note(
                f"{caller.name} is not LTO-IR, so all of {library.name} was compiled for it. "
                f"Build {caller.name} with -dlto to link only the functions that it calls"
            )
    # Told which variables to keep, nvJitLink drops every kernel that it is not told of.
    if options.kernels_used or options.variables_used:
        flags += [f"-kernels-used={name}" for name in kernels]
    flags += [f"-variables-used={name}" for name in _kept_variables(job, symbols)]
    runtime = []
    if not target.as_ptx:
        runtime = libraries.device_runtime(job, symbols, arch)
        plan.check_cuda_version(runtime, job.major)
        codes = [*codes, *runtime, *libraries.libdevice(job, symbols, arch)]
    symbols = SymbolTable(codes, gathered.left_out)
    symbols.check()
    return PreparedInputs(target, codes, flags, symbols, kernels, runtime)


def _with_recorded_fmad(job: LinkJob, codes: list[Code], remarks: Remarks) -> LinkOptions:
    options = job.options
    fixed = [
        code.name for code in codes if code.kind != "ltoir" and code.name not in job.source_names
    ]
    if options.float_modes and fixed:
        remarks.warn(
            f"floating-point options do not change code that is already compiled: {quoted(fixed)}"
        )
    unfused = [
        code.name for code in codes if code.entry and "-fmad=0" in code.entry.options.split()
    ]
    if unfused and options.fmad is None:
        # nvJitLink 13 would fuse them all the same.
        if len(unfused) < sum(code.kind == "ltoir" for code in codes):
            remarks.warn(
                f"linking all LTO-IR with --fmad=false, because {quoted(unfused)} was built with it"
            )
        return options._replace(fmad=False)
    return options


def _wanted_kernels(job: LinkJob, symbols: SymbolTable) -> list[str]:
    if job.options.kernels_used:
        return symbols.matching("kernel", job.options.kernels_used, "--kernels-used")
    kernels = list(symbols.defined("kernel"))
    # An object is needed for the host's link all the same.
    if kernels or job.options.emit == "object":
        return kernels
    hint = "Add the input that has the __global__ functions."
    if job.source_names:
        hint += " For a template, name what to build, as in --instantiate 'scale<float, 4>'."
    raise LinkError("the inputs define no kernel, so the output would hold no code", hint)


def _kept_variables(job: LinkJob, symbols: SymbolTable) -> list[str]:
    """List the variables that LTO must keep.

    Once LTO may drop anything, it also drops variables that only the host sets, and then computes
    with zeros.
    """
    options = job.options
    named = symbols.matching("variable", options.variables_used, "--variables-used")
    may_drop = bool(named) or options.optimize_unused_variables
    texts = [code.probe for code in symbols.codes if code.probe]
    if not texts or not (may_drop or options.kernels_used):
        return named
    variables = [name for name in symbols.defined("variable") if name in symbols.definitions]
    if not may_drop:
        return variables
    mentioned = {name for text in texts for name, count in count_names(text).items() if count > 1}
    in_use = mentioned | symbols.references.keys()
    return list(dict.fromkeys([*named, *(name for name in variables if name in in_use)]))
