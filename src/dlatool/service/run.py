"""`dlatool run`."""

import contextlib
from dataclasses import dataclass

from dlatool import files
from dlatool.backends.model import parse_model
from dlatool.backends.select import open_session
from dlatool.formats.loadable import MAX_FILE_BYTES
from dlatool.service.loading import choose_target, feeds_for, files_named
from dlatool.service.reports import Progress, no_progress
from dlatool.service.requests import RunRequest
from dlatool.service.streaming import Workload, stream
from dlatool.service.summaries import OutputSummary, summarise_output
from dlatool.tensors.feeds import Feed
from dlatool.tensors.saving import Destination, GrowingArrays
from dlatool.tensors.scales import resolve_scales


@dataclass(frozen=True, slots=True)
class InputSummary:
    name: str
    shape: tuple[int, ...]
    dtype: str | None
    scale: float | None
    clipped_share: float
    path: str


@dataclass(frozen=True, slots=True)
class RunReport:
    model: str
    backend: str
    emulated: bool
    core: int | None
    samples: int
    inputs: list[InputSummary]
    outputs: list[OutputSummary]


def run(request: RunRequest, progress: Progress = no_progress) -> RunReport:
    model = parse_model(request.model, files.read_bytes(request.model, MAX_FILE_BYTES))
    target = choose_target(request.where, every_layer=request.dump_layers is not None)
    protected = files_named([request.model, request.inputs.calib, *request.inputs.input])
    with contextlib.ExitStack() as stack:
        session = stack.enter_context(open_session(model, target))
        scales = resolve_scales(
            session.inputs, session.outputs, request.inputs.calib, request.inputs.scale
        )
        feeds = feeds_for(session, request.inputs, scales, stack)
        workload = Workload.of(session, feeds)
        names = [tensor.name for tensor in session.outputs]
        destination = (
            None if request.output is None else Destination(request.output, names, protected)
        )
        layers = None
        if request.dump_layers is not None:
            layers = GrowingArrays(request.dump_layers, workload.runs, protected, stack)

        def save_layers() -> None:
            if layers:
                layers.append(session.read_layers())

        outputs = stream(session, feeds, scales, progress, save_layers)
    # Only now, since releasing a device can still bring a fault to light.
    if destination:
        destination.save(outputs)
    paths = destination.paths if destination else {}
    return RunReport(
        model=request.model,
        backend=target.backend,
        emulated=target.emulated,
        core=None if target.emulated else target.core,
        samples=workload.samples,
        inputs=[_summarise_input(feed, scales.get(feed.tensor.name)) for feed in feeds],
        outputs=[
            summarise_output(name, array, scales.get(name), paths.get(name), request.top)
            for name, array in outputs.items()
        ],
    )


def _summarise_input(feed: Feed, scale: float | None) -> InputSummary:
    tensor = feed.tensor
    shape = (feed.count, *tensor.shape[1:])
    return InputSummary(
        tensor.name, shape, tensor.dtype, scale, feed.clipped_share, feed.source.label
    )
