"""Activations and arithmetic that the DLA has in another spelling."""

import numpy as np

from dlatool.networks.graph import Graph
from dlatool.networks.operators import clip_bounds
from dlatool.networks.rewrites.site import Pattern, Site
from dlatool.networks.rules.arithmetic import is_broadcastable, is_scale_operand
from dlatool.networks.rules.general import ARITHMETIC


def _hard_sigmoid(site: Site) -> str | None:
    if not (source := site.source):
        return None
    is_swish = site.node.op == "HardSwish"
    alpha = 1 / 6 if is_swish else site.attribute("alpha", 0.2)
    gate = site.clip(site.affine(source, alpha, site.attribute("beta", 0.5)), 0, 1)
    return site.emit("Mul", source, gate) if is_swish else gate


def _clip(site: Site) -> str | None:
    if not site.source or site.graph.computed(site.node.inputs[1:]):
        return None
    low, high = clip_bounds(site.graph, site.node)
    # Before opset 11, an open end was the largest float.
    is_open_below, is_open_above = low < -1e38, high > 1e38
    if is_open_below and is_open_above:
        return site.source
    if is_open_above or is_open_below:
        return _bounded(site, site.source, low if is_open_above else high, is_open_above)
    # A wide range would leave too few of fp16's digits for the values within it.
    if not 0 < (span := high - low) <= 127:
        return None
    factor = max(1, 1 / span)
    clipped = site.clip(site.affine(site.source, factor, -low * factor), 0, max(1, span))
    return site.affine(clipped, 1 / factor, low)


def _max_or_min(site: Site) -> str | None:
    """With one number, it is a Clip that is open at the other end."""
    inputs, constants = site.node.inputs, site.graph.constants
    bounds = [constants[name] for name in inputs if name in constants]
    sources = list(filter(None, map(site.direct, site.graph.computed(inputs))))
    if len(inputs) != 2 or len(sources) != 1 or [each.size for each in bounds] != [1]:
        return None
    return _bounded(site, sources[0], bounds[0].item(), site.node.op == "Max")


def _bounded(site: Site, source: str, bound: float, is_floor: bool) -> str | None:
    # Adding a far bound and taking it away would leave fp16 none of a small value's digits.
    if abs(bound) > 127:
        return None
    sign = 1 if is_floor else -1
    return site.affine(site.emit("Relu", site.affine(source, sign, -sign * bound)), sign, bound)


def _negation(site: Site) -> str | None:
    return site.source and site.affine(site.source, -1, 0)


def _with_constant(site: Site) -> str | None:
    op, constants = site.node.op, site.graph.constants
    value, source = constants.get(site.node.inputs[1]), site.source
    if op == "Sub" and value is None and (source := site.direct(site.node.inputs[1])):
        minuend = site.node.inputs[0]
        return (
            site.emit("Add", site.affine(source, -1, 0), minuend) if minuend in constants else None
        )
    if not source or value is None:
        return None
    if op == "Sub":
        return site.emit("Add", source, site.constant(-value))
    if op == "Pow":
        return site.emit("Mul", source, source) if value.size == 1 and value == 2 else None
    with np.errstate(all="ignore"):
        inverse = 1 / value
    return site.emit("Mul", source, site.constant(inverse)) if np.isfinite(inverse).all() else None


def _spread_operands(site: Site) -> str | None:
    """A constant is written out for each element, and one plane is repeated for each channel."""
    made, operands = site.made, []
    if len(made) != 4:
        return None
    for name in site.node.inputs:
        value, source = site.graph.constants.get(name), site.direct(name)
        if value is not None and not is_scale_operand(value.shape, made):
            if value.ndim == 4 and len(value) > 1:
                return None
            name = site.constant(np.broadcast_to(value, (1, *made[1:])))
        elif source and not is_broadcastable(site.shape(source), made):
            if site.shape(source) != (made[0], 1, *made[2:]):
                return None
            name = site.conv(source, np.ones((made[1], 1, 1, 1)))
        operands.append(name)
    return None if operands == list(site.node.inputs) else site.emit(site.node.op, *operands)


def _stretched_operands(site: Site) -> str | None:
    """A row or a column is repeated across the map."""
    made, operands = site.made, []
    for name in site.node.inputs:
        if source := site.direct(name):
            shape = site.shape(source)
            if len(made) != 4 or shape[0] != made[0]:
                return None
            short = [axis for axis in (1, 2, 3) if shape[axis] != made[axis]]
            name = site.blend(source, {axis: np.ones((made[axis], 1)) for axis in short})
        operands.append(name)
    return site.emit(site.node.op, *operands) if site.emitted else None


def as_first_used(graph: Graph, name: str) -> str:
    """An input that is only cast, such as one of uint8 pixels, can be given in its new type."""
    readers = graph.consumers.get(name, [])
    is_only_cast = name in graph.inputs and [each.op for each in readers] == ["Cast"]
    return readers[0].output if is_only_cast else name


def _cast_of_an_input(site: Site) -> str | None:
    given = site.node.inputs[0]
    is_taken_so = as_first_used(site.graph, given) == site.node.output
    return site.carriers.get(given) if is_taken_so else None


ARITHMETIC_PATTERNS = (
    Pattern("the input, in that type", ("Cast",), _cast_of_an_input),
    Pattern("a scale, a shift and a Clip", ("HardSigmoid", "HardSwish"), _hard_sigmoid),
    Pattern("a Relu or a Clip from 0", ("Clip",), _clip),
    Pattern("a Relu, shifted", ("Max", "Min"), _max_or_min),
    Pattern("a Mul", ("Neg",), _negation),
    Pattern("a Mul or an Add", ("Div", "Pow", "Sub"), _with_constant),
    Pattern("the same, with its operand spread out", (*ARITHMETIC, "PRelu"), _spread_operands),
    Pattern(
        "the same, with its operand spread out",
        ARITHMETIC,
        _stretched_operands,
        is_last_resort=True,
    ),
)
