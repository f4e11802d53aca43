"""The options of the Python functions that have no command."""

from typing import TYPE_CHECKING, Annotated, NamedTuple

from dlatool.checks.options import Tolerances
from dlatool.options import headings, values
from dlatool.options.fields import Nested
from dlatool.options.option import Option
from dlatool.service.planning.model_options import ModelOptions

if TYPE_CHECKING:
    from dlatool.tensors.scales import ScaleArgument


class LoadRequest(NamedTuple):
    """What `load` is asked for. The samples come later, with each call of the model."""

    model_options: Annotated[ModelOptions, Nested(without=("input", "limit", "launch", "noop"))]


class CompareRequest(NamedTuple):
    """How `compare` is asked to compare an output."""

    tolerances: Annotated[Tolerances, Nested(headings.COMPARING)]
    scale: Annotated[
        "tuple[ScaleArgument, ...]",
        Option(
            values.SCALE,
            "The scale of an integer output. Errors are then also given in quantisation steps, "
            "and the reference may be in steps.",
            many=True,
            heading=headings.INT8,
        ),
    ] = ()
