"""A link that the cache does not have: gather, prepare, link, verify and pack."""

import contextlib
from collections.abc import Sequence
from functools import partial

from dlatool.errors import LinkError
from dlatool.formats.arch import Arch
from dlatool.formats.device_code import Kernel
from dlatool.linker import assembling, diagnostics, packing, plan, probes
from dlatool.linker.cache import key_of
from dlatool.linker.diagnostics import Remarks
from dlatool.linker.gathering import Gathered, gather
from dlatool.linker.inputs import read_input
from dlatool.linker.job import LinkJob
from dlatool.linker.preparing import LinkTarget, PreparedInputs, prepare, read_codes
from dlatool.linker.result import LinkResult, Source
from dlatool.linker.symbols import SymbolTable
from dlatool.linker.tasks import LinkTask, run_tasks
from dlatool.linker.units import Code, as_link_input, dialect_flags
from dlatool.linker.verifying import verify
from dlatool.native.toolchain import compilers
from dlatool.native.toolchain.compilers import Linked
from dlatool.process.children import Outcome
from dlatool.process.isolated import run_isolated


def build(job: LinkJob) -> LinkResult:
    """Link from scratch, or just pack the inputs if they are already linked."""
    if images := packing.linked_images(job):
        data = packing.fatbin_of(job, images) if job.options.emit == "fatbin" else images[0].data
        labels = tuple(map(packing.label_of, images))
        kernels = tuple(_kernels_of(image) for image in images)
        return LinkResult(
            data, labels, kernels, whole_program=True, is_packed=True, linker_version=_version(job)
        )
    return _Build(job).result()


class _Build:
    def __init__(self, job: LinkJob) -> None:
        self.job = job
        self.remarks = Remarks()
        self.gathered = gather(job, self.remarks)
        self.sources: list[Source] = []
        self._links: dict[str, Linked] = {}  # by `_key_of` what went in
        self._whole: list[bool] = []
        self._lacks_ptxas = False

    def result(self) -> LinkResult:
        job = self.job
        remarks = self.remarks
        prepared = []
        for target, gathered in self._targets():
            if inputs := self._prepare(target, gathered):
                prepared.append(inputs)
        images = [verify(job, *pair, remarks) for pair in self._link_all(prepared)]
        uses_runtime = any(inputs.runtime for inputs in prepared)
        versions = (link.version for link in self._links.values())
        return LinkResult(
            data=self._pack(images, uses_runtime),
            archs=tuple(map(self._arch_label, images)),
            kernels=tuple(
                _kernels_of(image, inputs.runtime)
                for image, inputs in zip(images, prepared, strict=True)
            ),
            lto=any("-lto" in inputs.flags for inputs in prepared),
            whole_program=all(self._whole),
            lacks_ptxas=self._lacks_ptxas,
            sources=tuple(self.sources),
            warnings=tuple(remarks.warnings),
            notes=tuple(remarks.notes),
            linker_version=next(versions, None) or _version(job),
            device_runtime=job.device_runtime if uses_runtime else None,
        )

    def _arch_label(self, image: Code) -> str:
        if self.job.options.emit == "ptx":
            return str(image.arch)
        return packing.label_of(image)

    def _targets(self) -> list[tuple[LinkTarget, Gathered]]:
        options = self.job.options
        units = self.gathered.units
        if not units:
            return []
        lto = plan.decide_lto(units, options, self.remarks)
        archs = options.archs
        if not archs and not options.ptx_archs:
            archs = (plan.infer_arch(units, lto, self.remarks),)
        targets = [(LinkTarget(arch, lto, options.emit == "ptx"), self.gathered) for arch in archs]
        for arch in options.ptx_archs:
            if ptx_target := self._ptx_target(arch):
                targets.append(ptx_target)
        return targets

    def _ptx_target(self, arch: Arch) -> tuple[LinkTarget, Gathered] | None:
        """PTX cannot be linked, so it is a lone input's, or else what LTO makes of them all."""
        units = self.gathered.units
        for kinds, lto in ((("ptx", "source"), False), (("ltoir", "source"), True)):
            fitting = [
                unit._replace(forms=tuple(code for code in unit.forms if code.kind in kinds))
                for unit in units
            ]
            if all(unit.forms for unit in fitting) and (lto or len(units) == 1):
                return LinkTarget(arch, lto, as_ptx=True), self.gathered._replace(units=fitting)
        self._skip_ptx(arch, "that needs a single PTX input, or LTO-IR in every input")
        return None

    def _skip_ptx(self, arch: Arch, reason: str) -> None:
        problem = f"the fatbin cannot carry PTX for compute_{arch.label}: {reason}"
        remedy = "Give sources, or inputs built with nvcc -dlto"
        if not self.job.options.archs:
            raise LinkError(problem, f"{remedy}.")
        # No warning, since a Makefile gives one -gencode to every step, and may have --werror.
        self.remarks.note(f"{problem}. {remedy}")

    def _prepare(self, target: LinkTarget, gathered: Gathered) -> PreparedInputs | None:
        job = self.job
        codes, sources = read_codes(job, gathered, target, self.remarks)
        self.sources += sources
        if any(map(probes.is_library, codes)):
            codes = probes.probe_libraries(
                job, codes, target.arch, self._speculative_link(gathered, codes, target)
            )
        prepared = prepare(job, gathered, codes, target, self.remarks)
        if target.as_ptx and job.options.emit != "ptx":
            if len(codes) > 1 and any(code.kind != "ltoir" for code in codes):
                self._skip_ptx(target.arch, "nvcc has no LTO with debugging")
                return None
            if any(
                name.startswith(("__nv_", "__cudaCDP")) for name in prepared.symbols.unresolved()
            ):
                self._skip_ptx(target.arch, "it has to be linked with libdevice or libcudadevrt")
                return None
        return prepared

    def _speculative_link(
        self, gathered: Gathered, codes: list[Code], target: LinkTarget
    ) -> list[LinkTask]:
        """The link that will likely be wanted, to do while the libraries are read."""
        outside_lto = SymbolTable([code for code in codes if code.kind != "ltoir"])
        if self.job.parallel > 1 and not outside_lto.unresolved():
            with contextlib.suppress(LinkError):
                guess = prepare(self.job, gathered, codes, target, Remarks())
                return [self._link_task(self._assemble(guess))._replace(key=None)]
        return []

    def _assemble(self, prepared: PreparedInputs) -> PreparedInputs:
        codes = assembling.assemble(self.job, prepared.codes, prepared.target.arch, self.remarks)
        return prepared._replace(codes=codes)

    def _link_all(self, prepared: list[PreparedInputs]) -> list[tuple[PreparedInputs, Linked]]:
        direct = [self._without_linker(inputs) for inputs in prepared]
        prepared = list(prepared)
        waiting = []
        for index, linked in enumerate(direct):
            if not linked:
                prepared[index] = self._assemble(prepared[index])
                if self._key_of(prepared[index]) not in self._links:
                    waiting.append(prepared[index])
        products = run_tasks(self.job, list(map(self._link_task, waiting)), "linking")
        for inputs, product in zip(waiting, products, strict=True):
            self._links[self._key_of(inputs)] = Linked(*product)
        return [
            (inputs, linked or self._links[self._key_of(inputs)])
            for inputs, linked in zip(prepared, direct, strict=True)
        ]

    def _without_linker(self, prepared: PreparedInputs) -> Linked | None:
        """PTX that needs nothing else is carried as it is, or assembled as a whole program."""
        options = self.job.options
        code, *others = prepared.codes
        is_lone_ptx = code.kind == "ptx" and not others
        if prepared.target.as_ptx:
            return Linked(code.data, "", (0, 0)) if is_lone_ptx else None
        drops_variables = options.variables_used or options.optimize_unused_variables
        if is_lone_ptx and options.emit != "object" and not drops_variables:
            if product := assembling.whole_program(
                self.job, code, prepared.target.arch, prepared.kernels
            ):
                self._whole.append(True)
                return Linked(*product, (0, 0))
            self._lacks_ptxas = True
        self._whole.append(all(piece.kind == "ltoir" for piece in prepared.codes))
        return None

    def _key_of(self, prepared: PreparedInputs) -> str:
        data = (code.data for code in prepared.codes)
        return key_of("nvjitlink", self.job.linker.identity, prepared.flags, *data)

    def _link_task(self, prepared: PreparedInputs) -> LinkTask:
        job = self.job
        key = self._key_of(prepared)
        inputs = list(map(as_link_input, prepared.codes))

        def finish(outcome: Outcome) -> Linked:
            printed = diagnostics.printed_by(outcome, "nvJitLink")
            linked: Linked = outcome.value
            arch = prepared.target.arch
            diagnostics.check_created(linked, arch, printed, dialect_flags(prepared.codes, arch))
            self._links[key] = linked._replace(log=f"{linked.log}\n{printed}")
            return self._links[key]

        # These change with their host code and comments, while their device code stays the same.
        may_recur = any(file.kind in ("object", "archive", "source") for file in job.inputs)
        work = partial(compilers.link, job.linker.path, prepared.flags, inputs)
        size = sum(len(piece.data) for piece in inputs)
        return LinkTask(
            key if may_recur else None,
            size,
            work,
            finish,
            lambda product: bool(Linked(*product).data),
        )

    def _pack(self, images: list[Code], uses_runtime: bool) -> bytes:
        job = self.job
        if job.options.emit in ("cubin", "ptx"):
            return images[0].data
        fatbin = packing.fatbin_of(job, images)
        if job.options.emit == "fatbin":
            return fatbin
        from dlatool.linker.host_object import host_object, module_ids

        ids = list(self.gathered.module_ids)
        if uses_runtime and job.device_runtime:
            for member in read_input(job.device_runtime).members:
                ids += module_ids(member).undefined
        return host_object(job, fatbin, ids)


def _kernels_of(image: Code, runtime: Sequence[Code] = ()) -> tuple[Kernel, ...]:
    """List an image's kernels, without those of the device runtime."""
    assert image.module is not None
    internal = SymbolTable(runtime).defined("kernel")
    return tuple(kernel for kernel in image.module.kernels if kernel.name not in internal)


def _version(job: LinkJob) -> tuple[int, int]:
    """Read the linker's version, for a result that did not need to load the linker."""
    if job.linker_release:
        major, minor, _ = map(int, job.linker_release.split("."))
        if (major, minor) >= compilers.OLDEST_LINKER:
            return major, minor
    outcome = run_isolated(partial(compilers.nvjitlink_version, job.linker.path))
    diagnostics.printed_by(outcome, "nvJitLink")
    version: tuple[int, int] = outcome.value
    return version
