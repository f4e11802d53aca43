"""The rules for activations, arithmetic and reductions."""

import math

from dlatool.networks.graph import Shape
from dlatool.networks.operators import clip_bounds, reduced_axes, softmax_axes, spans_several_axes
from dlatool.networks.rules.general import ARITHMETIC, COMPARISONS, LONGEST_AXIS, SINCE_8_6_12
from dlatool.networks.rules.rule import (
    GUIDE,
    INFERRED,
    LOGS,
    NEW_GUIDE,
    OPERATOR_LIST,
    PARSER,
    REFUSED,
    RISKY,
    NodeContext,
    Rule,
    above,
)
from dlatool.units import format_shape

CONSTANT_OPERAND = "constant operand"
_TRY_IT = "Try it with trtexec, or avoid it."
_LONGEST_APPROXIMATE_SOFTMAX = 1024


def is_scale_operand(shape: Shape, of: Shape) -> bool:
    """One value, one for each channel, or one for each element of a sample."""
    return is_by_channel(shape, of) or (1,) * (4 - len(shape)) + shape == (1, *of[1:])


def is_broadcastable(shape: Shape, to: Shape) -> bool:
    return shape in (to, (*to[:2], 1, 1), (to[0], 1, 1, 1))


def is_by_channel(shape: Shape, of: Shape) -> bool:
    """One value, or one for each channel."""
    return (1,) * (4 - len(shape)) + shape in ((1, 1, 1, 1), (1, of[1], 1, 1))


def _operands(context: NodeContext, constant: bool) -> list[Shape]:
    names = (name for name in context.node.reads if (name in context.graph.constants) == constant)
    return list(map(context.graph.known_shape, names))


def _odd_constant(context: NodeContext) -> str | None:
    for shape in _operands(context, constant=True):
        if not is_scale_operand(shape, context.made):
            return (
                f"a constant of {format_shape(shape)} on {format_shape(context.made)}; "
                "only one value, or one for each channel or element"
            )
    return None


def _constant_layer(context: NodeContext) -> str | None:
    if context.target.is_strongly_typed or not _operands(context, constant=True):
        return None
    return "TensorRT's parser makes its constant a layer, which has ended a build on 10.3"


def _odd_broadcast(context: NodeContext) -> str | None:
    shapes = _operands(context, constant=False)
    odd = [shape for shape in shapes if not is_broadcastable(shape, context.made)]
    if not odd and context.made in shapes:
        return None
    return (
        f"it broadcasts {format_shape((odd or shapes)[0])} to {format_shape(context.made)}; "
        "only NC11 or N111 beside NCHW"
    )


def _early_broadcast(context: NodeContext) -> str | None:
    small = [shape for shape in _operands(context, constant=False) if shape != context.made]
    if not small or context.target.release.documents_broadcasts:
        return None
    return f"it broadcasts {format_shape(small[0])}, of which TensorRT 8.5's guide does not speak"


def _odd_clip(context: NodeContext) -> str | None:
    low, high = clip_bounds(context.graph, context.node)
    return (
        None
        if low == 0 and 1 <= high <= 127
        else f"bounds {low:g} and {high:g}; known are 0, and 1 to 127"
    )


def _is_unconfirmed(context: NodeContext) -> str | None:
    op = context.node.op
    if context.target.release.has_unconfirmed_operators:
        return f"{op} is listed from TensorRT 8.6.12: absent on JetPack 6.0, unconfirmed later"
    return f"the guide lists {op}, and TensorRT's headers do not" if op in ("Div", "Pow") else None


def _lacks_cast(context: NodeContext) -> str | None:
    graph, result = context.graph, context.node.output
    consumers = graph.consumers.get(result, [])
    if [each.op for each in consumers] != ["Cast"] or result in graph.outputs:
        return "its result must go to one Cast alone"
    dtype = graph.dtype(consumers[0].output)
    is_taken = graph.is_float(consumers[0].output) or dtype == "int8"
    return None if is_taken else f"its result is cast to {dtype}; only to a float or int8"


def _softmax_length(context: NodeContext) -> str | None:
    axes = softmax_axes(context.graph, context.node)
    if 0 in axes:
        return "it is over the batch axis"
    length = math.prod(context.given[axis] for axis in axes)
    is_alone = length == math.prod(context.given[1:])
    return above("an axis of", [length], LONGEST_AXIS if is_alone else _LONGEST_APPROXIMATE_SOFTMAX)


ARITHMETIC_RULES = (
    Rule(SINCE_8_6_12, "newer operator", RISKY, OPERATOR_LIST, _TRY_IT, _is_unconfirmed),
    Rule(
        ("Atan", "Atanh"),
        "disputed operator",
        RISKY,
        OPERATOR_LIST,
        _TRY_IT,
        lambda context: "NVIDIA's list seems to have Atan and Atanh swapped",
    ),
    Rule(("Clip",), "bounds", RISKY, GUIDE, "Scale it to the range 0 to 1.", _odd_clip),
    Rule(
        (*ARITHMETIC, *COMPARISONS, "PRelu"),
        "constant's shape",
        REFUSED,
        GUIDE,
        "Expand the constant to the whole tensor.",
        _odd_constant,
    ),
    Rule(
        (*ARITHMETIC, *COMPARISONS),
        "broadcast",
        REFUSED,
        NEW_GUIDE,
        "Give both operands one shape.",
        _odd_broadcast,
    ),
    Rule(ARITHMETIC, "broadcast", RISKY, INFERRED, _TRY_IT, _early_broadcast),
    Rule(
        ("Max", "Min", "Concat"),
        CONSTANT_OPERAND,
        RISKY,
        LOGS,
        _TRY_IT,
        lambda context: (
            _operands(context, constant=True) and "a constant here needs a layer of its own"
        ),
    ),
    Rule(
        ("Add", "Sum", "Sub", "Mul"),
        CONSTANT_OPERAND,
        RISKY,
        LOGS,
        "Fold it into a Conv, or use a BatchNormalization.",
        _constant_layer,
    ),
    Rule(
        ("Sum", "Max", "Min"),
        "number of operands",
        RISKY,
        PARSER,
        "Give it two.",
        lambda context: (
            len(context.node.inputs) != 2
            and "without two operands, it becomes an Identity or a tensor that has no scale"
        ),
    ),
    Rule(COMPARISONS, "comparison", REFUSED, GUIDE, "Cast its result to a float.", _lacks_cast),
    Rule(
        (*COMPARISONS, "Cast"),
        "comparison",
        RISKY,
        GUIDE,
        "Leave it to a tail after the DLA.",
        lambda context: "a comparison works only in int8, with its device and precision pinned",
    ),
    Rule(
        ("BatchNormalization",),
        "training",
        REFUSED,
        INFERRED,
        "Export the model for inference.",
        lambda context: (
            (len(context.node.writes) > 1 or context.attribute("training_mode"))
            and "it is training"
        ),
    ),
    Rule(
        ("MatMul", "Gemm"),
        "product over the last axis",
        RISKY,
        INFERRED,
        "Use a 1x1 Conv over the channels.",
        lambda context: (
            f"only a product over channels becomes a Conv; this is of {context.given[-1]} columns"
        ),
    ),
    Rule(
        ("LRN",),
        "size",
        REFUSED,
        GUIDE,
        "Use one of those sizes.",
        lambda context: (
            context.attribute("size") not in (3, 5, 7, 9)
            and f"size {context.attribute('size')}; only 3, 5, 7 or 9"
        ),
    ),
    Rule(
        ("Softmax",),
        "Xavier",
        REFUSED,
        GUIDE,
        "Leave it to a tail after the DLA.",
        lambda context: context.target.is_xavier and "only Orin has Softmax",
    ),
    Rule(
        ("Softmax",), "axis", REFUSED, GUIDE, "Leave it to a tail after the DLA.", _softmax_length
    ),
    Rule(
        ("Softmax",),
        "several axes",
        RISKY,
        INFERRED,
        "Export it with opset 13 or later, over one axis.",
        lambda context: (
            spans_several_axes(context.graph, context.node)
            and "it is over several axes at once, which takes a reshape"
        ),
    ),
    Rule(
        ("ReduceMax",),
        "axis",
        REFUSED,
        INFERRED,
        "Reduce over channels, rows or columns.",
        lambda context: (
            0 in reduced_axes(context.graph, context.node) and "it is over the batch axis"
        ),
    ),
)
