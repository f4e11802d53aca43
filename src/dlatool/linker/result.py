"""What a link gives, and its form in the cache."""

from typing import Any, NamedTuple

from dlatool.formats.device_code import Kernel, Parameter
from dlatool.linker.headers import Headers

LACKS_PTXAS = (
    "no ptxas here takes it, so it is relocatable code, which can need more registers than a whole "
    "program. The ptxas extra has one for CUDA 13, and the cu12 extra for CUDA 12"
)


class Source(NamedTuple):
    name: str
    compiler: str  # "nvrtc" or "nvcc"
    reason: str | None  # for which nvcc was chosen
    headers: Headers


class LinkResult(NamedTuple):
    data: bytes
    archs: tuple[str, ...] = ()  # compute_87 for PTX that a fatbin carries
    kernels: tuple[tuple[Kernel, ...], ...] = ()  # for each arch
    lto: bool = False
    whole_program: bool = False
    is_packed: bool = False  # from finished cubins
    lacks_ptxas: bool = False  # or it would have been a whole program
    sources: tuple[Source, ...] = ()  # for each arch again
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    linker_version: tuple[int, int] = (0, 0)
    device_runtime: str | None = None  # its path, if it was needed
    cached: bool = False

    def is_current(self) -> bool:
        return all(headers.are_unchanged() for headers in {each.headers for each in self.sources})

    @property
    def notes_on_compilers(self) -> list[str]:
        reasons = {each.name: each.reason for each in self.sources if each.reason}
        return [f"compiled {name} with nvcc: {reason}" for name, reason in reasons.items()]


def from_stored(fields: Any) -> LinkResult:
    result = LinkResult(*fields)
    stored: Any = result
    kernels = tuple(
        tuple(
            Kernel(name, tuple(Parameter(*each) for each in layout), *rest)
            for name, layout, *rest in listed
        )
        for listed in stored.kernels
    )
    sources = tuple(
        Source(name, compiler, reason, Headers(*headers))
        for name, compiler, reason, headers in stored.sources
    )
    return result._replace(kernels=kernels, sources=sources, cached=True)
