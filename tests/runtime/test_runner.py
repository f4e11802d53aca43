"""Timing a stage's layers."""

from types import SimpleNamespace

import pytest

from dlatool.runtime.stages.cpu import cpu_stage as cpu
from tests.support.commands import DIGITS
from tests.support.networks import write_identity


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
    monkeypatch.setattr(cpu, "_MAX_WORKERS", 1)
    monkeypatch.setattr(cpu, "time", SimpleNamespace(perf_counter=lambda: clock.ticks / 1000))
    options = ("--layers", "--samples=200", "--iterations=1", "--warmup=0", "--format=json")
    layers = dlatool("bench", DIGITS / "digits.loadable", *options).succeeded().json["layers"]
    assert min(layer["duration_ms"] for layer in layers) == pytest.approx(200)


def test_the_gpu_times_layers_on_every_part(board):
    write_identity((2, 1, 1))
    script = """
    import dlatool
    from dlatool.runtime.stages.gpu import gpu_stage
    for gpu_stage._MAX_PART_BYTES in (1 << 30, 1):
        options = dict(backend="gpu", samples=3, layers=True, iterations=1, warmup=0)
        report = dlatool.bench("model", **options)
        print(min(layer.duration_ms for layer in report.layers))
    """
    # On the double each layer of each part takes 1 ms.
    printed = board.python(script, libraries=("driver",)).stdout
    assert list(map(float, printed.split())) == pytest.approx([1, 3])
    assert board.entries("leak") == board.entries("violation") == []
