"""Choosing the scales of an int8 build, and the layers that it leaves in fp16."""

import functools

from dlatool import messages
from dlatool.errors import LinkError
from dlatool.networks.pairs import pairs_of
from dlatool.networks.quantisation.int8_plan import Int8Plan, LastLayers
from dlatool.networks.quantisation.simulation import FUSED, Scales
from dlatool.reports import Progress
from dlatool.service.build.fitting import fit_to_int8
from dlatool.service.build.given_scales import scales_from_cache, scales_from_quantisers
from dlatool.service.build.limits import AccuracyLimit
from dlatool.service.build.mixed_precision import MixedPrecision
from dlatool.service.build.output_precision import choose_last_layers
from dlatool.service.build.plan_trials import PlanTrials
from dlatool.service.build.request import BuildRequest
from dlatool.service.build.validation import held_out_inferences
from dlatool.service.calibrate.request import Method
from dlatool.service.calibrate.scales import keep_storable, measure_scales, note_if_few

# A few samples that fall short of the signal by this much spare a check on all of them.
_CLEARLY_SHORT = 0.03


class Quantiser:
    """Plans the precision of the DLA's part."""

    def __init__(self, request: BuildRequest, trials: PlanTrials, progress: Progress) -> None:
        # Calibrating replaces these trials with those of a model that is fitted to int8.
        self.trials = trials
        self._request = request
        self._has_samples = bool(request.model_options.inputs.input)
        self._progress = progress
        self._scales: Scales = {}

    def choose_plan(self) -> Int8Plan | None:
        """Plan as much in int8 as the scales and the user's limit allow.

        None leaves the DLA's part in fp16, or with its own Q/DQ nodes.
        """
        model = self.trials.model
        if self._request.calibrates(model.original):
            return self._calibrate_and_plan()
        if not (self._request.int8 or model.original.is_quantised) or model.dla.is_quantised:
            return None
        return self._plan_with_given_scales()

    def can_reach(self, limit: AccuracyLimit) -> bool:
        """Say whether the given scales would meet a limit, with enough layers in fp16."""
        return self._search_given_scales().plan_with_one_int8_layer(limit) is not None

    def _calibrate_and_plan(self) -> Int8Plan:
        request = self._request
        validator = self.trials.validator
        note_if_few(validator.samples)
        model = fit_to_int8(self.trials.model, validator, request, self._progress)
        trials = self.trials = self.trials.of_model(model)
        method = request.method
        scales = measure_scales(
            model.dla, validator.samples, method, self._progress, validator.held_out
        )
        scales = keep_storable(scales)
        self._check_has_int8(trials.plan_for(scales, LastLayers.FP16))

        messages.phase("Tuning ranges")
        search = MixedPrecision(trials, scales, choose_last_layers(trials, scales, request.limit))
        if method.method == "auto":
            search.tune_ranges()
        return self._mend_if_short(search)

    def _mend_if_short(self, search: MixedPrecision) -> Int8Plan:
        """Leave layers in fp16 if that is needed. Aim high, and then settle for the limit."""
        messages.phase("Checking")
        trials = self.trials
        limit = self._request.limit
        goal = limit.signal_goal(trials.validator.outputs_goal)
        plan = search.plan_without()
        seems_short = (
            trials.validate_on_a_few(plan, limit).lowest_signal_kept < goal - _CLEARLY_SHORT
        )
        if not seems_short and trials.validate(plan, limit).reaches(goal):
            return plan
        if mended := search.plan_to_reach(limit, goal):
            return mended
        if trials.passes(plan, limit):
            return plan
        return search.plan_to_reach(limit, 0) or search.plan_with_one_int8_layer(limit) or plan

    def _plan_with_given_scales(self) -> Int8Plan:
        model = self.trials.model
        limit = self._request.limit
        self._scales = keep_storable(self._read_given_scales())
        plan = self._plan_for_given(self._scales)
        self._check_has_int8(plan)
        if not self._has_samples:
            return plan

        messages.phase("Checking")
        self.trials.validator.check_input_ranges(model.simulation(plan))
        if model.original.is_quantised:
            plan = self._tighten_ranges_if_failing(plan)
        if limit.is_floor or self.trials.passes(plan, limit):
            return plan
        search = self._search_given_scales()
        return search.plan_to_reach(limit, 0) or search.plan_with_one_int8_layer(limit) or plan

    def _read_given_scales(self) -> Scales:
        calib = self._request.model_options.inputs.calib
        if calib is not None:
            return scales_from_cache(self.trials.model, calib, self._request.fp16_nodes)
        return scales_from_quantisers(self.trials.model, lambda: self._unclipped_scales)

    def _plan_for_given(self, scales: Scales) -> Int8Plan:
        return self.trials.plan_for(scales, self._last_layers_for_given)

    def _search_given_scales(self) -> MixedPrecision:
        return MixedPrecision(self.trials, self._scales, self._last_layers_for_given)

    @property
    def _last_layers_for_given(self) -> LastLayers:
        """A strongly typed build's int8 layer can write an fp16 output."""
        return LastLayers.INT8 if self.trials.model.target.is_strongly_typed else LastLayers.FP16

    @functools.cached_property
    def _unclipped_scales(self) -> Scales:
        """Measure the largest values, since a Q/DQ model clips no tensor that lacks a pair."""
        if not self._has_samples:
            return {}
        dla = self.trials.model.dla
        samples = self.trials.validator.samples
        held_out = held_out_inferences(samples.loader.inferences)
        return measure_scales(dla, samples, Method("minmax"), self._progress, held_out)

    def _tighten_ranges_if_failing(self, plan: Int8Plan) -> Int8Plan:
        """Try the samples' ranges, for a Q/DQ model whose own had to grow to be symmetric.

        A converted PyTorch model declares 8 bits and uses 7. Doubling its range would leave 6.
        """
        limit = self._request.limit
        pairs = pairs_of(self.trials.model.original)
        have_ranges_grown = any(pair.grid.int8_scale > pair.grid.step for pair in pairs)
        if not have_ranges_grown or self.trials.passes(plan, limit):
            return plan
        measured = self._unclipped_scales
        tighter = dict(self._scales)
        for name, scale in self._scales.items():
            if scale != FUSED:
                tighter[name] = min(scale, measured[name])
        messages.phase("Checking")
        tighter_plan = self._plan_for_given(tighter)
        if not self.trials.passes(tighter_plan, limit):
            return plan
        messages.note("the model's own ranges fail the check, so they are narrowed to the samples'")
        self._scales = tighter
        return tighter_plan

    def _check_has_int8(self, plan: Int8Plan) -> None:
        if plan.scales:
            return
        model = self.trials.model
        problem = f"no layer of {model.path} is left in int8"
        if model.original.is_quantised and not self._has_samples:
            raise LinkError(
                problem,
                "Give -i DATA, to calibrate the tensors that the Q/DQ nodes leave without a scale.",
            )
        raise LinkError(
            problem,
            "Remove --int8 to build in fp16. Or give scales for more tensors, and fewer "
            "--fp16-nodes.",
        )
