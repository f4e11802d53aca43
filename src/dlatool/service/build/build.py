"""Preparing a folder, compiling it, or both."""

import os
import shlex
from dataclasses import replace

from dlatool import messages
from dlatool.errors import DlatoolError, FileError, UnavailableError, UsageError
from dlatool.files.writing import write_bytes
from dlatool.native.toolchain.trtexec import Trtexec, find_trtexec
from dlatool.networks.building.parts import users_name
from dlatool.networks.building.precision import share_of_work
from dlatool.networks.graph import Graph
from dlatool.networks.reading import read_network
from dlatool.networks.simulation import activations_of
from dlatool.networks.target import DlaTarget, choose_target
from dlatool.reports import Progress, no_progress
from dlatool.service.build import folder as folders
from dlatool.service.build.compiling import Compiler, Watcher
from dlatool.service.build.folder import CACHE, DLA, LOADABLE, LOG, TAIL, Folder, Record
from dlatool.service.build.preparing import prepare
from dlatool.service.build.report import BuildReport
from dlatool.service.build.request import BuildRequest
from dlatool.tensors.scales import parse_cache, scales_among

_BUILD_AGAIN = "Build again from the model."


def build(
    request: BuildRequest, progress: Progress = no_progress, watch: Watcher = lambda *_: None
) -> BuildReport:
    if request.is_for_a_folder:
        folder, dla = _prepared_earlier(request.subject.model)
        folders.footprint_of(request.output).check()
        return _compiled(request, folder, dla, find_trtexec(request.trtexec), watch)
    folders.holds_a_build(request.output)
    trtexec = None if request.no_compile else find_trtexec(request.trtexec)
    prepared = prepare(request, _target(request, trtexec), progress)
    folder, dla, least = prepared.folder, prepared.dla, request.min_cosine
    passed = None if least is None else (folder.record.cosine or 0) >= least
    if passed is False:
        report = _report(request, folder.record, dla, None, [])
    elif request.no_compile:
        report = _report(
            request, folder.record, dla, None, _left_uncompiled(request.output, folder)
        )
    else:
        report = _compiled(request, folder, dla, trtexec, watch)
    return replace(
        report,
        sha256=prepared.sha256,
        rewrites=prepared.rewrites,
        max_error_share=prepared.max_error_share,
        min_cosine=least,
        passed=passed,
    )


def _target(request: BuildRequest, trtexec: Trtexec | None) -> DlaTarget:
    """The trtexec that will compile it knows its JetPack better than the board's files do."""
    jetpack = request.jetpack or (trtexec.jetpack if trtexec else None)
    target = choose_target(request.target, jetpack)
    is_its_own = trtexec is not None and trtexec.jetpack == target.jetpack
    return target._replace(tensorrt=trtexec.number) if trtexec and is_its_own else target


def _prepared_earlier(path: str) -> tuple[Folder, Graph]:
    folder = folders.read_folder(path)
    dla = _graph_in(path, folder, DLA)
    if TAIL in folder.files:
        _graph_in(path, folder, TAIL)
    _check_is_prepared(path, folder.record, dla)
    if folder.record.digest != folders.digest_of(folder.files, _scales_in(path, folder, dla)):
        messages.warn(
            f"a model or the scales in {path} have changed since it was prepared, so it is no "
            "longer proved"
        )
        folder = replace(folder, record=replace(folder.record, cosine=None))
    return folder, dla


def _graph_in(path: str, folder: Folder, name: str) -> Graph:
    try:
        return read_network(os.path.join(path, name), folder.files[name]).graph
    except UsageError as error:
        # Its hint is of an option, which a folder does not take.
        raise FileError(error.message, _BUILD_AGAIN) from error


def _check_is_prepared(path: str, record: Record, dla: Graph) -> None:
    file = os.path.join(path, DLA)
    for name in (*dla.inputs, *dla.outputs):
        if len(dla.shape(name) or ()) != 4:
            raise FileError(f"{file} is not as prepared: '{name}' is not NCHW", _BUILD_AGAIN)
    if unknown := sorted(set(record.pinned) - {node.name for node in dla.nodes}):
        raise FileError(
            f"{file} has no node {messages.quoted(unknown, 6)} to keep in fp16", _BUILD_AGAIN
        )


def _left_uncompiled(output: str, folder: Folder) -> list[str]:
    if os.path.exists(earlier := os.path.join(output, LOADABLE)):
        messages.note(f"removing {earlier}, which is of the earlier build")
    return folders.write_folder(output, folder)


def _scales_in(path: str, folder: Folder, dla: Graph) -> dict[str, float]:
    if not folder.record.needs_cache:
        return {}
    file = os.path.join(path, CACHE)
    scales = scales_among(file, parse_cache(file, folder.files[CACHE]), activations_of(dla))
    if not scales:
        raise FileError(f"{file} has no scale for {DLA}", _BUILD_AGAIN)
    return scales


def _compiled(
    request: BuildRequest, folder: Folder, dla: Graph, trtexec: Trtexec | None, watch: Watcher
) -> BuildReport:
    output = request.output
    had_a_build = folders.holds_a_build(output)
    is_in_place = had_a_build and os.path.samefile(request.subject.model, output)
    if trtexec is None:
        if not is_in_place:
            _left_uncompiled(output, folder)
        raise UnavailableError(
            f"{output} is prepared, but there is no trtexec here to compile it",
            f"Copy the folder to the board, and run: dlatool build {shlex.quote(output)}\n"
            "On a Jetson, run `sudo apt install tensorrt`, or name it with --trtexec. "
            "--no-compile stops here without an error.",
        )
    is_rebuild = os.path.exists(os.path.join(output, LOADABLE)) if is_in_place else had_a_build
    log_path = _beside(output) if is_rebuild else os.path.join(output, LOG)
    compiler = Compiler(trtexec, request.trtexec_options, log_path)
    try:
        compiled = compiler.compile(folder, dla, _scales_in(output, folder, dla), watch)
    except DlatoolError:
        if compiler.log is not None and had_a_build:
            write_bytes(log_path, compiler.log)
        elif compiler.log is not None:
            folders.write_folder(output, replace(folder, files=folder.files | {LOG: compiler.log}))
        raise
    finally:
        messages.show_status("")
    files = folders.write_folder(output, compiled.folder)
    return _report(request, compiled.as_built, dla, compiled.command, files)


def _beside(folder: str) -> str:
    """The place for a failure's log, when the folder's own belongs to an earlier build."""
    place = os.path.normpath(folder)
    has_name = os.path.basename(place) not in ("", ".", "..")
    if has_name and os.access(os.path.dirname(place) or ".", os.W_OK):
        return f"{place}.failed.log"
    return os.path.join(folder, "failed.log")


def _report(
    request: BuildRequest, record: Record, dla: Graph, command: str | None, files: list[str]
) -> BuildReport:
    kept, for_io = (
        [node for node in dla.working_nodes if node.name in names]
        for names in (set(record.fp16_nodes), set(record.fp16_io_nodes))
    )
    chosen = list(dict.fromkeys(map(users_name, kept)))
    return BuildReport(
        model=request.subject.model,
        sha256=None,
        output=request.output,
        target=record.target,
        jetpack=record.jetpack,
        precision=record.precision,
        fits=record.fits,
        dla_share=record.dla_share,
        rewrites=None,
        cut=record.cut,
        max_error_share=None,
        fp16_nodes=chosen,
        fp16_io_nodes=[it for it in dict.fromkeys(map(users_name, for_io)) if it not in chosen],
        fp16_share=share_of_work(dla, [*kept, *for_io]) if record.precision == "int8" else 1.0,
        cosine=record.cosine,
        command=command,
        files=files,
    )
