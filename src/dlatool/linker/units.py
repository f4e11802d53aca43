"""Taking containers apart into the pieces of code that they hold.

nvJitLink could be given the containers, but it drops what it does not like without a word.
"""

from typing import TYPE_CHECKING, NamedTuple

from dlatool.errors import about
from dlatool.formats.arch import Arch
from dlatool.formats.binary import FormatError
from dlatool.formats.device_code import Module
from dlatool.formats.ptx import normalise_ptx, parse_ptx
from dlatool.linker.inputs import DAMAGED_HINT, Input

if TYPE_CHECKING:
    from dlatool.formats.fatbin import Entry


class Code(NamedTuple):
    """One translation unit in one form. A packed one has its `entry` and no `data` yet."""

    name: str
    kind: str  # "ptx", "cubin", "ltoir" or "source"
    arch: Arch | None
    data: bytes = b""
    module: Module | None = None  # None for LTO-IR and source, which only a compiler can read
    entry: "Entry | None" = None

    def serves(self, target: Arch) -> bool:
        if self.arch is None:
            return True
        return self.arch.runs_on(target) if self.kind == "cubin" else self.arch.compiles_for(target)


class Unit(NamedTuple):
    """One translation unit, in each form that its container has."""

    name: str
    forms: tuple[Code, ...]
    is_relocatable: bool = True


def units_of(given: Input) -> list[Unit]:
    with about(given.name, DAMAGED_HINT):
        if given.kind in ("fatbin", "object"):
            return _packed_units(given)
        if given.kind != "archive":
            return [Unit(given.name, (read_code(given.name, given.kind, given.data),))]
    return [unit for member in given.members for unit in units_of(member)]


def read_code(name: str, kind: str, data: bytes) -> Code:
    if kind == "source":
        return Code(name, kind, None, data)
    if kind == "ltoir":
        from dlatool.formats.ltoir import ltoir_arch

        return Code(name, kind, ltoir_arch(data), data)
    if kind == "ptx":
        data = normalise_ptx(data)
        module = parse_ptx(data)
    else:
        from dlatool.formats.cubin import parse_cubin

        module = parse_cubin(data)
    return Code(name, kind, module.arch, data, module)


def unpacked(code: Code) -> Code:
    if code.entry is None or code.data:
        return code
    if code.kind == "ltoir":
        return code._replace(data=code.entry.as_fatbin())
    from dlatool.linker.decompression import decompressed

    with about(code.name, DAMAGED_HINT):
        read = read_code(code.name, code.kind, decompressed(code.entry))
    return code._replace(data=read.data, module=read.module)


def _packed_units(given: Input) -> list[Unit]:
    from dlatool.formats.elf import TYPE_RELOCATABLE, Elf
    from dlatool.formats.fatbin import fatbins_in_object, parse_fatbins

    if given.kind == "fatbin":
        fatbins, is_relocatable = parse_fatbins(given.data), True
    else:
        elf = Elf(given.data)
        fatbins, is_relocatable = fatbins_in_object(elf)
        is_relocatable = is_relocatable and elf.type == TYPE_RELOCATABLE
    units = []
    for number, entries in enumerate(filter(None, fatbins), 1):
        name = given.name if len(fatbins) == 1 else f"{given.name}#{number}"
        forms = tuple(Code(name, each.kind, each.arch, entry=each) for each in entries if each.kind)
        if not forms:
            raise FormatError("its fatbin holds no cubin, PTX or LTO-IR")
        units.append(Unit(name, forms, is_relocatable))
    return units
