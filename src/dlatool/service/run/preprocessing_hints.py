"""When a comparison fails, whether other preprocessing would have come closer.

The worst sample is run again in each of the ways that references are usually made.
"""

import contextlib
from collections.abc import Iterator

import numpy as np

from dlatool.checks.comparing.comparer import Comparer
from dlatool.checks.comparing.measures import Tolerance, measure
from dlatool.data.pictures import Pictures
from dlatool.data.pixel_range import normalising_flags
from dlatool.data.preprocessing import Preprocessing
from dlatool.errors import FileError
from dlatool.runtime.feeds import Feed
from dlatool.runtime.runner import PackedBatch, Runner
from dlatool.runtime.workloads import Workload
from dlatool.tensors.placement import Buffers

# Of the squared error: a guess must at least halve the error to be worth naming.
_CONVINCING = 0.25
_IN_GENERAL = (
    "if the reference was preprocessed otherwise (--bgr, another --interpolation, a factor of 255 "
    "in --mean and --std), that may be the cause; --save-inputs shows what the model was given"
)


def hint_on_preprocessing(
    runner: Runner, workload: Workload, comparer: Comparer, sample: int
) -> str | None:
    """None if no input is made from pictures."""
    pictures = next(
        (feed.dataset for feed in workload.feeds if isinstance(feed.dataset, Pictures)), None
    )
    if pictures is None or comparer.reference.shape[0] != workload.samples:
        return None
    reference, run = comparer.reference.read(sample, sample + 1), sample // workload.batch
    errors = {}
    for words, options in (("", pictures.options), *_alternatives(pictures)):
        with contextlib.suppress(FileError):
            buffers = [_packed(feed, options, run) for feed in workload.feeds]
            outputs = workload.unpacked(runner.submit(PackedBatch(1, buffers, run)).result())
            found = measure(
                outputs[comparer.name][[sample % workload.batch]], reference, Tolerance(0)
            )
            errors[words] = (
                np.inf if found.unbounded else float(found.error_energy[0]),
                found.max_error,
            )
    best = min(errors, key=errors.__getitem__)
    # An output of zeros would halve many an error, and explain nothing.
    to_beat = min(errors[""][0], float(np.square(reference, dtype=np.float64).sum()) * _CONVINCING)
    if not errors[best][0] < _CONVINCING * to_beat:
        return _IN_GENERAL
    return (
        f"the reference was likely preprocessed otherwise: {best}, the error of sample {sample} "
        f"falls from {errors[''][1]:.3g} to {errors[best][1]:.3g}"
    )


def _packed(feed: Feed, options: Preprocessing, run: int) -> Buffers:
    """By a feed of its own, so that nothing is counted or said twice."""
    source = feed.source.on_trial(options) if isinstance(feed.source, Pictures) else feed.source
    trial, buffer = feed.with_source(source), np.zeros((1, feed.tensor.size_bytes), np.uint8)
    trial.fill(buffer, trial.read(range(run, run + 1)))
    return buffer


def _alternatives(pictures: Pictures) -> Iterator[tuple[str, Preprocessing]]:
    now = pictures.options._replace(preset=None)
    if pictures.channels > 1:
        swapped, words = now._replace(bgr=not now.bgr), f"with{'out' * now.bgr} --bgr"
        yield words, swapped
        if 3 in (len(now.mean), len(now.std)) and pictures.channels == 3:
            mean, std = now.mean[::-1], now.std[::-1]
            yield (
                f"{words} and with {normalising_flags(mean, std)}",
                swapped._replace(mean=mean, std=std),
            )
    for factor in (255, 1 / 255):
        std = tuple(factor * each for each in now.std or (1,))
        for mean in dict.fromkeys((now.mean, tuple(factor * each for each in now.mean))):
            yield (
                f"with {normalising_flags(mean, std)} (a factor of 255)",
                now._replace(mean=mean, std=std),
            )
    if now.may_scale:
        for name in ("bilinear", "bicubic", "nearest", "opencv"):
            yield f"with --interpolation {name}", now._replace(interpolation=name)
        stretched = now._replace(resize=True, crop=None, letterbox=None)
        yield "with --resize in place of any --crop or --letterbox", stretched
        yield "with --crop 0.875", stretched._replace(crop=0.875)
        yield "with --letterbox 114", stretched._replace(letterbox=114)
    for preset in ("imagenet", "yolo") if pictures.channels == 3 else ():
        yield f"with --preset {preset} alone", Preprocessing(preset=preset).settled()
