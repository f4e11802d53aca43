import json
import os
import pty
import re
import subprocess
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import pytest

from dlatool.native.board.facts import DeviceNode, device_nodes, read_board
from dlatool.native.board.models import jetpack_of
from dlatool.native.board.sysroot import Sysroot
from dlatool.native.board.tegra import sign_of_tegra
from dlatool.service.info import probes
from dlatool.service.info.diagnosis import missing_permission
from tests.doubles import trtexec
from tests.doubles.build import compile_library
from tests.support import faulty
from tests.support.boards import board_tree, container_tree, write
from tests.support.commands import DLATOOL, environment

off_a_jetson = pytest.mark.skipif(bool(sign_of_tegra()), reason="this is a Jetson")


@pytest.fixture
def info(board):
    def info(root, *options, **doubles):
        return (
            board("info", "--sysroot", root, "--format", "json", *options, **doubles)
            .succeeded()
            .json
        )

    return info


@pytest.mark.parametrize(
    ("name", "facts", "cores", "driver", "cap"),
    [
        ("agx-xavier", ("AGX Xavier", "tegra194", "35.4.1", "5.1.2"), 2, 11040, 1395200000),
        ("orin-nx-8gb", ("Orin NX 8 GB", "tegra234", "36.3.0", "6.0"), 1, 12020, 1369600000),
        ("agx-orin", ("AGX Orin", "tegra234", "36.4.3", "6.2"), 2, 12060, 1369600000),
        ("orin-7.2", ("AGX Orin", "tegra234", "39.2.0", "7.2"), 2, 13020, 1369600000),
    ],
)
def test_boards_that_work(info, board, name, facts, cores, driver, cap):
    report = info(board_tree(name), cores=cores, driver_version=driver)
    assert tuple(report["board"][key] for key in ("module", "soc", "l4t", "jetpack")) == facts
    assert (report["board"]["power_mode"], report["board"]["temperatures_c"]) == (
        "MODE_30W",
        {"cpu": 47.531},
    )
    core = {"hardware_version": 0x20000, "unified_addressing": False, "power_state": "suspended"}
    assert report["dla"]["cores"] == [
        {"index": index, "clock_hz": None, "clock_cap_hz": cap, **core} for index in range(cores)
    ]
    assert (report["dla"]["cudla_version"], report["dla"]["reason"]) == ("1.5.0", None)
    assert report["libraries"]["driver"]["version"] == f"{driver // 1000}.{driver % 100 // 10}"
    assert sorted(board.entries("core")) == [str(index) for index in range(cores)]
    assert board.entries("leak") == []
    assert "dla" in report["backends"]


def test_gpus(info):
    (gpu,) = info(board_tree("agx-orin"), "--all")["gpus"]
    assert (gpu["name"], gpu["compute_capability"], gpu["integrated"]) == ("Orin", "8.7", True)
    assert (gpu["memory_bytes"], gpu["free_memory_bytes"]) == (32 << 30, 20 << 30)
    # What a Tegra reports would give 39 GB/s, where its data sheet has 204.8.
    assert (gpu["memory_clock_hz"], gpu["memory_bandwidth_bytes_per_s"]) == (612e6, None)
    assert gpu["attributes"]["max_threads_per_block"] == 1024


@pytest.mark.gpu
def test_a_real_gpu_agrees_with_nvidia_smi(dlatool):
    fields = (
        "name,compute_cap,memory.total,memory.reserved,memory.free,clocks.max.sm,clocks.max.memory"
    )
    query = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits", "--id=0"]
    name, capability, *figures = subprocess.check_output(query, text=True).strip().split(", ")
    total, reserved, free, clock, memory_clock = map(int, figures)
    command = [*DLATOOL, "info", "--format", "json"]
    gpu = json.loads(subprocess.check_output(command, env=environment()))["gpus"][0]
    assert (gpu["name"], gpu["compute_capability"]) == (name, capability)
    assert (gpu["clock_hz"], gpu["memory_clock_hz"]) == (clock * 1e6, memory_clock * 1e6)
    assert gpu["memory_bytes"] / 2**20 == pytest.approx(total - reserved, abs=2)
    assert gpu["free_memory_bytes"] / 2**20 == pytest.approx(free, rel=0.1)


@off_a_jetson
def test_a_pc(dlatool):
    report = dlatool("info", "--format", "json").succeeded().json
    assert (report["board"], report["dla"]["cores"]) == (None, [])
    assert "not a Jetson" in report["dla"]["reason"]
    assert "libcudla.so.1" in report["libraries"]["cudla"]["error"]
    linker = report["libraries"]["nvjitlink"]
    assert (linker["version"][:3], os.path.isfile(linker["path"])) == ("13.", True)
    assert "link" in report["commands"]


def assert_diagnosis(report, reason, hint):
    assert report["dla"]["cores"] == []
    assert reason in report["dla"]["reason"]
    assert hint in report["dla"]["hint"]
    assert "dla" not in report["backends"]


@pytest.mark.parametrize(("name", "module"), [("orin-nano", "Orin Nano"), ("thor", "Thor")])
@pytest.mark.parametrize("cudla", [{"cores": 0}, {"fail": "cudlaDeviceGetCount:7"}])
def test_a_module_without_a_dla(info, name, module, cudla):
    assert_diagnosis(
        info(board_tree(name), **cudla), f"{module} module has no DLA", "--backend cpu"
    )


def test_jetpack_7_has_the_dla_on_agx_orin_only_and_from_7_2_2(info):
    def warnings_on(root):
        return " ".join(info(root)["warnings"])

    assert "AGX Orin only" in warnings_on(board_tree("orin-nx-7.2.2", "nx"))
    assert_diagnosis(info("nx", cores=0), "AGX Orin only", "Install JetPack 6")
    assert "Install JetPack 7.2.2" in warnings_on(board_tree("orin-7.2", "agx"))
    write("agx", "etc/nv_tegra_release", "# R39 (release), REVISION: 2.2, GCID: 1")
    assert "TensorRT" not in warnings_on("agx")


@off_a_jetson
def test_a_container_without_the_runtime(info):
    report = info(container_tree(), libraries=())
    assert (report["board"]["container"], report["board"]["model"]) == (True, None)
    assert report["board"]["jetpack"] == "6.1"
    assert_diagnosis(report, "no /dev/nvhost-ctrl-nvdla0", "--runtime nvidia")


def test_the_library_is_tried_whatever_the_files_say(info):
    assert len(info(container_tree())["dla"]["cores"]) == 2


def test_no_device_nodes(info):
    for node in Path(board_tree("agx-orin"), "dev").glob("*nvdla*"):
        node.unlink()
    assert_diagnosis(info("root", cores=0), "no /dev/nvhost-ctrl-nvdla0", "modprobe")


@off_a_jetson
def test_no_permission(dlatool, monkeypatch):
    monkeypatch.setattr(probes, "board_files", faulty.board_files_without_permission)
    report = dlatool("info", "--sysroot", board_tree("agx-orin"), "--format", "json").json
    assert_diagnosis(report, "no permission for /dev/nvhost-ctrl-nvdla0", "usermod -aG video")


@pytest.mark.parametrize(
    ("name", "container", "fix"),
    [
        ("agx-orin", False, "usermod -aG video,render $USER"),
        ("agx-orin", True, "--group-add 44 --group-add 104"),
        ("agx-xavier", False, None),
    ],
)
def test_jetpack_6_needs_the_render_group_and_only_reads_nvmap(monkeypatch, name, container, fix):
    root = Sysroot(board_tree(name))
    write("root", "etc/group", "video:x:44:\nrender:x:104:\n")
    write("root", "dev/dri/renderD128")
    board, stat = replace(read_board(root), container=container), os.stat
    allowed = {"renderD128": 0, "nvmap": os.R_OK}

    def in_its_group(path, **options):
        fields = list(stat(path, **options))
        fields[5] = 104 if "renderD" in str(path) else 44
        return os.stat_result(fields)

    monkeypatch.setattr(os, "stat", in_its_group)
    monkeypatch.setattr(
        os, "access", lambda path, mode: not mode & ~allowed.get(Path(path).name, 7)
    )
    lack = missing_permission(board, device_nodes(root))
    assert lack is None if fix is None else "renderD128" in lack[0] and fix in lack[1]


@pytest.mark.parametrize(
    ("nodes", "fix"),
    [
        ([("/dev/nvmap", "video", 44, False)], "Run `sudo usermod -aG video,render $USER`,"),
        ([("/dev/nvmap", "44", 44, False)], "Run `sudo usermod -aG video,render $USER`,"),
        (
            [("/dev/nvmap", "video", 44, True), ("/dev/dri/renderD128", "root", 0, False)],
            "Run `sudo chgrp render /dev/dri/renderD128; sudo chmod g+rw /dev/dri/renderD128; "
            "sudo usermod -aG video,render $USER`,",
        ),
    ],
)
def test_both_groups_are_named_and_never_roots(nodes, fix):
    board = read_board(Sysroot(board_tree("agx-orin")))
    assert missing_permission(board, [DeviceNode(*each) for each in nodes])[1].startswith(fix)


def test_not_supported_from_cuinit_is_a_matter_of_groups(info):
    assert_diagnosis(info(board_tree("agx-orin"), fail="cuInit:801"), "801", "video,render")


@pytest.mark.parametrize(
    ("l4t", "jetpack"),
    [
        ("36.5.1", "6.2.2"),
        ("36.4.10", "6.2.1"),
        ("36.1.0", "6"),
        ("32.7.1", "4"),
        ("40.1", "7.2.2"),
    ],
)
def test_a_release_that_the_table_lacks(l4t, jetpack):
    assert jetpack_of(l4t) == jetpack


def test_a_yocto_kernel_is_a_jetsons():
    write("root", "proc/sys/kernel/osrelease", "5.15.148-l4t-r36.4.3-1012.12+g8dc079d5c8c4\n")
    assert sign_of_tegra(Sysroot("root"))


def test_what_building_needs_is_looked_for(info, tmp_path, monkeypatch):
    absent = info(board_tree("agx-orin"))["libraries"]
    assert "apt install tensorrt" in absent["trtexec"]["error"]
    assert "apt install nvidia-l4t-dla-compiler" in absent["nvdla_compiler"]["error"]
    compile_library("libnvml.c", tmp_path / "lib" / "libnvdla_compiler.so")
    monkeypatch.setenv("PATH", f"{trtexec.install('bin').parent}:{os.environ['PATH']}")
    found = info("root", libraries=("driver", tmp_path / "lib"))["libraries"]
    assert (found["trtexec"]["version"], found["nvdla_compiler"]["error"]) == ("10.3", None)


@off_a_jetson
@pytest.mark.parametrize(
    ("name", "package"),
    [("agx-xavier", "11-4"), ("orin-nx-8gb", "12-2"), ("agx-orin", "12-6"), ("orin-7.2", "13-2")],
)
def test_no_libcudla(info, name, package):
    report = info(board_tree(name), libraries=("driver",))
    assert_diagnosis(report, "libcudla.so.1: cannot open", f"apt install libcudla-{package}")


@off_a_jetson
def test_a_missing_dependency(info):
    report = info(board_tree("agx-orin"), libraries=("driver", "cudla-without-its-driver"))
    assert_diagnosis(report, "libnvcudla.so: cannot open", "driver library")


@pytest.mark.parametrize(
    ("failure", "reason", "hint"),
    [
        ("cudlaGetVersion:15", "DriverNotFound", "libnvcudla.so"),
        ("cudlaGetVersion:1", "InvalidParam", "does not match"),
        ("cudlaDeviceGetCount:10", "IncompatibleDlaSWVersion", "does not match"),
        ("cudlaCreateDevice:2", "OutOfResources", "Stop other"),
    ],
)
def test_the_library_fails(info, failure, reason, hint):
    report = info(board_tree("agx-orin"), fail=failure)
    assert_diagnosis(report, reason, hint)
    assert report["libraries"]["cudla"]["path"].endswith("libcudla.so.1")


def test_a_probe_that_crashes_or_hangs_costs_only_itself(info):
    report = info(board_tree("agx-orin"), crash="cudlaCreateDevice")
    assert_diagnosis(report, "crashed (Segmentation fault)", "dmesg")
    assert report["gpus"]
    report = info("root", "--timeout", "4s", hang="cuDeviceGetName")
    assert (report["gpus"], report["gpu_error"]) == ([], "the query did not answer in time")
    assert len(report["dla"]["cores"]) == 2


def test_bad_mixes(info):
    report = info(board_tree("agx-orin"))
    shadowing, wheels = report["warnings"][0].split(" -m pip uninstall ")
    assert "shadow JetPack's" in shadowing
    assert [metadata.version(each)[:3] for each in wheels.split()] == ["13."] * 3
    assert "newer than the CUDA 12 driver" in report["warnings"][1]
    assert "cudaErrorInsufficientDriver" in report["libraries"]["runtime"]["error"]
    assert "link" not in report["commands"]
    assert "link" in info("root", driver_version=13020)["commands"]
    assert "gpu" not in info("root", driver_version=11040)["backends"]


def test_odd_files_are_unknown_and_not_a_failure(info):
    board_tree("agx-orin")
    write("root", "etc/nv_tegra_release", "\x1b[2J nonsense")
    os.remove("root/var/lib/nvpmodel/status")
    os.mkfifo("root/var/lib/nvpmodel/status")
    write("root", "sys/class/thermal/thermal_zone0/temp", "hot")
    board = info("root")["board"]
    assert (board["l4t"], board["power_mode"], board["temperatures_c"]) == (None, None, {})


def test_require(board):
    def require(*pairs):
        return board("info", "--sysroot", "root", *(f"--require={pair}" for pair in pairs))

    board_tree("agx-orin")
    require("dla=2", "gpus=1", "power-mode=mode_30w", "jetpack=6", "jetpack=6.2").succeeded()
    shortfall = require("dla=3", "gpus=1", "power-mode=MAXN", "jetpack=6.1").failed(1).stdout
    assert "dla=3 is required, and this machine has 2" in shortfall
    assert shortfall.count("FAILED") == 3
    require("dla=two").failed(2, "dla=2")
    write("root", "etc/nv_tegra_release", "# R36 (release), REVISION: 9.0, GCID: 1\n")
    shortfall = require("jetpack=6", "jetpack=6.2").failed(1).stdout
    assert shortfall.count("FAILED") == 1
    assert "jetpack=6.2 is required, and this machine has L4T 36.9.0" in shortfall


@pytest.mark.parametrize(("name", "driver"), [("agx-orin", 12060), ("orin-7.2", 13020)])
def test_a_sound_boards_runtime_is_no_warning(board, name, driver):
    terminal, its_end = pty.openpty()
    settings = environment(**board.settings(("driver",), driver_version=driver), TERM="xterm")
    command = [*DLATOOL, "info", "--sysroot", board_tree(name)]
    subprocess.run(command, env=settings, stdout=its_end, check=True)
    (line,) = (each for each in os.read(terminal, 1 << 16).splitlines() if b"Runtime" in each)
    assert b"\x1b[2mneeds a newer driver" in line


@pytest.mark.parametrize("libraries", [("driver", "cudla"), ()])
def test_it_fits_one_screen(board, libraries):
    terminal, its_end = pty.openpty()
    settings = environment(**board.settings(libraries), COLUMNS=80, NO_COLOR=1, TERM="dumb")
    subprocess.run(
        [*DLATOOL, "info", "--sysroot", board_tree("agx-orin")],
        env=settings,
        stdout=its_end,
        check=True,
    )
    screen = os.read(terminal, 1 << 16).decode()
    # The doubles' own paths are long, and take one more line each. A sound board has no warning.
    assert len(re.sub(r"(?m)^Warning.*\n( .*\n)*", "", screen).splitlines()) <= 24 + 3
    assert max(len(line) for line in screen.splitlines() if " -m pip " not in line) <= 80
