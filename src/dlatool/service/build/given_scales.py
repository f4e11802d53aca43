"""Carrying the scales of a model's Q/DQ nodes, or of --calib, over to the DLA's part."""

from collections.abc import Callable, Collection

from dlatool.networks.pairs import scales_of_quantisers
from dlatool.networks.quantisation.caches import check_cache_coverage
from dlatool.networks.quantisation.scale_propagation import propagate_scales
from dlatool.networks.quantisation.simulation import Scales, Simulation, activations_of
from dlatool.service.build.split_model import SplitModel
from dlatool.tensors.scales import scales_in_file

_DELETE_OR_CALIBRATE = (
    "Delete that entry to keep its layers in fp16, or calibrate with -i DATA and no --calib."
)


def scales_from_quantisers(model: SplitModel, calibrate: Callable[[], Scales]) -> Scales:
    """Take the scales of the original's Q/DQ nodes. `calibrate` can fill their gaps."""
    scales = _in_dla_names(model, scales_of_quantisers(model.original))
    return propagate_scales(scales, model.dla, model.target.release.fuses_at_unit_scale, calibrate)


def scales_from_cache(model: SplitModel, calib: str, fp16_nodes: Collection[str]) -> Scales:
    """Take the scales of the original's cache, and refuse a cache that lacks too many."""
    original = model.original
    cached = scales_in_file(calib, activations_of(original), _DELETE_OR_CALIBRATE)
    scales = propagate_scales(_in_dla_names(model, cached), model.dla, may_fuse=False)

    # Coverage is measured on the original, since a rewrite may make tensors that get no scale.
    dla_names = model.parts.dla_names
    known = dict(cached)
    for name, dla_name in dla_names.items():
        if dla_name in scales:
            known[name] = scales[dla_name]
    not_for_int8 = set(original.nodes)
    for node in original.working_nodes:
        is_on_dla = any(name in dla_names for name in node.writes)
        if is_on_dla and node.name not in fp16_nodes:
            not_for_int8.remove(node)
    check_cache_coverage(
        Simulation(original, known, not_for_int8),
        model.dla.outputs,
        calib,
        model.path,
        "Calibrate with -i DATA and no --calib, or name the layers in fp16 with --fp16-nodes.",
    )
    return scales


def _in_dla_names(model: SplitModel, scales: Scales) -> Scales:
    """Rename the original's scales. Two tensors that have become one give it the larger."""
    renamed: dict[str, float] = {}
    for name, dla_name in model.parts.dla_names.items():
        if name in scales:
            renamed[dla_name] = max(renamed.get(dla_name, 0), scales[name])
    for name, front in model.parts.fronts.items():
        scale = front.input_scale(scales)
        if scale:
            renamed.setdefault(name, scale)
    return renamed
