"""Which of the inputs' device code takes part in a link."""

from typing import NamedTuple

from dlatool.errors import LinkError
from dlatool.linker.diagnostics import Remarks
from dlatool.linker.inputs import Input
from dlatool.linker.job import LinkJob
from dlatool.linker.units import Unit, units_of, unpacked
from dlatool.messages import quoted
from dlatool.native.toolchain.demangle import demangle


class Gathered(NamedTuple):
    """Holds the device code that takes part in a link, and the inputs that were left out."""

    units: list[Unit]
    left_out: list[Input]  # because they are already linked
    module_ids: list[str]  # of the host objects that an object output is to register


def gather(job: LinkJob, remarks: Remarks) -> Gathered:
    return _for_an_object(job) if job.options.emit == "object" else _for_a_module(job, remarks)


def _for_a_module(job: LinkJob, remarks: Remarks) -> Gathered:
    units = []
    left_out = []
    for given in job.inputs:
        found = {part: units_of(part) for part in given.members or [given]}
        if not any(found.values()):
            remarks.warn(f"{given.name} holds no device code")
        for part, part_units in found.items():
            if given.members and not all(unit.is_relocatable for unit in part_units):
                left_out.append(part)
                if not given.is_library and not job.options.kernels_used:
                    _check_no_kernel_is_lost(part, part_units)
            else:
                units += _require_relocatable(part_units)
    if left_out:
        remarks.note(
            "left out these inputs, which are already linked: "
            f"{quoted(file.name for file in left_out)}"
        )
    if not units:
        names = quoted(file.name for file in job.inputs)
        raise LinkError(
            f"there is no device code to link in the inputs: {names}", "Build them with nvcc -dc."
        )
    return Gathered(units, left_out, [])


def _check_no_kernel_is_lost(member: Input, units: list[Unit]) -> None:
    """A device link, such as CMake's, only repeats the kernels of other objects."""
    from dlatool.linker.host_object import module_ids

    if member.kind == "object" and module_ids(member).defined:
        return
    for unit in units:
        module = unpacked(unit.forms[0]).module
        if module and module.kernels:
            names = quoted(demangle(kernel.name) for kernel in module.kernels)
            raise LinkError(
                f"{member.name} is already fully linked, so the output would lack {names}",
                "Build it with nvcc -dc. If you do not need its kernels, give the archive with -l, "
                "or name the kernels that you need with --kernels-used.",
            )


def _for_an_object(job: LinkJob) -> Gathered:
    """An object built without -dc, or covered by another device link, is registered already."""
    from dlatool.linker.host_object import module_ids

    parts = [part for given in job.inputs for part in given.members or [given]]
    ids = {part: module_ids(part) for part in parts if part.kind == "object"}
    registered = {module_id for found in ids.values() for module_id in found.defined}
    units = []
    left_out = []
    wanted = []
    for part in parts:
        if part not in ids:
            units += _require_relocatable(units_of(part))
        elif needed := [
            module_id for module_id in ids[part].undefined if module_id not in registered
        ]:
            units += _require_relocatable(units_of(part))
            wanted += needed
        elif units_of(part):
            left_out.append(part)
    return Gathered(units, left_out, list(dict.fromkeys(wanted)))


def _require_relocatable(units: list[Unit]) -> list[Unit]:
    for unit in units:
        if not unit.is_relocatable:
            raise LinkError(
                f"{unit.name} is already fully linked, so nvJitLink would leave it out",
                "Build it with nvcc -dc (or -rdc=true), which leaves the linking to dlatool.",
            )
    return units
