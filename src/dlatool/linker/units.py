"""Taking containers apart into the pieces of code that they hold.

nvJitLink could be given the containers, but it drops what it does not like without a word.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from dlatool.errors import about
from dlatool.formats.arch import Arch
from dlatool.formats.binary import FormatError
from dlatool.formats.cubin import parse_cubin
from dlatool.formats.device_code import Module
from dlatool.formats.ptx import normalise_ptx, parse_ptx
from dlatool.linker.inputs import DAMAGED_HINT, Input
from dlatool.native.toolchain.compilers import LinkInput

if TYPE_CHECKING:
    from dlatool.formats.fatbin import Entry

_FIRST_WITH_NEW_LLVM = 100


class Code(NamedTuple):
    """Holds one translation unit in one form. If it is still packed, it has no `data` yet."""

    name: str
    kind: str  # "ptx", "cubin", "ltoir" or "source"
    arch: Arch | None
    data: bytes = b""
    module: Module | None = None  # None for LTO-IR and source, which only a compiler can read
    entry: "Entry | None" = None
    probe: bytes = b""  # LTO-IR as unoptimised PTX, once it has been read

    def serves(self, target: Arch) -> bool:
        if self.arch is None:
            return True
        return self.arch.runs_on(target) if self.kind == "cubin" else self.arch.compiles_for(target)


class Unit(NamedTuple):
    """Holds one translation unit, in every form that its container has."""

    name: str
    forms: tuple[Code, ...]
    is_relocatable: bool = True  # False if it is already linked


def units_of(given: Input) -> list[Unit]:
    """List the translation units in an input, without unpacking them."""
    with about(given.name, DAMAGED_HINT):
        if given.kind in ("fatbin", "object"):
            return _packed_units(given)
        if given.kind != "archive":
            code = read_code(given.name, given.kind, given.data)
            return [Unit(given.name, (code,), not _is_linked(code))]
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
        module = parse_cubin(data)
    return Code(name, kind, module.arch, data, module)


def unpacked(code: Code) -> Code:
    """Return the code with its `data` decompressed and its symbols read."""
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
        fatbins = parse_fatbins(given.data)
        is_relocatable = True
    else:
        elf = Elf(given.data)
        fatbins, is_relocatable = fatbins_in_object(elf)
        is_relocatable = is_relocatable and elf.type == TYPE_RELOCATABLE
    units = []
    for number, entries in enumerate(filter(None, fatbins), 1):
        name = given.name if len(fatbins) == 1 else f"{given.name}#{number}"
        forms = tuple(
            Code(name, entry.kind, entry.arch, entry=entry) for entry in entries if entry.kind
        )
        if not forms:
            raise FormatError("the fatbin holds no cubin, PTX or LTO-IR")
        # An object tells by its section. A bare fatbin's cubins are all alike in this.
        cubins = [code for code in forms if code.kind == "cubin" and given.kind == "fatbin"]
        is_linked = any(_is_linked(unpacked(code)) for code in cubins[:1])
        units.append(Unit(name, forms, is_relocatable and not is_linked))
    return units


def _is_linked(code: Code) -> bool:
    return code.module is not None and code.module.is_linked


def as_link_input(code: Code) -> LinkInput:
    """LTO-IR from a fatbin is packed in a way that only nvJitLink can undo, so it stays in one."""
    return LinkInput("fatbin" if code.entry and code.kind == "ltoir" else code.kind, code.data)


def dialect_flags(codes: Sequence[Code], arch: Arch) -> list[str]:
    """Before sm_100, nvJitLink reads LTO-IR with an old LLVM unless it is told otherwise."""
    bare = [code for code in codes if code.kind == "ltoir" and not code.entry]
    if not bare or arch.number >= _FIRST_WITH_NEW_LLVM:
        return []
    from dlatool.formats.ltoir import is_for_newer_llvm

    return ["-nvvm-latest"] if any(is_for_newer_llvm(code.data) for code in bare) else []


def ptx_name(code: Code) -> str:
    """Name the text that the line numbers in an assembler's messages refer to."""
    return f"the PTX of {code.name}" if code.entry or code.name.endswith(".cu") else code.name
