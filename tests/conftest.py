import gc
import os
import shlex
import signal

import hypothesis
import pytest

from dlatool.errors import DlatoolError
from dlatool.native.cuda.driver import started_driver
from dlatool.process import isolated
from tests.doubles import build
from tests.support import device_code, tuning, warm
from tests.support.commands import Board, InProcess, ask_warm_interpreter
from tests.support.once import build_once, shared_folder

# A worker takes a file at a time, so the long ones go first and no worker is left with one.
SLOWEST_FILES = (
    "tests/networks/test_real_parser.py",
    "tests/linker/",
    "tests/test_docs.py",
    "tests/test_docs.py",
    "tests/test_shipping.py",
    "tests/cli/",
    "tests/networks/test_compiling.py",
    "tests/runtime/test_gpu.py",
    "tests/service/",
    "tests/checks/",
    "tests/networks/",
)

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

# A background job or nohup ignores these, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test works in an empty folder, untouched by the user's settings."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("DLATOOL_", "DOUBLE_")) or name in ("FORCE_COLOR", "COLUMNS"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("DLATOOL_LOCK_DIR", str(tmp_path))
    monkeypatch.setenv("DLATOOL_CACHE_DIR", str(tmp_path / ".cache"))


@pytest.fixture
def warm_isolation(monkeypatch):
    """Fork isolated jobs from the warm server, in place of a new interpreter for each."""
    monkeypatch.setattr(isolated, "_ask_new_interpreter", ask_warm_interpreter)


@pytest.fixture
def dlatool(capfd, monkeypatch, warm_isolation):
    """Run a command in this process, on the emulator even if this is a Jetson."""
    monkeypatch.setenv("DLATOOL_BACKEND", "cpu")
    return InProcess(capfd)


@pytest.fixture(scope="session")
def doubles(pytestconfig, tmp_path_factory):
    """A folder for each library variant."""
    folder = shared_folder(pytestconfig, tmp_path_factory, "doubles")
    return build_once(folder / "libraries", build.build_every_variant)


@pytest.fixture
def board(doubles, tmp_path):
    """Run a command in a process that finds the doubles as a Jetson's libraries."""
    return Board(doubles, tmp_path / "ledger.txt")


@pytest.fixture(scope="session")
def nvcc_output(pytestconfig, tmp_path_factory):
    return shared_folder(pytestconfig, tmp_path_factory, "nvcc")


@pytest.fixture
def build_input(nvcc_output):
    """Put device code in the working folder, as `support.device_code` names it."""
    return lambda *names: [device_code.provide(name, nvcc_output) for name in names]


@pytest.fixture
def link(dlatool, build_input):
    """Link a line of arguments into out.cubin, first building the inputs that it names."""

    def link(line, output="out.cubin"):
        arguments = shlex.split(line)
        build_input(*filter(device_code.can_provide, arguments))
        return dlatool("link", *arguments, "-o", output)

    return link


@pytest.fixture
def cached(link):
    return lambda line: link(f"{line} --format json").succeeded().json["cached"]


def pytest_configure(config):
    tuning.collect_garbage_rarely()
    if hasattr(config, "workerinput"):
        tuning.untune_children()
    elif config.getoption("numprocesses", None):
        tuning.tune_workers()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since some tests mostly wait."""
    if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ:
        return None
    return len(os.sched_getaffinity(0)) + 1


def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        items.sort(key=place_in_order)
    marked = [item for item in items if item.get_closest_marker("gpu")]
    if marked and (reason := why_no_gpu()):
        for item in marked:
            item.add_marker(pytest.mark.skip(reason=f"needs a GPU: {reason}"))


def pytest_collection_finish():
    # The modules and the tests last for the whole run, so no collection need look at them.
    gc.freeze()


def pytest_sessionfinish():
    warm.stop_all()


def place_in_order(item):
    for place, start in enumerate(SLOWEST_FILES):
        if item.nodeid.startswith(start):
            return place
    return len(SLOWEST_FILES)


def why_no_gpu():
    try:
        started_driver()
    except DlatoolError as error:
        return error.message
    return None
