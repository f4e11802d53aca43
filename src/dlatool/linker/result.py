"""What a link gives, and its form in the cache."""

from typing import Any, NamedTuple

from dlatool.formats.device_code import Kernel, Parameter
from dlatool.linker.headers import Headers

LACKS_PTXAS = (
    "no installed ptxas accepts this PTX, so it was linked as relocatable code, "
    "which can need more "
    "registers. dlatool's ptxas extra installs a ptxas for CUDA 13, and its cu12 extra for CUDA 12"
)


class Source(NamedTuple):
    """Records how one source was compiled."""

    name: str
    compiler: str  # "nvrtc" or "nvcc"
    reason: str | None  # why nvcc was chosen
    headers: Headers


class LinkResult(NamedTuple):
    """Holds a link's output, and all that is needed to report it again from the cache."""

    data: bytes
    archs: tuple[str, ...] = ()  # compute_87 for PTX that a fatbin carries
    kernels: tuple[tuple[Kernel, ...], ...] = ()  # for each arch
    lto: bool = False
    whole_program: bool = False
    is_packed: bool = False  # from cubins that were already linked
    lacks_ptxas: bool = False  # or it would have been a whole program
    sources: tuple[Source, ...] = ()  # for each arch again
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    linker_version: tuple[int, int] = (0, 0)
    device_runtime: str | None = None  # its path, if it was needed
    cached: bool = False

    def is_current(self) -> bool:
        distinct = {source.headers for source in self.sources}
        return all(headers.are_unchanged() for headers in distinct)

    @property
    def notes_on_compilers(self) -> list[str]:
        reasons = {source.name: source.reason for source in self.sources if source.reason}
        return [f"compiled {name} with nvcc: {reason}" for name, reason in reasons.items()]


def from_stored(fields: Any) -> LinkResult:
    """Rebuild a result from the plain tuples that the cache returns."""
    result = LinkResult(*fields)
    stored: Any = result
    kernels = tuple(tuple(map(_kernel_from_stored, of_one_arch)) for of_one_arch in stored.kernels)
    sources = tuple(
        Source(name, compiler, reason, Headers(*headers))
        for name, compiler, reason, headers in stored.sources
    )
    return result._replace(kernels=kernels, sources=sources, cached=True)


def _kernel_from_stored(fields: Any) -> Kernel:
    name, layout, *resources = fields
    return Kernel(name, tuple(map(Parameter._make, layout)), *resources)
