"""The CUDA double must itself catch a missing wait, or the tests that use it prove little."""

import textwrap
from pathlib import Path

import numpy as np
import pytest

from tests.doubles.build import double_model, tensor

SETUP = """
import ctypes
import numpy as np
from cuda.bindings import driver
from dlatool.errors import DlatoolError
from dlatool.native.cuda.context import Context, Event, Stream
from dlatool.native.cuda.kernels import Launch, LoadedModule
from dlatool.process.resources import Resources

held = Resources()
context = Context(0, held)
first, second, event = Stream(context, held), Stream(context, held), Event(context, held)
pointer, sent, got = context.allocate(4, held), np.full(4, 7, np.uint8), np.zeros(4, np.uint8)
kernel = Launch(LoadedModule(context, b"", held).function("k"), (1, 1, 1), (1, 1, 1), [])

def wait(stream):
    assert not int(driver.cuStreamWaitEvent(stream.handle, event.handle, 0)[0])
"""
JUNK = 0xA5


@pytest.fixture
def received(board):
    def received(steps):
        script = f"{SETUP}\n{textwrap.dedent(steps)}\nprint(got[0])"
        return int(board.python(script, libraries=("driver",)).stdout)

    return received


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        ("first.record(event); wait(second)", 7),
        ("first.synchronise()", 7),
        ("first.record(event)", JUNK),
        ("first.record(event); first.fill(pointer, 9, 4); wait(second)", 7),
        ("first.fill(pointer, 9, 4); first.record(event); wait(second)", 9),
    ],
)
def test_a_stream_sees_only_what_it_waited_for(received, between, expected):
    steps = f"first.upload(pointer, sent); {between}; second.download(got, pointer)"
    assert received(f"{steps}; second.synchronise()") == expected


@pytest.mark.parametrize(
    ("after", "expected"),
    [("", 0), ("first.replay(graph)", 0), ("first.replay(graph); first.synchronise()", 8)],
)
def test_a_graph_does_its_work_when_it_is_replayed_and_waited_for(received, after, expected):
    steps = f"""
    with first.capturing(held) as graph:
        first.upload(pointer, sent)
        first.download(got, pointer)
    first.synchronise()
    sent += 1
    {after}
    """
    assert received(steps) == expected


@pytest.mark.parametrize(
    ("steps", "violations"),
    [
        ("first.record(event); wait(second); kernel.queue(second); second.synchronise()", []),
        ("kernel.queue(second); second.synchronise()", ["a kernel did not wait"]),
        ("first.record(event); event.seconds_since(event)", ["not waited for"]),
        ("context.call('cuMemFree', pointer)", ["queued work may use"]),
    ],
)
def test_what_no_result_would_show_is_a_violation(received, board, steps, violations):
    received(f"first.upload(pointer, sent)\ntry: {steps}\nexcept DlatoolError: pass")
    found = board.entries("violation")
    assert len(found) == len(violations)
    assert all(phrase in line for phrase, line in zip(violations, found, strict=True))


def test_a_runner_that_forgot_to_wait_would_be_caught(board):
    entry = tensor("t", (1, 32, 1, 1), "int8", "chw32")
    Path("model").write_bytes(double_model([entry], [entry]))
    script = """
    import dlatool, numpy as np
    from dlatool.runtime.queues import CudaQueue
    {}
    np.save("y.npy", dlatool.load("model").run(np.arange(32))["t"].ravel())
    """
    board.python(script.format(""))
    assert np.load("y.npy").tolist() == list(range(32))
    board.python(script.format("CudaQueue.wait = lambda queue: None"))
    assert np.load("y.npy").tolist() != list(range(32))
