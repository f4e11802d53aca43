"""A link that the cache does not have: plan, prepare each input, link, and verify."""

import re
from functools import partial
from typing import NamedTuple

from dlatool.errors import LinkError, about
from dlatool.formats.arch import Arch
from dlatool.formats.device_code import Module
from dlatool.formats.ptx import names_used_twice
from dlatool.linker import diagnostics, plan, stages
from dlatool.linker.diagnostics import Remarks
from dlatool.linker.inputs import read_input
from dlatool.linker.job import Job
from dlatool.linker.options import LinkOptions
from dlatool.linker.result import LinkResult
from dlatool.linker.symbols import SymbolTable
from dlatool.linker.units import Code, Unit, read_code, units_of
from dlatool.messages import quoted
from dlatool.native.toolchain import compilers
from dlatool.native.toolchain.demangle import demangle
from dlatool.process.children import Outcome
from dlatool.process.isolated import run_all_isolated, run_isolated

_UNDEFINED = r"(?:Undefined reference to|Unresolved extern (?:function|variable)) '([^']+)'"
_MISMATCH = r"(?:Prototype|Size) doesn't match for '([^']+)'"
_RUNTIME_PREFIXES = ("__cudaCDP", "cuda")


class _Prepared(NamedTuple):
    """Everything for one arch that is decided before nvJitLink runs."""

    arch: Arch
    codes: list[Code]
    flags: list[str]
    symbols: SymbolTable
    kernels: list[str]  # that must come out
    uses_runtime: bool


def build(job: Job) -> LinkResult:
    remarks = Remarks()
    units = _units(job, remarks)
    lto = plan.decide_lto(units, job.options, remarks)
    archs = job.options.archs or (plan.infer_arch(units, lto, remarks),)
    prepared = [_prepare(job, units, arch, lto, remarks) for arch in archs]
    work = [
        partial(
            compilers.link, job.linker.path, each.flags, list(map(stages.as_link_input, each.codes))
        )
        for each in prepared
    ]
    outcomes = run_all_isolated(work, job.parallel)
    outputs = [_verified(job, *pair, remarks) for pair in zip(prepared, outcomes, strict=True)]
    return LinkResult(
        data=_fatbin(job, archs, outputs) if job.options.emit == "fatbin" else outputs[0][0],
        archs=tuple(map(str, archs)),
        lto=any("-lto" in each.flags for each in prepared),
        kernels=tuple(module.kernels for _, module in outputs),
        warnings=tuple(remarks.warnings),
        notes=tuple(remarks.notes),
        linker_version=outcomes[0].value.version,
        device_runtime=job.device_runtime if any(each.uses_runtime for each in prepared) else None,
    )


def _units(job: Job, remarks: Remarks) -> list[Unit]:
    units = []
    for given in job.inputs:
        found = units_of(given)
        if not found:
            remarks.warn(f"{given.name} holds no device code")
        units += found
    if not units:
        names = quoted(each.name for each in job.inputs)
        raise LinkError(
            f"there is no device code to link in the inputs: {names}", "Build them with nvcc -dc."
        )
    return units


def _prepare(job: Job, units: list[Unit], arch: Arch, lto: bool, remarks: Remarks) -> _Prepared:
    codes = stages.compile_sources(job, plan.select(units, arch, lto), arch, lto, remarks)
    _check_ptx_output(job, codes)
    _check_cuda_version(job, codes)
    probes = stages.probe_ltoir(job, codes, arch)
    codes = [
        code._replace(module=probes[code].module) if code in probes else code for code in codes
    ]
    for code in codes:
        if code.module and not code.module.symbols and not code.entry:
            remarks.warn(f"{code.name} defines nothing; was it built without -dc or -rdc=true?")
    symbols = SymbolTable(codes)
    options = _with_recorded_fmad(job, codes, remarks)
    kernels = _wanted_kernels(job, symbols)
    flags = options.for_nvjitlink(arch, lto=bool(probes))
    if symbols.calls_into_ltoir():
        flags.append(stages.KEEP_FUNCTIONS)
    if options.kernels_used:
        flags += [f"-kernels-used={name}" for name in kernels]
    flags += [
        f"-variables-used={name}" for name in _kept_variables(job, symbols, list(probes.values()))
    ]
    runtime = _device_runtime(job, symbols, arch)
    symbols = SymbolTable(codes + runtime) if runtime else symbols
    symbols.check()
    codes = stages.assemble(job, codes, arch, remarks) + runtime
    return _Prepared(arch, codes, flags, symbols, kernels, bool(runtime))


def _check_ptx_output(job: Job, codes: list[Code]) -> None:
    others = [code.name for code in codes if code.kind != "ltoir"]
    if job.options.emit == "ptx" and others:
        raise LinkError(
            f"PTX can be written only from LTO-IR or source, and not from {quoted(others)}",
            "Build those with nvcc -dlto, or write a cubin.",
        )


def _check_cuda_version(job: Job, codes: list[Code]) -> None:
    """nvJitLink 12 takes CUDA 13's cubins without complaint, though their format has changed."""
    newer = [code.name for code in codes if code.module and code.module.needs_cuda_13]
    if newer and job.major == 12:
        raise LinkError(
            f"{quoted(newer)} came from CUDA 13, and the linker is CUDA 12's",
            "Rebuild with CUDA 12's nvcc, or give dlatool the source.",
        )


def _with_recorded_fmad(job: Job, codes: list[Code], remarks: Remarks) -> LinkOptions:
    options = job.options
    fixed = [
        code.name for code in codes if code.kind != "ltoir" and code.name not in job.source_keys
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
            remarks.warn(f"linking all LTO-IR with --fmad=false, as {quoted(unfused)} was built")
        return options._replace(fmad=False)
    return options


def _wanted_kernels(job: Job, symbols: SymbolTable) -> list[str]:
    if job.options.kernels_used:
        return symbols.matching("kernel", job.options.kernels_used, "--kernels-used")
    if kernels := list(symbols.defined("kernel")):
        return kernels
    raise LinkError(
        "the inputs define no kernel, so the output would hold no code",
        "Add the input that has the __global__ functions.",
    )


def _kept_variables(job: Job, symbols: SymbolTable, probes: list[Code]) -> list[str]:
    """Told to drop anything, LTO also drops what only the host sets, and computes with zeros."""
    options = job.options
    named = symbols.matching("variable", options.variables_used, "--variables-used")
    may_drop = bool(named) or options.optimize_unused_variables
    if not probes or not (may_drop or options.kernels_used):
        return named
    variables = [name for name in symbols.defined("variable") if name in symbols.definitions]
    if not may_drop:
        return variables
    in_use = set(symbols.references).union(*(names_used_twice(probe.data) for probe in probes))
    return list(dict.fromkeys([*named, *(name for name in variables if name in in_use)]))


def _device_runtime(job: Job, symbols: SymbolTable, arch: Arch) -> list[Code]:
    wanted = {name for name in symbols.unresolved() if name.startswith(_RUNTIME_PREFIXES)}
    if not wanted or not job.device_runtime or job.options.emit == "ptx":
        return []
    codes = plan.select(units_of(read_input(job.device_runtime)), arch, lto=False)
    return codes if wanted & SymbolTable(codes).definitions.keys() else []


def _verified(
    job: Job, prepared: _Prepared, outcome: Outcome, remarks: Remarks
) -> tuple[bytes, Module]:
    printed = diagnostics.printed_by(outcome, "nvJitLink")
    linked: compilers.Linked = outcome.value
    stages.check_created(linked, prepared.arch, printed)
    log, symbols = f"{linked.log}\n{printed}", prepared.symbols
    if undefined := list(dict.fromkeys(re.findall(_UNDEFINED, log))):
        raise symbols.undefined_error(undefined)
    if mismatch := re.search(_MISMATCH, log):
        raise symbols.disagreement_error(mismatch[1])
    if linked.failed_input is not None:
        code = prepared.codes[linked.failed_input]
        headline = "nvJitLink {}.{} cannot take {}".format(*linked.version, code.name)
        raise diagnostics.failure(headline, log, stages.ptx_name(code))
    # A status of success proves little: several errors are only printed.
    if linked.data is None or diagnostics.has_error(log):
        raise diagnostics.failure(f"linking for {prepared.arch} failed", log)
    texts = [code for code in prepared.codes if code.kind in ("ptx", "ltoir")]
    remarks.take(log, stages.ptx_name(texts[0]) if len(texts) == 1 else None)
    with about("nvJitLink's output"):
        module = read_code("", "ptx" if job.options.emit == "ptx" else "cubin", linked.data).module
    assert module is not None
    _check_output(job, prepared, module, remarks)
    return linked.data, module


def _check_output(job: Job, prepared: _Prepared, output: Module, remarks: Remarks) -> None:
    symbols = prepared.symbols
    present = {symbol.name for symbol in output.symbols}
    if lost := [name for name in prepared.kernels if name not in present]:
        origin = symbols.defined("kernel")[lost[0]]
        raise LinkError(
            f"nvJitLink dropped {quoted(map(demangle, lost))} of {origin}",
            "Build the inputs again with -dc. If that does not help, please report it.",
        )
    undefined = [name for name in output.unresolved if not name.startswith("__cudaCDP")]
    if undefined and job.options.emit == "ptx":
        raise symbols.undefined_error(undefined)
    removed = [
        name
        for name in symbols.defined("variable")
        if name in symbols.definitions and name not in present
    ]
    if removed and (job.options.variables_used or job.options.optimize_unused_variables):
        remarks.warn(
            f"removed variables that the host cannot then find: {quoted(map(demangle, removed))}"
        )


def _fatbin(job: Job, archs: tuple[Arch, ...], outputs: list[tuple[bytes, Module]]) -> bytes:
    cubins = [
        (str(arch).removeprefix("sm_"), data)
        for arch, (data, _) in zip(archs, outputs, strict=True)
    ]
    outcome = run_isolated(partial(compilers.make_fatbin, job.library("nvfatbin").path, cubins))
    diagnostics.printed_by(outcome, "nvFatbin")
    fatbin: bytes = outcome.value
    return fatbin
