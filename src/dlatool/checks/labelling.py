"""From --labels, --classes, --top and --predictions to what is counted, and for which output."""

import contextlib
import math
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from dlatool import messages
from dlatool.checks.accuracy import Classification
from dlatool.checks.labels.class_folders import labels_from_folders
from dlatool.checks.labels.classes import Classes, read_classes
from dlatool.checks.labels.label_files import check_none_missing, read_labels
from dlatool.checks.options import CheckOptions
from dlatool.checks.outputs import OutputInfo
from dlatool.data.datasets import Dataset
from dlatool.data.folder_checks import check_no_mask_folders
from dlatool.data.patterns import is_pattern
from dlatool.errors import UsageError
from dlatool.tensors.names import NamedFile, unknown_name_error
from dlatool.tensors.ports import PLAIN
from dlatool.units import format_shape

if TYPE_CHECKING:
    from dlatool.checks.metrics.segmentation import Segmentation

_USE_MASKS = (
    "For segmentation, give masks with --labels DIR. For detection, decode the output in Python."
)
_COMPARE_IT = "Compare it with --expect NAME=FILE.npy, or list the scores under `outputs:`."
_MAX_SEGMENT_CLASSES = 4096


class Labelling(NamedTuple):
    names: Classes | None = None
    classification: Classification | None = None
    segmentation: "Segmentation | None" = None


def open_labelling(
    options: CheckOptions,
    planned: Mapping[str, OutputInfo],
    samples: Dataset | None,
    stack: contextlib.ExitStack,
) -> Labelling:
    """`samples` is the input whose files name them."""
    classifiers = [name for name, each in planned.items() if each.is_classifier]
    if options.top and not classifiers:
        raise _no_classifier("--top", next(iter(planned.values())))
    if options.labels is None:
        return _without_labels(options, [planned[name] for name in classifiers])
    name, path = _labelled_output(options.labels, list(planned))
    if not options.labels_are_folders and (os.path.isdir(path) or is_pattern(path)):
        return _with_masks(options, planned[name], path, samples, stack)
    if options.min_miou is not None:
        raise UsageError("--min-miou needs masks, and the labels are classes", "Give --labels DIR.")
    if name not in classifiers:
        raise _no_classifier("--labels", planned[name])
    count, class_count = planned[name].shape[0], math.prod(planned[name].shape[1:])
    names = read_classes(options.classes, [class_count]) if options.classes else None
    listing = samples.as_listing() if samples else None
    if listing and names:
        check_no_mask_folders(listing, names)
    available = planned[name].available
    if options.labels_are_folders:
        files = listing if listing and len(listing.paths) == available else None
        labels, names = labels_from_folders(files, count, class_count, names)
    else:
        labels = read_labels(path, (count, available), class_count, listing, names)
        check_none_missing(labels.missing, path, count, options)
    return Labelling(names, Classification(name, planned[name].shape, labels, names))


def _without_labels(options: CheckOptions, classifiers: list[OutputInfo]) -> Labelling:
    if options.predictions and not classifiers and not options.expect:
        raise UsageError(
            "--predictions has nothing to list: no output is a classifier's",
            "Add --expect, or masks with --labels DIR.",
        )
    names = None
    if options.classes and classifiers and (options.top or options.predictions):
        sizes = [math.prod(output.shape[1:]) for output in classifiers]
        names = read_classes(options.classes, sizes)
        classifiers = [
            output
            for output, size in zip(classifiers, sizes, strict=True)
            if size == len(names.names)
        ]
    elif options.classes:
        messages.warn("--classes has no effect without --labels, --top or --predictions")
    if options.predictions and len(classifiers) > 1 and not options.expect:
        listed = messages.quoted(output.tensor.name for output in classifiers)
        raise UsageError(
            f"--predictions could be for any of {listed}",
            "Choose one with --labels NAME=FILE, or with --classes that fit it alone.",
        )
    if not options.predictions or len(classifiers) != 1:
        return Labelling(names)
    first = classifiers[0]
    return Labelling(names, Classification(first.tensor.name, first.shape, None, names))


def _with_masks(
    options: CheckOptions,
    output: OutputInfo,
    folder: str,
    samples: Dataset | None,
    stack: contextlib.ExitStack,
) -> Labelling:
    from dlatool.checks.labels.masks import Masks  # Pillow is slow to import
    from dlatool.checks.metrics.segmentation import Segmentation

    size = output.plane or output.nchw_shape[2:]
    class_count = _segment_class_count(output, has_names=bool(options.classes))
    names = None
    if options.classes:
        names = read_classes(options.classes, [class_count] if class_count else [])
        class_count = len(names.names)
    name = output.tensor.name
    if class_count is None or not 2 <= class_count <= _MAX_SEGMENT_CLASSES:
        raise UsageError(
            f"masks need 2 to {_MAX_SEGMENT_CLASSES:,} classes, and '{name}' has {class_count}",
            "Check the model and any --classes, or judge the output in Python.",
        )
    if samples and samples.listing and names:
        check_no_mask_folders(samples.listing)
    count = output.samples if output.plane else output.shape[0]
    masks = Masks(folder, samples, (count, class_count, *size))
    check_none_missing(masks.unused, folder, count, options)
    segmentation = Segmentation(
        name, class_count, masks, names, stack, output.plane, output.has_classes_last
    )
    return Labelling(names, None, segmentation)


def _segment_class_count(output: OutputInfo, has_names: bool) -> int | None:
    """None for a class map whose classes only --classes can count."""
    name, shape, stored = output.tensor.name, output.shape, output.stored
    if output.plane and stored.class_count:
        return stored.class_count
    # The DLA has no ArgMax, so a plane in one of its layouts holds scores.
    if output.plane and output.tensor.layout == PLAIN and stored.scale is None:
        if has_names:
            return None
        raise UsageError(
            f"'{name}' is {format_shape(shape)}, and no ArgMax shows that it holds classes and "
            "not scores",
            "If it holds each pixel's class, name the classes with --classes FILE. If it holds "
            "one score for each pixel, end the model with a threshold, such as `scores > 0.5`.",
        )
    if len(shape) != 4 or output.plane or output.is_classifier or stored.class_count:
        raise UsageError(
            "masks need an output with each pixel's class, or with a plane for each of two or "
            f"more classes, and '{name}' is {format_shape(shape)}",
            "For a classifier's subfolders, write --labels folders. Judge other outputs in Python.",
        )
    return output.nchw_shape[1]


def _no_classifier(flag: str, output: OutputInfo) -> UsageError:
    shape = format_shape(output.shape)
    return UsageError(
        f"{flag} needs one list of scores for each sample, and '{output.tensor.name}' is {shape}",
        _COMPARE_IT if output.is_one_value else _USE_MASKS,
    )


def _labelled_output(argument: NamedFile, names: list[str]) -> tuple[str, str]:
    name, path = argument.resolve(names)
    if name is None and len(names) != 1:
        raise UsageError(
            f"the labels could be for any of {messages.quoted(names)}", "Write --labels NAME=FILE."
        )
    if name is not None and name not in names:
        raise unknown_name_error(name, "output", names)
    return name or names[0], path
