"""Packs fatbins, from newly linked code or from cubins that are already linked."""

from collections.abc import Sequence
from functools import partial

from dlatool.errors import LinkError
from dlatool.formats.arch import Arch
from dlatool.formats.device_code import Module
from dlatool.linker import diagnostics, plan
from dlatool.linker.job import LinkJob
from dlatool.linker.units import Code, units_of
from dlatool.messages import quoted
from dlatool.native.toolchain import compilers
from dlatool.native.toolchain.demangle import demangle
from dlatool.process.isolated import run_isolated


def label_of(image: Code) -> str:
    assert image.arch is not None
    return f"compute_{image.arch.label}" if image.kind == "ptx" else str(image.arch)


def fatbin_of(job: LinkJob, images: Sequence[Code]) -> bytes:
    listed = [(image.kind, image.arch.label, image.data) for image in images if image.arch]
    outcome = run_isolated(partial(compilers.make_fatbin, job.library("nvfatbin").path, listed))
    diagnostics.printed_by(outcome, "nvFatbin")
    fatbin: bytes = outcome.value
    return fatbin


def linked_images(job: LinkJob) -> list[Code]:
    """Return the inputs if they are builds of one program, which need packing but no linking."""
    kinds = {file.kind for file in job.inputs}
    if not job.options.may_pack or "cubin" not in kinds or not kinds <= {"cubin", "ptx"}:
        return []
    units = [unit for given in job.inputs for unit in units_of(given)]
    if any(unit.is_relocatable and unit.forms[0].kind == "cubin" for unit in units):
        return []
    images = [unit.forms[0] for unit in units]
    _check_alike(images)
    plan.check_cuda_version(images, job.major)
    asked = [
        *map(str, job.options.archs),
        *(f"compute_{arch.label}" for arch in job.options.ptx_archs),
    ]
    held = list(map(label_of, images))
    cubins = {label_of(image) for image in images if image.kind == "cubin"}
    if asked and not cubins <= set(asked) <= set(held):
        raise LinkError(
            f"the inputs are already linked for {', '.join(held)}, and "
            f"cannot become {', '.join(asked)}",
            "Leave out --arch and -gencode to pack them as they are.",
        )
    return images


def _check_alike(images: list[Code]) -> None:
    """Refuse images that differ in their kernels. A driver loads only one of them."""
    hint = (
        "A fatbin holds one program, built for several archs. To join different kernels, "
        "build them with nvcc -dc (or -rdc=true)."
    )
    first = images[0]
    seen = dict[tuple[str, Arch | None], Code]()
    for image in images:
        if (other := seen.setdefault((image.kind, image.arch), image)) is not image:
            raise LinkError(
                f"{other.name} and {image.name} are both already linked for {label_of(image)}", hint
            )
        if differing := _kernels(first.module) ^ _kernels(image.module):
            names = quoted(map(demangle, sorted(differing)))
            raise LinkError(
                f"{first.name} and {image.name} are already linked, "
                f"and only one of them has {names}",
                hint,
            )


def _kernels(module: Module | None) -> set[str]:
    return {kernel.name for kernel in module.kernels} if module else set()
