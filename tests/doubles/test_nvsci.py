"""The NvSci doubles must themselves catch each misuse, or the tests that use them prove little."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.doubles.build import double_model, tensor
from tests.support.commands import environment

SETUP = """
from ctypes import *
from dlatool.errors import DlatoolError
from dlatool.native.cudla.library import Cudla
from dlatool.native.cudla.standalone import StandaloneCore
from dlatool.native.nvsci.buffers import SharedMemory
from dlatool.native.nvsci.library import NvSci
from dlatool.process.resources import Resources

held, cudla = Resources(), Cudla()
buf, sync, memory = NvSci("NvSciBuf", held), NvSci("NvSciSync", held), SharedMemory(held)
given, made = memory.allocate(32, held), memory.allocate(32, held)
core = StandaloneCore(cudla, 0, memory, held)
core.load(open("model", "rb").read())
task = core.make_task([core.register(given, 32)], [core.register(made, 32)])
given[:] = 7
"""
WAITER = "sync.new_list({1: c_bool(True), 2: c_uint64(1)}, held)"
MISUSES = {
    "sync.new_list({2: c_uint32(1)}, held)": "wrong length",
    "buf.new_list({6: c_bool(True)}, held)": "output-only",
    "buf.new_list({0x30001: c_uint32(1)}, held)": "cannot have",
    f"sync.new_object([{WAITER}], held)": "lack something",
    f"sync.call('ObjAlloc', {WAITER}, byref(c_void_p()))": "not reconciled",
    f"sync.call('AttrListReconcile', byref({WAITER}), c_size_t(1), None, None)": "conflicts",
    f"cudla.call_unbound('cudlaGetNvSciSyncAttributes', {WAITER}, 2)": "permission is set",
    "sync.call('ObjSignal', core._done.handle)": "no right to signal",
    "sync.call('FenceWait', core._done._fence, core._done._context, c_int64(-1))": "for ever",
    "core.register(given, 32)": "twice",
    "core.register(memory.allocate(32, held), 33)": "larger than its buffer",
    "cudla.call('cudlaSubmitTask', core.handle, task.ptr, 1, 5, 0)": "a stream in standalone",
    "buf.function('ObjFree')(memory.object_of(made))": "still imported",
}


@pytest.fixture
def after(board):
    entry = tensor("t", (1, 32, 1, 1), "int8", "chw32")
    Path("model").write_bytes(double_model([entry], [entry]))

    def after(steps):
        settings = environment(**board.settings(libraries=("driver", "cudla", "nvsci")))
        command = [sys.executable, "-c", SETUP + steps]
        return subprocess.run(command, env=settings, capture_output=True, text=True)

    return after


def test_each_misuse_is_a_violation(after, board):
    assert not after(
        "".join(f"try: {each}\nexcept DlatoolError: pass\n" for each in MISUSES)
    ).stderr
    for phrase, found in zip(MISUSES.values(), board.entries("violation"), strict=True):
        assert phrase in found


def test_a_task_runs_only_once_its_gate_is_open_and_someone_waits(after, board):
    steps = """
print(int(core._done.wait(0)), made[0])
mine, its = sync.new_list({1: c_bool(True), 2: c_uint64(2)}, held), sync.new_list({}, held)
cudla.call_unbound("cudlaGetNvSciSyncAttributes", its, 1)
gate, fence = sync.new_object([mine, its], held), (c_uint64 * 6)()
core._import("Semaphore", gate, 0)
sync.call("ObjGenerateFence", gate, fence)
typed = (c_uint64 * 2)(addressof(fence), 1)
task.wait_events = addressof(waits := (c_uint64 * 2)(addressof(typed), 1))
core.submit(task, 0)
print(int(core._done.wait(0)), made[0])
sync.call("ObjSignal", gate)
print(made[0], int(core._done.wait(0)), made[0])
"""
    assert after(steps).stdout.splitlines() == ["1 165", "0 165", "165 1 7"]
    assert {"fence", "object", "list", "module", "wait context"} <= set(board.entries("leak"))


@pytest.mark.parametrize(
    "steps",
    [
        "sync.function('AttrListFree')(sync.new_list({}, held)); held.release()",
        "core._done._fence[2] = 1; core.submit(task, 0)",
    ],
)
def test_a_freed_handle_or_a_fence_of_junk_aborts(after, steps):
    assert after(steps).returncode == -6
