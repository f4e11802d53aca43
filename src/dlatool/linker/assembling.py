"""PTX through ptxas: piece by piece before a link, or as a whole program instead of one."""

from collections.abc import Sequence
from functools import partial

from dlatool import messages
from dlatool.formats.arch import Arch
from dlatool.linker import diagnostics
from dlatool.linker.cache import key_of
from dlatool.linker.diagnostics import Remarks
from dlatool.linker.job import LinkJob
from dlatool.linker.tasks import LinkTask, run_tasks
from dlatool.linker.units import Code, ptx_name
from dlatool.native.toolchain import toolkit
from dlatool.process.children import Outcome

# Below this much PTX, starting ptxas costs more than it can save.
_WORTH_ASSEMBLING_BYTES = 32_000


def assemble(job: LinkJob, codes: list[Code], arch: Arch, remarks: Remarks) -> list[Code]:
    """Assemble large PTX inputs in parallel, so that each can be cached.

    `ptxas -c` gives the same code as a direct link, and nvJitLink's -r does not.
    A piece that does not assemble stays PTX, so that the link reports the error.
    """
    texts = [code for code in codes if code.kind == "ptx"]
    if sum(len(code.data) for code in texts) < _WORTH_ASSEMBLING_BYTES:
        return codes
    # Even a ptxas of another patch release can give other code than the linker does.
    ptxas = next((tool for tool, is_exact in _assemblers(job) if is_exact), None)
    if ptxas is None:
        messages.log("no ptxas of the linker's release; linking PTX directly")
        return codes
    cubins = _cubins(job, ptxas, [*job.options.for_ptxas(arch), "-c"], texts)
    for code, (_, log) in cubins.items():
        remarks.take(log, ptx_name(code))
    assembled = []
    for code in codes:
        if code in cubins:
            cubin, _ = cubins[code]
            code = code._replace(kind="cubin", data=cubin, entry=None)
        assembled.append(code)
    return assembled


def whole_program(
    job: LinkJob, code: Code, arch: Arch, kernels: Sequence[str]
) -> tuple[bytes, str] | None:
    """Assemble a lone PTX input, and return the cubin and the log.

    nvJitLink makes only relocatable code, which takes more registers.
    """
    flags = job.options.for_ptxas(arch)
    if job.options.kernels_used:
        flags.append(f"--entry={','.join(kernels)}")
    for ptxas, _ in _assemblers(job):
        if cubins := _cubins(job, ptxas, flags, [code]):
            return cubins[code]
    return None


def _assemblers(job: LinkJob) -> list[tuple[toolkit.Tool, bool]]:
    """List each ptxas of the linker's major version, and whether its release matches exactly."""
    found = toolkit.find_assemblers(job.major)
    if not found:
        return []
    key = key_of("releases", job.linker.identity, [tool.identity for tool in found])
    if (releases := job.cache.get(key)) is None:
        ptxas_releases = [toolkit.release_of(ptxas.path) or "" for ptxas in found]
        releases = (job.linker_release or "", *ptxas_releases)
        job.cache.put(key, releases)
    wanted, *offered = releases
    usable = [
        (ptxas, release == wanted)
        for ptxas, release in zip(found, offered, strict=True)
        if wanted and release.partition(".")[0] == wanted.partition(".")[0]
    ]
    return sorted(usable, key=lambda pair: not pair[1])


def _cubins(
    job: LinkJob, ptxas: toolkit.Tool, flags: list[str], texts: list[Code]
) -> dict[Code, tuple[bytes, str]]:
    from dlatool.native.toolchain.programs import has_scratch_room, run_ptxas

    if not has_scratch_room(sum(len(code.data) for code in texts)):
        return {}
    tasks = [
        LinkTask(
            key_of("ptxas", ptxas.identity, flags, code.data),
            len(code.data),
            partial(run_ptxas, [ptxas.path, *flags], code.data),
            partial(_assemble, code),
        )
        for code in texts
    ]
    products = run_tasks(job, tasks, "assembling PTX", makes_files=True)
    return {code: product for code, product in zip(texts, products, strict=True) if product}


def _assemble(code: Code, outcome: Outcome) -> tuple[bytes, str] | None:
    diagnostics.printed_by(outcome, f"ptxas, assembling {code.name},")
    cubin, log = outcome.value
    return None if cubin is None else (cubin, log)
