"""The report of `dlatool link`."""

from dataclasses import dataclass

from dlatool.reports import ShortRepr, optional, unreported
from dlatool.service.kernels import KernelFacts, kernel_facts
from dlatool.service.link.link import Linking


@dataclass(frozen=True, slots=True)
class LinkedInput:
    """Describes one input of a link."""

    path: str
    kind: str
    compiler: str | None = optional()  # of a source


@dataclass(frozen=True, slots=True)
class LinkReport(ShortRepr):
    """Reports a link: its output, inputs and kernels."""

    output: str | None
    emit: str
    size_bytes: int
    arch: str  # several are joined by commas
    lto: bool
    whole_program: bool
    cached: bool
    nvjitlink: str
    inputs: list[LinkedInput]
    kernels: list[KernelFacts]
    warnings: list[str]
    data: bytes = unreported()
    lacks_ptxas: bool = unreported()


def link_report(linking: Linking) -> LinkReport:
    request, job, result, kind, data, warnings = linking
    # For one arch a source may need nvcc, and not for another.
    compilers = {
        source.name: source.compiler
        for source in sorted(result.sources, key=lambda source: source.compiler == "nvcc")
    }
    inputs = [LinkedInput(file.name, file.kind, compilers.get(file.name)) for file in job.inputs]
    if result.device_runtime:
        inputs.append(LinkedInput(result.device_runtime, "archive"))
    return LinkReport(
        output=request.output,
        emit=kind,
        size_bytes=len(data),
        arch=",".join(result.archs),
        lto=result.lto,
        whole_program=result.whole_program,
        cached=result.cached,
        nvjitlink="{}.{}".format(*result.linker_version),
        inputs=inputs,
        kernels=[
            kernel_facts(kernel, arch)
            for arch, kernels in zip(result.archs, result.kernels, strict=True)
            for kernel in kernels
        ],
        warnings=warnings,
        data=data,
        lacks_ptxas=result.lacks_ptxas,
    )
