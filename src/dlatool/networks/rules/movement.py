"""The rules for operators that move or repeat elements."""

from dlatool.networks.operators import resize_scales, slices_of
from dlatool.networks.rules.rule import GUIDE, LOGS, REFUSED, RISKY, NodeContext, Rule, always
from dlatool.units import format_shape

CUTS_AND_JOINS = ("Slice", "Split", "Concat")
_RESIZES = ("Resize", "Upsample")
_MAX_FACTORS = {"nearest": 32, "linear": 4}
_NEAREST_MODES = (
    ("asymmetric", "floor"),
    ("half_pixel", "round_prefer_floor"),
    ("half_pixel", "round_prefer_ceil"),
)
_KEEP_THE_BATCH = "Change the model so that this step leaves the batch axis alone."


def _check_resize_mode(context: NodeContext) -> str | None:
    mode = context.attribute("mode", "nearest")
    if mode in _MAX_FACTORS:
        return None
    return f"The mode is {mode}; the DLA resizes only as nearest or linear"


def _check_resize_scales(context: NodeContext) -> str | None:
    mode = context.attribute("mode", "nearest")
    limit = _MAX_FACTORS[mode]
    lengths = zip(context.input_shape, context.output_shape, strict=True)
    factors = [new / old for old, new in lengths]
    stated = resize_scales(context.graph, context.node) or factors
    are_whole = all(
        float(factor).is_integer() and 1 <= factor <= limit for factor in (*factors, *stated)
    )
    if are_whole and factors[:2] == [1, 1]:
        return None
    listed = ", ".join(f"{factor:g}" for factor in stated)
    return (
        f"The scales are {listed}; the DLA enlarges only height and width, by whole factors "
        f"from 1 to {limit} for {mode}"
    )


def _check_resize_coordinates(context: NodeContext) -> str | None:
    transformation = context.attribute("coordinate_transformation_mode", "half_pixel")
    rounding = context.attribute("nearest_mode", "round_prefer_floor")
    if context.graph.opset < 11:
        transformation = "asymmetric"
        rounding = "floor"
    if context.attribute("mode", "nearest") == "nearest":
        if (transformation, rounding) in _NEAREST_MODES:
            return None
        return (
            f"The coordinates are {transformation} with {rounding}; the DLA needs asymmetric with "
            "floor, or half_pixel with rounding"
        )
    if transformation in ("half_pixel", "pytorch_half_pixel"):
        return None
    return (
        f"The Resize is linear with {transformation} coordinates; the DLA needs half_pixel or "
        "pytorch_half_pixel"
    )


def _check_resize_has_no_sizes(context: NodeContext) -> str | None:
    if context.node.input(3):
        return f"The DLA needs scales; this Resize has sizes, {format_shape(context.output_shape)}"
    return None


def _check_concat_has_two_inputs(context: NodeContext) -> str | None:
    count = len(context.node.inputs)
    if count < 2:
        return f"The Concat has {count} input; the DLA needs at least 2"
    return None


def _check_concat_axis(context: NodeContext) -> str | None:
    axis = context.attribute("axis") % 4
    if axis == 1:
        return None
    return f"The Concat is along axis {axis}; the DLA joins only along axis 1, the channels"


def _check_slice_steps(context: NodeContext) -> str | None:
    for kept in slices_of(context.graph, context.node).values():
        if kept.step != 1:
            return f"The step is {kept.step}; the DLA allows only 1"
    return None


def _check_split_axis(context: NodeContext) -> str | None:
    if context.attribute("axis", 0) % 4 == 0:
        return "The DLA cannot split the batch axis"
    return None


def _check_batch_stays_first(context: NodeContext) -> str | None:
    order = context.attribute("perm", (3, 2, 1, 0))
    if order[0] == 0:
        return None
    return f"The DLA cannot move the batch axis of {format_shape(context.input_shape)}"


def _check_reshape_neighbours(context: NodeContext) -> str | None:
    graph = context.graph
    node = context.node
    for neighbour in (graph.producers.get(node.inputs[0]), *graph.consumers.get(node.output, ())):
        if neighbour and neighbour.op in CUTS_AND_JOINS:
            return f"The DLA refuses a Reshape that is joined directly to a {neighbour.op}"
    return None


MOVEMENT_RULES = (
    Rule(
        ops=_RESIZES,
        cause="scales",
        verdict=REFUSED,
        source=GUIDE,
        limit="The mode is nearest or linear.",
        advice="Resize as nearest or linear.",
        check=_check_resize_mode,
    ),
    Rule(
        ops=_RESIZES,
        cause="scales",
        verdict=REFUSED,
        source=GUIDE,
        limit="Only height and width grow, by whole factors: at most "
        f"{_MAX_FACTORS['nearest']} for nearest, and {_MAX_FACTORS['linear']} for linear.",
        advice="Enlarge in steps that are within those factors, or shrink with a pool.",
        check=_check_resize_scales,
    ),
    Rule(
        ops=_RESIZES,
        cause="coordinates",
        verdict=REFUSED,
        source=GUIDE,
        limit="Nearest is asymmetric with floor, or half_pixel with rounding. Linear is half_pixel "
        "or pytorch_half_pixel.",
        advice="Export the model with opset 11 or later, and resize without align_corners.",
        check=_check_resize_coordinates,
    ),
    Rule(
        ops=_RESIZES,
        cause="sizes",
        verdict=REFUSED,
        source=GUIDE,
        limit="The node has scales, not sizes.",
        advice="Resize by scales; in PyTorch, give scale_factor in place of size.",
        check=_check_resize_has_no_sizes,
    ),
    Rule(
        ops=("Concat",),
        cause="axis",
        verdict=REFUSED,
        source=GUIDE,
        limit="There are at least two inputs.",
        advice="Remove this node, which does nothing.",
        check=_check_concat_has_two_inputs,
    ),
    Rule(
        ops=("Concat",),
        cause="axis",
        verdict=REFUSED,
        source=GUIDE,
        limit="The axis is 1, the channels.",
        advice="Change the model so that it joins along the channels.",
        check=_check_concat_axis,
    ),
    Rule(
        ops=("Slice",),
        cause="step",
        verdict=REFUSED,
        source=GUIDE,
        limit="Every step is 1.",
        advice="Use a Conv with a stride in place of this Slice.",
        check=_check_slice_steps,
    ),
    Rule(
        ops=("Slice",),
        cause="disputed operator",
        verdict=RISKY,
        source=LOGS,
        limit="The guide lists Slice, but TensorRT 10.3 has refused its constants.",
        advice="Use a Split in place of this Slice.",
        check=always("The guide lists Slice, but TensorRT 10.3 has refused its constants"),
    ),
    Rule(
        ops=("Split",),
        cause="axis",
        verdict=REFUSED,
        source=GUIDE,
        limit="The axis is not the batch.",
        advice=_KEEP_THE_BATCH,
        check=_check_split_axis,
    ),
    Rule(
        ops=("Transpose",),
        cause="batch",
        verdict=REFUSED,
        source=GUIDE,
        limit="The batch axis stays first.",
        advice=_KEEP_THE_BATCH,
        check=_check_batch_stays_first,
    ),
    Rule(
        ops=("Reshape",),
        cause="beside Slice, Split or Concat",
        verdict=REFUSED,
        source=LOGS,
        limit="It is not joined directly to a Slice, a Split or a Concat.",
        advice="Put a layer, such as a 1x1 Conv, between the two nodes.",
        check=_check_reshape_neighbours,
    ),
)
