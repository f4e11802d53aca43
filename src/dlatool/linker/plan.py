"""Deciding the arch, whether to use LTO, and which form of each unit to link."""

from collections.abc import Sequence

from dlatool.errors import LinkError
from dlatool.formats.arch import OLDEST_IN_CUDA_13, ONLY_IN_CUDA_13, Arch
from dlatool.linker.diagnostics import FOR_CUDA_12, Remarks
from dlatool.linker.options import LinkOptions
from dlatool.linker.units import Code, Unit, unpacked
from dlatool.messages import quoted

ORIN = Arch(87)
# Machine code for a desktop GPU is not promised to run on these.
_TEGRAS = (72, 87, 110)


def decide_lto(units: Sequence[Unit], options: LinkOptions, remarks: Remarks) -> bool:
    kinds = {code.kind for unit in units for code in unit.forms}
    wanted = options.lto if options.lto is not None else "ltoir" in kinds or options.emit == "ptx"
    if wanted and not kinds & {"ltoir", "source"}:
        if options.lto:
            remarks.warn("--lto has no effect: no input holds LTO-IR (build with nvcc -dlto)")
        return False
    return wanted


def infer_arch(units: Sequence[Unit], lto: bool, remarks: Remarks) -> Arch:
    for unit in units:
        if any(code.arch is None and code.kind != "source" for code in unit.forms):
            raise LinkError(f"cannot tell which arch {unit.name} is for", "Give --arch.")
    stated = _stated_archs(units)
    if not stated:
        remarks.note(
            f"no input states an arch; building for {ORIN}. Choose another with --arch; "
            "--arch orin also selects JetPack 6's CUDA"
        )
        return ORIN
    workable = _workable_archs(units, lto)
    if len(workable) <= 1:
        return (workable or stated)[-1]
    if any(len(_stated_archs([unit])) == 1 for unit in units):
        return workable[0]
    remarks.note(
        f"the inputs hold several archs; linking for {workable[-1]}. Choose another with --arch"
    )
    return workable[-1]


def check_arch(units: Sequence[Unit], arch: Arch, lto: bool, major: int | None) -> None:
    if major == 12 and arch.number in ONLY_IN_CUDA_13:
        raise LinkError(f"CUDA 12 cannot build for {arch}", "Use --cuda 13.")
    if major != 13 or arch.number >= OLDEST_IN_CUDA_13:
        return
    hint = "Use --cuda 12."
    if all(_best_form(unit, ORIN, lto) for unit in units):
        hint += f" For a later GPU, name its arch instead, as in --arch {ORIN.number} for Orin."
    raise LinkError(f"CUDA 13 cannot build for {arch}", hint)


def check_cuda_version(codes: Sequence[Code], major: int | None) -> None:
    """nvJitLink 12 takes CUDA 13's cubins without complaint, though their format has changed."""
    newer = [code.name for code in codes if code.module and code.module.needs_cuda_13]
    if newer and major == 12:
        raise LinkError(
            f"{quoted(newer)} came from CUDA 13, but the linker is from CUDA 12", f"{FOR_CUDA_12}."
        )


def select(units: Sequence[Unit], arch: Arch, lto: bool) -> list[Code]:
    """One form of each unit, unpacked. The same code reached by two routes counts once."""
    chosen: dict[object, Code] = {}
    for unit in units:
        form = _best_form(unit, arch, lto)
        if form is None:
            raise _no_usable_code_error(unit, units, arch, lto)
        code = unpacked(form)
        chosen.setdefault(code.name if code.kind == "source" else code.data, code)
    return list(chosen.values())


def _stated_archs(units: Sequence[Unit]) -> list[Arch]:
    stated = {code.arch for unit in units for code in unit.forms if code.arch}
    return sorted(stated, key=lambda arch: (arch.number, "fa".find(arch.suffix or "-")))


def _workable_archs(units: Sequence[Unit], lto: bool) -> list[Arch]:
    stated = _stated_archs(units)
    return [arch for arch in stated if all(_best_form(unit, arch, lto) for unit in units)]


def _best_form(unit: Unit, arch: Arch, lto: bool) -> Code | None:
    def rank(code: Code) -> tuple[int, Arch]:
        is_exact = code.arch is not None and code.arch.number == arch.number
        cubin_first = is_exact or arch.number not in _TEGRAS
        order = {"ltoir": 3, "cubin": 2 if cubin_first else 0}
        return order.get(code.kind, 1), code.arch or arch

    usable = [code for code in unit.forms if code.serves(arch) and (lto or code.kind != "ltoir")]
    return max(usable, key=rank, default=None)


def _no_usable_code_error(unit: Unit, units: Sequence[Unit], arch: Arch, lto: bool) -> LinkError:
    if not lto and _best_form(unit, arch, lto=True):
        return LinkError(f"{unit.name} has only LTO-IR for {arch}", "Remove --no-lto.")
    listed = [unit, *(other for other in units if other is not unit)][:12]
    lines = (f"  {entry.name}: {', '.join(map(_describe, entry.forms))}" for entry in listed)
    workable = sorted(
        _workable_archs(units, lto), key=lambda candidate: abs(candidate.number - arch.number)
    )
    other = f", or link the inputs as they are with --arch {workable[0]}" if workable else ""
    return LinkError(
        "\n".join(
            [f"{unit.name} has no code that can be linked for {arch}. The inputs hold:", *lines]
        ),
        f"Rebuild that input with -arch={arch}{other}. "
        "A cubin works only within its GPU generation. "
        "PTX and LTO-IR work on any later arch, unless their arch ends in a or f.",
    )


def _describe(code: Code) -> str:
    return f"{code.arch} {code.kind}" if code.arch else code.kind
