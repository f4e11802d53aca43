"""The scales of an int8 build, and the layers that it leaves in fp16."""

import bisect
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from dlatool import messages
from dlatool.errors import LinkError, UsageError
from dlatool.native.board.releases import Release
from dlatool.networks.building.parts import Parts
from dlatool.networks.building.strong_typing import typed_model
from dlatool.networks.graph import Graph, Node
from dlatool.networks.names import users_name
from dlatool.networks.node_executor import NodeExecutor
from dlatool.networks.operators import WEIGHTED
from dlatool.networks.pairs import pairs_of, scales_of_quantisers
from dlatool.networks.quantisation.caches import check_cache_coverage
from dlatool.networks.quantisation.fp16_search import fewest_in_fp16, rank_by_gain_for_cost
from dlatool.networks.quantisation.int8_plan import Int8Plan, int8_plan
from dlatool.networks.quantisation.scale_propagation import propagate_scales
from dlatool.networks.quantisation.sensitivity import affordable_inferences, rank_by_sensitivity
from dlatool.networks.quantisation.simulation import FUSED, Simulation, activations_of, stored_name
from dlatool.networks.reading import graph_of
from dlatool.reports import Progress
from dlatool.service.build.refusals import hint_for
from dlatool.service.build.request import BuildRequest
from dlatool.service.build.validation import Validation, Validator, held_out_inferences
from dlatool.service.calibrate.calibrate import note_if_few, scales_for, writable
from dlatool.service.calibrate.request import Method
from dlatool.service.folder.record import DLA
from dlatool.tensors.scales import scales_in_file

Scales = Mapping[str, float]

_MAX_LONE_LAYERS_TRIED = 4
_DELETE_OR_CALIBRATE = (
    "Delete that entry to keep its layers in fp16, or calibrate with -i DATA and no --calib."
)


class Quantiser:
    """Plans the precision of the DLA's part. A plan of None leaves it as its graph has it."""

    def __init__(
        self,
        request: BuildRequest,
        original: Graph,
        dla: Graph,
        parts: Parts,
        release: Release,
        validator: Validator | None,
    ) -> None:
        self._request, self.original, self.dla, self._parts = request, original, dla, parts
        self._release = release
        self._validator = validator
        self._pinned = _pinned_nodes(request.fp16_nodes, original, dla)
        self._measured: dict[object, Validation] = {}
        self.scales: Scales = {}

    def choose_plan(self, progress: Progress) -> Int8Plan:
        request = self._request
        if request.has_scales_for(self.original):
            self.scales = writable(self._given_scales(progress))
        else:
            assert self._validator is not None
            note_if_few(self._validator.samples)
            self.scales = self.calibrate(request.method, progress)
        plan = self.plan_for(self.scales)
        if not plan.scales:
            raise LinkError(
                f"no layer of {request.model_options.model} is left in int8",
                "Give -i DATA, to calibrate the tensors that its Q/DQ nodes leave without a scale."
                if self.original.is_quantised and not self._validator
                else "Build it for fp16, without --int8; or give scales for more of its tensors, "
                "and fewer --fp16-nodes.",
            )
        if self._validator and request.has_scales_for(self.original):
            self._validator.check_inputs_suit(self.simulation(plan))
        if self.original.is_quantised and self._validator:
            plan = self._narrowed_if_failing(plan, progress)
        if request.min_cosine is None:
            return plan
        if self.passes(plan, request.min_cosine):
            return plan
        return self._with_sensitive_layers_in_fp16(request.min_cosine) or plan

    def calibrate(self, method: Method, progress: Progress) -> Scales:
        validator = self._validator
        assert validator is not None
        model = validator.spec, validator.samples
        return writable(scales_for(self.dla, *model, method, progress, validator.held_out))

    def _peaks(self, progress: Progress) -> Scales:
        """Scales for the largest values seen, since a Q/DQ model has had the rest unclipped."""
        validator = self._validator
        if validator is None:
            return {}
        held_out = held_out_inferences(validator.samples.loader.inferences)
        model = validator.spec, validator.samples
        return scales_for(self.dla, *model, Method("minmax"), progress, held_out)

    def _narrowed_if_failing(self, plan: Int8Plan, progress: Progress) -> Int8Plan:
        """A converted PyTorch model declares 8 bits and uses 7. Widening those would leave 6."""
        limit = self._request.min_cosine
        is_widened = any(pair.grid.int8_scale > pair.grid.step for pair in pairs_of(self.original))
        if not is_widened or self.passes(plan, limit):
            return plan
        peaks = self._peaks(progress)
        narrowed = dict(self.scales)
        for name, scale in self.scales.items():
            if scale != FUSED:
                narrowed[name] = min(scale, peaks[name])
        if not self.passes(self.plan_for(narrowed), limit):
            return plan
        messages.note("the model's own ranges fail the check, so they are narrowed to the samples'")
        self.scales = narrowed
        return self.plan_for(narrowed)

    def plan_for(self, scales: Scales) -> Int8Plan:
        return int8_plan(self.dla, scales, self._pinned, self._release)

    def measure(self, plan: Int8Plan | None, min_cosine: float | None) -> Validation:
        assert self._validator is not None
        key = (frozenset(plan.scales.items()) if plan else None, min_cosine)
        if key not in self._measured:
            self._measured[key] = self._validator.measure(self.simulation(plan), min_cosine)
        return self._measured[key]

    def passes(self, plan: Int8Plan | None, min_cosine: float | None) -> bool:
        return not self.measure(plan, min_cosine).problems

    def plan_with_one_int8_layer(self, min_cosine: float) -> Int8Plan | None:
        """One that passes, which shows that a search for more can succeed."""
        dla = self.dla
        layers = [node for node in dla.working_nodes if node.op in WEIGHTED]
        step = max(1, -(-len(layers) // _MAX_LONE_LAYERS_TRIED))
        for layer in layers[::step]:
            beside = {*layer.reads, layer.output, stored_name(dla, layer.output)}
            plan = self.plan_for({name: self.scales[name] for name in beside & self.scales.keys()})
            if plan.scales and self.passes(plan, min_cosine):
                return plan
        return None

    def simulation(self, plan: Int8Plan | None) -> Simulation:
        """Of just what the folder would run."""
        if self._release.is_strongly_typed:
            typed = graph_of(DLA, typed_model(self.dla, self.original, plan))
            typed.input_formats = self.dla.input_formats
            return Simulation(typed, {})
        return Simulation(
            self.dla, plan.scales if plan else {}, plan.precisions.pinned if plan else ()
        )

    def _given_scales(self, progress: Progress) -> Scales:
        """From the model's Q/DQ nodes, or else from --calib."""
        original, dla, twins = self.original, self.dla, self._parts.dla_names
        if original.is_quantised:
            on_dla = self._in_dla_names(scales_of_quantisers(original))
            return propagate_scales(
                on_dla, dla, self._release.fuses_at_unit_scale, partial(self._peaks, progress)
            )
        calib = self._request.model_options.inputs.calib
        assert calib is not None
        given = scales_in_file(calib, activations_of(original), _DELETE_OR_CALIBRATE)
        scales = propagate_scales(self._in_dla_names(given), dla, may_fuse=False)
        # Judged on the original, since a rewrite may make tensors that no scale is carried to.
        placed = [
            node for node in original.working_nodes if not twins.keys().isdisjoint(node.writes)
        ]
        wanted = {node for node in placed if node.name not in self._request.fp16_nodes}
        known = given | {name: scales[twin] for name, twin in twins.items() if twin in scales}
        check_cache_coverage(
            Simulation(original, known, set(original.nodes) - wanted),
            dla.outputs,
            calib,
            self._request.model_options.model,
            "Calibrate with -i DATA and no --calib, or name its fp16 layers with --fp16-nodes.",
        )
        return scales

    def _in_dla_names(self, scales: Scales) -> Scales:
        """The original's scales, for the tensors that they have become. Of two, the larger."""
        twins, renamed = self._parts.dla_names, dict[str, float]()
        for name in scales.keys() & twins.keys():
            renamed[twins[name]] = max(renamed.get(twins[name], 0), scales[name])
        for name, front in self._parts.fronts.items():
            if scale := front.input_scale(scales):
                renamed.setdefault(name, scale)
        return renamed

    def _with_sensitive_layers_in_fp16(self, min_cosine: float) -> Int8Plan | None:
        """Drop the scales of the most harmful tensors. None if no layer can stay in int8."""
        validator = self._validator
        assert validator is not None

        def without(dropped: Collection[str]) -> Int8Plan:
            kept = self.scales.keys() - set(dropped)
            return self.plan_for({name: self.scales[name] for name in self.scales if name in kept})

        def is_promising(dropped: Collection[str]) -> bool:
            return validator.is_promising(self.simulation(without(dropped)), min_cosine)

        ranked = self._ranked_for_fp16(validator)
        chosen = fewest_in_fp16(ranked, is_promising)
        # The search saw only a few samples. All of them may need more.
        if not self.passes(without(chosen), min_cosine):
            more = [name for name in ranked if name not in chosen]
            count = bisect.bisect_left(
                range(len(more)),
                True,
                key=lambda count: self.passes(without(chosen + more[:count]), min_cosine),
            )
            chosen += more[:count]
        plan = without(chosen)
        if plan.scales and self.passes(plan, min_cosine):
            return plan
        return self.plan_with_one_int8_layer(min_cosine)

    def _ranked_for_fp16(self, validator: Validator) -> list[str]:
        dla, inferences = self.dla, validator.search_inputs
        quantised = Simulation(dla, self.plan_for(self.scales).scales).scales
        step = -(-len(inferences) // affordable_inferences(dla, len(quantised)))
        executor = NodeExecutor(DLA, dla)
        sensitivities = rank_by_sensitivity(
            executor, quantised, inferences[::step], validator.ending, users_name
        )
        return rank_by_gain_for_cost(dla, {tensor.name: tensor.harm for tensor in sensitivities})


def _pinned_nodes(names: Sequence[str], original: Graph, dla: Graph) -> list[Node]:
    """Those that the user's nodes have become."""
    known = [node.name for node in original.nodes]
    # The option was split at commas, which a name may have of its own.
    listed = f",{','.join(names)},"
    whole = [name for name in known if "," in name and f",{name}," in listed]
    parts = {part for name in whole for part in name.split(",")}
    names = [*whole, *(name for name in names if name not in parts)]
    if unknown := [name for name in names if name not in known]:
        raise UsageError(
            f"--fp16-nodes: the model has no node '{unknown[0]}'", hint_for(unknown[0], known)
        )
    pinned = [node for node in dla.working_nodes if users_name(node) in names]
    if idle := [name for name in names if name not in map(users_name, pinned)]:
        messages.warn(
            f"--fp16-nodes has no effect on {messages.quoted(idle)}: folded, merged or in the tail"
        )
    return pinned
