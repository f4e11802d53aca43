"""Which archs to build for, and in what form, from --arch, -code and -gencode."""

from collections.abc import Sequence

from dlatool.errors import UsageError
from dlatool.formats.arch import Arch, parse_arch
from dlatool.linker.inputs import Input
from dlatool.linker.options import LinkOptions
from dlatool.native.toolchain import toolkit
from dlatool.options.nvcc_values import Gencode
from dlatool.service.link.request import LinkRequest

# As nvcc 12.6 and 13.0 list them.
_EVERY_ARCH = {
    12: (50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90),
    13: (75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121),
}


def with_targets(request: LinkRequest, kind: str | None, inputs: Sequence[Input]) -> LinkOptions:
    """Fill in the archs and the output's form. `kind` is None if the archs should decide it."""
    machine: dict[Arch, None] = {}
    portable: dict[Arch, None] = {}
    virtual: dict[Arch, Arch] = {}
    compiled_as: set[int] = set()
    for spec in _as_gencodes(request, kind, inputs):
        for code in spec.codes:
            arch = resolve_arch(code)
            if code.startswith("compute_"):
                portable[arch] = None
            else:
                machine[arch] = None
            as_arch = resolve_arch(spec.virtual) if spec.virtual else arch
            if not as_arch.compiles_for(arch):
                raise UsageError(
                    f"code that is compiled as {spec.virtual} cannot become {code}",
                    f"Use arch=compute_{arch.label}, or an earlier arch.",
                )
            virtual.setdefault(arch, as_arch)
            compiled_as.add(as_arch.number)
    emit = _kind_to_link(kind, len(machine), bool(portable), inputs)
    if emit == "cubin" and portable and not machine:
        raise UsageError(
            "a cubin needs machine code, and only PTX was asked for",
            "Add a code such as code=sm_87, or write a .fatbin.",
        )
    archs = tuple(machine if emit == "fatbin" else machine or portable)
    if len(archs) > 1 and emit in ("cubin", "ptx"):
        raise UsageError(
            f"a {emit} holds one arch, and {len(archs)} were given", "Write a .fatbin instead."
        )
    arch_list = ""
    if len(compiled_as) > 1:
        arch_list = ",".join(f"{number}0" for number in sorted(compiled_as))
    return request.options._replace(
        emit=emit,
        archs=archs,
        # An object's inputs keep their own PTX, for the driver to link.
        ptx_archs=tuple(portable) if emit == "fatbin" else (),
        virtual_archs=tuple(pair for pair in virtual.items() if pair[0] != pair[1]),
        arch_list=arch_list,
        may_pack=emit == "fatbin" or kind == "header",
    )


def _as_gencodes(request: LinkRequest, kind: str | None, inputs: Sequence[Input]) -> list[Gencode]:
    if request.code:
        if len(request.arch) != 1:
            raise UsageError("-code needs one -arch", "For example: -arch=compute_87 -code=sm_87.")
        return [Gencode(request.arch[0], request.code), *request.gencode]
    specs = []
    is_compilation = len(inputs) == len(request.arch) == 1 and inputs[0].kind in ("source", "ptx")
    for text in (
        expanded for given in request.arch for expanded in _expand_all(given, request.cuda)
    ):
        label = resolve_arch(text).label
        # As `nvcc -fatbin` reads its own two spellings.
        carries_ptx = text.startswith("compute_") or (text.startswith("sm_") and is_compilation)
        codes = [f"sm_{label}"]
        if carries_ptx and kind == "fatbin":
            codes.append(f"compute_{label}")
        specs.append(Gencode(None, tuple(codes)))
    return [*specs, *request.gencode]


def _expand_all(text: str, cuda: int | None) -> list[str]:
    if text not in ("all", "all-major"):
        return [text]
    every = _EVERY_ARCH[toolkit.require_library("nvjitlink", cuda).major or 13]
    return [
        str(number) for number in every if text == "all" or number % 10 == 0 or number == every[0]
    ]


def _kind_to_link(kind: str | None, archs: int, has_ptx: bool, inputs: Sequence[Input]) -> str:
    if kind not in (None, "header"):
        return str(kind)
    if kind == "header" and len(inputs) > 1:
        from dlatool.linker.units import units_of

        if not all(unit.is_relocatable for file in inputs for unit in units_of(file)):
            return "fatbin"
    return "fatbin" if archs > 1 or has_ptx else "cubin"


def resolve_arch(text: str) -> Arch:
    if text.lower() == "native":
        from dlatool.native.cuda.devices import native_arch

        return native_arch()
    if arch := parse_arch(text):
        return arch
    raise UsageError(
        f"'{text}' is not an arch", "Write it as sm_87, 87, orin, xavier, thor or native."
    )
