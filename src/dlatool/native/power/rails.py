"""A Jetson's power monitors, as hwmon shows them."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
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


class _Module(NamedTuple):
    known_by: str
    summed: tuple[str, ...]
    dla_rail: str | None


# Other rails are parts of these, or the carrier board's. That may have a VDD_IN, which comes last.
_MODULES = (
    _Module("VDD_CPU_CV", ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"), "VDD_CPU_CV"),  # AGX Orin
    _Module("VDD_CPU_SOC_MSS", ("VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"), None),  # Thor
    _Module("CV", ("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"), "CV"),  # AGX Xavier
    _Module("VDD_CPU_GPU_CV", ("VDD_IN",), "VDD_CPU_GPU_CV"),  # Orin NX and Nano, Xavier NX
    _Module("VDD_IN", ("VDD_IN",), None),
)


class _Rail(NamedTuple):
    name: str
    factors: tuple[str, ...]  # the files whose numbers multiply to microwatts
    shunt: str | None


class Rails(Meter):
    subject = "module"

    def __init__(self, root: Sysroot, has_a_dla: bool = True) -> None:
        self._root, found = root, list(_find_rails(root))
        uses = Counter(rail.name for rail in found)
        # Of two with one label, neither is known to be the module's.
        self._rails = {
            rail.name if uses[rail.name] == 1 else f"{rail.name} #{at}": rail
            for at, rail in enumerate(found)
        }
        self.rails = list(self._rails)
        module = next((each for each in _MODULES if each.known_by in uses), _Module("", (), None))
        self.summed, self.dla_rail = module.summed, module.dla_rail if has_a_dla else None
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
                readings[name] = microwatts / 1e6
        return readings

    def watch_throttling(self) -> Callable[[], set[str]]:
        return Throttling(self._root).signs

    def step_w(self) -> float:
        steps = [0.0]
        for rail in (each for each in self._rails.values() if each.name in self.summed):
            shunt = self._root.number(rail.shunt or "") or _COARSEST_SHUNT_MICROOHMS
            volts = (self._root.number(rail.factors[0]) or 0) / 1000
            steps.append(volts * _SHUNT_STEP_MICROVOLTS / shunt)
        return max(steps)

    def why_no_total(self) -> UnavailableError:
        root, monitors = self._root, list(_monitors(self._root))
        patterns = ("in[123]_label", "*[123]_input")
        files = (file for it in monitors for each in patterns for file in root.matching(it, each))
        if any(map(root.is_forbidden, files)):
            return UnavailableError(
                "only root may read the power rails",
                "Use sudo, or after each boot run: "
                f"sudo chmod a+r {HWMON}/*/{{in*_label,in*_input,curr*_input}}",
            )
        if not monitors:
            return UnavailableError(
                f"there is no ina3221 under {HWMON}",
                "Run sudo modprobe ina3221. In a container, name the host's root with --sysroot.",
            )
        if missing := [name for name in self.summed if name not in self.watts()]:
            return UnavailableError(f"cannot read {', '.join(missing)}", "Read dmesg for ina3221.")
        return UnavailableError(
            "the rails give no steady reading"
            if self.summed
            else "no known module has these rails",
            "Please report the module, with what `dlatool info --format json` prints.",
        )


def _monitors(root: Sysroot) -> Iterator[str]:
    folders = root.matching(HWMON, "hwmon*")
    return (each for each in folders if root.text(f"{each}/name") in ("ina3221", "ina238"))


def _find_rails(root: Sysroot) -> Iterator[_Rail]:
    for folder in _monitors(root):
        if root.exists(power := f"{folder}/power1_input"):
            yield _Rail(root.text(f"{folder}/label") or "ina238", (power,), None)
            continue
        for at in _CHANNELS:
            if (label := root.text(f"{folder}/in{at}_label")) not in ("", _UNUSED):
                factors = (f"{folder}/in{at}_input", f"{folder}/curr{at}_input")
                yield _Rail(label, factors, f"{folder}/shunt{at}_resistor")
