"""Many samples: in order, on every core, with the next task queued, and in parts."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import dlatool as library
from dlatool.checks.references import reference as references
from dlatool.process.threads import prefetch
from tests.doubles.build import double_model, tensor
from tests.support.commands import DLATOOL, environment
from tests.support.networks import write_identity

X = np.random.default_rng(0).integers(-128, 128, (201, 3, 2, 2), np.int8)
RUN = ("run", "model", "-i", "x.npy", "-o", "y.npy", "--format=json")


@pytest.fixture(params=[1, 4])
def copying(request):
    entry = tensor("t", (request.param, *X.shape[1:]), "int8", "chw32")
    Path("model").write_bytes(double_model([entry], [entry]))
    np.save("x.npy", X)


@pytest.mark.parametrize(("core", "opened"), [("1", "11"), ("all", "0011")])
def test_results_come_in_order_from_two_handles_on_each_core(board, copying, core, opened):
    report = board(*RUN, "--core", core, task_us=100, core1_us=700).succeeded().json
    np.testing.assert_array_equal(np.load("y.npy"), X)
    assert report["cores"] == sorted(set(map(int, opened)))
    assert ("".join(sorted(board.entries("core"))), board.entries("leak")) == (opened, [])


def test_one_handle_does_where_a_second_cannot_be_had(board, copying):
    assert "more slowly" in board(*RUN, fail="cudlaCreateDevice:2:2").succeeded().stderr
    np.testing.assert_array_equal(np.load("y.npy"), X)


@pytest.mark.parametrize("core", ["0", "all"])
def test_a_fault_on_any_handle_leaves_no_output(board, copying, core):
    outcome = board(
        *RUN[:4],
        "-o",
        "out/",
        "--save-inputs=in.npz",
        "--predictions=p.csv",
        "--expect=x.npy",
        "--core",
        core,
        fault=0x40000001,
        fault_at=45,
        fail="",
    )
    outcome.failed(6, "at sample", "InvalidInput")
    assert not {"out", "in.npz", "p.csv"} & set(os.listdir())


def test_python_keeps_every_core_busy(board, copying):
    board.python("""
        import dlatool, numpy as np
        x = np.load("x.npy")
        with dlatool.load("model", core="all") as model:
            np.save("y.npy", np.concatenate([each["t"] for each in model.map(x)]))
    """)
    np.testing.assert_array_equal(np.load("y.npy"), X)
    assert (len(board.entries("core")), board.entries("leak"), board.entries("violation")) == (
        4,
        [],
        [],
    )


@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_large_samples_are_read_by_several_threads(dlatool, save):
    x = np.random.default_rng(0).integers(-128, 128, (70, 32, 64, 64), np.int8)
    with open("x", "wb") as file:
        save(file, x)
    dlatool("run", write_identity(x.shape[1:]), "-i", "x", "-o", "y.npz", "--expect=x").succeeded()
    np.testing.assert_array_equal(np.load("y.npz")["x_out"], x)


def test_the_earliest_failure_of_parallel_work_is_the_one_raised():
    def fail_from_five(number):
        return lambda: number if number < 5 else [][number] if number == 5 else 1 / 0

    results = []
    with pytest.raises(IndexError):
        results.extend(prefetch(map(fail_from_five, range(50)), 3))
    assert results == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("spoil", ["nothing", "late sample", "small channel", "factor"])
def test_a_verdict_in_parts_is_that_on_the_whole(monkeypatch, spoil):
    random = np.random.default_rng(0)
    reference = random.uniform(0.5, 1, (60, 3, 4, 4)) * np.reshape([500, 300, 1], (3, 1, 1))
    output = reference.astype(np.float16).astype(np.float64)
    if spoil == "late sample":
        output[57, 0, 1, 2] += 50
    output[:, 2] *= spoil != "small channel"
    output *= 255 if spoil == "factor" else 1
    whole = library.compare(output, reference)
    monkeypatch.setattr(references, "_PART_ELEMENTS", 7 * 48)
    in_parts = library.compare(output, reference)
    assert in_parts.passed == (spoil == "nothing")
    for name in ("outside_share", "worst_index", "worst_samples", "hints", "max_abs_error", "atol"):
        assert getattr(in_parts, name) == getattr(whole, name)


def test_long_names_stay_whole_at_80_columns():
    name = "/model.24/m.0/Conv_output_0"
    np.save("x.npy", X.astype(np.float32) * 123.456)
    model = write_identity(X.shape[1:], "float16", [name])
    os.mkdir("a-long-folder-for-the-outputs")
    script = ("run", model, "-i", "x.npy", "--expect=x.npy", "-o", "a-long-folder-for-the-outputs")
    ours, theirs = os.openpty()
    subprocess.run(
        [*DLATOOL, *script, "--details"],
        stdout=theirs,
        env=environment(COLUMNS=80, TERM="dumb"),
        check=True,
    )
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert max(map(len, shown.splitlines())) <= 80
    assert shown.count("/model.24/") == shown.count(name) > 4
