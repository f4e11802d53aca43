"""Listing all that a suite reads and writes, so that no case overwrites another's files."""

import contextlib
import os
from dataclasses import replace
from functools import partial

from dlatool import backends
from dlatool.errors import DlatoolError
from dlatool.files.io_paths import IoPaths
from dlatool.files.reading import model_file
from dlatool.formats import detect
from dlatool.process.isolated import run_isolated
from dlatool.service.bench.request import BenchRequest
from dlatool.service.planning.model_options import BackendOptions
from dlatool.service.planning.plan import paths_of
from dlatool.service.planning.specs import choose_spec
from dlatool.service.run.request import RunRequest
from dlatool.service.test.reading import Suite


def io_paths_of(suite: Suite) -> IoPaths:
    """List the paths of every case, relative to the working folder."""
    # A child can enter the suite's folder, and its notes, which the cases repeat, are dropped.
    outcome = run_isolated(partial(_list_in_folder, suite))
    if outcome.value is None:
        raise outcome.error or DlatoolError(f"listing the suite's files {outcome.death}")
    io_paths: IoPaths = outcome.value
    return io_paths.under("" if suite.folder == "." else suite.folder)


def _list_in_folder(suite: Suite) -> IoPaths:
    os.chdir(suite.folder)
    requests = [request for case in suite.cases for request in (case.run, case.bench) if request]
    return IoPaths().joined(*map(_paths_of_request, requests))


def _may_name_other_files(path: str) -> bool:
    """Whether a file is CUDA source, a pipeline or an ONNX model, which can all name others."""
    if not os.path.isfile(path):
        return False
    if path.endswith(".cu"):
        return True
    with contextlib.suppress(OSError), open(path, "rb") as file:
        head = file.read(detect.HEAD_BYTES)
        return detect.is_pipeline(head, path) or detect.identify(head, path) == detect.ONNX
    return False


def _paths_of_request(request: RunRequest | BenchRequest) -> IoPaths:
    """List as many paths as can be known. A case's errors are left for that case to report."""
    io_paths = IoPaths(paths_of(request.reads))
    with contextlib.suppress(DlatoolError):
        io_paths = request.io_paths()
    # Only the model tells which files go into a folder.
    if io_paths.folders or _may_name_other_files(model_file(request.model_options.model)):
        # Any backend that takes the case will do. Finding the real one would load a library.
        for backend in (backends.DLA.name, backends.GPU.name):
            model_options = replace(
                request.model_options, where=BackendOptions(default_backend=backend)
            )
            with contextlib.suppress(DlatoolError):
                spec = choose_spec(model_options)
                return request.io_paths(spec, spec.ports())
    return io_paths
