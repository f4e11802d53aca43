"""--expect MODEL: choosing that model's backend, and joining its tensors to those under test."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dlatool import messages
from dlatool.checks.checker import LiveOutputs
from dlatool.checks.comparing.comparison import Comparison
from dlatool.checks.outputs import OutputInfo
from dlatool.errors import FileError, UsageError, reporting
from dlatool.files.reading import model_file, read_bytes
from dlatool.formats import detect
from dlatool.formats.loadable import MAX_FILE_BYTES
from dlatool.messages import quoted
from dlatool.runtime.loadable_file import read_loadable_file
from dlatool.runtime.relay import Relay
from dlatool.runtime.select import resolve_backend
from dlatool.runtime.stages.base import ExecutionTarget, StageSpec
from dlatool.runtime.workloads import Workload
from dlatool.service.planning.model_options import (
    BackendOptions,
    InputOptions,
    KernelOptions,
    ModelOptions,
)
from dlatool.service.planning.specs import choose_spec
from dlatool.tensors.names import NamedFile, unknown_name
from dlatool.tensors.pairing import pair_tensors
from dlatool.tensors.ports import PLAIN, Ports, without_unit_axes
from dlatool.units import format_shape


@dataclass(frozen=True, slots=True)
class LiveReference:
    spec: StageSpec
    relay: Relay
    theirs: dict[str, str]  # each compared output's name, by ours
    outputs: LiveOutputs


def plan_reference(
    expect: Sequence[NamedFile],
    model_options: ModelOptions,
    ours: StageSpec,
    workload: Workload,
    planned: Mapping[str, OutputInfo],
) -> LiveReference | None:
    """None if the references are files of arrays."""
    named = [each.resolve(list(planned)) for each in expect]
    sizes = {each.tensor.size_bytes for each in planned.values()}
    if not any(_is_model(model_file(path), sizes) for _, path in named):
        return None
    if len({path for _, path in named}) > 1 or ours.own_inputs is not None:
        raise UsageError(
            "a model can be the reference only by itself, and only for another model",
            "Save its outputs with `dlatool run -o`, and give those.",
        )
    chosen = [name for name, _ in named if name is not None]
    if unknown := [name for name in chosen if name not in planned]:
        raise unknown_name(unknown[0], "output", list(planned))
    ports = Ports(tuple(feed.tensor for feed in workload.feeds), tuple(workload.outputs))
    spec, uncompared = _spec_for(model_file(named[0][1]), model_options, ours, ports)
    scales = _scales_for(spec, model_options, ours)
    relay = Relay(workload, spec.path, spec.ports(), scales)
    theirs, outputs = _join_outputs(relay, planned, chosen, spec.path)
    if uncompared:
        outputs.warnings.append(
            f"the outputs are compared with tensors inside {spec.path}, so nothing checks "
            f"its own {quoted(uncompared)}"
        )
    if _is_itself(spec, ours):
        outputs.warnings.append(
            f"{spec.path} is its own reference, so this shows only that it is repeatable"
        )
    if ours.is_built:
        probabilities = [name for name in theirs if spec.is_probability(theirs[name])]
        outputs = outputs._replace(is_for_a_build=True, probabilities=probabilities)
    return LiveReference(spec, relay, theirs, outputs)


def _is_itself(theirs: StageSpec, ours: StageSpec) -> bool:
    runs_alike = (theirs.target.backend, theirs.simulated) == (ours.target.backend, ours.simulated)
    return runs_alike and os.path.exists(ours.path) and os.path.samefile(theirs.path, ours.path)


def _is_model(path: str, buffer_sizes: set[int]) -> bool:
    if not os.path.isfile(path):
        return False
    with reporting("read", path), open(path, "rb") as file:
        head = file.read(detect.HEAD_BYTES)
    kind = detect.identify(head, path)
    # A raw output can start as an ONNX model does.
    is_onnx = kind == detect.ONNX and (
        path.endswith(".onnx") or os.path.getsize(path) not in buffer_sizes
    )
    return is_onnx or kind == detect.LOADABLE or detect.is_pipeline(head, path)


def _spec_for(
    path: str, model_options: ModelOptions, ours: StageSpec, ports: Ports
) -> tuple[StageSpec, list[str]]:
    """With those of its own outputs that make way for tensors inside it."""
    data = read_bytes(path, MAX_FILE_BYTES)
    kind, where = detect.identify(data, path), model_options.where
    if kind == detect.ONNX:
        return _onnx_reference(path, data, model_options, ours, ports)
    backend, config = ours.target.backend, None
    if backend == "onnx":
        backend, config = where.backend or where.default_backend, where.nvdla_config
    is_open = kind == detect.LOADABLE and read_loadable_file(path, data).is_open_format
    if is_open and resolve_backend(backend) == "dla":
        backend = "cpu"
    own = BackendOptions(
        None,
        backend,
        ours.target.core,
        where.mode,
        device=where.device,
        timeout=where.timeout,
        nvdla_config=config,
    )
    calib = InputOptions(calib=model_options.inputs.calib)
    return choose_spec(
        ModelOptions(path, own, calib, KernelOptions(), frozenset(), is_reference=True)
    ), []


def _onnx_reference(
    path: str, data: bytes, model_options: ModelOptions, ours: StageSpec, ports: Ports
) -> tuple[StageSpec, list[str]]:
    from dlatool.networks.onnx_stage import OnnxSpec
    from dlatool.networks.reading import read_network

    likely = {each.name: each.shape for each in ports.inputs}
    try:
        network = read_network(path, data, model_options.inputs.shape, likely)
    except UsageError:
        if not (ours.is_on_host and model_options.inputs.shape):
            raise
        # --shape has served the model under test, and this one has other names or a fixed batch.
        network = read_network(path, data, (), likely)
    graph, names = network.graph, [each.name for each in ports.outputs]
    # A loadable is often a model without its end.
    is_cut = all(name in graph.producers for name in names) and not set(names) <= set(graph.outputs)
    target = ExecutionTarget("onnx")
    uncompared = [name for name in graph.outputs if is_cut and name not in names]
    return OnnxSpec(network, target, outputs=names if is_cut else ()), uncompared


def _scales_for(spec: StageSpec, model_options: ModelOptions, ours: StageSpec) -> dict[str, float]:
    """--calib and --scale serve both models, as far as they apply."""
    ports, options = spec.ports(), model_options.inputs
    integers = [each.name for side in ports for each in side if each.is_integer]
    given = [each for each in options.scale if integers and each.name in (None, *integers)]
    if ours.is_on_host:
        # It takes none, so one that fits nothing here is a mistake.
        given = list(options.scale)
    needs_cache = set(integers) - {each.name for each in given}
    return spec.scales(ports, options.calib if needs_cache else None, given)


def _join_outputs(
    relay: Relay, planned: Mapping[str, OutputInfo], chosen: Sequence[str], path: str
) -> tuple[dict[str, str], LiveOutputs]:
    workload, wanted = relay.workload, chosen or list(planned)
    pairs = pair_tensors([each.tensor for each in planned.values()], workload.outputs)
    theirs, mismatches = {}, []
    for name in wanted:
        if name not in pairs:
            others = quoted(each.name for each in workload.outputs)
            hint = f"{path} has no such output, but {others}; to check some alone, write NAME=MODEL"
            mismatches.append(Comparison(name, False, [hint]))
            continue
        tensor, shape = pairs[name], planned[name].shape
        if without_unit_axes(found := workload.result_of(tensor)[0]) != without_unit_axes(shape):
            its, own = format_shape(found), format_shape(shape)
            hint = f"wrong shape: {path} gives {its}, but '{name}' is {own}"
            mismatches.append(Comparison(name, False, [hint]))
            continue
        if tensor.name != name:
            messages.note(f"comparing '{name}' with '{tensor.name}' of {path}")
        if tensor.layout != PLAIN and tensor.is_integer and not workload.scale_of(tensor):
            _check_is_unscaled_too(planned[name], tensor.name, path)
        theirs[name] = tensor.name
    for tensor in () if chosen else workload.outputs:
        if tensor not in pairs.values():
            mismatches.append(Comparison(tensor.name, False, [f"only {path} has this output"]))
    warnings = (
        [f"there is no reference for {quoted(rest)}"]
        if (rest := planned.keys() - set(wanted))
        else []
    )
    return theirs, LiveOutputs(list(theirs), mismatches, warnings)


def _check_is_unscaled_too(ours: OutputInfo, name: str, path: str) -> None:
    if ours.stored.step != 1 or ours.stored.scale:
        raise FileError(
            f"'{name}' of {path} is an integer with no scale, and ours has real values",
            "Give --scale NAME=VALUE for its inputs and outputs, or make the reference a pipeline "
            "whose stage has `calib:`.",
        )
