"""The rules for operators that move or repeat elements."""

from dlatool.networks.operators import setting, slices_of
from dlatool.networks.rules.rule import GUIDE, LOGS, REFUSED, RISKY, NodeContext, Rule
from dlatool.units import format_shape

_RESIZES = ("Resize", "Upsample")
_LARGEST_FACTORS = {"nearest": 32, "linear": 4}
_NEAREST_MODES = (
    ("asymmetric", "floor"),
    ("half_pixel", "round_prefer_floor"),
    ("half_pixel", "round_prefer_ceil"),
)
CUTS_AND_JOINS = ("Slice", "Split", "Concat")
_KEEP_THE_BATCH = "Leave the batch axis alone."


def _factors(context: NodeContext) -> str | None:
    mode = context.attribute("mode", "nearest")
    if (most := _LARGEST_FACTORS.get(mode)) is None:
        return f"mode {mode}; only nearest or linear"
    factors = [made / given for given, made in zip(context.given, context.made, strict=True)]
    position = 1 if context.graph.opset < 11 else 2
    stated = setting(context.graph, context.node, "scales", position, factors)
    is_whole = all(float(each).is_integer() and 1 <= each <= most for each in (*factors, *stated))
    if is_whole and factors[:2] == [1, 1]:
        return None
    listed = ", ".join(f"{each:g}" for each in stated)
    return f"scales {listed}; only 1, 1 and two integers from 1 to {most} for {mode}"


def _coordinates(context: NodeContext) -> str | None:
    is_old = context.graph.opset < 11
    where = (
        "asymmetric"
        if is_old
        else context.attribute("coordinate_transformation_mode", "half_pixel")
    )
    rounding = "floor" if is_old else context.attribute("nearest_mode", "round_prefer_floor")
    if context.attribute("mode", "nearest") == "nearest":
        if (where, rounding) in _NEAREST_MODES:
            return None
        return f"{where} with {rounding}; only asymmetric with floor, or half_pixel with rounding"
    if where in ("half_pixel", "pytorch_half_pixel"):
        return None
    return f"linear with {where}; only half_pixel or pytorch_half_pixel"


def _joins_otherwise(context: NodeContext) -> str | None:
    if (count := len(context.node.inputs)) < 2:
        return f"{count} input; at least 2"
    axis = context.attribute("axis") % 4
    return None if axis == 1 else f"axis {axis}; only 1, the channels"


def _steps(context: NodeContext) -> str | None:
    steps = [
        part.step for part in slices_of(context.graph, context.node).values() if part.step != 1
    ]
    return f"step {steps[0]}; only 1" if steps else None


def _beside_cut_or_join(context: NodeContext) -> str | None:
    graph, node = context.graph, context.node
    neighbours = [graph.producers.get(node.inputs[0]), *graph.consumers.get(node.output, ())]
    ops = [each.op for each in neighbours if each and each.op in CUTS_AND_JOINS]
    return f"it is joined directly to a {ops[0]}" if ops else None


def _batch_moves(context: NodeContext) -> str | None:
    order = context.attribute("perm", (3, 2, 1, 0))
    return f"it moves the batch axis of {format_shape(context.given)}" if order[0] else None


MOVEMENT = (
    Rule(_RESIZES, "scales", REFUSED, GUIDE, "Enlarge by whole factors.", _factors),
    Rule(
        _RESIZES,
        "coordinates",
        REFUSED,
        GUIDE,
        "Export it with opset 11 or later, as nearest or as linear without align_corners.",
        _coordinates,
    ),
    Rule(
        _RESIZES,
        "sizes",
        REFUSED,
        GUIDE,
        "Export it with scale_factor.",
        lambda context: (
            context.node.input(3) and f"it has sizes, {format_shape(context.made)}; only scales"
        ),
    ),
    Rule(("Concat",), "axis", REFUSED, GUIDE, "Join along the channels.", _joins_otherwise),
    Rule(("Slice",), "step", REFUSED, GUIDE, "Use a strided Conv.", _steps),
    Rule(
        ("Slice",),
        "disputed operator",
        RISKY,
        LOGS,
        "Use Split.",
        lambda context: "the guide lists Slice, and TensorRT 10.3 has refused its constants",
    ),
    Rule(
        ("Split",),
        "axis",
        REFUSED,
        GUIDE,
        _KEEP_THE_BATCH,
        lambda context: context.attribute("axis", 0) % 4 == 0 and "it is over the batch axis",
    ),
    Rule(("Transpose",), "batch", REFUSED, GUIDE, _KEEP_THE_BATCH, _batch_moves),
    Rule(
        ("Reshape",),
        "beside Slice, Split or Concat",
        REFUSED,
        LOGS,
        "Put another layer between them.",
        _beside_cut_or_join,
    ),
)
