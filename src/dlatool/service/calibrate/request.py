"""The options of `calibrate`. `--help` imports this module, so it imports nothing heavy."""

from dataclasses import dataclass
from typing import Annotated

from dlatool.errors import UsageError
from dlatool.options import headings, values
from dlatool.options.fields import Nested, make_record
from dlatool.options.option import Given, Option
from dlatool.options.shared_fields import JetpackField
from dlatool.options.values import choice, real
from dlatool.service.planning.model_options import ModelOptions

DEFAULT_PERCENTILE = 99.99
# The options of `ModelOptions` that say which samples to read, and how.
SAMPLE_OPTIONS = ("input", "preprocessing", "limit", "shape")


@dataclass(frozen=True, slots=True)
class Method:
    """How calibration chooses the range of each tensor."""

    method: Annotated[
        str,
        Option(
            choice("auto", "mse", "entropy", "minmax", "percentile"),
            "How to choose each tensor's range. auto starts from the least squared error (mse), "
            "and leaves room for samples that it has not seen. [default: auto]",
        ),
    ] = "auto"
    percentile: Annotated[
        float,
        Option(
            real("P", 50, 100),
            "The percentage of values that each range covers. It implies --method percentile. "
            f"[default: {DEFAULT_PERCENTILE}]",
        ),
    ] = DEFAULT_PERCENTILE

    @classmethod
    def of(cls, given: Given) -> "Method":
        """Make the record. A percentile implies its method, and is refused with any other."""
        if "percentile" not in given:
            return make_record(cls, given)
        method = given.get("method", "percentile")
        if method != "percentile":
            raise UsageError(
                f"--percentile does not apply to --method {method}",
                "Remove --percentile or --method.",
            )
        return make_record(cls, given, method=method)

    @property
    def is_least_squares(self) -> bool:
        return self.method in ("auto", "mse")

    @property
    def passes(self) -> int:
        """How many times calibration reads the samples."""
        return 2 if self.method in ("entropy", "percentile") else 1


@dataclass(frozen=True, slots=True)
class CalibrateRequest:
    """What `calibrate` is asked to do."""

    model_options: Annotated[ModelOptions, Nested(only=SAMPLE_OPTIONS)]
    method: Annotated[Method, Nested(headings.INT8)]
    output: Annotated[
        str,
        Option(
            values.FILE,
            "The calibration cache to write.",
            flags="-o --output",
            heading=headings.OUTPUT,
            required=True,
        ),
    ]
    given: Given  # every option, for the command that the report suggests
    jetpack: JetpackField = None


def calibrate_request(model: str, given: Given) -> CalibrateRequest:
    """Make the request, refusing options that do not go together."""
    return make_record(
        CalibrateRequest,
        given,
        model_options=ModelOptions.of(model, given),
        method=Method.of(given),
        given=given,
    )
