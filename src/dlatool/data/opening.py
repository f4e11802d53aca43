"""Turns any source into a data set for a tensor of a given shape."""

import contextlib
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from dlatool.data.array_files import ArraySeries, OpenArray, StoredArray
from dlatool.data.datasets import ArrayDataset, Dataset, SeriesDataset
from dlatool.data.folder_checks import two_kinds_error
from dlatool.data.folders import has_images, list_samples
from dlatool.data.listing import Listing
from dlatool.data.preprocessing import Preprocessing
from dlatool.data.shapes import (
    PREFER_NCHW,
    AxisMapping,
    SampleSpec,
    ShapeError,
    choose_frame_mapping,
    choose_mapping,
    count_samples,
)
from dlatool.data.sources import DataSource, NonArrayFile, SampleFolder, open_file
from dlatool.errors import FileError
from dlatool.formats import detect
from dlatool.units import format_shape

# Raw data can start like a JPEG or an ONNX model by chance, but never like these.
NEVER_RAW = (detect.EMPTY, detect.LFS_POINTER, detect.LOADABLE, detect.PNG, detect.VIDEO)


def open_dataset(source: DataSource, spec: SampleSpec, options: Preprocessing) -> Dataset:
    """Open `source` as samples for a tensor. With any image option, uint8 arrays are frames."""
    if isinstance(source, SampleFolder):
        return _open_folder(source, spec, options)
    if not isinstance(source, NonArrayFile):
        return _open_arrays(source, spec, options)
    if is_image(source, could_be_raw=bool(options.raw)):
        from dlatool.data.images import MAX_FILE_BYTES

        return _open_images(source.read(MAX_FILE_BYTES), source.label, spec, options)
    return _open_arrays(_open_raw(source, spec, options), spec, options)


def holds_images(source: DataSource) -> bool:
    """Tell whether a source is an image, or a folder with any image in it."""
    if isinstance(source, SampleFolder):
        return has_images(source.label)
    return isinstance(source, NonArrayFile) and is_image(source)


def is_image(source: NonArrayFile, could_be_raw: bool = False) -> bool:
    """Tell whether a file is an image. If it `could_be_raw` data, only a sure sign counts."""
    if source.kind == detect.PNG:
        return True
    if source.kind in detect.IMAGES:
        if not could_be_raw:
            return True
    elif could_be_raw or source.kind not in (detect.UNKNOWN, detect.TEXT):
        return False
    from dlatool.data import images  # Pillow is slow to import

    return source.size <= images.MAX_FILE_BYTES and images.can_open(source.read(source.size))


def _open_folder(folder: SampleFolder, spec: SampleSpec, options: Preprocessing) -> Dataset:
    listing = list_samples(folder.label, options.order, bool(options.raw), folder.has_class_list)
    if listing.kind == "images":
        _check_skipped_arrays(listing, spec, options)
        return _open_images(listing, folder.label, spec, options)
    open_array = partial(_open_listed_array, listing, spec, options)
    series = ArraySeries(folder.label, len(listing.paths), open_array)
    return _open_arrays(series, spec, options, listing)


def _open_arrays(
    source: OpenArray | ArraySeries,
    spec: SampleSpec,
    options: Preprocessing,
    listing: Listing | None = None,
) -> Dataset:
    with _open_first(source) as first:
        are_frames = _are_frames(first, options)
        layout = options.layout
        if first.is_raw and not layout:
            # Raw data has no shape of its own: it was given the tensor's.
            layout = PREFER_NCHW

    def choose(shape: tuple[int, ...], label: str) -> AxisMapping:
        if are_frames:
            return choose_frame_mapping(shape, spec, layout, label)
        return choose_mapping(shape, spec, layout, label)

    samples: Dataset
    if isinstance(source, ArraySeries):
        samples = SeriesDataset(source, choose, listing)
    else:
        samples = ArrayDataset(source, choose(source.shape, source.label))
    if not are_frames:
        return samples
    from dlatool.data.pictures import Frames

    return Frames(samples, spec, options)


def _open_first(source: OpenArray | ArraySeries) -> contextlib.AbstractContextManager[OpenArray]:
    if isinstance(source, ArraySeries):
        return source.open(0)
    return contextlib.nullcontext(source)


def _are_frames(array: OpenArray, options: Preprocessing) -> bool:
    return bool(options.picture_flags) and array.dtype == np.uint8


def _check_skipped_arrays(listing: Listing, spec: SampleSpec, options: Preprocessing) -> None:
    """Refuse arrays among the images that fit the tensor, since they could be the samples."""
    counts = {}
    for path in listing.skipped_arrays:
        with contextlib.suppress(FileError), contextlib.ExitStack() as stack:
            array = open_file(path, stack)
            if isinstance(array, NonArrayFile):
                continue
            count = count_samples(array.shape, spec, _are_frames(array, options))
            if count:
                counts[path] = count
    # One array with a row for each image was made from them, as by -o or --save-inputs.
    is_made_from_images = list(counts.values()) == [len(listing.paths)]
    if counts and not is_made_from_images:
        raise two_kinds_error(listing, list(counts))


def _open_images(
    source: Listing | bytes, label: str, spec: SampleSpec, options: Preprocessing
) -> Dataset:
    from dlatool.data.pictures import ImageFiles

    return ImageFiles(source, label, spec, options)


@contextlib.contextmanager
def _open_listed_array(
    listing: Listing, spec: SampleSpec, options: Preprocessing, index: int
) -> Iterator[OpenArray]:
    with contextlib.ExitStack() as stack:
        array = open_file(listing.paths[index], stack)
        yield _open_raw(array, spec, options) if isinstance(array, NonArrayFile) else array


def _open_raw(source: NonArrayFile, spec: SampleSpec, options: Preprocessing) -> StoredArray:
    """Open raw data as whole samples with no padding, as trtexec's --loadInputs takes them."""
    if options.raw is None or source.kind in NEVER_RAW:
        hint = "Give a .npy or .npz array or an image, or name the type of raw data with --raw."
        raise detect.wrong_kind(source.label, source.kind, "an array or an image", hint)
    dtype = np.dtype(options.raw)
    batch = spec.shape[0]
    sample = spec.shape[1:]
    # A padded input accepts two channel counts. A file of exactly one batch shows which it has.
    for channels in spec.channels:
        if batch * channels * math.prod(sample[1:]) * dtype.itemsize == source.size:
            sample = (channels, *sample[1:])
    sample_bytes = math.prod(sample) * dtype.itemsize
    count, rest = divmod(source.size, sample_bytes)
    if rest:
        raise ShapeError(
            f"{source.label} has {source.size:,} bytes, but a sample of '{spec.name}' "
            f"({format_shape(sample)} {dtype}) takes {sample_bytes:,}",
            "Check the type that --raw names.",
        )
    if options.layout == "nhwc" and spec.is_nchw:
        sample = (*sample[1:], sample[0])
    header = ((count, *sample), False, dtype)
    return StoredArray(source.file, source.size, source.label, header)
