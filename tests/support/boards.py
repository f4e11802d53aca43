"""Small trees of a Jetson's files, in the forms that published logs show."""

from pathlib import Path

_BOARDS = {
    "agx-xavier": ("Jetson-AGX", "p2972-0000 tegra194", (35, "4.1"), 2),
    "orin-nx-8gb": (
        "NVIDIA Jetson Orin NX Engineering Reference Developer Kit",
        "p3768-0000+p3767-0001 p3767-0001 tegra234",
        (36, "3.0"),
        1,
    ),
    "agx-orin": (
        "NVIDIA Jetson AGX Orin Developer Kit",
        "p3737-0000+p3701-0005 p3701-0005 tegra234",
        (36, "4.3"),
        2,
    ),
    "orin-7.2": (
        "NVIDIA Jetson AGX Orin Developer Kit",
        "p3737-0000+p3701-0000 p3701-0000 tegra234",
        (39, "2.0"),
        2,
    ),
    "orin-nx-7.2.2": (
        "NVIDIA Jetson Orin NX Engineering Reference Developer Kit",
        "p3768-0000+p3767-0000 p3767-0000 tegra234",
        (39, "2.2"),
        2,
    ),
    "orin-nano": (
        "NVIDIA Jetson Orin Nano Engineering Reference Developer Kit Super",
        "p3768-0000+p3767-0005-super tegra234",
        (36, "4.4"),
        0,
    ),
    "thor": (
        "NVIDIA Jetson AGX Thor Developer Kit",
        "p4071-0000+p3834-0008 tegra264",
        (38, "2.0"),
        0,
    ),
}
# For each monitor, its channels: the label, millivolts, and milliamps when idle and under load.
MONITORS = {
    "agx-orin": [
        [
            ("VDD_GPU_SOC", 19912, 120, 180),
            ("VDD_CPU_CV", 19912, 20, 220),
            ("VIN_SYS_5V0", 5032, 700, 940),
        ],
        [None, ("VDDQ_VDD2_1V8AO", 5024, 60, 180), ("NC", 0, 0, 0)],
    ],
    "orin-nx-8gb": [
        [
            ("VDD_IN", 5000, 952, 1800),
            ("VDD_CPU_GPU_CV", 5000, 104, 704),
            ("VDD_SOC", 5000, 288, 400),
        ]
    ],
    "agx-xavier": [
        [("GPU", 19256, 60, 60), ("CPU", 19256, 20, 40), ("SOC", 19256, 130, 160)],
        [("CV", 19256, 0, 100), ("VDDRQ", 19256, 10, 30), ("SYS5V", 5008, 538, 600)],
    ],
    "thor": [
        [
            ("VDD_GPU", 19704, 280, 280),
            ("VDD_CPU_SOC_MSS", 19704, 380, 380),
            ("VIN_SYS_5V0", 5008, 1260, 1260),
        ]
    ],
}
_MONITORS_OF = {"orin-7.2": "agx-orin", "orin-nano": "orin-nx-8gb", "orin-nx-7.2.2": "orin-nx-8gb"}
HWMON = "sys/class/hwmon"


def write(root, path, text=""):
    file = Path(root, path)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def link(root, path, target):
    Path(root, path).parent.mkdir(parents=True, exist_ok=True)
    Path(root, path).symlink_to(target)


def board_tree(name, root="root"):
    model, compatible, (major, revision), cores = _BOARDS[name]
    entries = "".join(f"nvidia,{entry}\0" for entry in compatible.split())
    write(root, "sys/firmware/devicetree/base/model", f"{model}\0")
    write(root, "sys/firmware/devicetree/base/compatible", entries)
    link(root, "proc/device-tree", "/sys/firmware/devicetree/base")
    write(
        root,
        "etc/nv_tegra_release",
        f"# R{major} (release), REVISION: {revision}, GCID: 1, BOARD: generic\n",
    )
    write(
        root, "var/lib/nvpmodel/status", "pmode:0002 fmode:quiet" if major == 35 else "pmode:0002"
    )
    modes = (
        "# < POWER_MODEL ID=2 NAME=COMMENT >\n< POWER_MODEL ID=0 NAME=MAXN >\n< POWER_MODEL ID=2 "
        "NAME=MODE_30W >\n"
    )
    write(root, "etc/nvpmodel.conf", modes)
    group = write(root, "dev/nvmap").stat().st_gid
    write(root, "etc/group", f"video:x:{group}:\n")
    add_monitors(root, MONITORS[_MONITORS_OF.get(name, name)])
    for zone, (kind, reading) in enumerate([("cpu-thermal", "47531"), ("cv0-thermal", "-256000")]):
        write(root, f"sys/class/thermal/thermal_zone{zone}/type", f"{kind}\n")
        write(root, f"sys/class/thermal/thermal_zone{zone}/temp", f"{reading}\n")
    for core in range(cores):
        _add_core(root, core, is_xavier=major == 35)
    return root


def add_monitors(root, monitors, first=1):
    write(root, f"{HWMON}/hwmon0/name", "pwmfan\n")
    for number, channels in enumerate(monitors, first):
        files = {"name": "ina3221", "in7_label": "sum of shunt voltages", "in7_input": 280}
        files |= {"in4_input": 240, "curr4_input": 140}
        for at, channel in enumerate(channels, 1):
            label, millivolts, milliamps, _ = channel or (None, "", "", "")
            files |= {f"in{at}_input": millivolts, f"curr{at}_input": milliamps}
            files |= {f"shunt{at}_resistor": 2000} | ({f"in{at}_label": label} if label else {})
        for name, value in files.items():
            write(root, f"{HWMON}/hwmon{number}/{name}", f"{value}\n")


def _add_core(root, core, is_xavier):
    name = ("15880000.nvdla0", "158c0000.nvdla1")[core]
    device = (
        f"devices/platform/{'13e10000.host1x' if is_xavier else 'bus@0/13e00000.host1x'}/{name}"
    )
    write(root, f"dev/nvhost-ctrl-nvdla{core}")
    write(root, f"sys/{device}/power/runtime_status", "suspended\n")
    link(root, f"sys/{device}/driver", "../drivers/nvdla")
    link(root, f"sys/bus/platform/devices/{name}", f"../../../{device}")
    if is_xavier:
        write(root, "sys/kernel/nvpmodel_emc_cap/nafll_dla", "1395200000\n")
    else:
        write(root, f"sys/{device}/clk_cap/dla{core}_core", "1369600000\n")


def container_tree(root="root"):
    """Started without --runtime nvidia, from an image that has L4T's packages."""
    link(root, "proc/device-tree", "/sys/firmware/devicetree/base")
    write(root, "proc/sys/kernel/osrelease", "5.15.148-tegra\n")
    status = (
        "Package: other\nVersion: 1\n\nPackage: nvidia-l4t-core\nStatus: ok\nVersion: "
        "36.4.0-20240912\n"
    )
    write(root, "var/lib/dpkg/status", status)
    return root
