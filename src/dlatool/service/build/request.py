"""What to build, and how. Each field has the name of its option."""

import os
from dataclasses import dataclass

from dlatool.data.preprocessing import FOR_PICTURES
from dlatool.errors import UsageError, reporting
from dlatool.networks.building.command import check_extra_options
from dlatool.networks.graph import Graph
from dlatool.options.networks import PREPARING
from dlatool.options.option import Given, record
from dlatool.options.running import LIMIT, PREPROCESSING
from dlatool.service.calibrate.calibrate import Method
from dlatool.service.planning.model_options import ModelOptions


@dataclass(frozen=True, slots=True)
class BuildRequest:
    model_options: ModelOptions
    method: Method
    output: str
    given: Given  # every option, for the commands that the report suggests
    int8: bool = False
    min_cosine: float | None = None
    fp16_nodes: tuple[str, ...] = ()
    cut: tuple[str, ...] = ()
    target: str | None = None
    jetpack: int | None = None
    no_compile: bool = False
    trtexec: str | None = None
    trtexec_options: tuple[str, ...] = ()

    @property
    def is_for_a_folder(self) -> bool:
        return os.path.isdir(self.model_options.model)

    @property
    def is_in_place(self) -> bool:
        return os.path.isdir(self.output) and os.path.samefile(
            self.model_options.model, self.output
        )

    def has_scales_for(self, graph: Graph) -> bool:
        """Whether they come with the model or from --calib, so that nothing is calibrated."""
        return graph.is_quantised or self.model_options.inputs.calib is not None


def build_request(model: str, given: Given) -> BuildRequest:
    model_options = ModelOptions.of(model, given)
    if os.path.isdir(model):
        preparing = [*(option.name for option in PREPARING), "no_compile"]
        model_options.refuse(preparing, f"{model} is prepared already, and is only to be compiled")
    elif "output" not in given:
        # A mistyped folder is the likelier mistake.
        with reporting("read", model):
            os.stat(model)
        raise UsageError(
            "there is no folder to write", "Give -o DIR; or to compile a prepared folder, name it."
        )
    if "input" not in given:
        # Those for pictures are recorded all the same.
        of_files = [
            option.name for option in (*PREPROCESSING, LIMIT) if option.name not in FOR_PICTURES
        ]
        model_options.refuse(of_files, "there is no -i DATA")
    if "calib" in given:
        model_options.refuse(["method", "percentile"], "the scales come from --calib")
    if given.get("no_compile") and given.keys() & {"trtexec", "trtexec_options"}:
        raise UsageError("--no-compile runs no trtexec", "Remove it, or --trtexec and -Xtrtexec.")
    if "min_cosine" in given and "input" not in given:
        raise UsageError("--min-cosine has no samples to measure on", "Give -i DATA.")
    check_extra_options(given.get("trtexec_options", ()))
    output = given.get("output", model)
    method = Method.of(given)
    return record(
        BuildRequest, given, model_options=model_options, method=method, output=output, given=given
    )
