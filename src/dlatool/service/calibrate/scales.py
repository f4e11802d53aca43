"""Measuring a graph's scales on the user's samples, for `calibrate` and `build`."""

import itertools
from collections.abc import Container, Iterator

from dlatool import messages
from dlatool.formats.calibration import can_hold
from dlatool.networks.graph import Graph
from dlatool.networks.node_executor import NodeExecutor, as_inputs_of
from dlatool.networks.quantisation.calibration import InferenceInputs, calibrate_scales
from dlatool.networks.quantisation.simulation import Scales
from dlatool.reports import Progress
from dlatool.service.calibrate.request import Method
from dlatool.service.calibrate.samples import ModelSamples
from dlatool.tensors.scales import is_usable

_USUAL_SAMPLES = 500
_FEW_SAMPLES = 100


def measure_scales(
    graph: Graph,
    samples: ModelSamples,
    method: Method,
    progress: Progress,
    held_out: Container[int] | None = None,
) -> dict[str, float]:
    """Calibrate a graph, which is the samples' own model or its DLA part.

    A caller that will check the result passes the inferences that are `held_out` for that.
    """
    messages.phase("Calibrating")
    done = itertools.count(1)
    total = method.passes * samples.loader.inferences

    def inferences() -> Iterator[InferenceInputs]:
        for index, inference in enumerate(samples.inferences()):
            if held_out is None or index not in held_out:
                yield inference._replace(inputs=as_inputs_of(graph, inference.inputs))
            progress(next(done), total)

    executor = NodeExecutor(samples.spec.path, graph)
    return calibrate_scales(
        executor, inferences, method.method, method.percentile, is_checked=held_out is not None
    )


def note_if_few(samples: ModelSamples) -> None:
    """Tell the user if there are far fewer samples than calibrating usually has."""
    count = samples.loader.samples
    if count < _FEW_SAMPLES:
        messages.note(
            f"calibrating on {messages.counted(count, 'sample')}; "
            f"it is usual to give about {_USUAL_SAMPLES} that resemble the real data"
        )


def keep_storable(scales: Scales) -> dict[str, float]:
    """Drop the scales that a cache cannot hold, with a warning."""
    bad_names = [name for name in scales if not can_hold(name)]
    if bad_names:
        listed = messages.quoted(map(repr, bad_names))
        messages.warn(f"these tensors get no scale, as a cache cannot hold their names: {listed}")
    extreme = [name for name, scale in scales.items() if not is_usable(scale)]
    if extreme:
        messages.warn(f"no scale suits the extreme values of {messages.quoted(extreme)}")
    dropped = {*bad_names, *extreme}
    return {name: scale for name, scale in scales.items() if name not in dropped}
