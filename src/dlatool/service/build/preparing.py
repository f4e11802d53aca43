"""The half of a build that any PC can do: rewriting, cutting, verifying and quantising."""

import contextlib
import hashlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dlatool import backends, messages
from dlatool.checks.comparing.limits import NO_FINDING
from dlatool.errors import FileError
from dlatool.formats.calibration import cache_text
from dlatool.networks.building.parts import parts_of
from dlatool.networks.building.strong_typing import typed_model
from dlatool.networks.building.verification import random_inputs, verify_parts
from dlatool.networks.compared_tensors import ComparedTensors
from dlatool.networks.graph import Graph, Node
from dlatool.networks.onnx_stage import OnnxSpec
from dlatool.networks.output_kinds import class_count
from dlatool.networks.pairs import quantised_outputs
from dlatool.networks.partition import Partition, partition
from dlatool.networks.quantisation.int8_plan import Int8Plan
from dlatool.networks.reading import graph_of
from dlatool.networks.target import DlaTarget
from dlatool.reports import Progress
from dlatool.runtime.stages.base import ExecutionTarget
from dlatool.service import suggestions
from dlatool.service.build import refusals
from dlatool.service.build.fixes import Fix, find_fix
from dlatool.service.build.quantising import Quantiser
from dlatool.service.build.report import Requantising, Rewrite
from dlatool.service.build.requantising import RequantisingMeter
from dlatool.service.build.request import BuildRequest
from dlatool.service.build.validation import (
    FLOOR_COSINE,
    Validation,
    Validator,
    held_out_inferences,
)
from dlatool.service.calibrate.calibrate import open_samples, read_onnx
from dlatool.service.calibrate.samples import ModelSamples
from dlatool.service.folder.folder import BuildFolder
from dlatool.service.folder.record import CACHE, DLA, TAIL, BuildRecord, SourceModel
from dlatool.service.folder.writing import io_paths_of
from dlatool.units import format_shape

_MAX_RUNS_VERIFIED = 2
_AGREEMENT_TO_CHECK = "90%"


class PreparedBuild(NamedTuple):
    folder: BuildFolder
    dla: Graph
    rewrites: list[Rewrite]
    max_error_share: float
    measurement: Validation | None  # if there are samples
    remedy: Fix | None  # if it has failed
    checks: list[str]  # the flags of `run` that hold the folder to the original
    requantising: Requantising | None  # of a Q/DQ model


def prepare(request: BuildRequest, target: DlaTarget, progress: Progress) -> PreparedBuild:
    network = read_onnx(request.model_options)
    declared_outputs = network.graph.outputs
    _leave_out_idle_outputs(network.graph)
    refusals.check_precision(request, network.graph, target.release)
    cut = refusals.tensors_to_cut(request, network.graph)
    divided = partition(network.graph, target, cut)
    refusals.check_is_worthwhile(network, divided, cut)
    spec = OnnxSpec(network, ExecutionTarget(backends.ONNX))
    with contextlib.ExitStack() as files:
        samples = open_samples(request.model_options, spec, io_paths_of(request.output), files)
        preparation = _Preparation(request, spec, divided, samples, files)
        return preparation.prepare(declared_outputs, progress)


class _Preparation:
    def __init__(
        self,
        request: BuildRequest,
        spec: OnnxSpec,
        divided: Partition,
        samples: ModelSamples | None,
        files: contextlib.ExitStack,
    ) -> None:
        self._request, self._spec, self._samples = request, spec, samples
        self._divided, self._target = divided, divided.target
        self._original, self._path = divided.graph, spec.path
        self._parts = parts_of(divided)
        self._dla = graph_of(DLA, self._parts.dla)
        self._dla.input_formats = self._parts.input_formats
        self._tail = self._parts.tail and graph_of(TAIL, self._parts.tail)
        self._ending = ComparedTensors(TAIL, self._dla, self._tail, self._original.outputs)
        self._is_int8 = request.int8 or self._original.is_quantised
        self._validator = None
        if samples:
            calibrates = self._is_int8 and not request.has_scales_for(self._original)
            held_out = held_out_inferences(samples.loader.inferences) if calibrates else range(0)
            self._validator = Validator(spec, samples, self._ending, held_out, files)
            if calibrates and self._validator.empty_outputs == self._ending.names:
                raise FileError(
                    f"{self._path} finds nothing in these samples, so they cannot calibrate it: "
                    f"{messages.quoted(self._ending.names, 3)} stays below {NO_FINDING:g}",
                    "Give samples that show what it is to find, and check their preprocessing.",
                )

    def prepare(self, declared_outputs: list[str], progress: Progress) -> PreparedBuild:
        request, validator = self._request, self._validator
        quantiser = Quantiser(
            request, self._original, self._dla, self._parts, self._target.release, validator
        )
        error = self._verify()
        plan = None
        if self._is_int8 and not self._dla.is_quantised:
            plan = quantiser.choose_plan(progress)
        measurement = remedy = requantising = None
        if validator:
            measurement = quantiser.measure(plan, request.min_cosine)
        if self._original.is_quantised:
            simulation = quantiser.simulation(plan)
            meter = RequantisingMeter(self._path, self._original, simulation, self._ending)
            requantising, measurement = meter.measure(measurement)
        if measurement and measurement.problems:
            remedy = find_fix(request, measurement, quantiser, progress)
        model = self._parts.dla
        if self._target.is_strongly_typed:
            model = typed_model(self._dla, self._original, plan)
        files = {DLA: model.SerializeToString()}
        if self._parts.tail:
            files[TAIL] = self._parts.tail.SerializeToString()
        if plan:
            files[CACHE] = cache_text(plan.scales, self._target.tensorrt).encode()
        folder = BuildFolder.new(
            self._record(plan, measurement), files, self._inputs(), self._outputs()
        )
        dla = graph_of(DLA, model) if self._target.is_strongly_typed else self._dla
        checks = self._checks(declared_outputs, measurement)
        return PreparedBuild(
            folder, dla, _rewrites(self._divided), error, measurement, remedy, checks, requantising
        )

    def _verify(self) -> float:
        inferences = random_inputs(self._original)
        if self._validator:
            inferences = self._validator.search_inputs[:_MAX_RUNS_VERIFIED]
        parts = [self._dla, self._tail] if self._tail else [self._dla]
        return verify_parts(self._path, self._original, parts, self._parts.dla_names, inferences)

    def _record(self, plan: Int8Plan | None, measurement: Validation | None) -> BuildRecord:
        preprocessing = self._request.model_options.inputs.preprocessing.with_preset()._replace(
            preset=None
        )
        picture_inputs = self._picture_inputs()
        is_known = preprocessing.picture_flags or (self._samples and picture_inputs)
        return BuildRecord(
            target=self._target.chip,
            jetpack=self._target.jetpack,
            precision="int8" if self._is_int8 else "fp16",
            fits="cut" if self._tail else self._divided.fits,
            cut=self._divided.cut,
            fp16_nodes=_names(plan.precisions.fp16) if plan else [],
            fp16_io_nodes=_names(plan.precisions.fp16_for_io) if plan else [],
            dla_share=self._divided.dla_share,
            multiply_adds=self._divided.multiply_adds,
            built_multiply_adds=self._divided.built_multiply_adds,
            input_formats=self._parts.input_formats,
            cosine=measurement.cosine if measurement else None,
            signal_kept=measurement.signal_kept if measurement else None,
            validation_samples=measurement.samples if measurement else 0,
            source=SourceModel(self._path, hashlib.sha256(self._spec.data).hexdigest()),
            preprocessing=preprocessing.for_pictures() if is_known else None,
            picture_inputs=picture_inputs if is_known else [],
            array_peaks=self._array_peaks(picture_inputs),
        )

    def _picture_inputs(self) -> list[str]:
        """Those that were given pictures; or with no samples, those that could be."""
        if self._samples:
            inputs = self._samples.loader.inputs
            return [name for name, source in inputs.items() if source.dataset.is_pictures]
        graph = self._original
        return [name for name in graph.inputs if len(graph.known_shape(name)) >= 3]

    def _array_peaks(self, picture_inputs: list[str]) -> dict[str, float]:
        inferences = self._validator.search_inputs if self._validator else []
        peaks = {
            name: max(float(np.abs(run[name]).max()) for run in inferences)
            for name in self._original.inputs
            if inferences and self._original.is_float(name) and name not in picture_inputs
        }
        return {name: float(f"{peak:.3g}") for name, peak in peaks.items() if math.isfinite(peak)}

    def _inputs(self) -> dict[str, str | None]:
        """The original's shapes and types, where the DLA's are NCHW, and fp16 or int8."""
        graph = self._original
        read = {name for part in (self._dla, self._tail) if part for name in part.inputs}
        real = {*self._dla.inputs, *filter(graph.is_float, graph.inputs)}
        real -= {name for name in self._parts.input_formats if not graph.is_float(name)}
        if self._tail:
            # It takes integers as the original does.
            real -= {name for name in self._tail.inputs if not graph.is_float(name)}
        return {
            name: _declared(graph, name, "float32" if name in real else None)
            for name in graph.inputs
            if name in read
        }

    def _outputs(self) -> Any:
        outputs = {name: _declared(self._original, name) for name in self._original.outputs}
        return outputs if all(outputs.values()) else list(outputs)

    def _checks(self, declared_outputs: list[str], measurement: Validation | None) -> list[str]:
        """A cosine says nothing of an output that is a choice, such as a class."""
        graph = self._original
        empty = self._validator.empty_outputs if self._validator else []
        real = [name for name in graph.outputs if name in self._ending.names and name not in empty]
        real += quantised_outputs(graph)
        if not real and empty:
            return ["--expect", self._path]
        if not real:
            sizes = [graph.shape(name) and graph.elements(name) for name in graph.outputs]
            gate = ["--min-agreement", _AGREEMENT_TO_CHECK]
            classes = [name for name in graph.outputs if class_count(graph, name)]
            if sizes == [self._batch] or (classes and len(declared_outputs) == 1):
                return ["--expect", self._path, *gate]
            # The gate holds one output.
            return ["--expect", f"{classes[0]}={self._path}", *gate] if classes else []
        references = [f"{name}={self._path}" for name in real]
        if set(real) == set(declared_outputs):
            references = [self._path]
        limit = FLOOR_COSINE if self._request.min_cosine is None else self._request.min_cosine
        cosine = suggestions.cosine_to_check(
            measurement.lowest_cosine if measurement else None, limit
        )
        expectations = [word for reference in references for word in ("--expect", reference)]
        return [*expectations, "--min-cosine", str(cosine)]

    @property
    def _batch(self) -> int:
        return self._spec.inputs[0].batch


def _leave_out_idle_outputs(graph: Graph) -> None:
    computed = set(graph.computed(graph.producers))
    for name in graph.outputs:
        if name not in computed:
            messages.warn(f"dropping the output '{name}': it is a constant or a copy of an input")
    graph.outputs = [name for name in dict.fromkeys(graph.outputs) if name in computed]


def _declared(graph: Graph, name: str, dtype: str | None = None) -> str | None:
    shape = graph.shape(name)
    return None if shape is None else f"{dtype or graph.dtype(name)}:{format_shape(shape or (1,))}"


def _names(nodes: Sequence[Node]) -> list[str]:
    return [node.name for node in nodes]


def _rewrites(divided: Partition) -> list[Rewrite]:
    patterns = divided.patterns()
    return [
        Rewrite(node.name, node.op, patterns[node].name)
        for node, remedy in divided.remedies().items()
        if remedy == "rewrite" and node in patterns
    ]
