"""The report of `dlatool link`."""

from dataclasses import dataclass

from dlatool.reports import unreported
from dlatool.service.kernels import KernelFacts, kernel_facts
from dlatool.service.link.link import Linking


@dataclass(frozen=True, slots=True)
class LinkedInput:
    path: str
    kind: str


@dataclass(frozen=True, slots=True)
class LinkReport:
    output: str | None
    emit: str
    size_bytes: int
    arch: str  # several are joined by commas
    lto: bool
    cached: bool
    nvjitlink: str
    inputs: list[LinkedInput]
    kernels: list[KernelFacts]
    warnings: list[str]
    data: bytes = unreported()


def link_report(linking: Linking) -> LinkReport:
    request, job, result, warnings = linking
    inputs = [LinkedInput(each.name, each.kind) for each in job.inputs]
    if result.device_runtime:
        inputs.append(LinkedInput(result.device_runtime, "archive"))
    return LinkReport(
        output=request.output,
        emit=job.options.emit,
        size_bytes=len(result.data),
        arch=",".join(result.archs),
        lto=result.lto,
        cached=result.cached,
        nvjitlink="{}.{}".format(*result.linker_version),
        inputs=inputs,
        kernels=[
            kernel_facts(kernel, arch)
            for arch, kernels in zip(result.archs, result.kernels, strict=True)
            for kernel in kernels
        ],
        warnings=warnings,
        data=result.data,
    )
