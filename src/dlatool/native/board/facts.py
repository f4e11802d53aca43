"""What a Jetson's files say about it. None needs root, and each may be missing."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field

from dlatool.native.board.models import MODULES, jetpack_of
from dlatool.native.board.sysroot import Sysroot
from dlatool.native.board.tegra import DLA_NODES, device_tree, sign_of_tegra

_NVMAP = "/dev/nvmap"
_NVPMODEL_SECONDS = 3
# A sensor that is switched off reads far below this.
_COLDEST_MILLIDEGREES = -60_000


@dataclass(frozen=True, slots=True)
class Rail:
    """Holds the reading of one power rail."""

    name: str
    power_w: float | None


@dataclass(frozen=True, slots=True)
class Board:
    """Describes a Jetson: its module, software, power mode and temperatures."""

    model: str | None
    module: str | None
    soc: str | None
    dla_cores_fitted: int | None
    l4t: str | None
    jetpack: str | None
    power_mode: str | None
    temperatures_c: dict[str, float]
    container: bool
    # Only `info` reads these.
    power_w: float | None = None
    rails: list[Rail] = field(default_factory=list)
    power_hint: str | None = None  # why the watts are unknown, and the fix


@dataclass(frozen=True, slots=True)
class CoreState:
    """Holds what sysfs says of one DLA core."""

    power_state: str | None = None
    clock_hz: int | None = None  # only root can read it
    clock_cap_hz: int | None = None


@dataclass(frozen=True, slots=True)
class DeviceNode:
    """Says who owns a device node that the DLA needs, and whether this user can open it."""

    path: str
    group: str
    group_id: int
    is_accessible: bool


def read_board(root: Sysroot) -> Board | None:
    """Describe the Jetson whose files are under `root`. None if it is not a Jetson."""
    if not sign_of_tegra(root):
        return None
    # A carrier board's vendor may change the model's text, so the module comes from part numbers.
    compatible = device_tree(root, "compatible")
    module, cores = _identify_module(compatible)
    soc = re.search(r"tegra\d+", compatible)
    l4t = _l4t(root)
    return Board(
        model=device_tree(root, "model") or None,
        module=module,
        soc=soc[0] if soc else None,
        dla_cores_fitted=cores,
        l4t=l4t,
        jetpack=jetpack_of(l4t) if l4t else None,
        power_mode=_power_mode(root),
        temperatures_c=_temperatures(root),
        container=in_container(root),
    )


def _identify_module(compatible: str) -> tuple[str | None, int | None]:
    for part_number, name, cores in MODULES:
        if part_number in compatible:
            return name, cores
    return None, None


def in_container(root: Sysroot) -> bool:
    # Docker hides /sys/firmware, which leaves this link dead.
    dead_link = root.is_link("/proc/device-tree") and not root.exists("/proc/device-tree")
    return dead_link or root.exists("/.dockerenv") or root.exists("/run/.containerenv")


def core_states(root: Sysroot) -> dict[int, CoreState]:
    states = {}
    debug = "/sys/kernel/debug/bpmp/debug/clk"
    for device in root.matching("/sys/bus/platform/devices", "*.nvdla[01]"):
        core = int(device[-1])
        # A fused-off core is in the device tree, but has no driver.
        if root.is_link(f"{device}/driver") or root.exists(f"{device}/driver"):
            states[core] = CoreState(
                power_state=root.text(f"{device}/power/runtime_status") or None,
                clock_hz=root.number(
                    f"{debug}/nafll_dla{core}_core/rate", f"{debug}/nafll_dla/rate"
                ),
                clock_cap_hz=root.number(
                    f"{device}/clk_cap/dla{core}_core",
                    f"{device}/acm/clk_cap/dla{core}_core",
                    "/sys/kernel/nvpmodel_emc_cap/nafll_dla",
                ),
            )
    return states


def clocks_hz(root: Sysroot) -> dict[str, int]:
    """Read the clocks that can be read. For a DLA core, that is usually only its cap."""
    clocks = {
        f"dla{core}": state.clock_hz or state.clock_cap_hz
        for core, state in core_states(root).items()
    }
    gpus = root.matching("/sys/class/devfreq", "*.g[pav]*")
    clocks["gpu"] = root.number(*(f"{gpu}/cur_freq" for gpu in gpus))
    clocks["cpu"] = 1000 * (
        root.number("/sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq") or 0
    )
    return {name: hertz for name, hertz in clocks.items() if hertz}


def device_nodes(root: Sysroot) -> list[DeviceNode]:
    nodes = []
    names = {
        int(number): name
        for name, number in re.findall(
            r"(?m)^([^:\n]+):[^:\n]*:(\d{1,10}):", root.text("/etc/group")
        )
    }
    for path in filter(root.exists, (*DLA_NODES, _NVMAP, *root.matching("/dev/dri", "renderD*"))):
        located = root.locate(path)
        group = os.stat(located).st_gid
        # The driver opens nvmap to read alone, and some releases allow no more.
        is_accessible = os.access(located, os.R_OK if path == _NVMAP else os.R_OK | os.W_OK)
        nodes.append(DeviceNode(path, names.get(group, str(group)), group, is_accessible))
    return nodes


def _l4t(root: Sysroot) -> str | None:
    if found := re.search(
        r"R(\d+) \(release\), REVISION: ([\d.]+)", root.text("/etc/nv_tegra_release")
    ):
        return f"{found[1]}.{found[2]}"
    package = root.text("/var/lib/dpkg/status").partition("Package: nvidia-l4t-core\n")[2]
    found = re.search(r"(?m)^Version: ([\d.]+)", package.partition("\n\n")[0])
    return found[1] if found else None


def _power_mode(root: Sysroot) -> str | None:
    # Numbers differ by board, so the name is what can be compared.
    status = re.search(r"pmode:0*(\d+)", root.text("/var/lib/nvpmodel/status"))
    if status:
        heading = rf"(?m)^[ \t]*<\s*POWER_MODEL\s+ID=0*{status[1]}\s+NAME=([^\s>]+)"
        if named := re.search(heading, root.text("/etc/nvpmodel.conf")):
            return named[1]
    asked = None if root.folder else _ask_nvpmodel()
    return asked or (f"mode {status[1]}" if status else None)


def _ask_nvpmodel() -> str | None:
    program = shutil.which("nvpmodel") or "/usr/sbin/nvpmodel"
    try:
        answer = subprocess.run([program, "-q"], capture_output=True, timeout=_NVPMODEL_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(r"NV Power Mode: (\S+)", answer.stdout.decode(errors="replace"))
    return found[1] if found else None


def _temperatures(root: Sysroot) -> dict[str, float]:
    readings = {}
    for zone in root.matching("/sys/class/thermal", "thermal_zone*"):
        name = re.sub(r"[-_]therm(al)?$", "", root.text(f"{zone}/type")).lower()
        millidegrees = root.number(f"{zone}/temp")
        # Xavier's PMIC zone is no sensor: it always reads the same.
        if (
            name
            and name != "pmic-die"
            and millidegrees is not None
            and millidegrees > _COLDEST_MILLIDEGREES
        ):
            readings[name] = millidegrees / 1000
    return readings
