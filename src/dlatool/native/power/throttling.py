"""The signs that a Jetson has slowed itself down."""

from dlatool.native.board.facts import core_states
from dlatool.native.board.sysroot import Sysroot
from dlatool.native.power.meter import TOO_HOT

HWMON = "/sys/class/hwmon"
# A fan and `hot-surface-alert` are cooling devices too, and slow nothing.
_ALERT = "-throttle-alert"


class Throttling:
    """Watches for signs of throttling, from the moment that it is created."""

    def __init__(self, root: Sysroot) -> None:
        self._root = root
        devices = root.matching("/sys/class/thermal", "cooling_device*")
        kinds = {device: root.text(f"{device}/type") for device in devices}
        self._alerts = {device: kind for device, kind in kinds.items() if kind.endswith(_ALERT)}
        self._events = self._over_currents()
        self._caps = self._clock_caps()

    def signs(self) -> set[str]:
        signs = {
            f"{kind.removesuffix(_ALERT)} {TOO_HOT}"
            for device, kind in self._alerts.items()
            if self._root.number(f"{device}/cur_state")
        }
        if self._over_currents() > self._events:
            signs.add("it drew too much current")
        if self._clock_caps() != self._caps:
            signs.add("a DLA's clock cap changed")
        return signs

    def _over_currents(self) -> int:
        total = 0
        for folder in self._root.matching(HWMON, "*"):
            if self._root.text(f"{folder}/name") == "soctherm_oc":
                for counter in self._root.matching(folder, "oc*_event_cnt"):
                    total += self._root.number(counter) or 0
        return total

    def _clock_caps(self) -> list[int | None]:
        return [state.clock_cap_hz for state in core_states(self._root).values()]
