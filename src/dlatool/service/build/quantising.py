"""Choosing the scales of an int8 build, and the layers that it leaves in fp16."""

import functools
import math
from collections.abc import Collection

from dlatool import messages
from dlatool.errors import LinkError
from dlatool.networks.names import users_name
from dlatool.networks.node_executor import NodeExecutor
from dlatool.networks.operators import WEIGHTED
from dlatool.networks.pairs import pairs_of
from dlatool.networks.quantisation import fp16_search
from dlatool.networks.quantisation.int8_plan import Int8Plan, int8_plan
from dlatool.networks.quantisation.sensitivity import affordable_inferences, rank_by_sensitivity
from dlatool.networks.quantisation.simulation import FUSED, Scales, Simulation, stored_name
from dlatool.reports import Progress
from dlatool.service.build.given_scales import scales_from_cache, scales_from_quantisers
from dlatool.service.build.limits import AccuracyLimit
from dlatool.service.build.named_nodes import nodes_to_pin
from dlatool.service.build.request import BuildRequest
from dlatool.service.build.split_model import SplitModel
from dlatool.service.build.validation import Validation, Validator, held_out_inferences
from dlatool.service.calibrate.request import Method
from dlatool.service.calibrate.scales import keep_storable, measure_scales, note_if_few
from dlatool.service.folder.record import DLA

_MAX_SINGLE_LAYERS_TRIED = 4


class Quantiser:
    """Plans the precision of the DLA's part, and tries plans on the samples.

    A plan of None leaves the part in fp16, or with its own Q/DQ nodes.
    """

    def __init__(
        self,
        request: BuildRequest,
        model: SplitModel,
        validator: Validator | None,
        progress: Progress,
    ) -> None:
        self.model = model
        self._request = request
        self._validator = validator
        self._progress = progress
        self._pinned = nodes_to_pin(request, model.original, model.dla)
        self._scales: Scales = {}
        self._validations: dict[object, Validation] = {}

    def choose_plan(self) -> Int8Plan | None:
        """Plan as much in int8 as the scales and the user's limit allow."""
        request = self._request
        original = self.model.original
        if not (request.int8 or original.is_quantised) or self.model.dla.is_quantised:
            return None
        self._scales = self._find_scales()
        plan = self.plan_for(self._scales)
        if not plan.scales:
            raise self._nothing_in_int8()
        if self._validator is None:
            return plan

        messages.phase("Checking")
        if request.has_scales_for(original):
            self._validator.check_input_ranges(self.model.simulation(plan))
        if original.is_quantised:
            plan = self._tighten_ranges_if_failing(plan)
        if request.limit.is_floor or self.passes(plan, request.limit):
            return plan
        return self._keep_sensitive_layers_in_fp16(request.limit) or plan

    def calibrate(self, method: Method) -> Scales:
        """Measure the scales of the DLA's part, on the samples that are not held out."""
        validator = self._require_validator()
        scales = measure_scales(
            self.model.dla, validator.samples, method, self._progress, validator.held_out
        )
        return keep_storable(scales)

    def plan_for(self, scales: Scales) -> Int8Plan:
        return int8_plan(self.model.dla, scales, self._pinned, self.model.target.release)

    def validate(self, plan: Int8Plan | None, limit: AccuracyLimit) -> Validation:
        """Simulate a plan on all the samples. The result is kept, for the next to ask."""
        scales = frozenset(plan.scales.items()) if plan else None
        key = (scales, limit)
        if key not in self._validations:
            simulation = self.model.simulation(plan)
            self._validations[key] = self._require_validator().validate(simulation, limit)
        return self._validations[key]

    def passes(self, plan: Int8Plan | None, limit: AccuracyLimit) -> bool:
        return not self.validate(plan, limit).problems

    def plan_with_one_int8_layer(self, limit: AccuracyLimit) -> Int8Plan | None:
        """Find a passing plan with a single int8 layer, which shows that a search can succeed."""
        dla = self.model.dla
        layers = [node for node in dla.working_nodes if node.op in WEIGHTED]
        step = max(1, math.ceil(len(layers) / _MAX_SINGLE_LAYERS_TRIED))
        for layer in layers[::step]:
            tensors = {*layer.reads, layer.output, stored_name(dla, layer.output)}
            plan = self._plan_without(self._scales.keys() - tensors)
            if plan.scales and self.passes(plan, limit):
                return plan
        return None

    def _find_scales(self) -> Scales:
        request = self._request
        if self.model.original.is_quantised:
            scales = scales_from_quantisers(self.model, lambda: self._unclipped_scales)
            return keep_storable(scales)
        calib = request.model_options.inputs.calib
        if calib is not None:
            return keep_storable(scales_from_cache(self.model, calib, request.fp16_nodes))
        note_if_few(self._require_validator().samples)
        return self.calibrate(request.method)

    @functools.cached_property
    def _unclipped_scales(self) -> Scales:
        """Measure the largest values, since a Q/DQ model clips no tensor that lacks a pair."""
        if self._validator is None:
            return {}
        samples = self._validator.samples
        held_out = held_out_inferences(samples.loader.inferences)
        return measure_scales(self.model.dla, samples, Method("minmax"), self._progress, held_out)

    def _tighten_ranges_if_failing(self, plan: Int8Plan) -> Int8Plan:
        """Try the samples' ranges, for a Q/DQ model whose own had to grow to be symmetric.

        A converted PyTorch model declares 8 bits and uses 7. Doubling its range would leave 6.
        """
        limit = self._request.limit
        pairs = pairs_of(self.model.original)
        have_ranges_grown = any(pair.grid.int8_scale > pair.grid.step for pair in pairs)
        if not have_ranges_grown or self.passes(plan, limit):
            return plan
        measured = self._unclipped_scales
        tighter = dict(self._scales)
        for name, scale in self._scales.items():
            if scale != FUSED:
                tighter[name] = min(scale, measured[name])
        messages.phase("Checking")
        tighter_plan = self.plan_for(tighter)
        if not self.passes(tighter_plan, limit):
            return plan
        messages.note("the model's own ranges fail the check, so they are narrowed to the samples'")
        self._scales = tighter
        return tighter_plan

    def _keep_sensitive_layers_in_fp16(self, limit: AccuracyLimit) -> Int8Plan | None:
        """Drop the scales of the most sensitive tensors. None if no layer can stay in int8."""
        validator = self._require_validator()

        def passes_on_a_few(dropped: Collection[str]) -> bool:
            simulation = self.model.simulation(self._plan_without(dropped))
            return validator.passes_on_a_few(simulation, limit)

        def passes_on_all(dropped: Collection[str]) -> bool:
            return self.passes(self._plan_without(dropped), limit)

        ranked = self._rank_for_fp16(validator)
        messages.phase("Choosing layers for fp16")
        dropped = fp16_search.fewest_in_fp16(ranked, passes_on_a_few)
        if not passes_on_all(dropped):
            dropped = fp16_search.extend_until_enough(dropped, ranked, passes_on_all)
        plan = self._plan_without(dropped)
        if plan.scales and self.passes(plan, limit):
            return plan
        return self.plan_with_one_int8_layer(limit)

    def _rank_for_fp16(self, validator: Validator) -> list[str]:
        messages.phase("Ranking tensors")
        dla = self.model.dla
        scales = Simulation(dla, self.plan_for(self._scales).scales).scales
        inferences = validator.search_inputs
        step = math.ceil(len(inferences) / affordable_inferences(dla, len(scales)))
        ranked = rank_by_sensitivity(
            NodeExecutor(DLA, dla),
            scales,
            inferences[::step],
            self.model.compared,
            users_name,
            self._progress,
        )
        sensitivities = {tensor.name: tensor.harm for tensor in ranked}
        return fp16_search.rank_by_gain_for_cost(dla, sensitivities)

    def _plan_without(self, dropped: Collection[str]) -> Int8Plan:
        scales = dict(self._scales)
        for name in dropped:
            scales.pop(name, None)
        return self.plan_for(scales)

    def _require_validator(self) -> Validator:
        assert self._validator is not None, "this step needs samples"
        return self._validator

    def _nothing_in_int8(self) -> LinkError:
        problem = f"no layer of {self.model.path} is left in int8"
        if self.model.original.is_quantised and self._validator is None:
            return LinkError(
                problem,
                "Give -i DATA, to calibrate the tensors that the Q/DQ nodes leave without a scale.",
            )
        return LinkError(
            problem,
            "Remove --int8 to build in fp16. Or give scales for more tensors, and fewer "
            "--fp16-nodes.",
        )
