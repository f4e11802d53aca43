"""What to build, and how. Each field has the name of its option."""

import os
from dataclasses import dataclass

from dlatool.errors import UsageError, reporting
from dlatool.networks.building.command import check_extra_options
from dlatool.service.calibrate.calibrate import Method
from dlatool.service.options.networks import PREPARING
from dlatool.service.options.option import Given, record
from dlatool.service.options.running import LIMIT, PREPROCESSING
from dlatool.service.planning.subject import Subject


@dataclass(frozen=True, slots=True)
class BuildRequest:
    subject: Subject
    method: Method
    output: str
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
        return os.path.isdir(self.subject.model)


def build_request(model: str, given: Given) -> BuildRequest:
    subject = Subject.of(model, given)
    if os.path.isdir(model):
        preparing = [*(option.name for option in PREPARING), "no_compile"]
        subject.refuse(preparing, f"{model} is prepared already, and is only to be compiled")
    elif "output" not in given:
        # A mistyped folder is the likelier mistake.
        with reporting("read", model):
            os.stat(model)
        raise UsageError(
            "there is no folder to write", "Give -o DIR; or to compile a prepared folder, name it."
        )
    if "input" not in given:
        subject.refuse((each.name for each in (*PREPROCESSING, LIMIT)), "there is no -i DATA")
    if "calib" in given:
        subject.refuse(["method", "percentile"], "the scales come from --calib")
    if given.get("no_compile") and given.keys() & {"trtexec", "trtexec_options"}:
        raise UsageError("--no-compile runs no trtexec", "Remove it, or --trtexec and -Xtrtexec.")
    if "min_cosine" in given and "input" not in given:
        raise UsageError("--min-cosine has no samples to measure on", "Give -i DATA.")
    check_extra_options(given.get("trtexec_options", ()))
    output = given.get("output", model)
    return record(BuildRequest, given, subject=subject, method=Method.of(given), output=output)
