"""The view of `dlatool info`, which by default fits one 80-column screen."""

import re
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table

from dlatool.native.board.facts import Board
from dlatool.native.cuda.gpus import Gpu
from dlatool.native.libraries import NVSCI_PACKAGE
from dlatool.service.info.report import Diagnostics, DlaFacts, InfoReport, LibraryFacts, OpenedCore
from dlatool.service.render.tables import Cell, facts, number, table, text, to_text
from dlatool.units import format_bytes

_TITLES = {
    "driver": "Driver",
    "runtime": "Runtime",
    "cudla": "cuDLA",
    "nvsci": "NvSci",
    "nvscibuf": "NvSciBuf",
    "nvscisync": "NvSciSync",
    "nvjitlink": "nvJitLink",
    "nvrtc": "NVRTC",
    "nvfatbin": "nvFatbin",
    "ptxas": "ptxas",
    "trtexec": "trtexec",
    "nvdla_compiler": "Compiler",
}
_FOR_BUILDING = ("trtexec", "nvdla_compiler")
_OLDER_DRIVER = ("cudaErrorInsufficientDriver", "cudaErrorCallRequiresNewerDriver")
_MAX_DIGITS_SHOWN = 48
_Line = tuple[str, Cell]


def render(report: InfoReport, in_full: bool) -> str:
    machine = report.machine
    system = f"dlatool {machine.dlatool}, Python {machine.python}, {machine.processor}"
    hardware: list[_Line] = [
        ("System", system + (", in a container" if machine.container else "")),
        *_board(report.board, in_full),
        *_dla(report.dla),
        *(line for gpu in report.gpus for line in _gpu(gpu)),
    ]
    if not report.gpus:
        has_driver = report.libraries["driver"].path is not None
        hardware.append(
            (
                "GPU",
                f"none: {report.gpu_error or 'none found'}" if has_driver else "none: no driver",
            )
        )
    verdicts: list[_Line] = [
        *(("Warning", text(warning, "yellow")) for warning in report.warnings),
        ("Works", ", ".join(report.commands)),
        ("Backends", ", ".join(report.backends)),
        *(("FAILED", text(str(each), "red")) for each in report.requirements or () if not each.met),
        ("Required", text("all met", "green") if report.passed else None),
    ]
    return to_text(
        [
            facts(hardware),
            _libraries(report.libraries if in_full else _main_libraries(report), in_full),
            *map(_attributes, report.gpus),
            facts(verdicts),
        ]
    )


def _board(board: Board | None, in_full: bool) -> Iterator[_Line]:
    if board is None:
        yield "Board", "not a Jetson"
        return
    yield "Board", board.model or "a Jetson; its device tree cannot be read"
    known = {"": board.module, "SoC ": board.soc, "L4T ": board.l4t, "JetPack ": board.jetpack}
    yield "", ", ".join(f"{label}{value}" for label, value in known.items() if value) or None
    hottest = sorted(board.temperatures_c.items(), key=lambda zone: -zone[1])[
        : None if in_full else 4
    ]
    heat = ", ".join(f"{name} {degrees:.0f} C" for name, degrees in hottest)
    watts = "watts unknown" if board.power_w is None else f"module {board.power_w:.1f} W"
    yield "Power", "; ".join(filter(None, (board.power_mode or "unknown mode", watts, heat)))
    rails = (
        f"{each.name} {'unknown' if each.power_w is None else f'{each.power_w:.1f}'}"
        for each in board.rails
    )
    yield "Watts", ", ".join(rails) or None
    yield "", board.power_hint


def _dla(dla: DlaFacts) -> Iterator[_Line]:
    if not dla.cores:
        yield "DLA", text(f"none: {dla.reason}", "yellow")
        yield "", dla.hint
        return
    for core in dla.cores:
        yield f"DLA {core.index}", _core(core)
    for failed in dla.failed_cores:
        yield f"DLA {failed.index}", text(f"does not open: {failed.error}", "red")
    failures = (f"not {mode}: {_why_not(problem)}" for mode, problem in dla.failed_modes.items())
    yield "Modes", "; ".join(filter(None, [", ".join(dla.modes), *failures]))
    for result in dla.diagnostics or ():
        yield from _diagnostics(result)


def _why_not(problem: str) -> str:
    return f"install {NVSCI_PACKAGE}" if NVSCI_PACKAGE in problem else _brief(problem)


def _diagnostics(result: Diagnostics) -> Iterator[_Line]:
    statuses = [
        f"{step} {'unknown' if status is None else f'{status:#x}'}"
        for step, status in result.statuses.items()
    ]
    yield f"Test {result.core}", f"{result.mode} mode; statuses: {', '.join(statuses) or 'none'}"
    yield "", result.error and text(result.error, "yellow")
    for output in result.outputs_hex:
        is_cut = len(output) > _MAX_DIGITS_SHOWN
        yield "", f"raw output {output[:_MAX_DIGITS_SHOWN]}{'...' if is_cut else ''}"


def _core(core: OpenedCore) -> str:
    parts = [f"opens; hw {core.hardware_version:#x}", core.power_state]
    if core.clock_hz or core.clock_cap_hz:
        parts.append(
            _megahertz(core.clock_hz) if core.clock_hz else f"up to {_megahertz(core.clock_cap_hz)}"
        )
    parts.append(f"{'' if core.unified_addressing else 'no '}unified addressing")
    return ", ".join(filter(None, parts))


def _gpu(gpu: Gpu) -> Iterator[_Line]:
    kind = "integrated" if gpu.integrated else "discrete"
    yield (
        f"GPU {gpu.index}",
        (
            f"{gpu.name}, {kind}, capability {gpu.compute_capability}, {gpu.multiprocessors} SMs, "
            f"{_megahertz(gpu.clock_hz)}"
        ),
    )
    free = "?" if gpu.free_memory_bytes is None else format_bytes(gpu.free_memory_bytes)
    memory = [f"{free} free of {format_bytes(gpu.memory_bytes)}"]
    if bandwidth := gpu.memory_bandwidth_bytes_per_s:
        memory += [_megahertz(gpu.memory_clock_hz), f"{bandwidth / 1e9:,.0f} GB/s"]
    yield "", ", ".join([*memory, "memory pools" if gpu.memory_pools else "no memory pools"])


def _megahertz(hertz: int | None) -> str:
    return f"{hertz / 1e6:,.0f} MHz" if hertz else "clock unknown"


def _main_libraries(report: InfoReport) -> dict[str, LibraryFacts]:
    """NvSci's two come in one package, so one that does not load speaks for both."""
    libraries = dict(report.libraries)
    nvsci = libraries.pop("nvscibuf"), libraries.pop("nvscisync")
    libraries["nvsci"] = min(nvsci, key=lambda each: each.works)
    if not report.board and not libraries["trtexec"].works:
        return {name: each for name, each in libraries.items() if name not in _FOR_BUILDING}
    return libraries


def _libraries(libraries: dict[str, LibraryFacts], in_full: bool) -> Table:
    grid = Table.grid(padding=(0, 2))
    for style in ("bold", ""):
        grid.add_column(style=style, no_wrap=True)
    grid.add_column(overflow="fold")
    for name, library in libraries.items():
        lines = []
        if library.path and (in_full or library.works):
            # The part before site-packages is the same for every wheel, and would wrap each line.
            path = library.path if in_full else library.path.rpartition("site-packages/")[2]
            lines.append(text(f"{path} ({library.found_via})"))
        if library.error:
            # The bindings' runtime is newer than most boards' drivers, and none needs it.
            colour = "dim" if name == "runtime" else "yellow"
            lines.append(text(library.error if in_full else _brief(library.error), colour))
        grid.add_row(_TITLES[name], text(library.version), Group(*lines))
    return grid


def _brief(error: str) -> str:
    """The messages for an absent file and for an older driver are long, and add nothing."""
    if error.startswith(_OLDER_DRIVER):
        return "needs a newer driver; dlatool does without it"
    return re.sub(r"cannot load (\S+): cannot open shared .*? directory", r"\1 not found", error)


def _attributes(gpu: Gpu) -> RenderableType | None:
    rows = ([name, number(value)] for name, value in (gpu.attributes or {}).items())
    return table([f"Attribute of GPU {gpu.index}", ">Value"], rows)
