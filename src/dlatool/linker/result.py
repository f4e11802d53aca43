"""What a link gives, and its form in the cache."""

from typing import Any, NamedTuple

from dlatool.formats.device_code import Kernel, Parameter


class LinkResult(NamedTuple):
    data: bytes
    archs: tuple[str, ...]
    lto: bool
    kernels: tuple[tuple[Kernel, ...], ...]  # for each arch
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    linker_version: tuple[int, int]
    device_runtime: str | None  # its path, if it was needed
    cached: bool = False


def as_stored(value: object) -> object:
    return tuple(map(as_stored, value)) if isinstance(value, tuple) else value


def from_stored(fields: Any) -> LinkResult:
    result = LinkResult(*fields)
    kernels = tuple(
        tuple(
            Kernel(name, tuple(Parameter(*each) for each in layout), *rest)
            for name, layout, *rest in listed
        )
        for listed in fields[LinkResult._fields.index("kernels")]
    )
    return result._replace(kernels=kernels, cached=True)
