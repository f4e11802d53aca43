"""The signs that a Jetson has slowed itself down."""

from dlatool.native.board.facts import core_states
from dlatool.native.board.sysroot import Sysroot
from dlatool.native.power.meter import TOO_HOT

HWMON = "/sys/class/hwmon"
# A fan and `hot-surface-alert` are cooling devices too, and slow nothing.
_ALERT = "-throttle-alert"


class Throttling:
    """Since it was made."""

    def __init__(self, root: Sysroot) -> None:
        self._root = root
        devices = root.matching("/sys/class/thermal", "cooling_device*")
        kinds = {each: root.text(f"{each}/type") for each in devices}
        self._alerts = {each: kind for each, kind in kinds.items() if kind.endswith(_ALERT)}
        self._events, self._caps = self._over_currents(), self._clock_caps()

    def signs(self) -> set[str]:
        signs = {
            f"{kind.removesuffix(_ALERT)} {TOO_HOT}"
            for device, kind in self._alerts.items()
            if self._root.number(f"{device}/cur_state")
        }
        signs |= {"it drew too much current"} if self._over_currents() > self._events else set()
        return signs | (
            {"a DLA's clock cap changed"} if self._clock_caps() != self._caps else set()
        )

    def _over_currents(self) -> int:
        root = self._root
        folders = (
            it for it in root.matching(HWMON, "*") if root.text(f"{it}/name") == "soctherm_oc"
        )
        counts = (each for folder in folders for each in root.matching(folder, "oc*_event_cnt"))
        return sum(root.number(each) or 0 for each in counts)

    def _clock_caps(self) -> list[int | None]:
        return [state.clock_cap_hz for state in core_states(self._root).values()]
