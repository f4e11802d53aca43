"""Rewrites activations as the Relu and the Clip from 0 that the DLA has."""

import math

from dlatool.networks.operators import clip_bounds
from dlatool.networks.rewrites.arithmetic import source_and_constant
from dlatool.networks.rewrites.context import Pattern, RewriteContext
from dlatool.networks.rules.arithmetic import MAX_CLIP_BOUND
from dlatool.networks.rules.general import FP16_MAX


def _hard_sigmoid(context: RewriteContext) -> str | None:
    source = context.source
    if not source:
        return None
    is_swish = context.node.op == "HardSwish"
    alpha = 1 / 6 if is_swish else context.attribute("alpha", 0.2)
    line = context.affine(source, alpha, context.attribute("beta", 0.5))
    gate = context.clip(line, 0, 1)
    if is_swish:
        return context.emit("Mul", source, gate)
    return gate


def _clip(context: RewriteContext) -> str | None:
    if not context.source or not context.has_constant_parameters:
        return None
    return _clamp(context, context.source, *clip_bounds(context.graph, context.node))


def _max_or_min(context: RewriteContext) -> str | None:
    """With one number, a Max or a Min is a Clip that is open at the other end."""
    operands = source_and_constant(context)
    if not operands:
        return None
    source, bound = operands
    if bound.size != 1:
        return None
    if context.node.op == "Max":
        return _clamp(context, source, bound.item(), math.inf)
    return _clamp(context, source, -math.inf, bound.item())


def _clamp(context: RewriteContext, source: str, low: float, high: float) -> str | None:
    """Clamp with Relus and Clips from 0, and with no shift that is larger than the result.

    Adding a bound and taking it away again would leave fp16 few of a small value's digits.
    """
    # No fp16 value is beyond such a bound.
    if low < -FP16_MAX:
        low = -math.inf
    if high > FP16_MAX:
        high = math.inf
    if low >= high or any(MAX_CLIP_BOUND < abs(bound) < math.inf for bound in (low, high)):
        return None
    if low >= 0:
        above_low = context.affine(source, 1, -low)
        return context.affine(_clip_from_zero(context, above_low, high - low), 1, low)
    if high <= 0:
        below_high = context.affine(source, -1, high)
        return context.affine(_clip_from_zero(context, below_high, high - low), -1, high)
    if low == -math.inf and high == math.inf:
        return source
    if low == -math.inf:
        return context.emit("Min", source, _clip_from_zero(context, source, high))
    # For each element, one of the two parts is zero.
    negative_part = _clip_from_zero(context, context.affine(source, -1, 0), -low)
    positive_part = _clip_from_zero(context, source, high)
    return context.emit("Sub", positive_part, negative_part)


def _clip_from_zero(context: RewriteContext, source: str, high: float) -> str:
    if high == math.inf:
        return context.emit("Relu", source)
    if high >= 1:
        return context.clip(source, 0, high)
    # The DLA's Clip reaches at least 1. A power of two rounds nothing, and after 1 cannot overflow.
    factor = 2.0 ** math.ceil(-math.log2(high))
    widened = context.affine(context.clip(source, 0, 1), factor, 0)
    return context.affine(context.clip(widened, 0, high * factor), 1 / factor, 0)


ACTIVATION_PATTERNS = (
    Pattern(
        ops=("HardSigmoid", "HardSwish"),
        name="a scale, a shift and a Clip",
        when="Always. A HardSwish also takes a Mul.",
        apply=_hard_sigmoid,
    ),
    Pattern(
        ops=("Clip",),
        name="Relus or Clips from 0",
        when=f"Each bound is infinite or within ±{MAX_CLIP_BOUND}. None of fp16's digits are lost.",
        apply=_clip,
    ),
    Pattern(
        ops=("Max", "Min"),
        name="Relus or Clips from 0",
        when=f"One operand is a single number within ±{MAX_CLIP_BOUND}.",
        apply=_max_or_min,
    ),
)
