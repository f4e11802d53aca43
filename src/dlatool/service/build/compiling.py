"""The half of a build that needs the board: running trtexec, and checking what it wrote."""

import os
import shlex
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from dlatool import messages
from dlatool.errors import DlatoolError, FileError, LinkError, UnavailableError, reporting
from dlatool.files.reading import read_bytes
from dlatool.files.writing import write_bytes
from dlatool.formats import loadable
from dlatool.formats.calibration import cache_text
from dlatool.native.board.facts import read_board
from dlatool.native.board.support import why_tensorrt_lacks_dla
from dlatool.native.board.sysroot import Sysroot
from dlatool.native.toolchain.trtexec import Trtexec, run_trtexec
from dlatool.networks.building import failures, strong_typing
from dlatool.networks.building.command import REPORT_CAPABILITY, TrtexecFiles, command_for
from dlatool.networks.building.failure_causes import NO_CORE
from dlatool.networks.graph import Graph
from dlatool.networks.names import users_name
from dlatool.networks.quantisation.int8_plan import Int8Plan, Precisions, all_in_fp16, int8_plan
from dlatool.networks.rules.rule import REFUSED
from dlatool.networks.rules.support import judge
from dlatool.networks.target import choose_target
from dlatool.process.endings import ulimit_error
from dlatool.service.build.loadable_check import ExpectedTensors, verify_ports
from dlatool.service.folder.folder import BuildFolder
from dlatool.service.folder.record import CACHE, DLA, LOADABLE, LOG, BuildRecord

Watcher = Callable[[float, str], None]


class CompiledFolder(NamedTuple):
    folder: BuildFolder
    command: str
    as_built: BuildRecord  # the folder's own stays as prepared, for the next board


class Compiler:
    """`log` is what trtexec has printed and `loadable` what it wrote, even if the build failed."""

    def __init__(self, trtexec: Trtexec, options: Sequence[str], log_path: str) -> None:
        self._trtexec, self._options, self._log_path = trtexec, options, log_path
        self.log: bytes | None = None
        self.loadable: bytes | None = None

    def compile(
        self, folder: BuildFolder, dla: Graph, scales: dict[str, float], watch: Watcher
    ) -> CompiledFolder:
        trtexec, record = self._trtexec, folder.record
        as_built = self._for_this_board(record, dla)
        model, plan = folder.files[DLA], None
        if scales:
            kept = set(record.pinned)
            pinned = [node for node in dla.working_nodes if node.name in kept]
            plan = int8_plan(dla, scales, pinned, trtexec.release)
            as_built = _with_plan(as_built, plan, scales)
        if trtexec.release.is_strongly_typed and not record.release.is_strongly_typed:
            messages.note(f"{trtexec} takes its types from the model, so it gets a typed copy")
            model, plan = strong_typing.with_planned_types(dla, plan).SerializeToString(), None
        precisions = plan.precisions if plan else all_in_fp16(dla)
        command, data = self._run(model, plan, precisions, dla, watch)
        expected = ExpectedTensors(dla, precisions, self._options, plan.scales if plan else ())
        try:
            ports = verify_ports(data, expected)
        except (FileError, LinkError) as error:
            raise LinkError(
                f"trtexec passed, but {error.message}",
                f"Check any -Xtrtexec, or report it. The log is {self._log_path}.",
            ) from error
        has_int8 = any(tensor.dtype == "int8" for tensor in (*ports.inputs, *ports.outputs))
        stage = {"model": LOADABLE, "calib": CACHE} if has_int8 else {"model": LOADABLE}
        files = folder.files | {LOADABLE: data, LOG: self.log or b""}
        folder = replace(folder, record=replace(record, channels=expected.channels))
        return CompiledFolder(folder.with_files(files, stage), shlex.join(command), as_built)

    def _for_this_board(self, record: BuildRecord, dla: Graph) -> BuildRecord:
        trtexec = self._trtexec
        if trtexec.jetpack == record.jetpack:
            return record
        mismatch = f"it is prepared for JetPack {record.jetpack}, and this is {trtexec}"
        again = f"Build again from the model, with --jetpack {trtexec.jetpack}."
        if record.release.is_strongly_typed:
            raise UnavailableError(mismatch, f"{again} To only prepare, add --no-compile.")
        board = choose_target(None, trtexec.jetpack)
        for node in dla.working_nodes:
            if (finding := judge(dla, node, board)) and finding.verdict == REFUSED:
                raise LinkError(f"{mismatch}: node '{users_name(node)}': {finding.reason}", again)
        messages.note(mismatch)
        return replace(record, target=board.chip, jetpack=board.jetpack)

    def _run(
        self,
        model: bytes,
        plan: Int8Plan | None,
        precisions: Precisions,
        dla: Graph,
        watch: Watcher,
    ) -> tuple[list[str], bytes]:
        """On copies, so that a failure or a Ctrl-C leaves nothing in the user's folder."""
        with reporting("make", "a temporary folder"):
            scratch = tempfile.TemporaryDirectory(prefix="dlatool-")
        with scratch:
            source, cache, result = (
                os.path.join(scratch.name, it) for it in (DLA, CACHE, LOADABLE)
            )
            write_bytes(source, model)
            if plan:
                write_bytes(cache, cache_text(plan.scales, self._trtexec.number).encode())
            files = TrtexecFiles(source, cache if plan else None, result)
            command = command_for(self._trtexec, files, precisions, self._options)
            messages.note(f"compiling with {self._trtexec}, which can take minutes")
            status, log = run_trtexec(command, watch)
            self.log = log.encode()
            if os.path.isfile(result) and os.path.getsize(result):
                self.loadable = read_bytes(result, loadable.MAX_FILE_BYTES)
            if limit := ulimit_error(status):
                raise limit
            if not failures.has_passed(status, log):
                log = self._with_refused_node(command, log, dla, watch)
                raise self._failure(status, log, dla)
            if plan:
                self._check_scales(log, plan)
            if self.loadable is None:
                raise LinkError(
                    "trtexec passed, but wrote no loadable",
                    f"Check the free space for temporary files. The log is {self._log_path}.",
                )
            return command, self.loadable

    def _with_refused_node(self, command: list[str], log: str, dla: Graph, watch: Watcher) -> str:
        """The log of a second run that names the refused node, if the first names none.

        The parser then judges each layer before any is folded away, which could stop a good build.
        So the first run goes without.
        """
        can_ask = REPORT_CAPABILITY in self._trtexec.flags and REPORT_CAPABILITY not in command
        if not can_ask or not failures.refuses_unnamed_layer(log, dla):
            return log
        messages.note(f"asking trtexec which node it refuses, with {REPORT_CAPABILITY}")
        _, second = run_trtexec([*command, REPORT_CAPABILITY], watch)
        self.log = (log + second).encode()
        return second if failures.names_refused_node(second) else log

    def _failure(self, status: int, log: str, dla: Graph) -> DlatoolError:
        if NO_CORE in log and (lack := why_tensorrt_lacks_dla(read_board(Sysroot()))):
            return UnavailableError(
                f"trtexec finds no DLA: {lack.message}", f"{lack.hint} The log is {self._log_path}."
            )
        return failures.failure_in(status, log, dla, self._log_path)

    def _check_scales(self, log: str, plan: Int8Plan) -> None:
        if line := failures.line_ignoring_cache(log):
            raise LinkError(
                f"trtexec passed, but did not use the scales in {CACHE}:\n  {line}",
                f"Check any -Xtrtexec, or report it. The log is {self._log_path}.",
            )
        if missed := failures.unexpected_fp16(log, plan.scales):
            messages.warn(
                f"trtexec found no scale for {messages.quoted(missed, 6)}, so their layers are "
                "in fp16, unlike the simulation's"
            )


def _with_plan(record: BuildRecord, plan: Int8Plan, scales: dict[str, float]) -> BuildRecord:
    """Another JetPack may leave more layers in fp16."""
    if not plan.scales:
        raise FileError("on this JetPack no layer is left in int8", "Build again from the model.")
    prepared = set(record.pinned)
    added = [node for node in plan.precisions.pinned if node.name not in prepared]
    if added:
        messages.warn(
            f"unlike when it was prepared, {messages.quoted(map(users_name, added), 6)} "
            "must be in fp16"
        )
    if not added and plan.scales == scales:
        return record
    fp16_nodes = [*record.fp16_nodes, *(node.name for node in added)]
    return replace(
        record, fp16_nodes=fp16_nodes, cosine=None, signal_kept=None, validation_samples=0
    )
