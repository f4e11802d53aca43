"""Preparing a folder, compiling it, or both."""

import os
import shlex
from dataclasses import replace

from dlatool import messages
from dlatool.errors import DlatoolError, UnavailableError, UsageError
from dlatool.files.writing import write_bytes
from dlatool.native.toolchain.trtexec import Trtexec, find_trtexec
from dlatool.networks.graph import Graph
from dlatool.networks.names import users_name
from dlatool.networks.quantisation.precision import share_of_work
from dlatool.networks.target import DlaTarget, choose_target
from dlatool.reports import Progress, no_progress
from dlatool.runtime.select import has_dla_software
from dlatool.service import suggestions
from dlatool.service.build.compiling import Compiler, Watcher
from dlatool.service.build.leftovers import keep_loadable, log_beside
from dlatool.service.build.preparing import PreparedBuild, prepare
from dlatool.service.build.report import BuildReport
from dlatool.service.build.request import BuildRequest
from dlatool.service.build.validation import FLOOR_COSINE
from dlatool.service.folder import writing
from dlatool.service.folder.folder import BuildFolder, prepared_stage
from dlatool.service.folder.graphs import dla_graph_of, scales_of
from dlatool.service.folder.reading import read_prepared
from dlatool.service.folder.record import LOADABLE, LOG, BuildRecord

_INSTALL_TRTEXEC = "On a Jetson, run `sudo apt install tensorrt`, or name it with --trtexec."


def build(
    request: BuildRequest, progress: Progress = no_progress, watch: Watcher = lambda *_: None
) -> BuildReport:
    with messages.collecting_warnings() as warnings:
        if request.is_for_a_folder:
            report = _compile_folder(request, watch)
        else:
            report = _build_model(request, progress, watch)
        if report.cosine is None and report.passed is not False:
            has_samples = report.passed is not None
            cause = (
                "the model finds nothing in these samples"
                if has_samples
                else "build with -i DATA to check it"
            )
            messages.warn(f"accuracy is unmeasured: {cause}")
    return replace(report, warnings=warnings)


def _compile_folder(request: BuildRequest, watch: Watcher) -> BuildReport:
    folder = read_prepared(request.model_options.model)
    dla = dla_graph_of(request.model_options.model, folder)
    if folder.pipeline.has_users_stages and not request.is_in_place:
        raise UsageError(
            f"{request.model_options.model} has stages of your own, "
            "whose files -o would leave behind",
            "Copy the folder whole, and compile the copy with no -o.",
        )
    writing.io_paths_of(request.output).check()
    trtexec = find_trtexec(request.trtexec)
    _check_keeps_loadable(request, trtexec)
    report = _compile(request, folder, dla, trtexec, watch)
    source = folder.record.source.path if folder.record.source else "MODEL.onnx"
    cosine = suggestions.cosine_to_check(folder.record.cosine, FLOOR_COSINE)
    checks = ["--expect", source, "--min-cosine", str(cosine)]
    return replace(report, check_command=suggestions.check_command(request.output, {}, checks))


def _build_model(request: BuildRequest, progress: Progress, watch: Watcher) -> BuildReport:
    trtexec = None if request.no_compile else find_trtexec(request.trtexec)
    _check_keeps_loadable(request, trtexec)
    prepared = prepare(request, _target(request, trtexec), progress)
    folder, dla = prepared.folder, prepared.dla
    if prepared.remedy:
        report = _report(request, folder.record, dla, None, [])
    elif request.no_compile:
        files = writing.write_folder(request.output, folder, is_in_place=False)
        report = _report(request, folder.record, dla, None, files)
    else:
        report = _compile(request, folder, dla, trtexec, watch)
    return _with_preparation(report, request, prepared)


def _target(request: BuildRequest, trtexec: Trtexec | None) -> DlaTarget:
    """The trtexec that will compile it knows its JetPack better than the board's files do."""
    jetpack = request.jetpack or (trtexec.jetpack if trtexec else None)
    target = choose_target(request.target, jetpack)
    is_its_own = trtexec is not None and trtexec.jetpack == target.jetpack
    return target._replace(tensorrt=trtexec.number) if trtexec and is_its_own else target


def _check_keeps_loadable(request: BuildRequest, trtexec: Trtexec | None) -> None:
    """Refuse before any work, since only a new loadable may replace an earlier one."""
    earlier = writing.earlier_build(request.output)
    if trtexec or not earlier or LOADABLE not in earlier.files:
        return
    if request.no_compile:
        raise writing.would_lose_loadable(request.output)
    raise UnavailableError(
        f"there is no trtexec here, so {request.output} keeps its earlier build",
        f"{_INSTALL_TRTEXEC} To only prepare, choose another folder with -o and add --no-compile.",
    )


def _compile(
    request: BuildRequest, folder: BuildFolder, dla: Graph, trtexec: Trtexec | None, watch: Watcher
) -> BuildReport:
    output, is_in_place = request.output, request.is_in_place
    if trtexec is None:
        if not is_in_place:
            writing.write_folder(output, folder, is_in_place)
        raise UnavailableError(
            f"{output} is prepared, but there is no trtexec here to compile it",
            f"Copy the folder to the board, and run: dlatool build {shlex.quote(output)}\n"
            f"{_INSTALL_TRTEXEC} --no-compile stops here without an error.",
        )
    earlier = writing.earlier_build(output, [*folder.files, LOG])
    if earlier:
        # Minutes of compiling would otherwise end in this refusal.
        writing.with_users_edits(output, folder, earlier, is_in_place)
    # After a failure, the prepared folder is written with its log, unless that would cost a build.
    can_hold_failure = earlier is None or (is_in_place and LOADABLE not in earlier.files)
    log_path = os.path.join(output, LOG) if can_hold_failure else log_beside(output)
    compiler = Compiler(trtexec, request.trtexec_options, log_path)
    try:
        compiled = compiler.compile(folder, dla, scales_of(output, folder, dla), watch)
    except DlatoolError as error:
        if compiler.loadable:
            keep_loadable(compiler.loadable, output, error)
        if compiler.log is not None and can_hold_failure:
            files = folder.files | {LOG: compiler.log}
            with_log = folder.with_files(files, prepared_stage(folder.record))
            writing.write_folder(output, with_log, is_in_place)
        elif compiler.log is not None:
            write_bytes(log_path, compiler.log)
        raise
    finally:
        messages.show_status("")
    try:
        written = writing.write_folder(output, compiled.folder, is_in_place)
    except DlatoolError as error:
        keep_loadable(compiled.folder.files[LOADABLE], output, error)
        raise
    return _report(request, compiled.as_built, dla, compiled.command, written)


def _report(
    request: BuildRequest, record: BuildRecord, dla: Graph, command: str | None, files: list[str]
) -> BuildReport:
    kept = [node for node in dla.working_nodes if node.name in record.fp16_nodes]
    for_io = [node for node in dla.working_nodes if node.name in record.fp16_io_nodes]
    chosen = list(dict.fromkeys(map(users_name, kept)))
    return BuildReport(
        model=request.model_options.model,
        sha256=None,
        output=request.output,
        target=record.target,
        jetpack=record.jetpack,
        precision=record.precision,
        fits=record.fits,
        dla_share=record.dla_share,
        multiply_adds=record.multiply_adds,
        built_multiply_adds=record.built_multiply_adds,
        rewrites=None,
        cut=record.cut,
        max_error_share=None,
        fp16_nodes=chosen,
        fp16_io_nodes=[
            name for name in dict.fromkeys(map(users_name, for_io)) if name not in chosen
        ],
        fp16_share=share_of_work(dla, [*kept, *for_io]) if record.precision == "int8" else 1.0,
        cosine=record.cosine,
        signal_kept=record.signal_kept,
        validation_samples=record.validation_samples,
        preprocessing=record.as_written()["preprocessing"],
        input_formats=record.as_written()["input_formats"],
        command=command,
        files=files,
    )


def _with_preparation(
    report: BuildReport, request: BuildRequest, prepared: PreparedBuild
) -> BuildReport:
    source = prepared.folder.record.source
    report = replace(
        report,
        sha256=source.sha256 if source else None,
        rewrites=prepared.rewrites,
        max_error_share=prepared.max_error_share,
        requantising=prepared.requantising,
    )
    if prepared.measurement:
        limit = FLOOR_COSINE if request.min_cosine is None else request.min_cosine
        passed, held_out = not prepared.measurement.problems, prepared.measurement.is_held_out
        report = replace(report, min_cosine=limit, passed=passed, held_out=held_out)
    if prepared.measurement and prepared.remedy:
        advice, command = prepared.remedy
        problems = prepared.measurement.problems
        return replace(report, problems=problems, advice=advice, fix_command=command)
    if not prepared.checks:
        return report
    # On a board, a folder that is only prepared is simulated just when that is asked for.
    backend = ["--backend", "cpu"] if request.no_compile and has_dla_software() else []
    check = suggestions.check_command(request.output, request.given, [*prepared.checks, *backend])
    return replace(report, check_command=check)
