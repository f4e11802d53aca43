"""From any device code to a cubin for this GPU, and the kernel in it that the user means."""

from collections.abc import Sequence

from dlatool import messages
from dlatool.errors import FileError, UnavailableError, UsageError
from dlatool.formats.arch import Arch
from dlatool.formats.device_code import Kernel
from dlatool.linker.cache import Cache
from dlatool.linker.compiling import translations_of
from dlatool.linker.inputs import Input
from dlatool.linker.job import LinkJob
from dlatool.linker.link import link
from dlatool.linker.options import LinkOptions
from dlatool.linker.plan import ORIN
from dlatool.linker.units import Unit, units_of, unpacked
from dlatool.native.cuda.devices import linker_major
from dlatool.native.toolchain.demangle import answers_to, demangle

_RUNTIME_KERNELS = "__nv_static_"


def headers_of(given: Input, options: LinkOptions) -> list[str]:
    if given.kind != "source":
        return []
    # Only a compiler knows them, and the GPU is not to be asked for its arch yet.
    job = LinkJob([given], options, Cache())
    (translation,) = translations_of(job, units_of(given)[0].forms, ORIN, lto=False, is_alone=True)
    return list(translation.headers.own)


def build_module(
    given: Input, gpu: Arch | None, options: LinkOptions, said: set[str]
) -> tuple[bytes, tuple[Kernel, ...]]:
    """With no GPU it builds for the input's own arch, which is enough to check arguments.

    Remarks that are in `said` are not repeated, and new ones are added to it.
    """
    units = units_of(given)
    if not units:
        raise FileError(f"{given.name} holds no device code", "Build it with nvcc.")
    arch = _target(given.name, units, gpu) if gpu else None
    inputs = [given]
    if len(units) == 1:
        forms = [unpacked(code) for code in units[0].forms if arch is None or code.serves(arch)]
        for code in sorted(forms, key=lambda code: code.arch or (0,), reverse=True):
            if code.module and code.module.is_linked:
                return code.data, code.module.kernels
        # Built without -dc and for another GPU: its PTX is what a driver would fall back on.
        if forms[0].entry and all(code.kind == "ptx" for code in forms):
            inputs = [Input(given.name, "ptx", forms[-1].data)]
    settled = options._replace(archs=(arch,) if arch else ())
    result = link(LinkJob(inputs, settled, Cache(), cuda=linker_major()))
    for say, remarks in (
        (messages.note, result.notes_on_compilers),
        (messages.warn, result.warnings),
    ):
        for remark in (each for each in remarks if each not in said):
            say(remark)
        said.update(remarks)
    return result.data, result.kernels[0]


def choose_kernel(path: str, kernels: Sequence[Kernel], wanted: str | None) -> Kernel:
    own = [each for each in kernels if not each.name.startswith(_RUNTIME_KERNELS)] or kernels
    if not own:
        raise FileError(f"{path} has no kernel", "Give the file that has the __global__ function.")
    exact = [each for each in kernels if each.name == wanted]
    found = (
        own
        if wanted is None
        else exact or [each for each in kernels if answers_to(each.name, wanted)]
    )
    if len(found) == 1:
        return found[0]
    problem = f"has {len(found)} kernels" if found else "has no kernel"
    raise UsageError(
        f"{path} {problem}" + (f" named {wanted}" if wanted else ""),
        "Choose one with --kernel: "
        f"{messages.quoted(demangle(each.name) for each in found or own)}.",
    )


def _target(path: str, units: Sequence[Unit], gpu: Arch) -> Arch:
    """The GPU's arch, with a suffix only if the code needs one."""
    for arch in (gpu, Arch(gpu.number, "f"), Arch(gpu.number, "a")):
        if all(any(code.serves(arch) for code in unit.forms) for unit in units):
            return arch
    held = dict.fromkeys(str(code.arch) for unit in units for code in unit.forms)
    raise UnavailableError(
        f"{path} is for {', '.join(held)}, and this GPU is {gpu}",
        f"Link it with --arch {gpu}, or give its source or PTX.",
    )
