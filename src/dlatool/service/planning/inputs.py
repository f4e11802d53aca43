"""A request's inputs, opened and checked against a model's."""

import contextlib
from collections.abc import Mapping, Sequence

from dlatool import messages
from dlatool.data.datasets import Dataset
from dlatool.data.file_pairing import pair_inputs
from dlatool.data.opening import holds_images
from dlatool.data.preprocessing import Preprocessing, RecordedInput, as_flags
from dlatool.data.sources import Matches, Source, match_sources
from dlatool.errors import FileError, UsageError
from dlatool.messages import quoted
from dlatool.runtime.feeds import Feed, open_for
from dlatool.runtime.stages.base import StageSpec
from dlatool.runtime.workloads import Workload
from dlatool.service.planning.model_options import InputOptions, ModelOptions
from dlatool.tensors.names import unknown_name
from dlatool.tensors.ports import Ports, Tensor
from dlatool.units import format_shape

_MIN_PEAK_OF_PIXELS = 16


def open_workload(
    model_options: ModelOptions, spec: StageSpec, ports: Ports, stack: contextlib.ExitStack
) -> Workload:
    """Its files stay open until `stack` closes."""
    if spec.own_inputs is not None:
        pairs = zip(ports.inputs, spec.own_inputs, strict=True)
        return Workload([Feed(tensor, raw, None) for tensor, raw in pairs], ports.outputs, {})
    options = model_options.inputs
    scales = spec.scales(ports, options.calib, options.scale)
    names = [each.name for each in ports.inputs]
    has_class_list = {"labels", "classes"} <= model_options.given
    matches = match_sources(options.input, names, "--input", stack, has_class_list)
    _check_complete(matches, ports.inputs)
    workload = workload_of(matches.sources, ports, options, scales, spec.recorded)
    _note_recorded_preprocessing(workload, spec)
    _warn_of_idle_options(model_options, workload, spec)
    return workload


def workload_of(
    sources: Mapping[str, Source],
    ports: Ports,
    options: InputOptions,
    scales: Mapping[str, float],
    recorded: Mapping[str, RecordedInput],
) -> Workload:
    """`recorded` is what a build folder remembers of its inputs."""
    wanted = options.preprocessing
    # Beside an image, an array is a mask or the like, and is used as it is.
    may_mix = wanted.picture_flags and len(sources) > 1
    of_images = {name for name, source in sources.items() if may_mix and holds_images(source)}
    feeds = []
    for tensor in ports.inputs:
        source = sources[tensor.name]
        applying = wanted.for_arrays() if of_images and tensor.name not in of_images else wanted
        record = recorded.get(tensor.name, RecordedInput())
        applying = applying.over(record.preprocessing)
        tensor = tensor.with_format(record.input_format)
        samples = open_for(tensor, source, applying)
        if isinstance(samples, Dataset) and samples.is_pictures:
            _check_pixels_suit(tensor.name, applying, record)
        feeds.append(Feed(tensor, samples, scales.get(tensor.name), options.allow_clipping))
    pair_inputs([feed.dataset for feed in feeds], options.limit)
    if wanted.picture_flags and not any(
        feed.dataset and feed.dataset.is_pictures for feed in feeds
    ):
        raise UsageError(
            f"options such as {wanted.picture_flags[0]} apply to images and uint8 frames, "
            "and no input is either",
            f"Remove {', '.join(wanted.picture_flags)}: other arrays are used as they are.",
        )
    return Workload(feeds, ports.outputs, scales, options.limit)


def _check_pixels_suit(name: str, options: Preprocessing, record: RecordedInput) -> None:
    """A folder that was built from normalised arrays cannot know how to make them of images."""
    is_normalised = options.mean or options.std or options.preset
    if (
        record.array_peak is not None
        and record.array_peak < _MIN_PEAK_OF_PIXELS
        and not is_normalised
    ):
        raise UsageError(
            f"the folder was built from arrays for '{name}' that reach {record.array_peak:g}, "
            "and these pixels reach 255",
            "Give the --mean and --std, or the --preset, that made those arrays.",
        )


def _note_recorded_preprocessing(workload: Workload, spec: StageSpec) -> None:
    for feed in workload.feeds:
        record = spec.recorded.get(feed.tensor.name, RecordedInput())
        if record.preprocessing.picture_flags and feed.dataset and feed.dataset.is_pictures:
            flags = as_flags(record.preprocessing.for_pictures())
            messages.note(f"the folder records this for {feed.source.label}: {flags}")


def _warn_of_idle_options(model_options: ModelOptions, workload: Workload, spec: StageSpec) -> None:
    options = model_options.inputs.preprocessing
    datasets = [feed.dataset for feed in workload.feeds if feed.dataset]
    if not any(each.has_axes for each in datasets):
        model_options.warn_of(["layout"], "no input is an array")
    recorded = [record.preprocessing for record in spec.recorded.values()]
    if not any(each.may_scale for each in (options.settled(), *recorded)):
        model_options.warn_of(
            ["interpolation"], "nothing is scaled without --resize, --crop or --letterbox"
        )
    if options.crop is not None or options.letterbox is not None:
        model_options.warn_of(["resize"], "--crop and --letterbox scale by themselves")
    # These serve references too.
    if "expect" not in model_options.given:
        if not any(each.listing for each in datasets):
            model_options.warn_of(["order"], "no input is a folder or a pattern")
        if not any(each.is_raw for each in datasets):
            model_options.warn_of(["raw"], "no input is a file of bare numbers")


def _check_complete(matches: Matches, tensors: Sequence[Tensor]) -> None:
    names = [tensor.name for tensor in tensors]
    if matches.unknown_names:
        raise unknown_name(matches.unknown_names[0], "input", names)
    missing = [name for name in names if name not in matches.sources]
    for path, extra in matches.extra_arrays.items():
        if missing:
            raise FileError(
                f"{path} does not match the model's inputs. "
                f"Missing: {quoted(missing)}. Extra: {quoted(extra)}",
                "Key the arrays by tensor name, or give the others with --input NAME=FILE.",
            )
        if extra:
            messages.warn(f"{path} has arrays that are not used: {quoted(extra)}")
    if missing:
        listed = (f"'{each.name}' ({format_shape(each.shape)} {each.dtype})" for each in tensors)
        raise UsageError(
            f"no data for {quoted(missing)}. The model's inputs are {', '.join(listed)}",
            "Give --input FILE." if len(names) == 1 else "Give --input NAME=FILE for each.",
        )
