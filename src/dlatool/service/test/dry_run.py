"""`test --check`: all that can be found out about a case without a device."""

import contextlib

import numpy as np

from dlatool import files
from dlatool.checks.checker import Checker
from dlatool.data.saving import Destination
from dlatool.errors import FileError, about
from dlatool.runtime.model import Model
from dlatool.service.bench.gates import read_baseline
from dlatool.service.loading import check_backend_flags, files_written_by, read_subject
from dlatool.service.requests import RunRequest
from dlatool.service.run.run import Preparation
from dlatool.service.run.run_kernel import kernel_job, planned_outputs
from dlatool.service.test.reading import Case
from dlatool.tensors.layouts import describe_bindings
from dlatool.tensors.scales import resolve_scales


def check_case(case: Case) -> None:
    if case.run:
        _check(case.run, needs_inputs=True)
    if timed := case.bench:
        read_baseline(timed.gates)
        for path in files_written_by(timed):
            files.check_output(path, [])
        _check(
            RunRequest(timed.model, timed.where, timed.inputs, timed.launch),
            bool(timed.inputs.input),
        )


def _check(request: RunRequest, needs_inputs: bool) -> None:
    subject = read_subject(request)
    with contextlib.ExitStack() as stack:
        if isinstance(subject, Model):
            check_backend_flags(
                request.where.backend, request.where, request.dump_layers is not None
            )
            checker = _check_loadable(request, subject, needs_inputs, stack)
        else:
            job = kernel_job(subject, request.launch, request.where, gpu=None)
            checker = Checker(request.checks, planned_outputs(job), [], stack)
    if checker is None:
        return
    Destination(request.output, checker.outputs, [])
    for misfit in checker.misfits:
        raise FileError(f"'{misfit.name}': {misfit.hints[0]}", "Correct the reference.")


def _check_loadable(
    request: RunRequest, model: Model, needs_inputs: bool, stack: contextlib.ExitStack
) -> Checker | None:
    with about(model.path):
        inputs, outputs = describe_bindings(model.require_loadable())
    if not needs_inputs:
        resolve_scales(inputs, outputs, request.inputs.calib, request.inputs.scale)
        return None
    prepared = Preparation(request, inputs, outputs, stack)
    for feed in prepared.feeds:
        feed.fill(np.zeros((1, feed.tensor.size_bytes), np.uint8), 0)
    return prepared.checker
