"""Watts and joules. The trees' readings, and their sums, are those of published logs."""

import contextlib
import json
import math
import os
import subprocess
import threading
import time
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest

from dlatool.cli.process import main
from dlatool.native.board.sysroot import Sysroot
from dlatool.native.power import rails
from dlatool.service.bench import power, request, sampling
from dlatool.service.bench.report import Power
from dlatool.service.info.probes import board_files
from dlatool.service.render.power import power_views
from dlatool.service.render.tables import to_text
from tests.doubles.build import double_model, tensor
from tests.support.boards import HWMON, MONITORS, add_monitors, board_tree, write
from tests.support.commands import DIGITS, ROOT
from tests.support.networks import write_identity
from tests.support.warm import with_constants

IDLE_W, LOADED_W = 6.310, 12.695
TIME_CONSTANT_S, STEP_MA = 0.43, 20


def board_of(root):
    return board_files(Sysroot(root))[0]


@pytest.mark.parametrize(
    ("name", "watts", "count"),
    [
        ("agx-orin", 6.310, 4),
        ("orin-nx-8gb", 4.760, 3),
        ("agx-xavier", 6.931, 6),
        ("thor", 19.315, 3),
    ],
)
def test_each_modules_sum(name, watts, count):
    found = board_of(board_tree(name))
    assert (found.power_w, len(found.rails)) == (pytest.approx(watts, abs=0.001), count)


def test_a_carrier_boards_rails_are_listed_and_not_added():
    root = board_tree("agx-orin")
    add_monitors(root, [[("CVB_ATX_12V", 12000, 500, 0), ("VDD_IN", 12000, 900, 0)]], first=7)
    for name, text in {"name": "ina238", "label": "VIN", "power1_input": "28548000"}.items():
        write(root, f"{HWMON}/hwmon8/{name}", text)
    found = board_of(root)
    assert found.power_w == pytest.approx(IDLE_W, abs=0.001)
    listed = {each.name: each.power_w for each in found.rails[4:]}
    assert listed == {"CVB_ATX_12V": 6, "VDD_IN": 10.8, "VIN": 28.548}


@pytest.mark.parametrize(
    ("file", "text", "hint"),
    [
        ("hwmon1/curr3_input", "", "cannot read the power rail VIN_SYS_5V0"),
        ("hwmon1/curr3_input", "9" * 18, "cannot read the power rail VIN_SYS_5V0"),
        ("hwmon1/in2_label", "VDD_NEW", "cannot find the module's power rail VDD_CPU_CV"),
        ("hwmon1/in2_label", "VDD_IN", "cannot find the module's power rail VDD_CPU_CV"),
        (
            "hwmon1/in2_label",
            "VDD_GPU_SOC",
            "cannot find the module's power rail VDD_GPU_SOC, VDD_CPU_CV",
        ),
    ],
)
def test_part_of_a_sum_is_no_total(file, text, hint):
    write(board_tree("agx-orin"), f"{HWMON}/{file}", text)
    found = board_of("root")
    assert (found.power_w, len(found.rails)) == (None, 4)
    assert hint in found.power_hint


def test_a_carrier_boards_input_is_told_from_the_modules():
    add_monitors(board_tree("orin-nx-8gb"), [[("VDD_IN", 12000, 900, 0)]], first=7)
    found = board_of("root")
    assert found.power_w == pytest.approx(4.760)
    assert [each.power_w for each in found.rails] == [4.76, 0.52, 1.44, 10.8]


@pytest.mark.parametrize(
    ("monitor", "hint"),
    [
        (MONITORS["agx-xavier"][0], "cannot find the module's power rail CV, VDDRQ, SYS5V"),
        ([("VDD_NEW", 5000, 100, 0)], "match no Jetson module"),
    ],
)
def test_a_lone_monitor_that_makes_no_total(monitor, hint):
    write("root", "dev/nvmap")
    add_monitors("root", [monitor])
    found = board_of("root")
    assert (found.power_w, len(found.rails)) == (None, len(monitor))
    assert hint in found.power_hint


@pytest.fixture
def brief(dlatool, monkeypatch):
    """On the emulator, in a board's tree, and with no time for a sensor to lag."""
    monkeypatch.setattr(request, "SETTLING_SECONDS", 0.01)
    for name in ("RESTING_SECONDS", "IDLE_SECONDS"):
        monkeypatch.setattr(power, name, 0.01)
    command = ("bench", DIGITS / "digits.loadable", "--warmup=10ms", "--iterations=20")
    board_tree("agx-orin")
    return lambda *flags: dlatool(*command, "--sysroot=root", "--format=json", *flags)


def test_the_gate_and_the_warnings(brief):
    report = brief("--max-power", "6400mW").succeeded().json
    assert [(it["kind"], it["limit_w"], it["passed"]) for it in report["gates"]] == [
        ("max-power", 6.4, True)
    ]
    assert "window is short" in report["warnings"][-2]
    assert "steps of 0.4 W" in report["warnings"][-1]
    assert brief("--max-power", "6.3W").failed(1).json["passed"] is False
    brief("--max-power", "15V").failed(2, "15W")


def test_rails_that_only_root_may_read(brief, monkeypatch):
    real_open = open

    def guarded(path, *arguments, **keywords):
        if str(path).endswith(("_label", "_input")):
            raise PermissionError(13, "Permission denied")
        return real_open(path, *arguments, **keywords)

    monkeypatch.setattr("builtins.open", guarded)
    unknown = brief("--power").succeeded().json["power"]
    assert (unknown["module_w"], unknown["energy_per_sample_mj"]) == (None, None)
    assert "only root" in unknown["reason"]
    brief("--max-power", "99W").failed(4, "only root", "chmod")


def test_no_sensor_passes_no_gate(brief):
    os.rename(f"root/{HWMON}", "elsewhere")
    brief("--max-power", "99W").failed(4, "no ina3221")
    brief("--max-power", "99W", "--sysroot", "elsewhere").failed(4, "PC's processor")


def test_a_sensor_that_fails_under_load_passes_no_gate(brief, monkeypatch):
    before_the_load(monkeypatch, f"{HWMON}/hwmon1/curr2_input", "")
    brief("--max-power", "99W").failed(4, "cannot read the power rail VDD_CPU_CV")


def before_the_load(monkeypatch, path, text):
    under_load = power.PowerMeter.under_load

    def changing(meter):
        write("root", path, text)
        return under_load(meter)

    monkeypatch.setattr(power.PowerMeter, "under_load", changing)


def test_one_failed_transfer_costs_no_total(brief, monkeypatch):
    watts, failures = rails.Rails.watts, []
    monkeypatch.setattr(rails.Rails, "watts", lambda it: failures.pop() if failures else watts(it))
    failures.append({})
    assert board_of("root").power_w == pytest.approx(IDLE_W, abs=0.001)
    failures.append({})
    brief("--max-power", "99W").succeeded()


@pytest.mark.parametrize(
    ("failing", "watts"),
    [(range(0, 50, 4), 4.76), (range(20, 25), 4.76), (range(20, 30), None), (range(40, 50), None)],
)
def test_short_gaps_are_bridged_however_many(failing, watts):
    window = sampling.SamplingWindow(rails.Rails(Sysroot(board_tree("orin-nx-8gb"))))
    for reading in range(50):
        write("root", f"{HWMON}/hwmon1/curr1_input", "" if reading in failing else "952")
        window._read()
    assert window.mean_watts().get("VDD_IN") == watts


def test_a_sensor_that_wakes_late_gives_no_net_energy(brief, monkeypatch):
    write("root", f"{HWMON}/hwmon1/name", "other")
    write("root", f"{HWMON}/hwmon2/in2_label", "VDD_IN")
    write("root", f"{HWMON}/hwmon2/curr2_input", "")
    before_the_load(monkeypatch, f"{HWMON}/hwmon2/curr2_input", "1000")
    outcome = brief("--power", "--format=table").succeeded()
    assert "5.02 W; the whole module" in outcome.stdout
    assert "the net energy is unknown" in outcome.stderr


def test_a_fall_from_idle_is_not_blamed_on_the_sensor(brief, monkeypatch):
    before_the_load(monkeypatch, f"{HWMON}/hwmon1/curr1_input", "20")
    # That is 100 mA less, at 19.912 V.
    assert "idle took 1.99 W more" in brief("--power").succeeded().json["warnings"][-1]


def test_throttling_is_told_without_the_watts(brief):
    os.rename(f"root/{HWMON}", "elsewhere")
    write("root", "sys/class/thermal/cooling_device5/type", "cv0-throttle-alert")
    write("root", "sys/class/thermal/cooling_device5/cur_state", "1")
    assert "the board throttled" in brief("--power").succeeded().json["warnings"][-1]


def test_a_hot_board_passes_no_power_gate_and_saves_no_baseline(brief):
    write("root", "sys/class/thermal/cooling_device5/type", "cv0-throttle-alert")
    write("root", "sys/class/thermal/cooling_device5/cur_state", "1")
    assert brief().succeeded().json["warnings"][-1] == "the board throttled: cv0 was too hot"
    brief("--max-power=99W").failed(4, "cannot be checked", "too hot")
    brief("--max-power=1W").failed(1)
    brief("--save-baseline=base.json").failed(4, "not saved", "too hot")
    assert not os.path.exists("base.json")


def test_a_limit_on_current_is_part_of_what_is_measured(brief, monkeypatch):
    write("root", f"{HWMON}/hwmon3/name", "soctherm_oc")
    before_the_load(monkeypatch, f"{HWMON}/hwmon3/oc3_event_cnt", "1")
    report = brief("--max-power=99W", "--save-baseline=base.json").succeeded().json
    assert report["warnings"][-1] == "the board throttled: it drew too much current"
    assert os.path.exists("base.json")


def test_at_a_rate_the_window_has_a_whole_period_for_each_iteration(brief):
    found = brief("--power", "--rate=2", "--iterations=2").succeeded().json["power"]
    assert found["window_s"] == pytest.approx(1, abs=0.2)


def test_a_long_window_is_shown_in_plain_digits():
    found = Power("module", 12.7, 6.3, 25.4, 12.8, window_s=120.02)
    assert "over 120.0 s" in to_text(power_views(found, "sample"))


@pytest.mark.parametrize(
    ("file", "signs"),
    [
        ("sys/class/thermal/cooling_device2/cur_state", set()),
        ("sys/class/thermal/cooling_device5/cur_state", {"cv0 was too hot"}),
        (f"{HWMON}/hwmon3/oc3_event_cnt", {"it drew too much current"}),
        (
            "sys/bus/platform/devices/15880000.nvdla0/clk_cap/dla0_core",
            {"a DLA's clock cap changed"},
        ),
    ],
)
def test_the_signs_of_throttling(file, signs):
    root = board_tree("agx-orin")
    for number, kind in ((2, "pwm-fan"), (5, "cv0-throttle-alert")):
        write(root, f"sys/class/thermal/cooling_device{number}/type", kind)
    write(root, f"{HWMON}/hwmon3/name", "soctherm_oc")
    write(root, f"{HWMON}/hwmon3/oc3_event_cnt", "194")
    look = rails.Rails(Sysroot(root)).watch_throttling()
    assert look() == set()
    write(root, file, "195")
    assert look() == signs


def test_a_baseline_keeps_the_power(brief):
    saved = brief("--power", "--save-baseline", "base.json").succeeded().json["power"]
    assert json.loads(Path("base.json").read_text())["power"] == saved
    write("root", f"{HWMON}/hwmon1/curr2_input", "120")
    now = brief("--power", "--baseline", "base.json", "--max-regression", "900%").json["power"]
    assert now["baseline_module_w"] == pytest.approx(IDLE_W, abs=0.001)
    assert now["module_w"] == pytest.approx(IDLE_W + 1.991, abs=0.001)
    damaged = json.loads(Path("base.json").read_text()) | {"power": {"module_w": math.nan}}
    Path("base.json").write_text(json.dumps(damaged))
    brief("--power", "--baseline", "base.json").failed(3, "its power")


@contextlib.contextmanager
def following(ledger, root):
    """An AGX Orin's monitors, which filter a load that is on while the double takes tasks."""
    has_ended = threading.Event()

    def follow():
        share, seen, then, busy_at = 0.0, 0, time.monotonic(), -math.inf
        while not has_ended.wait(0.02):
            now, size = time.monotonic(), ledger.stat().st_size if ledger.exists() else 0
            busy_at, seen = now if size != seen else busy_at, size
            share += ((now - busy_at < 0.2) - share) * (
                1 - math.exp((then - now) / TIME_CONSTANT_S)
            )
            then = now
            for number, channels in enumerate(MONITORS["agx-orin"], 1):
                for at, (_, _, idle, loaded) in (
                    (at, it) for at, it in enumerate(channels, 1) if it
                ):
                    steps = round((idle + share * (loaded - idle)) / STEP_MA)
                    temporary = write(root, "draft", f"{steps * STEP_MA}\n")
                    temporary.replace(f"{root}/{HWMON}/hwmon{number}/curr{at}_input")

    follower = threading.Thread(target=follow)
    follower.start()
    try:
        yield
    finally:
        has_ended.set()
        follower.join()


def test_a_lagging_sensor_gives_the_steady_figures_in_a_suite(board, tmp_path):
    entry = tensor("t", (2, 3, 2, 2), "int8", "chw32")
    Path("model").write_bytes(double_model([entry], [entry]))
    case = {"name": "watts", "model": "model", "bench": {"max-power": "15W", "duration": "1s"}}
    case["bench"]["sysroot"] = board_tree("agx-orin")
    Path("suite.yaml").write_text(json.dumps({"version": 1, "cases": [case]}))
    with following(tmp_path / "ledger.txt", "root"):
        outcome = board("test", "suite.yaml", "--junit=out.xml", "--format=json", task_us=5000)
    report = outcome.succeeded().json["cases"][0]["bench"]
    found, seconds_each = report["power"], report["duration_s"] / (2 * report["iterations"])
    assert (found["idle_w"], found["module_w"]) == pytest.approx((IDLE_W, LOADED_W), rel=0.02)
    energies = found["energy_per_sample_mj"], found["net_energy_per_sample_mj"]
    expected = [1000 * watts * seconds_each for watts in (LOADED_W, LOADED_W - IDLE_W)]
    assert energies == pytest.approx(expected, rel=0.04)
    (shared,) = (each for each in found["rails"] if each["has_dla"])
    assert (shared["name"], shared["mean_w"]) == ("VDD_CPU_CV", pytest.approx(4.381, rel=0.02))
    listed = {
        it.get("name"): it.get("value") for it in ElementTree.parse("out.xml").iter("property")
    }
    assert float(listed["power_module_w"]) == found["module_w"]


@pytest.mark.parametrize(
    ("settings", "watts", "warning"),
    [
        ({}, 250, None),
        ({"fail": "nvmlDeviceGetTotalEnergyConsumption:3", "throttle": 0x24}, 200, "too hot"),
        ({"fail": "nvmlDeviceGetPowerUsage:3"}, None, "does not report"),
    ],
)
def test_a_pcs_gpu(board, settings, watts, warning):
    waits = ("request.SETTLING_SECONDS", "power.RESTING_SECONDS", "power.IDLE_SECONDS")
    brief = {f"dlatool.service.bench.{name}": 0.01 for name in waits}
    brief["dlatool.service.bench.sampling._SHORTEST_COUNTED_SECONDS"] = 0.1
    report = board(
        *("bench", write_identity((2, 1, 1)), "--backend=gpu", "--power", "--duration=500ms"),
        "--format=json",
        entry=partial(with_constants, brief, main),
        libraries=("driver", "nvml"),
        **settings,
    ).json
    found, warnings = report["power"]["module_w"], report["warnings"]
    assert found == (watts and pytest.approx(watts, rel=0.1))
    assert [warning in each for each in warnings if "throttled" in each or "unknown" in each] == (
        [True] if warning else []
    )
    assert board.entries("violation") + board.entries("leak") == []


@pytest.mark.gpu
def test_a_real_gpu_is_within_its_limits(dlatool):
    query = ["nvidia-smi", "--query-gpu=power.max_limit", "--format=csv,noheader,nounits", "--id=0"]
    kernels = ROOT / "benchmarks" / "kernel_timing.cu"
    flags = ("--kernel=burn", "--arg=out=float32:1048576", "--power", "--duration=2s")
    found = dlatool("bench", kernels, *flags, "--format=json").succeeded().json["power"]
    assert found["of"] == "gpu"
    assert 0 < found["idle_w"] < found["module_w"] < 1.1 * float(subprocess.check_output(query))
