"""`dlatool run` for a kernel, and what `bench` shares with it."""

import contextlib
import math

import numpy as np

from dlatool import messages
from dlatool.checks.checker import Checker, Planned
from dlatool.checks.compare import Output
from dlatool.data.saving import Destination
from dlatool.errors import UnavailableError
from dlatool.formats.arch import Arch
from dlatool.linker.inputs import Input
from dlatool.linker.options import LinkOptions
from dlatool.native.cuda.devices import arch_of
from dlatool.native.toolchain.demangle import demangle
from dlatool.process import watchdog
from dlatool.process.locks import device_lock
from dlatool.process.resources import DEFAULT_TIMEOUT_SECONDS, driver_stuck, setup_limit
from dlatool.runtime.stages.kernel.arguments import check_arguments, parse_arguments
from dlatool.runtime.stages.kernel.module import build_module, choose_kernel
from dlatool.runtime.stages.kernel.session import KernelJob, KernelSession, open_kernel, poison_byte
from dlatool.service.loading import files_read_by, refuse_flags
from dlatool.service.requests import BackendOptions, KernelOptions, RunRequest
from dlatool.service.run.report import InputSummary, LaunchFacts, RunReport
from dlatool.service.run.summaries import summarise_outputs
from dlatool.tensors.placement import Array

# In a short integer the poison can be a real value, so it takes a run this long at the end.
_SUSPICIOUS_RUN = 16


def run_kernel(request: RunRequest, code: Input) -> RunReport:
    refuse_flags(["--dump-layers"] if request.dump_layers else [], "a kernel has no layers")
    job = job_for_gpu(code, request.launch, request.where)
    planned = planned_outputs(job)
    with contextlib.ExitStack() as stack:
        checker = Checker(request.checks, planned, [], stack)
        destination = Destination(request.output, list(planned), files_read_by(request))
        stack.enter_context(device_lock(f"gpu{job.device}", exclusive=False))
        session = stack.enter_context(open_kernel(job))
        session.write()
        session.execute()
        session.check_guards()
        arrays, facts = session.read(), launch_facts(job, session)
    destination.save(arrays)
    unwritten = [
        f"{count:,} of the {arrays[each.name].size:,} elements of {each.name} were not written"
        for each in job.arguments
        if each.role == "out" and (count := _count_poison(arrays[each.name]))
    ]
    for warning in unwritten:
        messages.warn(warning)
    outputs = [Output(name, array, array.dtype.name) for name, array in arrays.items()]
    verdict = checker.judge(outputs, unwritten)
    return RunReport(
        model=request.model,
        backend="gpu",
        emulated=False,
        core=None,
        samples=1,
        inputs=[
            InputSummary(each.name, each.shape, each.dtype, each.spec.partition("=")[2])
            for each in job.arguments
            if each.is_read
        ],
        outputs=summarise_outputs(outputs, destination.paths, request.top),
        kernel=facts,
        passed=verdict.passed,
        comparisons=verdict.comparisons,
        accuracy=verdict.accuracy,
    )


def job_for_gpu(code: Input, launch: KernelOptions, where: BackendOptions) -> KernelJob:
    timeout = where.timeout or DEFAULT_TIMEOUT_SECONDS
    try:
        with watchdog.Deadline(setup_limit(timeout), driver_stuck("starting")):
            gpu = arch_of(where.device)
    except UnavailableError as error:
        # A mistake in the arguments is worth knowing of before moving to another machine.
        kernel_job(code, launch, where, None)
        raise UnavailableError(f"a kernel needs a GPU: {error}", error.hint) from error
    return kernel_job(code, launch, where, gpu)


def kernel_job(
    code: Input, launch: KernelOptions, where: BackendOptions, gpu: Arch | None
) -> KernelJob:
    arguments = parse_arguments(launch.arg)
    cubin, kernels = build_module(
        code, gpu, LinkOptions(include=launch.include, define=launch.define)
    )
    kernel = choose_kernel(code.name, kernels, launch.kernel)
    check_arguments(arguments, kernel)
    return KernelJob(
        cubin=cubin,
        name=kernel.name,
        arguments=arguments,
        grid=launch.grid,
        block=launch.block,
        shared_bytes=launch.shared_bytes,
        device=where.device,
        allocator=where.allocator,
        timeout=where.timeout or DEFAULT_TIMEOUT_SECONDS,
    )


def planned_outputs(job: KernelJob) -> dict[str, Planned]:
    return {each.name: Planned(each.shape, each.dtype) for each in job.arguments if each.is_written}


def launch_facts(job: KernelJob, session: KernelSession) -> LaunchFacts:
    return LaunchFacts(
        name=job.name,
        demangled=demangle(job.name),
        device=session.context.name,
        grid=session.grid,
        block=session.block,
        shared_bytes=session.function.static_shared_bytes + job.shared_bytes,
        registers=session.function.registers,
        occupancy=session.function.occupancy(math.prod(session.block), job.shared_bytes),
        argument_bytes=sum(
            each.size_bytes * (each.is_read + each.is_written) for each in job.arguments
        ),
    )


def _count_poison(array: Array) -> int:
    words = array.reshape(-1).view(f"u{array.itemsize}")
    poisoned = words == int.from_bytes(
        bytes([poison_byte(array.dtype.name)]) * array.itemsize, "little"
    )
    if array.itemsize > 2 or array.dtype.kind == "f" or poisoned[-_SUSPICIOUS_RUN:].all():
        return int(np.count_nonzero(poisoned))
    return 0
