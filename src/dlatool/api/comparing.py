"""`compare`: one output against its reference, as `run --expect` compares them."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from dlatool.api.calls import path_of, read_keywords
from dlatool.api.requests import CompareRequest
from dlatool.api.samples import Samples, array_of, source_of
from dlatool.api.signatures import takes_options
from dlatool.checks.comparing.comparer import Comparer
from dlatool.checks.comparing.comparison import Comparison
from dlatool.checks.comparing.limits import check_tolerances_are_used, expectation_for
from dlatool.checks.outputs import OutputFormat
from dlatool.checks.references.files import open_array_reference
from dlatool.data.array_files import MemoryArray
from dlatool.data.matching import match_sources
from dlatool.data.shapes import ShapeError
from dlatool.errors import UsageError
from dlatool.files.streams import is_stream
from dlatool.messages import quoted
from dlatool.options.fields import make_record
from dlatool.options.option import Option
from dlatool.options.values import NAMED_FILE
from dlatool.tensors.conversion import dequantise
from dlatool.tensors.names import NamedFile
from dlatool.tensors.placement import Array
from dlatool.tensors.scales import ScaleArgument

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from dlatool.api import keywords

_Item = TypeVar("_Item")


@takes_options(CompareRequest, parameters=[Option(NAMED_FILE, flags="--expect", name="reference")])
def compare(
    output: ArrayLike | Mapping[str, ArrayLike],
    reference: Samples | Mapping[str, Samples],
    **options: "Unpack[keywords.Compare]",
) -> Comparison:
    """Compare an output with an array or a file. The result has `passed`, figures and `hints`.

    `output` is an array, or what `Model.run` gave for a model with one output.
    """
    request = make_record(CompareRequest, read_keywords(options, CompareRequest))
    limits = request.tolerances
    name, values = _read_output(output)
    others: list[str] = []
    if isinstance(reference, Mapping):
        key = name if name in reference else _only(reference, "reference")[0]
        others = [other for other in reference if other != key]
        reference = reference[key]
    values, stored = _as_output(name, values, request.scale)
    with contextlib.ExitStack() as stack:
        source = source_of(reference, name, "the reference", stack)
        if isinstance(output, Mapping):
            others = others or _other_arrays(reference, name, stack)
        if others:
            hint = f"the output lacks {quoted(others)}; give only the reference for '{name}'"
            return Comparison(name, False, [hint])
        try:
            expected = open_array_reference(source, name, values.shape)
        except ShapeError as error:
            return Comparison(name, False, [f"wrong shape: {error}"])
        check_tolerances_are_used(limits, {name: stored})
        comparer = Comparer(name, stored, expectation_for(name, stored, expected, limits))
        comparer.add(values)
        return comparer.result()


def _read_output(output: ArrayLike | Mapping[str, ArrayLike]) -> tuple[str, Array]:
    name = "output"
    if isinstance(output, Mapping):
        name, output = _only(output, "output")
    array = np.atleast_1d(array_of(output, "the output"))
    return name, MemoryArray(array, "the output").read_all()


def _other_arrays(reference: Samples, name: str, stack: contextlib.ExitStack) -> list[str]:
    """Name the other outputs that a file of references has."""
    if not isinstance(reference, str | os.PathLike):
        return []
    path = path_of(reference)
    if is_stream(path):
        return []
    matches = match_sources([NamedFile(path, ())], [name], "the reference", stack)
    return matches.extra_arrays.get(path, [])


def _only(arrays: Mapping[str, _Item], role: str) -> tuple[str, _Item]:
    if len(arrays) != 1:
        raise UsageError(
            f"the {role} could be any of {quoted(arrays)}", "Compare one array at a time."
        )
    return next(iter(arrays.items()))


def _as_output(
    name: str, values: Array, scales: Sequence[ScaleArgument]
) -> tuple[Array, OutputFormat]:
    """Return an output's real values, with the format that a device would have stored it in."""
    step = next((scale.value for scale in scales if scale.name in (None, name)), None)
    if step is None:
        return values, OutputFormat(values.dtype.name)
    if values.dtype.kind != "f":
        return dequantise(values, step), OutputFormat(values.dtype.name, step)
    fits_int8 = bool((np.abs(values / step + 0.5) < 128).all())
    return values, OutputFormat("int8" if fits_int8 else "int16", step)
