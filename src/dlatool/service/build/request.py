"""The options of `build`. `--help` imports this module, so it imports nothing heavy."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from dlatool.data.preprocessing import FOR_PICTURES, Preprocessing
from dlatool.errors import UsageError, reporting
from dlatool.options import headings, values
from dlatool.options.fields import Nested, make_record, option_names
from dlatool.options.option import SWITCH, Given, Option
from dlatool.options.shared_fields import EstimateClockField, JetpackField, TargetField
from dlatool.options.values import ValueType
from dlatool.service.build.limits import AccuracyLimit
from dlatool.service.calibrate.request import SAMPLE_OPTIONS, Method
from dlatool.service.planning.model_options import ModelOptions

if TYPE_CHECKING:
    from dlatool.networks.graph import Graph

# All that a folder which is already prepared takes.
_COMPILING_OPTIONS = ("output", "trtexec", "trtexec_options", "dla_clock")


@dataclass(frozen=True, slots=True)
class BuildRequest:
    """What `build` is asked to make."""

    model_options: Annotated[
        ModelOptions,
        Nested(
            only=(*SAMPLE_OPTIONS, "calib"),
            help={
                "input": "The samples to calibrate on, and to check the build with: "
                "an array, image, raw buffer, folder or quoted pattern.",
                "calib": "Take int8 scales from this calibration cache of the original model.",
            },
        ),
    ]
    output: Annotated[
        str,
        Option(values.FOLDER, "The folder to write.", flags="-o --output", heading=headings.OUTPUT),
    ]
    method: Annotated[Method, Nested(headings.INT8)]
    given: Given  # every option, for the commands that the report suggests
    int8: Annotated[
        bool,
        Option(
            SWITCH,
            "Build in int8, with scales from --input or --calib. [default: fp16]",
            heading=headings.INT8,
        ),
    ] = False
    min_cosine: Annotated[
        float | None,
        Option(
            values.COSINE,
            "Fail if the simulated build's cosine similarity to the original is below this. With "
            "--int8, first keep the most sensitive layers in fp16 to reach it. "
            "[default: a low limit that catches only a broken build]",
            heading=headings.INT8,
        ),
    ] = None
    fp16_nodes: Annotated[
        tuple[str, ...],
        Option(values.NAME_LIST, "Keep these nodes in fp16.", many=True, heading=headings.INT8),
    ] = ()
    cut: Annotated[
        tuple[str, ...],
        Option(
            values.NAME_LIST._replace(placeholder="auto|TENSOR,..."),
            "End the DLA's part at these tensors. The layers after them go to tail.onnx. "
            "[default: auto]",
            many=True,
            heading=headings.OUTPUT,
        ),
    ] = ()
    target: TargetField = None
    jetpack: JetpackField = None
    dla_clock: EstimateClockField = None
    no_compile: Annotated[
        bool,
        Option(
            SWITCH,
            "Prepare the folder, and leave compiling for later. This works on any PC.",
            heading=headings.COMPILING,
        ),
    ] = False
    trtexec: Annotated[
        str | None,
        Option(
            values.FILE,
            "The trtexec to compile with. [default: JetPack's, or the one on PATH]",
            heading=headings.COMPILING,
        ),
    ] = None
    trtexec_options: Annotated[
        tuple[str, ...],
        Option(
            ValueType("OPT", str),
            "Pass an option to trtexec.",
            flags="-Xtrtexec",
            many=True,
            heading=headings.COMPILING,
        ),
    ] = ()

    @property
    def is_for_a_folder(self) -> bool:
        """Whether the model is a prepared folder, which only needs compiling."""
        return os.path.isdir(self.model_options.model)

    @property
    def is_in_place(self) -> bool:
        """Whether the output is the prepared folder itself."""
        if not os.path.isdir(self.output):
            return False
        return os.path.samefile(self.model_options.model, self.output)

    @property
    def limit(self) -> AccuracyLimit:
        """The accuracy that the build must reach."""
        return AccuracyLimit(self.min_cosine)

    def has_scales_for(self, graph: "Graph") -> bool:
        """Whether the model or --calib has the scales, so that nothing is calibrated."""
        return graph.is_quantised or self.model_options.inputs.calib is not None


def build_request(model: str, given: Given) -> BuildRequest:
    """Make the request, refusing options that do not go together."""
    from dlatool.networks.building.command import check_extra_options

    model_options = ModelOptions.of(model, given)
    if os.path.isdir(model):
        preparing = [name for name in option_names(BuildRequest) if name not in _COMPILING_OPTIONS]
        model_options.refuse(preparing, f"{model} is prepared already, and only needs compiling")
    elif "output" not in given:
        # A mistyped folder is the likelier mistake.
        with reporting("read", model):
            os.stat(model)
        raise UsageError("there is no folder to write", "Add -o DIR.")
    if "input" not in given:
        _refuse_options_for_samples(model_options)
    if "calib" in given:
        model_options.refuse(["method", "percentile"], "the scales come from --calib")
    if given.get("no_compile") and given.keys() & {"trtexec", "trtexec_options"}:
        raise UsageError(
            "--no-compile runs no trtexec",
            "Remove --no-compile, or remove --trtexec and -Xtrtexec.",
        )
    check_extra_options(given.get("trtexec_options", ()))
    return make_record(
        BuildRequest,
        given,
        model_options=model_options,
        method=Method.of(given),
        output=given.get("output", model),
        given=given,
    )


def _refuse_options_for_samples(model_options: ModelOptions) -> None:
    # The options for images apply even with no samples, since the folder records them.
    for_files = [name for name in option_names(Preprocessing) if name not in FOR_PICTURES]
    model_options.refuse([*for_files, "limit"], "there is no -i DATA")
    if "min_cosine" in model_options.given:
        raise UsageError("--min-cosine has no samples to measure on", "Give -i DATA.")
