"""Asking each library about itself, in a child process, so that no answer depends on another."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from dlatool import messages
from dlatool.errors import DlatoolError, UnavailableError
from dlatool.native import libraries
from dlatool.native.board import facts
from dlatool.native.board.sysroot import Sysroot
from dlatool.native.cuda.context import open_device
from dlatool.native.cuda.devices import driver_version, linker_major
from dlatool.native.cuda.runtime import query_runtime
from dlatool.native.cudla import STANDALONE
from dlatool.native.cudla.core import Core, HybridCore
from dlatool.native.cudla.library import Cudla
from dlatool.native.cudla.standalone import StandaloneCore
from dlatool.native.nvsci.buffers import SharedMemory
from dlatool.native.power.rails import Rails
from dlatool.native.toolchain import compilers, toolkit
from dlatool.native.toolchain.trtexec import find_trtexec
from dlatool.process.isolated import run_all_isolated
from dlatool.process.resources import Resources
from dlatool.service.info.report import LibraryFacts

_Key = TypeVar("_Key")
_VERSION_OF = {
    "nvjitlink": compilers.nvjitlink_version,
    "nvrtc": compilers.nvrtc_version,
    "nvfatbin": compilers.nvfatbin_version,
}


class Answer(NamedTuple):
    """Holds a probe's value, or the error that it met."""

    value: Any
    error: DlatoolError | None


def ask_all(probes: Mapping[_Key, Callable[[], Any]], timeout: float) -> dict[_Key, Answer]:
    """Run all the probes at once, each in a child process."""
    outcomes = run_all_isolated(list(probes.values()), len(probes), timeout)
    answers = {}
    for name, outcome in zip(probes, outcomes, strict=True):
        if printed := messages.pass_on_log(outcome.printed):
            messages.tell(printed)
        died = UnavailableError(
            f"the query {outcome.death}", "Read dmesg; the board may need a reboot."
        )
        answers[name] = Answer(outcome.value, died if outcome.death else outcome.error)
    return answers


def board_files(
    root: Sysroot,
) -> tuple[facts.Board | None, dict[int, facts.CoreState], list[facts.DeviceNode]]:
    board = facts.read_board(root)
    return board and _with_power(board, root), facts.core_states(root), facts.device_nodes(root)


def _with_power(board: facts.Board, root: Sysroot) -> facts.Board:
    meter = Rails(root)
    watts = meter.watts_patiently()
    rails = [facts.Rail(name, watts.get(name)) for name in meter.rails]
    if (total := meter.total(watts)) is not None:
        return replace(board, power_w=total, rails=rails)
    cause = meter.why_no_total()
    return replace(board, rails=rails, power_hint=f"{cause.message}. {cause.hint}")


def driver_library() -> LibraryFacts:
    library = libraries.load_driver()
    version = driver_version()
    error = None if version else "the driver reports no version; it may be a stub"
    return LibraryFacts(_dotted(version), library.path, library.found_via, error)


def runtime_library() -> LibraryFacts:
    version, path, error = query_runtime()
    return LibraryFacts(_dotted(version), path, "wheel", error)


def cudla_library() -> LibraryFacts:
    library = libraries.load_cudla()
    return LibraryFacts(None, library.path, library.found_via.replace("site-packages", "wheel"))


def toolkit_library(name: str) -> LibraryFacts:
    # Of the linker's major version, as `link` would choose it.
    linker = toolkit.find_library("nvjitlink")
    tool = toolkit.require_library(name, linker.major if linker else None)
    try:
        version = _dotted(_VERSION_OF[name](tool.path))
    except DlatoolError as error:
        return LibraryFacts(None, tool.path, tool.found_via, error.message)
    return LibraryFacts(version, tool.path, tool.found_via)


def assembler() -> LibraryFacts:
    linker = toolkit.find_library("nvjitlink")
    wanted = toolkit.release_of(linker.path) if linker else None
    unusable = LibraryFacts(error="none found; large links are slower without it")
    for tool in toolkit.find_assemblers(linker.major if linker else None):
        release = toolkit.release_of(tool.path)
        if release and release == wanted:
            return LibraryFacts(release, tool.path, tool.found_via)
        if release and not unusable.path:
            unusable = LibraryFacts(
                release, tool.path, tool.found_via, f"unused: the linker is {wanted or 'missing'}"
            )
    return unusable


def compiles_for_the_driver() -> bool:
    """Tell whether NVRTC and nvJitLink can make code that this driver accepts."""
    driver = driver_version()
    linker = toolkit.require_library("nvjitlink", linker_major())
    compilers.nvrtc_version(toolkit.require_library("nvrtc", linker.major).path)
    version = compilers.nvjitlink_version(linker.path)
    return bool(
        driver and version and version >= compilers.OLDEST_LINKER and version[0] <= driver[0]
    )


def trtexec() -> LibraryFacts:
    if (found := find_trtexec(None)) is None:
        return LibraryFacts(error="not found; `build` needs it: apt install tensorrt")
    return LibraryFacts(_dotted(found.version), found.path, "system-search")


def dla_compiler() -> LibraryFacts:
    try:
        library = libraries.load_dla_compiler()
    except libraries.LibraryError as error:
        return LibraryFacts(error=f"{error.message}; {error.hint}")
    return LibraryFacts(None, library.path, library.found_via)


def cudla_version() -> str:
    version = Cudla().version
    return f"{version // 1_000_000}.{version // 1000 % 1000}.{version % 1000}"


def core_count() -> int:
    return Cudla().core_count()


def nvsci_library(family: str) -> LibraryFacts:
    library = libraries.load_nvsci(family)
    return LibraryFacts(None, library.path, library.found_via)


def open_core(index: int, mode: str) -> tuple[int, bool]:
    with Resources() as resources:
        cudla = Cudla()
        core: Core
        if mode == STANDALONE:
            core = StandaloneCore(cudla, index, SharedMemory(resources), resources)
            core.import_semaphore()
        else:
            core = HybridCore(cudla, index, open_device(0, None, resources)[1].handle, resources)
        return core.hardware_version(), core.has_unified_addressing()


def _dotted(version: tuple[int, int] | None) -> str | None:
    return "{}.{}".format(*version) if version else None
