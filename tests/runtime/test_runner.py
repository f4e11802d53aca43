"""Stages on one queue."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from dlatool.runtime.stages.cpu import stage as cpu
from tests.doubles.build import double_model, tensor
from tests.support.commands import DIGITS


@pytest.mark.parametrize(
    "libraries", [("driver", "cudla"), pytest.param(("cudla",), marks=pytest.mark.gpu)]
)
def test_a_stage_reads_what_the_last_wrote_with_no_wait_between(board, libraries):
    a, spare, b, other, c = (tensor(name, (1, 32, 1, 1), "int8", "chw32") for name in "vwxyz")
    # The double adds an output's position to its input, so each model adds one.
    Path("first").write_bytes(double_model([a], [spare, b]))
    Path("second").write_bytes(double_model([b], [other, c]))
    script = """
    from pathlib import Path
    import numpy as np
    from dlatool.runtime.model import parse_model
    from dlatool.runtime.runner import Batch, open_runner
    from dlatool.runtime.select import blueprint_of
    from dlatool.runtime.stages.stage import Target

    models = [parse_model(path, Path(path).read_bytes()) for path in ("first", "second")]
    stages = [blueprint_of(model, Target("dla", core)) for core, model in enumerate(models)]
    with open_runner(stages) as runner:
        print(*(each.name for side in runner.ports for each in side))
        for number in (10, 20):
            done = runner.submit(Batch(1, [np.full((1, 32), number, np.uint8)])).result()
            print(*(buffer[0, 31] for buffer in done.buffers))
    """
    printed = board.python(script, libraries=libraries).stdout
    assert printed.splitlines() == ["v w y z", "10 11 12", "20 21 22"]
    assert board.entries("leak") == board.entries("violation") == []
    assert board.entries("call").count("cuStreamSynchronize") <= 3


def test_layers_are_timed_on_every_sample(dlatool, monkeypatch):
    # A clock that counts the samples that pass through each layer.
    clock, prepare = SimpleNamespace(ticks=0), cpu.prepare

    def counting(layer):
        kernel = prepare(layer)

        def counted(values, samples):
            clock.ticks += samples
            return kernel(values, samples)

        return counted

    monkeypatch.setattr(cpu, "prepare", counting)
    monkeypatch.setattr(cpu, "_MOST_WORKERS", 1)
    monkeypatch.setattr(cpu, "time", SimpleNamespace(perf_counter=lambda: clock.ticks / 1000))
    options = ("--layers", "--samples=200", "--iterations=1", "--warmup=0", "--format=json")
    layers = dlatool("bench", DIGITS / "digits.loadable", *options).succeeded().json["layers"]
    assert min(layer["duration_ms"] for layer in layers) == pytest.approx(200)


def test_the_gpu_times_layers_on_every_part(board):
    script = f"""
    import dlatool
    from dlatool.runtime.stages.gpu import stage
    for stage._MOST_PART_BYTES in (1 << 30, 1):
        options = dict(backend="gpu", samples=3, layers=True, iterations=1, warmup=0)
        report = dlatool.bench("{DIGITS}/digits.loadable", **options)
        print(min(layer.duration_ms for layer in report.layers))
    """
    # On the double each layer of each part takes 1 ms.
    printed = board.python(script, libraries=("driver",)).stdout
    assert list(map(float, printed.split())) == pytest.approx([1, 3])
    assert board.entries("leak") == board.entries("violation") == []
