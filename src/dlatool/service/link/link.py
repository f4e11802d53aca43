"""`dlatool link`."""

import os
from typing import NamedTuple

from dlatool import messages
from dlatool.errors import FileError, LinkError, UsageError
from dlatool.files.io_paths import IoPaths
from dlatool.files.writing import write_bytes
from dlatool.linker.cache import Cache
from dlatool.linker.inputs import find_static_library, read_input
from dlatool.linker.job import LinkJob
from dlatool.linker.link import link as link_job
from dlatool.linker.options import LinkOptions
from dlatool.linker.result import LinkResult
from dlatool.service.link import outputs, remarks
from dlatool.service.link.cuda_version import check_cuda_version, with_cuda_version
from dlatool.service.link.request import STDOUT, LinkRequest
from dlatool.service.link.targets import with_targets


class Linking(NamedTuple):
    """Records a finished link. Most links print nothing, so a report is made only on request."""

    request: LinkRequest
    job: LinkJob
    result: LinkResult
    kind: str
    data: bytes
    warnings: list[str]


def link(request: LinkRequest) -> Linking:
    """Check the request, link, and write the output and any depfile."""
    request = with_cuda_version(request)
    kind = outputs.kind_of_output(request)
    depfile = _depfile_of(request)
    outputs.check_destination(request, kind, depfile)
    paths = _input_paths(request, kind)
    inputs = [
        read_input(path, request.language == "cu")._replace(is_library=path not in request.inputs)
        for path in dict.fromkeys(paths)
    ]
    if kind == "object":
        outputs.check_object_inputs(inputs)
    options = with_targets(request, kind, inputs)
    if kind == "object":
        options = _with_levels_for_the_host(options, request)
    cache = Cache(enabled=not request.no_cache and not options.names_files)
    job = LinkJob(inputs, options, cache, request.jobs, request.cuda, request.nvjitlink)
    messages.log(f"the linker is {job.linker.path} ({job.linker.found_via})")
    written = [path for path in (request.output, depfile) if path]
    IoPaths([*paths, *job.paths, *request.response_files], written).check()
    result = link_job(job)
    check_cuda_version(request, result, options.emit)
    if headers := [path for source in result.sources for path in source.headers.own]:
        IoPaths(headers, written).check_apart()
    warnings = [] if request.no_warnings else list(result.warnings)
    _print_remarks(request, job, result, warnings)
    data = result.data
    if kind == "header":
        data = outputs.as_header(data, options.emit, request.output)
    # The depfile first: a new output with an old depfile would look up to date to make.
    if depfile:
        write_bytes(depfile, _depfile_rules(request, job, result))
    if request.output:
        write_bytes(request.output, data)
    return Linking(request, job, result, kind or options.emit, data, warnings)


def _with_levels_for_the_host(options: LinkOptions, request: LinkRequest) -> LinkOptions:
    """Apply -g and -O to the host object, as `nvcc -dlink` does and build systems expect."""
    host = []
    if "host_debug" in request.given:
        host.append("-g")
    if options.optimisation:
        host.append(f"-O{options.optimisation}")
    return options._replace(
        debug="debug" in request.given,
        optimisation=None,
        host_options=(*host, *options.host_options),
    )


def _depfile_of(request: LinkRequest) -> str | None:
    if not (request.depfile or request.all_dependencies or request.own_dependencies):
        return None
    if request.output in (None, STDOUT) and not (request.depfile and request.depfile_target):
        raise UsageError("a depfile needs an output file as its target", "Name the output with -o.")
    return request.depfile or f"{os.path.splitext(str(request.output))[0]}.d"


def _input_paths(request: LinkRequest, kind: str | None) -> list[str]:
    paths = list(request.inputs)
    # nvcc passes over a library that it cannot find, so Makefiles name the host's at every step.
    has_only_sources = request.language == "cu" or all(path.endswith(".cu") for path in paths)
    is_as_nvcc = kind == "object" or request.emit or has_only_sources
    for name in request.libraries:
        # The linker finds the device runtime by itself, when it is needed.
        is_runtime = name == "cudadevrt"
        if is_runtime and not any(
            os.path.isfile(f"{folder}/lib{name}.a") for folder in request.library_folders
        ):
            continue
        warning = f"-l{name} is a library for the host, with no device code"
        try:
            # The host's linker prefers a shared one, and the object must be for what that takes.
            path = find_static_library(
                name, request.library_folders, prefers_shared=kind == "object"
            )
        except FileError as error:
            if not (is_as_nvcc and request.inputs):
                raise
            path = None
            warning = f"{error.message}, so it is left out"
        if path:
            paths.append(path)
        # For an object, the host's linker gets the same libraries, and knows more folders.
        elif kind != "object" and not request.no_warnings:
            messages.warn(warning)
    if not paths:
        raise UsageError("there are no inputs", "Name the PTX, LTO-IR, objects or sources to link.")
    return paths


def _print_remarks(
    request: LinkRequest, job: LinkJob, result: LinkResult, warnings: list[str]
) -> None:
    for note in (*remarks.notes_on_flags(request, job), *result.notes_on_compilers, *result.notes):
        messages.note(note)
    if not request.no_warnings:
        for warning in (*remarks.idle_flags(request, job, result), *warnings):
            messages.warn(warning)
    if warnings and request.werror:
        raise LinkError(f"--werror: {warnings[0]}", "Resolve the warnings, or remove --werror.")


def _depfile_rules(request: LinkRequest, job: LinkJob, result: LinkResult) -> bytes:
    from dlatool.linker.depfile import depfile, escaped

    unsure = {source.name for source in result.sources if not source.headers.is_complete}
    if unsure:
        raise LinkError(
            f"the compiler did not list all headers of {messages.quoted(sorted(unsure))}, "
            "so make would miss a change to them",
            "Leave out the depfile, or do not use a precompiled header.",
        )
    headers = [path for source in result.sources for path in source.headers.own]
    if request.all_dependencies:
        headers += [path for source in result.sources for path in source.headers.system]
    elif request.own_dependencies:
        folders = tuple(os.path.join(include, "") for include in job.options.source.system_include)
        user_folders = tuple(os.path.join(include, "") for include in job.options.source.include)
        headers = [
            path
            for path in headers
            if path.startswith(user_folders) or not path.startswith(folders)
        ]
    paths = [*job.paths, *headers, *request.response_files, *filter(None, [result.device_runtime])]
    # The value of -MT is already escaped for make.
    return depfile(
        request.depfile_target or escaped(str(request.output)), list(dict.fromkeys(paths))
    )
