"""NVIDIA's own device libraries, each added only to a link that needs it."""

import re
from functools import partial

from dlatool.formats.arch import Arch
from dlatool.linker import diagnostics, plan
from dlatool.linker.cache import key_of
from dlatool.linker.inputs import read_input
from dlatool.linker.job import LinkJob
from dlatool.linker.options import SourceOptions
from dlatool.linker.probes import WANTED_TABLE, stub_source
from dlatool.linker.symbols import SymbolTable
from dlatool.linker.tasks import LinkTask, run_tasks
from dlatool.linker.units import Code, read_code, units_of
from dlatool.native.toolchain import compilers
from dlatool.process.children import Outcome

_RUNTIME_PREFIXES = ("__cudaCDP", "cuda")


def device_runtime(job: LinkJob, symbols: SymbolTable, arch: Arch) -> list[Code]:
    """Return libcudadevrt's code only if an input needs it, since it adds 32 kernels."""
    wanted = {name for name in symbols.unresolved() if name.startswith(_RUNTIME_PREFIXES)}
    if not wanted or not job.device_runtime:
        return []
    codes = plan.select(units_of(read_input(job.device_runtime)), arch, lto=False)
    return codes if wanted & SymbolTable(codes).definitions.keys() else []


def libdevice(job: LinkJob, symbols: SymbolTable, arch: Arch) -> list[Code]:
    """Compile PTX for functions such as __nv_sinf. nvJitLink has no libdevice, but NVRTC does."""
    wanted = sorted(
        name for name in symbols.unresolved_functions() if re.fullmatch(r"__nv_\w+", name)
    )
    if not wanted:
        return []
    nvrtc = job.library("nvrtc")
    flags = job.options._replace(source=SourceOptions()).for_compiler(arch, relocatable=True)
    work = partial(compilers.compile_source, nvrtc.path, stub_source(wanted), "libdevice", flags)
    task = LinkTask(
        key_of("libdevice", nvrtc.identity, flags, wanted),
        0,
        work,
        partial(_read_compiled_ptx, job),
    )
    (text,) = run_tasks(job, [task], "compiling libdevice")
    text = re.sub(rb"(?m)^\.visible [^\n]* %s\[.*$" % WANTED_TABLE.encode(), b"", text)
    head = rb"(?m)^\.func(?=\s+(?:\([^()]*\)\s*)?(?:%s)\b)" % "|".join(wanted).encode()
    code = read_code("libdevice", "ptx", re.sub(head, b".visible .func", text))
    assert code.module is not None
    # If libdevice lacks a function too, the error must name only the caller.
    defined = tuple(symbol for symbol in code.module.symbols if symbol.binding != "undefined")
    return [code._replace(module=code.module._replace(symbols=defined))]


def _read_compiled_ptx(job: LinkJob, outcome: Outcome) -> bytes:
    diagnostics.printed_by(outcome, "NVRTC, compiling libdevice,")
    compiled: compilers.CompilerOutput = outcome.value
    if compiled.data is None:
        raise diagnostics.failure("cannot compile libdevice", compiled.log, major=job.major)
    return compiled.data
