"""Putting the report together."""

import os
import platform
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NamedTuple

from dlatool import __version__
from dlatool.native.board.facts import Board, CoreState, Node, in_container
from dlatool.native.board.sysroot import Sysroot
from dlatool.native.cuda.gpus import read_gpus
from dlatool.process.workers import DEFAULT_TIMEOUT_SECONDS
from dlatool.service.info import diagnosis, probes
from dlatool.service.info.probes import Answer, ask_all
from dlatool.service.info.report import (
    DlaFacts,
    FailedCore,
    InfoReport,
    LibraryFacts,
    Machine,
    OpenedCore,
)
from dlatool.service.info.requirements import check_requirements, parse_requirement

_LIBRARIES: dict[str, Callable[[], LibraryFacts]] = {
    "driver": probes.driver_library,
    "runtime": probes.runtime_library,
    "cudla": probes.cudla_library,
    **{name: partial(probes.toolkit_library, name) for name in ("nvjitlink", "nvrtc", "nvfatbin")},
    "ptxas": probes.assembler,
}
_MOST_CORES = 8


class InfoRequest(NamedTuple):
    require: Sequence[str] = ()
    sysroot: str | None = None
    all: bool = False
    timeout: float = DEFAULT_TIMEOUT_SECONDS


def info(request: InfoRequest) -> InfoReport:
    wanted = [parse_requirement(text) for text in request.require]
    root, timeout = Sysroot(request.sysroot), request.timeout
    questions: dict[str, Callable[[], Any]] = {
        **_LIBRARIES,
        "gpus": partial(read_gpus, request.all),
        "board": partial(probes.board_files, root),
    }
    answers = ask_all(questions, timeout)
    board, states, nodes = answers["board"].value or (None, {}, [])
    libraries = {
        name: answers[name].value or LibraryFacts(error=str(answers[name].error))
        for name in _LIBRARIES
    }
    dla, libraries["cudla"] = _open_dla(answers["cudla"], board, states, nodes, timeout)
    warnings = diagnosis.bad_mixes(board, libraries)
    if answers["board"].error:
        warnings.append(f"cannot read the board's files: {answers['board'].error}")
    gpus, can_link = answers["gpus"].value or [], diagnosis.can_link(libraries)
    can_emulate = bool(gpus) and can_link and libraries["nvrtc"].works
    report = InfoReport(
        machine=Machine(
            __version__,
            platform.python_version(),
            os.uname().machine,
            os.uname().release,
            in_container(root),
        ),
        board=board,
        dla=dla,
        gpus=gpus,
        gpu_error=str(answers["gpus"].error) if answers["gpus"].error else None,
        libraries=libraries,
        warnings=warnings,
        commands=["info", *["link"] * can_link, "inspect-module", "run", "bench", "test"],
        backends=[*["dla"] * bool(dla.cores), "cpu", *["gpu"] * can_emulate],
    )
    if not wanted:
        return report
    requirements = check_requirements(report, wanted)
    return replace(report, passed=all(each.met for each in requirements), requirements=requirements)


def _open_dla(
    loaded: Answer,
    board: Board | None,
    states: dict[int, CoreState],
    nodes: list[Node],
    timeout: float,
) -> tuple[DlaFacts, LibraryFacts]:
    """The library is always tried first. The board's files only explain a failure."""
    version = count = Answer(None, loaded.error)
    if loaded.value:
        version, count = ask_all(
            {"version": probes.cudla_version, "count": probes.core_count}, timeout
        ).values()
    indices = range(min(count.value or 0, _MOST_CORES))
    opened = ask_all({index: partial(probes.open_core, index) for index in indices}, timeout)
    cores = [
        OpenedCore(
            index, answer.value[0], answer.value[1], **asdict(states.get(index, CoreState()))
        )
        for index, answer in opened.items()
        if answer.value
    ]
    failed = [
        FailedCore(index, str(answer.error)) for index, answer in opened.items() if answer.error
    ]
    errors = (answer.error for answer in (version, count, *opened.values()) if answer.error)
    reason, hint = (None, None) if cores else diagnosis.why_no_dla(board, nodes, next(errors, None))
    library = replace(
        loaded.value or LibraryFacts(),
        version=version.value,
        error=str(version.error) if version.error else None,
    )
    return DlaFacts(version.value, cores, failed, reason, hint), library
