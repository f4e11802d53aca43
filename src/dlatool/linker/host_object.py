"""The object of `nvcc -dlink`: the toolkit's link.stub, compiled around a linked fatbin.

Each object from `nvcc -dc` calls a function that is named after its module as the program starts.
The stub defines those, and registers the fatbin once the last has been called.
"""

import glob
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from dlatool.errors import LinkError, UnavailableError, about
from dlatool.formats.elf import TYPE_RELOCATABLE, Elf
from dlatool.linker import diagnostics
from dlatool.linker.inputs import DAMAGED_HINT, Input
from dlatool.linker.job import LinkJob
from dlatool.native.toolchain import toolkit
from dlatool.native.toolchain.programs import run_on_files
from dlatool.process.isolated import run_all_isolated

_REGISTER = "__cudaRegisterLinkedBinary"
_MACROS = (
    '-DFATBINFILE="fatbin.h"',
    '-DREGISTERLINKBINARYFILE="modules.h"',
    "-D__NV_EXTRA_INITIALIZATION=",
    "-D__NV_EXTRA_FINALIZATION=",
    "-D__CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__",
)
# The names that the stub expects, in the sections where cuobjdump and the debugger look.
_FATBIN_HEADER = rb"""
asm(".pushsection .nv_fatbin, \"a\"\n.balign 8\nfatbinData: .incbin \"fatbin\"\n.popsection");
extern "C" const unsigned long long fatbinData[] __attribute__((visibility("hidden")));
static const __fatBinC_Wrapper_t __fatDeviceText
    __attribute__((aligned(8), section(".nvFatBinSegment"))) =
    {FATBINC_MAGIC, FATBINC_LINK_VERSION, fatbinData, (void **)__cudaPrelinkedFatbins};
"""


class ModuleIds(NamedTuple):
    """Lists the modules whose registration a host object calls for, and those it provides."""

    undefined: list[str]
    defined: list[str]


def module_ids(given: Input) -> ModuleIds:
    """Read a host object's module ids. A shared library has none, as it registers itself."""
    ids = ModuleIds([], [])
    with about(given.name, DAMAGED_HINT):
        elf = Elf(given.data)
        if elf.type != TYPE_RELOCATABLE or _REGISTER.encode() not in given.data:
            return ids
        for symbol in elf.symbols():
            if symbol.name.startswith(f"{_REGISTER}_") and symbol.name.isidentifier():
                listed = ids.defined if symbol.is_defined else ids.undefined
                listed.append(symbol.name.removeprefix(_REGISTER))
    return ids


def host_object(job: LinkJob, fatbin: bytes, ids: Sequence[str]) -> bytes:
    compiler = toolkit.find_host_compiler(job.options.host_compiler)
    if job.toolkit is None:
        raise UnavailableError(
            f"cannot find the toolkit's {toolkit.LINK_STUB}, which is needed to write an object",
            "Put the nvcc that built the inputs on PATH, or set CUDA_HOME.",
        )
    if compiler is None:
        raise UnavailableError(
            f"cannot find the host compiler {job.options.host_compiler or 'gcc'}",
            "Install g++, or name another compiler with -ccbin.",
        )
    targets = glob.glob(f"{glob.escape(job.toolkit)}/targets/*/include")
    folders = [f"-I{folder}" for folder in (".", f"{job.toolkit}/include", *targets)]
    # LTO on the host would look for the fatbin again at the final link.
    command = [
        compiler.path,
        "-c",
        "-xc++",
        *job.options.host_options,
        "-fno-lto",
        *_MACROS,
        *folders,
    ]
    modules = [
        f"#define NUM_PRELINKED_OBJECTS {len(ids)}",
        *(f"DEFINE_REGISTER_FUNC({module_id})" for module_id in ids),
        "",
    ]
    files = {"fatbin": fatbin, "fatbin.h": _FATBIN_HEADER, "modules.h": "\n".join(modules).encode()}
    work = partial(run_on_files, [*command, f"{job.toolkit}/{toolkit.LINK_STUB}"], files)
    (outcome,) = run_all_isolated([work], 1, grace=1, activity="compiling the object")
    diagnostics.printed_by(outcome, compiler.path)
    data: bytes | None = outcome.value[0]
    if data is None:
        raise LinkError(
            f"{compiler.path} cannot compile the toolkit's link.stub\n{outcome.value[1]}".strip(),
            "Check -Xcompiler and -ccbin. Paths in -Xcompiler must be absolute.",
        )
    _check_machine(job, compiler.path, data)
    return data


def _check_machine(job: LinkJob, compiler: str, data: bytes) -> None:
    for part in (part for given in job.inputs for part in given.flattened()):
        if (
            part.kind == "object"
            and module_ids(part).undefined
            and Elf(part.data).machine != Elf(data).machine
        ):
            raise LinkError(
                f"{part.name} and {compiler} are for different processors",
                "Name the compiler that built the object, as in -ccbin aarch64-linux-gnu-g++.",
            )
