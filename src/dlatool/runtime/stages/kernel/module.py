"""Builds any device code into a cubin for this GPU, and finds the kernel that the user means."""

from collections.abc import Callable, Sequence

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


def headers_of(device_code: Input, options: LinkOptions) -> list[str]:
    """List the user's own headers that CUDA source includes."""
    if device_code.kind != "source":
        return []
    # Only a compiler knows them, and the GPU is not to be asked for its arch yet.
    job = LinkJob([device_code], options, Cache())
    (translation,) = translations_of(
        job, units_of(device_code)[0].forms, ORIN, lto=False, is_alone=True
    )
    return list(translation.headers.own)


def build_module(
    device_code: Input, gpu: Arch | None, options: LinkOptions, reported: set[str]
) -> tuple[bytes, tuple[Kernel, ...]]:
    """Return a linked cubin and its kernels.

    With no `gpu` it builds for the input's own arch, which is enough to check arguments.
    Remarks that are in `reported` are not repeated, and new ones are added to it.
    """
    units = units_of(device_code)
    if not units:
        raise FileError(f"{device_code.name} holds no device code", "Build it with nvcc.")
    arch = _choose_arch(device_code.name, units, gpu) if gpu else None
    inputs = [device_code]
    if len(units) == 1:
        forms = [unpacked(code) for code in units[0].forms if arch is None or code.serves(arch)]
        for code in sorted(forms, key=lambda code: code.arch or (0,), reverse=True):
            if code.module and code.module.is_linked:
                return code.data, code.module.kernels
        # Built without -dc and for another GPU: its PTX is what a driver would fall back on.
        if forms[0].entry and all(code.kind == "ptx" for code in forms):
            inputs = [Input(device_code.name, "ptx", forms[-1].data)]
    link_options = options._replace(archs=(arch,) if arch else ())
    result = link(LinkJob(inputs, link_options, Cache(), cuda=linker_major()))
    _report_new(messages.note, result.notes_on_compilers, reported)
    _report_new(messages.warn, result.warnings, reported)
    return result.data, result.kernels[0]


def _report_new(say: Callable[[str], None], remarks: Sequence[str], reported: set[str]) -> None:
    for remark in remarks:
        if remark not in reported:
            say(remark)
    reported.update(remarks)


def choose_kernel(path: str, kernels: Sequence[Kernel], name: str | None) -> Kernel:
    """Return the kernel called `name`, or the only kernel if no name is given."""
    if not kernels:
        raise FileError(f"{path} has no kernel", "Give the file that has the __global__ function.")
    user_kernels = [kernel for kernel in kernels if not kernel.name.startswith(_RUNTIME_KERNELS)]
    choices = user_kernels or kernels
    matches = choices if name is None else _kernels_named(name, kernels)
    if len(matches) == 1:
        return matches[0]
    problem = f"has {len(matches)} kernels" if matches else "has no kernel"
    if name:
        problem += f" named {name}"
    names = messages.quoted(demangle(kernel.name) for kernel in matches or choices)
    raise UsageError(f"{path} {problem}", f"Choose one with --kernel: {names}.")


def _kernels_named(name: str, kernels: Sequence[Kernel]) -> list[Kernel]:
    exact = [kernel for kernel in kernels if kernel.name == name]
    return exact or [kernel for kernel in kernels if answers_to(kernel.name, name)]


def _choose_arch(path: str, units: Sequence[Unit], gpu: Arch) -> Arch:
    """Return the GPU's arch, with a suffix only if the code needs one."""
    for arch in (gpu, Arch(gpu.number, "f"), Arch(gpu.number, "a")):
        if all(any(code.serves(arch) for code in unit.forms) for unit in units):
            return arch
    archs = dict.fromkeys(str(code.arch) for unit in units for code in unit.forms)
    raise UnavailableError(
        f"{path} is for {', '.join(archs)}, and this GPU is {gpu}",
        f"Link it with --arch {gpu}, or give its source or PTX.",
    )
