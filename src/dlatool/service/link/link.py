"""`dlatool link`."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from dlatool import messages
from dlatool.errors import LinkError, UsageError
from dlatool.files.footprint import Footprint
from dlatool.files.writing import write_bytes
from dlatool.formats.arch import Arch, parse_arch
from dlatool.linker.cache import Cache
from dlatool.linker.inputs import find_static_library, read_input
from dlatool.linker.job import Job
from dlatool.linker.link import link as link_job
from dlatool.linker.options import LinkOptions
from dlatool.linker.result import LinkResult
from dlatool.native.board.tegra import sign_of_tegra
from dlatool.native.toolchain import toolkit
from dlatool.service.options.option import Given, record


class LinkRequest(NamedTuple):
    inputs: tuple[str, ...]
    options: LinkOptions
    output: str | None = None
    arch: tuple[str, ...] = ()
    emit: str | None = None
    libraries: tuple[str, ...] = ()
    library_folders: tuple[str, ...] = ()
    response_files: tuple[str, ...] = ()
    jobs: int | None = None
    no_cache: bool = False
    depfile: str | None = None
    werror: bool = False
    cuda: int | None = None
    nvjitlink: str | None = None


class Linking(NamedTuple):
    """What happened. Most links print nothing, so a report is made from this only on request."""

    request: LinkRequest
    job: Job
    result: LinkResult
    warnings: list[str]


def link_request(
    inputs: Sequence[str], given: Given, response_files: Sequence[str] = ()
) -> LinkRequest:
    return record(
        LinkRequest,
        given,
        inputs=tuple(inputs),
        options=record(LinkOptions, given),
        arch=(*given.get("arch", ()), *given.get("gencode", ())),
        response_files=tuple(response_files),
    )


def link(request: LinkRequest) -> Linking:
    if request.depfile and not request.output:
        raise UsageError("a depfile needs an output to be about", "Name the output too.")
    paths, warnings = _input_paths(request)
    job = Job(
        [read_input(path) for path in dict.fromkeys(paths)],
        _settled_options(request),
        Cache(enabled=not request.no_cache),
        request.jobs,
        request.cuda,
        request.nvjitlink,
    )
    messages.log(f"the linker is {job.linker.path} ({job.linker.found_via})")
    dependencies = [*job.dependencies, *request.response_files]
    written = [path for path in (request.output, request.depfile) if path]
    Footprint([*paths, *dependencies], written).check()
    result = link_job(job)
    warnings += [*result.warnings, *_driver_warnings(result)]
    if request.depfile:
        warnings += [
            f"a macro names a header of {name}; the depfile may lack it"
            for name in sorted(job.computes_headers)
        ]
    _warn_of_idle_options(request, job, result)
    for note in result.notes:
        messages.note(note)
    for warning in warnings:
        messages.warn(warning)
    if warnings and request.werror:
        raise LinkError(f"--werror: {warnings[0]}", "Resolve the warnings, or remove --werror.")
    if request.output:
        _write(request.output, request.depfile, result, dependencies)
    return Linking(request, job, result, warnings)


def resolve_arch(text: str) -> Arch:
    if text.lower() == "native":
        from dlatool.native.cuda.devices import native_arch

        return native_arch()
    if arch := parse_arch(text):
        return arch
    raise UsageError(
        f"'{text}' is not an arch", "Write it as sm_87, 87, orin, xavier, thor or native."
    )


def _input_paths(request: LinkRequest) -> tuple[list[str], list[str]]:
    paths, warnings = list(request.inputs), []
    for name in request.libraries:
        # The linker finds the device runtime by itself, when it is needed.
        is_runtime = name == "cudadevrt"
        if is_runtime and not any(
            os.path.isfile(f"{each}/lib{name}.a") for each in request.library_folders
        ):
            continue
        if path := find_static_library(name, request.library_folders):
            paths.append(path)
        else:
            warnings.append(f"-l{name} is a library for the host, with no device code")
    if not paths:
        raise UsageError("there are no inputs", "Name the PTX, LTO-IR, objects or sources to link.")
    return paths, warnings


def _settled_options(request: LinkRequest) -> LinkOptions:
    archs = tuple(dict.fromkeys(map(resolve_arch, request.arch)))
    extension = os.path.splitext(request.output or "")[1][1:].lower()
    if extension in ("o", "obj", "a", "so", "ltoir") and not request.emit:
        raise UsageError(
            f"dlatool does not write .{extension} files",
            "Name it *.cubin, *.ptx or *.fatbin, or give --emit.",
        )
    by_count = "fatbin" if len(archs) > 1 else "cubin"
    emit = request.emit or (extension if extension in ("cubin", "ptx", "fatbin") else by_count)
    if len(archs) > 1 and emit != "fatbin":
        raise UsageError(
            f"a {emit} holds one arch, and {len(archs)} were given", "Write a .fatbin instead."
        )
    if emit == "ptx" and request.options.lto is False:
        raise UsageError("PTX can be written only by an LTO link", "Remove --no-lto.")
    return request.options._replace(archs=archs, emit=emit)


def _warn_of_idle_options(request: LinkRequest, job: Job, result: LinkResult) -> None:
    """These are not for --werror, since Makefiles give one set of flags to every step."""
    options = request.options
    needs = [
        ("-I", options.include, job.source_keys, "no input is CUDA source"),
        ("-D", options.define, job.source_keys, "no input is CUDA source"),
        ("--std", options.std, job.source_keys, "no input is CUDA source"),
        ("-L", request.library_folders, request.libraries, "there is no -l"),
        ("-Xnvvm", options.nvvm_options, result.lto, "there is no LTO"),
        ("--jump-table-density", options.jump_table_density, result.lto, "there is no LTO"),
    ]
    for flag, value, needed, reason in needs:
        if value not in (None, ()) and not needed:
            messages.warn(f"{flag} has no effect: {reason}")


def _write(output: str, rules: str | None, result: LinkResult, dependencies: list[str]) -> None:
    # The depfile first: a new output with an old depfile would look up to date to make.
    if rules:
        from dlatool.linker.depfile import depfile

        runtime = [result.device_runtime] if result.device_runtime else []
        write_bytes(rules, depfile(output, dependencies + runtime))
    write_bytes(output, result.data)


def _driver_warnings(result: LinkResult) -> list[str]:
    """Only on a board. A PC's own driver says nothing of where the output will run."""
    has_cudla = any(
        os.path.exists(f"{folder}/libcudla.so.1") for folder, _ in toolkit.library_folders()
    )
    if not has_cudla and not sign_of_tegra():
        return []
    from dlatool.native.cuda.devices import driver_version

    version, major = driver_version(), result.linker_version[0]
    if version is None or version[0] >= major:
        return []
    return [
        f"this board's driver has CUDA {version[0]}.{version[1]}, and will likely refuse code "
        f"from nvJitLink {major}. Use JetPack's own nvJitLink, or --cuda 12 for JetPack 6"
    ]
