"""Any source as a data set for a tensor of a wanted shape."""

import contextlib
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from dlatool.data.array_files import OpenArray, Series, StoredArray
from dlatool.data.datasets import Arrays, ArraySeries, Dataset
from dlatool.data.folders import has_images, list_samples
from dlatool.data.listing import Listing
from dlatool.data.mixtures import two_kinds
from dlatool.data.preprocessing import Preprocessing
from dlatool.data.shapes import (
    PREFER_NCHW,
    Reading,
    ShapeError,
    Wanted,
    choose_frame_reading,
    choose_reading,
    count_samples,
)
from dlatool.data.sources import OtherFile, SampleFolder, Source, open_file
from dlatool.errors import FileError
from dlatool.formats import detect
from dlatool.units import format_shape

# Raw data cannot start as these do by chance, as it can a JPEG or an ONNX model.
NEVER_RAW = (detect.EMPTY, detect.LFS_POINTER, detect.LOADABLE, detect.PNG, detect.VIDEO)


def open_dataset(source: Source, wanted: Wanted, options: Preprocessing) -> Dataset:
    """With any option for pictures, uint8 arrays are frames."""
    listing = None
    if isinstance(source, SampleFolder):
        listing = list_samples(
            source.label, options.order, bool(options.raw), source.has_class_list
        )
        if listing.kind == "images":
            _check_skipped_arrays(listing, wanted, options)
            return _images(listing, source.label, wanted, options)
        source = Series(
            source.label, len(listing.paths), partial(_array_in, listing, wanted, options)
        )
    if isinstance(source, OtherFile):
        if is_image(source, could_be_raw=bool(options.raw)):
            from dlatool.data.images import MAX_FILE_BYTES

            return _images(source.read(MAX_FILE_BYTES), source.label, wanted, options)
        source = _raw_array(source, wanted, options)
    with (
        source.opened(0) if isinstance(source, Series) else contextlib.nullcontext(source) as first
    ):
        are_frames = _are_frames(first, options)
        # Bare numbers have no shape of their own: they were given that of the tensor.
        layout = options.layout or (PREFER_NCHW if first.is_raw else None)
    chooser = choose_frame_reading if are_frames else choose_reading

    def choose(shape: tuple[int, ...], label: str) -> Reading:
        return chooser(shape, wanted, layout, label)

    samples = (
        ArraySeries(source, choose, listing)
        if isinstance(source, Series)
        else Arrays(source, choose(source.shape, source.label))
    )
    if not are_frames:
        return samples
    from dlatool.data.pictures import Frames

    return Frames(samples, wanted, options)


def holds_images(source: Source) -> bool:
    if isinstance(source, SampleFolder):
        return has_images(source.label)
    return isinstance(source, OtherFile) and is_image(source)


def is_image(source: OtherFile, could_be_raw: bool = False) -> bool:
    """`could_be_raw` if it could be raw data, where only a sure sign counts."""
    if source.kind == detect.PNG or (source.kind in detect.IMAGES and not could_be_raw):
        return True
    if source.kind not in detect.IMAGES and (
        could_be_raw or source.kind not in (detect.UNKNOWN, detect.TEXT)
    ):
        return False
    from dlatool.data import images  # Pillow is slow to import

    return source.size <= images.MAX_FILE_BYTES and images.opens(source.read(source.size))


def _are_frames(array: OpenArray, options: Preprocessing) -> bool:
    return bool(options.picture_flags) and array.dtype == np.uint8


def _check_skipped_arrays(listing: Listing, wanted: Wanted, options: Preprocessing) -> None:
    """Arrays that fit the tensor could be the samples just as well as the images beside them."""
    counts = {}
    for path in listing.skipped_arrays:
        with contextlib.suppress(FileError), contextlib.ExitStack() as stack:
            array = open_file(path, stack)
            if not isinstance(array, OtherFile):
                counts[path] = count_samples(array.shape, wanted, _are_frames(array, options))
    fitting = [path for path in counts if counts[path]]
    # One array with a row for each image was made from them, as by -o or --save-inputs.
    if fitting and [counts[path] for path in fitting] != [len(listing.paths)]:
        raise two_kinds(listing, fitting)


def _images(source: Listing | bytes, label: str, wanted: Wanted, options: Preprocessing) -> Dataset:
    from dlatool.data.pictures import ImageFiles

    return ImageFiles(source, label, wanted, options)


@contextlib.contextmanager
def _array_in(
    listing: Listing, wanted: Wanted, options: Preprocessing, index: int
) -> Iterator[OpenArray]:
    with contextlib.ExitStack() as stack:
        array = open_file(listing.paths[index], stack)
        yield _raw_array(array, wanted, options) if isinstance(array, OtherFile) else array


def _raw_array(source: OtherFile, wanted: Wanted, options: Preprocessing) -> StoredArray:
    """Whole samples with no padding, as trtexec's --loadInputs takes them."""
    if options.raw is None or source.kind in NEVER_RAW:
        hint = "Give a .npy or .npz array or an image, or name the type of bare numbers with --raw."
        raise detect.wrong_kind(source.label, source.kind, "an array or an image", hint)
    dtype, batch, sample = np.dtype(options.raw), wanted.shape[0], wanted.shape[1:]
    # One batch tells how many channels a padded input's network has.
    for channels in wanted.channels:
        if batch * channels * math.prod(sample[1:]) * dtype.itemsize == source.size:
            sample = (channels, *sample[1:])
    sample_bytes = math.prod(sample) * dtype.itemsize
    count, rest = divmod(source.size, sample_bytes)
    if rest:
        raise ShapeError(
            f"{source.label} has {source.size:,} bytes, and a sample of '{wanted.name}' "
            f"({format_shape(sample)} {dtype}) takes {sample_bytes:,}",
            "Check the type that --raw names.",
        )
    if options.layout == "nhwc" and wanted.is_nchw:
        sample = (*sample[1:], sample[0])
    return StoredArray(source.file, source.size, source.label, ((count, *sample), False, dtype))
