"""`dlatool inspect-module` for device code."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, cast

from dlatool import messages
from dlatool.errors import FileError, LinkError, UnavailableError
from dlatool.formats.arch import OLDEST_IN_CUDA_13
from dlatool.formats.device_code import Module
from dlatool.linker import probes
from dlatool.linker.cache import Cache
from dlatool.linker.inputs import DAMAGED_HINT, Input, as_input
from dlatool.linker.job import LinkJob
from dlatool.linker.link import link
from dlatool.linker.options import LinkOptions
from dlatool.linker.result import LACKS_PTXAS
from dlatool.linker.units import Code, as_link_input, units_of, unpacked
from dlatool.reports import Checked, ShortRepr, optional
from dlatool.service import suggestions
from dlatool.service.kernels import KernelFacts, kernel_facts

Kind = Literal["cubin", "ptx", "ltoir", "fatbin", "object", "archive"]


@dataclass(frozen=True, slots=True)
class MemberFacts:
    """Describes one cubin, PTX or LTO-IR image inside a container."""

    name: str
    kind: str
    arch: str | None
    size_bytes: int
    relocatable: bool
    constant_bytes: int | None
    kernels: list[KernelFacts]
    undefined_symbols: list[str]


@dataclass(frozen=True, slots=True)
class Violation:
    """Says which resource of a kernel is over its limit."""

    kernel: str
    arch: str | None
    resource: str
    value: int | None  # None for a stack that recursion leaves unbounded
    limit: int


@dataclass(frozen=True, slots=True)
class DeviceCodeReport(Checked, ShortRepr):
    """Reports the kernels in device code, and the resources that they use."""

    path: str
    kind: Kind
    size_bytes: int
    sha256: str
    arch: str | None  # several are joined by commas
    relocatable: bool
    constant_bytes: int | None
    kernels: list[KernelFacts]
    undefined_symbols: list[str]
    members: list[MemberFacts] | None = optional()
    passed: bool | None = optional()
    violations: list[Violation] | None = optional()


def inspect_device_code(path: str, data: bytes, limits: Mapping[str, int]) -> DeviceCodeReport:
    """Describe device code, and check its kernels against `limits`, which are keyed by field."""
    given = as_input(path, data)
    if given.kind == "source":
        raise FileError(
            f"{path} is CUDA source",
            messages.with_command("Compile the source first:", suggestions.link_command(path)),
        )
    is_container = given.kind in ("fatbin", "object", "archive")
    members = []
    shown = []
    defined: set[str] = set()
    for unit in units_of(given):
        # Beside a cubin, PTX or LTO-IR is the same kernels again, and slow to compile.
        has_cubin = any(code.kind == "cubin" for code in unit.forms)
        for code in map(unpacked, unit.forms):
            if code.kind == "cubin":
                should_link = bool(limits)
            else:
                should_link = not has_cubin and (bool(limits) or not is_container)
            module = _module_of(code, should_link, must_be_final=bool(limits))
            members.append(_member(code, module, unit.is_relocatable))
            defined.update(
                symbol.name for symbol in module.symbols if symbol.binding in ("global", "weak")
            )
            if code.kind == "cubin" or not has_cubin:
                shown.append(members[-1])
    kernels = [kernel for member in shown for kernel in member.kernels]
    undefined = (name for member in members for name in member.undefined_symbols)
    violations = _violations(path, kernels, limits) if limits else None
    return DeviceCodeReport(
        path=path,
        kind=cast(Kind, given.kind),
        size_bytes=len(data),
        sha256=hashlib.sha256(data).hexdigest(),
        arch=",".join(dict.fromkeys(member.arch for member in members if member.arch)) or None,
        relocatable=all(member.relocatable for member in members),
        constant_bytes=None if is_container else members[0].constant_bytes,
        kernels=kernels,
        undefined_symbols=[name for name in dict.fromkeys(undefined) if name not in defined],
        members=members if is_container else None,
        passed=None if violations is None else not violations,
        violations=violations,
    )


def _module_of(code: Code, should_link: bool, must_be_final: bool) -> Module:
    """A kernel's resources are final only once it is linked with the functions that it calls."""
    module = code.module or _probe_ltoir(code)
    if not should_link or module.is_linked or not module.kernels:
        return module
    if module.unresolved and not must_be_final:
        return module
    try:
        result = link(_job_for(code))
    except (LinkError, UnavailableError) as error:
        if must_be_final:
            # A limit that cannot be checked must not pass.
            raise UnavailableError(
                f"{code.name}: resources are not known before linking, which fails here: {error}",
                "Link the file first, and inspect the output.",
            ) from error
        messages.warn(f"resources are unknown, since the code does not link here: {error}")
        return module
    if result.lacks_ptxas:
        messages.note(f"{code.name}: {LACKS_PTXAS}")
    by_name = {kernel.name: kernel for kernel in result.kernels[0]}
    return module._replace(kernels=tuple(by_name[kernel.name] for kernel in module.kernels))


def _probe_ltoir(code: Code) -> Module:
    if code.arch is None:
        raise FileError(f"{code.name}: damaged: the LTO-IR states no arch", DAMAGED_HINT)
    try:
        job = _job_for(code)
        (read,) = probes.probe_libraries(job, probes.probe_whole(job, [code], code.arch), code.arch)
    except LinkError as error:
        raise FileError(error.message, error.hint) from error
    assert read.module is not None
    return read.module


def _job_for(code: Code) -> LinkJob:
    is_old = code.arch is not None and code.arch.number < OLDEST_IN_CUDA_13
    inputs = [Input(code.name, *as_link_input(code))]
    return LinkJob(inputs, LinkOptions(), Cache(), cuda=12 if is_old else None)


def _member(code: Code, module: Module, is_relocatable: bool) -> MemberFacts:
    arch = str(code.arch) if code.arch else None
    return MemberFacts(
        name=code.name,
        kind=code.kind,
        arch=arch,
        size_bytes=len(code.data),
        relocatable=is_relocatable and not module.is_linked,
        constant_bytes=module.constant_bytes,
        kernels=[kernel_facts(kernel, arch) for kernel in module.kernels],
        undefined_symbols=module.unresolved,
    )


def _violations(
    path: str, kernels: list[KernelFacts], limits: Mapping[str, int]
) -> list[Violation]:
    if not kernels:
        raise FileError(
            f"{path} has no kernel to check against a limit", "Inspect the linked output instead."
        )
    violations = []
    for kernel in kernels:
        for resource, limit in limits.items():
            value = getattr(kernel, resource)
            if value is None or value > limit:
                violations.append(Violation(kernel.demangled, kernel.arch, resource, value, limit))
    return violations
