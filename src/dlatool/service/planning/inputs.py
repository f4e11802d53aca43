"""A request's inputs, opened and checked against a model's."""

import contextlib
from collections.abc import Mapping, Sequence

from dlatool import messages
from dlatool.data.datasets import Arrays
from dlatool.data.shapes import Preprocessing
from dlatool.data.sources import Matches, Source, match_sources
from dlatool.errors import FileError, UsageError
from dlatool.messages import quoted
from dlatool.runtime.feeds import Feed, RawBuffer, open_for
from dlatool.runtime.stages.stage import Blueprint
from dlatool.runtime.workloads import Workload
from dlatool.service.planning.subject import InputOptions, Subject
from dlatool.tensors.names import unknown_name
from dlatool.tensors.ports import Ports, Tensor
from dlatool.tensors.scales import resolve_scales
from dlatool.units import format_shape


def open_workload(
    subject: Subject, blueprint: Blueprint, ports: Ports, stack: contextlib.ExitStack
) -> Workload:
    """Its files stay open until `stack` closes."""
    if blueprint.own_inputs is not None:
        pairs = zip(ports.inputs, blueprint.own_inputs, strict=True)
        return Workload([Feed(tensor, raw, None) for tensor, raw in pairs], ports.outputs, {})
    options = subject.inputs
    scales = resolve_scales(ports, options.calib, options.scale)
    matches = match_sources(options.input, [each.name for each in ports.inputs], "--input", stack)
    _check_complete(matches, ports.inputs)
    workload = workload_of(matches.sources, ports, options, scales)
    if not any(isinstance(feed.source, Arrays) for feed in workload.feeds):
        subject.warn_of(["layout"], "no input is an array")
    return workload


def workload_of(
    sources: Mapping[str, Source], ports: Ports, options: InputOptions, scales: Mapping[str, float]
) -> Workload:
    wanted = options.preprocessing
    feeds = [
        Feed(each, open_for(each, sources[each.name], wanted), scales.get(each.name))
        for each in ports.inputs
    ]
    has_images = not all(isinstance(feed.source, Arrays | RawBuffer) for feed in feeds)
    if wanted != Preprocessing(wanted.layout) and not has_images:
        raise UsageError(
            "--mean, --std, --bgr and --resize apply to images, and no input is an image",
            "Remove them: arrays are used as they are.",
        )
    return Workload(feeds, ports.outputs, scales)


def _check_complete(matches: Matches, tensors: Sequence[Tensor]) -> None:
    names = [tensor.name for tensor in tensors]
    if matches.unknown_names:
        raise unknown_name(matches.unknown_names[0], "input", names)
    missing = [name for name in names if name not in matches.sources]
    for path, extra in matches.extra_arrays.items():
        if missing:
            raise FileError(
                f"{path} does not match the model's inputs. "
                f"Missing: {quoted(missing)}. Extra: {quoted(extra)}",
                "Key the arrays by tensor name, or give the others with --input NAME=FILE.",
            )
        if extra:
            messages.warn(f"{path} has arrays that are not used: {quoted(extra)}")
    if missing:
        listed = (f"'{each.name}' ({format_shape(each.shape)} {each.dtype})" for each in tensors)
        raise UsageError(
            f"no data for {quoted(missing)}. The model's inputs are {', '.join(listed)}",
            "Give --input FILE." if len(names) == 1 else "Give --input NAME=FILE for each.",
        )
