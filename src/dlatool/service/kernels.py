"""Kernels as reports list them."""

from dataclasses import dataclass

from dlatool.formats.device_code import Kernel, Parameter
from dlatool.native.toolchain.demangle import demangle


@dataclass(frozen=True, slots=True)
class KernelFacts:
    """One kernel in a report, with the resources that it uses."""

    name: str
    demangled: str
    arch: str | None
    registers: int | None
    shared_bytes: int | None
    constant_bytes: int | None
    stack_bytes: int | None
    parameters: tuple[Parameter, ...]


def kernel_facts(kernel: Kernel, arch: str | None) -> KernelFacts:
    return KernelFacts(demangled=demangle(kernel.name), arch=arch, **kernel._asdict())
