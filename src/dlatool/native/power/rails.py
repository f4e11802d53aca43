"""A Jetson's power monitors, as hwmon shows them."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from dlatool.errors import UnavailableError
from dlatool.native.board.sysroot import Sysroot
from dlatool.native.power.meter import Meter
from dlatool.native.power.throttling import HWMON, Throttling

# The files that have higher numbers are shunt voltages and sums.
_CHANNELS = (1, 2, 3)
_UNUSED = "NC"
_SHUNT_STEP_MICROVOLTS = 40
_COARSEST_SHUNT_MICROOHMS = 2000
# No Jetson comes near it, so a larger reading is a garbled one.
_MAX_WATTS = 1000
_READ_DMESG = "Search dmesg for ina3221."
_REPORT_IT = "Please report this board, with the output of `dlatool info --format json`."


class _Module(NamedTuple):
    summed: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()  # its other rails, which those include
    dla_rail: str | None = None

    def count_own(self, rails: Iterable["_Rail"]) -> int:
        return len({rail.name for rail in rails} & {*self.summed, *self.parts})


_MODULES = (
    # AGX Orin
    _Module(("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"), ("VDDQ_VDD2_1V8AO",), "VDD_CPU_CV"),
    # Thor
    _Module(("VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0")),
    # AGX Xavier
    _Module(("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"), (), "CV"),
    # Orin NX and Nano, and Xavier NX. It loses a tie, since a carrier board may have a VDD_IN too.
    _Module(("VDD_IN",), ("VDD_CPU_GPU_CV", "VDD_SOC"), "VDD_CPU_GPU_CV"),
)


class _Rail(NamedTuple):
    name: str
    monitor: str
    factors: tuple[str, ...]  # the files whose numbers multiply to microwatts
    shunt: str | None


class Rails(Meter):
    """Reads a Jetson module's power from its rails."""

    subject = "module"

    def __init__(self, root: Sysroot, has_a_dla: bool = True) -> None:
        self._root = root
        found = list(_find_rails(root))
        # By all of its labels, so that it is still known when one is missing.
        module = max(_Module(), *_MODULES, key=lambda candidate: candidate.count_own(found))
        self._rails: dict[str, _Rail] = {}
        for index, rail in enumerate(found):
            label = rail.name
            if not _keeps_its_label(rail, found, module):
                label += f" #{index}"
            self._rails[label] = rail
        self.rails = list(self._rails)
        self.summed = module.summed
        self.dla_rail = module.dla_rail if has_a_dla else None
        # Following each link anew would take longer than reading.
        self._files = {
            name: list(map(root.locate, rail.factors)) for name, rail in self._rails.items()
        }

    def watts(self) -> dict[str, float]:
        readings = {}
        for name, files in self._files.items():
            with contextlib.suppress(OSError, ValueError):
                microwatts = 1
                for path in files:
                    with open(path, "rb", buffering=0) as file:
                        microwatts *= int(file.read(20) or b"")
                if abs(watts := microwatts / 1e6) < _MAX_WATTS:
                    readings[name] = watts
        return readings

    def watch_throttling(self) -> Callable[[], set[str]]:
        return Throttling(self._root).signs

    def step_w(self) -> float:
        steps = [0.0]
        for rail in (found for name, found in self._rails.items() if name in self.summed):
            shunt = self._root.number(rail.shunt or "") or _COARSEST_SHUNT_MICROOHMS
            volts = (self._root.number(rail.factors[0]) or 0) / 1000
            steps.append(volts * _SHUNT_STEP_MICROVOLTS / shunt)
        return max(steps)

    def why_no_total(self) -> UnavailableError:
        root = self._root
        monitors = list(_monitors(self._root))
        files = []
        for monitor in monitors:
            files += root.matching(monitor, "in[123]_label")
            files += root.matching(monitor, "*[123]_input")
        if any(map(root.is_forbidden, files)):
            return UnavailableError(
                "only root may read the power rails",
                "Use sudo, or after each boot run: "
                f"`sudo chmod a+r {HWMON}/*/{{in*_label,in*_input,curr*_input}}`",
            )
        if not monitors:
            return UnavailableError(
                f"there is no ina3221 under {HWMON}",
                "Run `sudo modprobe ina3221`. In a container, name the host's root with --sysroot.",
            )
        if not self.summed:
            return UnavailableError(
                "these power rails match no Jetson module that dlatool knows", _REPORT_IT
            )
        if absent := [name for name in self.summed if name not in self._rails]:
            return UnavailableError(
                f"cannot find the module's power rail {', '.join(absent)}",
                f"{_READ_DMESG} {_REPORT_IT}",
            )
        watts = self.watts()
        if unread := [name for name in self.summed if name not in watts]:
            return UnavailableError(f"cannot read the power rail {', '.join(unread)}", _READ_DMESG)
        return UnavailableError("the rails give no steady reading", _READ_DMESG)


def _keeps_its_label(rail: _Rail, found: Sequence[_Rail], module: _Module) -> bool:
    """Of two rails with one label, the module's is on the monitor that has more of its rails."""

    def known_rails_on(monitor: str) -> int:
        return module.count_own(other for other in found if other.monitor == monitor)

    namesakes = [other for other in found if other.name == rail.name and other != rail]
    return all(known_rails_on(other.monitor) < known_rails_on(rail.monitor) for other in namesakes)


def _monitors(root: Sysroot) -> Iterator[str]:
    folders = root.matching(HWMON, "hwmon*")
    return (folder for folder in folders if root.text(f"{folder}/name") in ("ina3221", "ina238"))


def _find_rails(root: Sysroot) -> Iterator[_Rail]:
    for folder in _monitors(root):
        if root.exists(power := f"{folder}/power1_input"):
            yield _Rail(root.text(f"{folder}/label") or "ina238", folder, (power,), None)
            continue
        for channel in _CHANNELS:
            if (label := root.text(f"{folder}/in{channel}_label")) not in ("", _UNUSED):
                factors = (f"{folder}/in{channel}_input", f"{folder}/curr{channel}_input")
                yield _Rail(label, folder, factors, f"{folder}/shunt{channel}_resistor")
