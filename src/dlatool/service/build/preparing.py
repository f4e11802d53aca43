"""The half of a build that any PC can do: rewriting, cutting, proving and quantising."""

import contextlib
import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from dlatool import messages
from dlatool.errors import LinkError
from dlatool.formats.calibration import cache_text
from dlatool.networks.building import typed
from dlatool.networks.building.fidelity import Fidelity
from dlatool.networks.building.io_formats import Int8Plan
from dlatool.networks.building.parts import parts_of
from dlatool.networks.building.proof import prove, random_runs
from dlatool.networks.graph import Graph, Node
from dlatool.networks.partition import Partition, partition
from dlatool.networks.reading import graph_of
from dlatool.networks.samples import runs_spread_over
from dlatool.networks.simulation import Simulation
from dlatool.networks.stage import OnnxBlueprint
from dlatool.networks.stepping import Stepper
from dlatool.networks.target import DlaTarget
from dlatool.reports import Progress
from dlatool.runtime.stages.stage import Target
from dlatool.runtime.workloads import Workload
from dlatool.service.build import quantising, refusals
from dlatool.service.build.folder import CACHE, DLA, TAIL, Folder, Record, digest_of, footprint_of
from dlatool.service.build.report import Rewrite
from dlatool.service.build.request import BuildRequest
from dlatool.service.calibrate.calibrate import open_samples, read_onnx, scales_for, writable
from dlatool.units import format_shape

_MOST_RUNS_PROVED = 2
_MOST_RUNS_MEASURED = 16
_WORRYING_COSINE = 0.95


class Prepared(NamedTuple):
    folder: Folder
    dla: Graph
    sha256: str  # of the original
    rewrites: list[Rewrite]
    max_error_share: float


def prepare(request: BuildRequest, target: DlaTarget, progress: Progress) -> Prepared:
    network = read_onnx(request.subject)
    _leave_out_idle_outputs(network.graph)
    refusals.check_precision(request, network.graph, target.jetpack)
    cut = refusals.tensors_to_cut(request, network.graph)
    divided = partition(network.graph, target, cut)
    refusals.check_is_worthwhile(network, divided, cut)
    blueprint = OnnxBlueprint(network, Target("onnx"))
    with contextlib.ExitStack() as files:
        workload = open_samples(request.subject, blueprint, footprint_of(request.output), files)
        return _Preparation(request, blueprint, divided, workload).finished(progress)


class _Preparation:
    def __init__(
        self,
        request: BuildRequest,
        blueprint: OnnxBlueprint,
        divided: Partition,
        workload: Workload | None,
    ) -> None:
        self._request, self._blueprint, self._workload = request, blueprint, workload
        self._divided, self._target = divided, divided.target
        self._original, self._path = divided.graph, blueprint.path
        self._parts = parts_of(divided)
        self._dla = graph_of(DLA, self._parts.dla)
        self._tail = self._parts.tail and graph_of(TAIL, self._parts.tail)
        self._runs = runs_spread_over(blueprint, workload, _MOST_RUNS_MEASURED) if workload else []

    def finished(self, progress: Progress) -> Prepared:
        pinned = quantising.pinned_nodes(self._request.fp16_nodes, self._original, self._dla)
        error = self._prove()
        is_int8 = self._request.int8 or self._original.is_quantised
        plan = self._int8_plan(pinned, progress) if is_int8 and not self._dla.is_quantised else None
        model, scales = self._parts.dla, plan.scales if plan else {}
        if self._target.jetpack == 7:
            model = (
                typed.with_its_own_quantisers(self._dla, self._original)
                if self._dla.is_quantised
                else typed.for_tensorrt_11(self._dla, plan)
            )
            cosine = self._fidelity.cosine(model) if self._runs else None
        elif plan and self._runs:
            cosine = self._cosine_of(plan)
        else:
            cosine = None
        self._warn_of_harm(cosine, is_int8)
        files = {DLA: model.SerializeToString()}
        files |= {TAIL: self._parts.tail.SerializeToString()} if self._parts.tail else {}
        files |= {CACHE: cache_text(scales, self._target.tensorrt).encode()} if plan else {}
        record = Record(
            target=self._target.chip,
            jetpack=self._target.jetpack,
            precision="int8" if is_int8 else "fp16",
            fits="cut" if self._tail else self._divided.fits,
            cut=self._divided.cut,
            fp16_nodes=_names(plan.precisions.fp16) if plan else [],
            fp16_io_nodes=_names(plan.precisions.fp16_for_io) if plan else [],
            dla_share=self._divided.dla_share,
            cosine=cosine,
            digest=digest_of(files, scales if self._target.jetpack < 7 else {}),
        )
        folder = Folder(record, self._pipeline(plan), files)
        sha256 = hashlib.sha256(self._blueprint.data).hexdigest()
        dla = self._dla if self._target.jetpack < 7 else graph_of(DLA, model)
        return Prepared(folder, dla, sha256, _rewrites(self._divided), error)

    @cached_property
    def _fidelity(self) -> Fidelity:
        return Fidelity(self._path, self._original, self._parts.tail, self._runs)

    def _cosine_of(self, plan: Int8Plan) -> float:
        """Of what the folder would run. For JetPack 7 that rounds to fp16 too."""
        if self._target.jetpack == 7:
            return self._fidelity.cosine(typed.for_tensorrt_11(self._dla, plan))
        simulation = Simulation(self._dla, plan.scales, plan.pinned)
        return self._fidelity.cosine(simulation.model(self._dla.outputs))

    def _prove(self) -> float:
        runs = self._runs[:_MOST_RUNS_PROVED] or random_runs(self._original)
        parts = [self._dla, self._tail] if self._tail else [self._dla]
        return prove(self._path, self._original, parts, self._parts.twins, runs)

    def _int8_plan(self, pinned: Sequence[Node], progress: Progress) -> Int8Plan:
        request, dla, jetpack = self._request, self._dla, self._target.jetpack
        if self._original.is_quantised or request.subject.inputs.calib:
            found = quantising.given_scales(
                request, self._original, dla, self._parts.twins, jetpack
            )
        else:
            assert self._workload is not None
            found = scales_for(dla, self._blueprint, self._workload, request.method, progress)
        scales, planner = writable(found), quantising.planner_for(dla, pinned, jetpack)
        # Layers in fp16 would bring a Q/DQ model no closer to its own rounding.
        if request.min_cosine is None or self._original.is_quantised:
            plan = planner(scales)
        else:
            plan = quantising.close_enough(
                Stepper(DLA, dla), scales, planner, self._cosine_of, self._runs, request.min_cosine
            )
        if not plan.scales:
            raise LinkError(
                f"no layer of {self._path} is left in int8",
                "Quantise the inputs and outputs of more layers, or build the float model."
                if self._original.is_quantised
                else "Build it for fp16, without --int8; or give scales for more of its tensors, "
                "and fewer --fp16-nodes.",
            )
        return plan

    def _warn_of_harm(self, cosine: float | None, is_int8: bool) -> None:
        if cosine is not None and cosine < _WORRYING_COSINE and self._request.min_cosine is None:
            advice = "--min-cosine X keeps the most harmful layers in fp16"
            messages.warn(
                f"the simulated cosine is only {cosine:.3f}; "
                f"{advice if is_int8 else 'its values may be too large for fp16'}"
            )

    def _pipeline(self, plan: Int8Plan | None) -> dict[str, Any]:
        """It declares the original's shapes and types, where the DLA's are NCHW, fp16 or int8."""
        graph = self._original
        stage: dict[str, Any] = {"model": DLA}
        if plan and self._target.jetpack < 7:
            stage |= {"calib": CACHE} | ({"fp16-nodes": _names(plan.pinned)} if plan.pinned else {})
        read = {name for part in (self._dla, self._tail) if part for name in part.inputs}
        real = {*self._dla.inputs, *filter(graph.is_float, graph.inputs)}
        inputs = {
            name: _declared(graph, name, "float32" if name in real else None)
            for name in graph.inputs
            if name in read
        }
        outputs = {name: _declared(graph, name) for name in graph.outputs}
        return {
            "version": 1,
            "inputs": inputs,
            "stages": [stage, {"model": TAIL}] if self._tail else [stage],
            "outputs": outputs if all(outputs.values()) else list(outputs),
        }


def _leave_out_idle_outputs(graph: Graph) -> None:
    computed = set(graph.computed(graph.producers))
    if idle := [name for name in graph.outputs if name not in computed]:
        messages.warn(f"leaving out {messages.quoted(idle)}: a constant or an input is no output")
    graph.outputs = [name for name in dict.fromkeys(graph.outputs) if name in computed]


def _declared(graph: Graph, name: str, dtype: str | None = None) -> str | None:
    shape = graph.shape(name)
    return None if shape is None else f"{dtype or graph.dtype(name)}:{format_shape(shape or (1,))}"


def _names(nodes: Sequence[Node]) -> list[str]:
    return [node.name for node in nodes]


def _rewrites(divided: Partition) -> list[Rewrite]:
    patterns = divided.rewriting.patterns
    return [
        Rewrite(node.name, node.op, patterns[node].name)
        for node, remedy in divided.remedies().items()
        if remedy == "rewrite" and node in patterns
    ]
