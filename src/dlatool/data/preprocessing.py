"""Holds the options that say how users' files become samples."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from dlatool.errors import UsageError
from dlatool.options import headings, values
from dlatool.options.option import SWITCH, Option
from dlatool.options.values import choice, count

if TYPE_CHECKING:  # --help imports this module, and must not load NumPy
    from dlatool.tensors.input_formats import InputFormat

_RAW_TYPES = ("float16", "float32", "float64", "int8", "uint8", "int16", "uint16", "int32", "int64")
FOR_PICTURES = ("mean", "std", "bgr", "resize", "crop", "letterbox", "interpolation", "preset")


class Preprocessing(NamedTuple):
    """How users' files become samples."""

    layout: Annotated[
        str | None,
        Option(
            choice("nchw", "nhwc", any_case=True),
            "The order of an input array's axes, if its shape could be either.",
            heading=headings.INPUT,
        ),
    ] = None
    raw: Annotated[
        str | None,
        Option(
            choice(*_RAW_TYPES)._replace(placeholder="DTYPE", python_type="str"),
            "Read files as bare, unpadded numbers of this type, such as trtexec's float32.",
            heading=headings.INPUT,
        ),
    ] = None
    order: Annotated[
        str | None,
        Option(
            choice("name", "natural"),
            "How to sort a folder's files; natural puts 2 before 10, and a before B. "
            "[default: name]",
            heading=headings.INPUT,
        ),
    ] = None
    # The rest are for images and uint8 frames.
    mean: Annotated[
        tuple[float, ...],
        Option(values.MEANS, "Subtract this from each pixel: one number, or one for each channel."),
    ] = ()
    std: Annotated[
        tuple[float, ...],
        Option(values.DIVISORS, "Divide each pixel by this, after subtracting the mean."),
    ] = ()
    bgr: Annotated[
        bool,
        Option(
            SWITCH, "Order the channels blue, green, red. --mean and --std then follow that order."
        ),
    ] = False
    resize: Annotated[bool, Option(SWITCH, "Stretch images to the input's size.")] = False
    crop: Annotated[
        float | None,
        Option(
            values.CROP,
            "Resize images and crop their centres, keeping this share of the shorter side, "
            "such as 0.875.",
        ),
    ] = None
    letterbox: Annotated[
        int | None,
        Option(
            count(0, 255, "VALUE"),
            "Resize images to fit, and pad them with this pixel value, such as 114.",
        ),
    ] = None
    interpolation: Annotated[
        str | None,
        Option(
            choice("bilinear", "bicubic", "nearest", "opencv")._replace(placeholder="NAME"),
            "How to resize: Pillow's bilinear, bicubic or nearest, "
            "or opencv for OpenCV's INTER_LINEAR. [default: bilinear]",
        ),
    ] = None
    preset: Annotated[
        str | None,
        Option(
            choice("imagenet", "yolo"),
            "Preprocess as torchvision (imagenet) or Ultralytics (yolo) does. "
            "The other options override its parts.",
        ),
    ] = None

    @property
    def picture_flags(self) -> list[str]:
        """The flags of the picture options that are set."""
        return [f"--{name}" for name in self.for_pictures()]

    def for_pictures(self) -> dict[str, Any]:
        """Return the picture options that are set, by name."""
        options = {}
        for name in FOR_PICTURES:
            value = getattr(self, name)
            # Not by truth value, since --letterbox 0 counts as set.
            if value is not self._field_defaults[name]:
                options[name] = value
        return options

    @property
    def may_scale(self) -> bool:
        return self.resize or self.crop is not None or self.letterbox is not None

    def for_arrays(self) -> "Preprocessing":
        """Return these options without those for pictures."""
        return Preprocessing(self.layout, self.raw, self.order)

    def with_preset(self) -> "Preprocessing":
        """Fill in whatever was not given from the preset, if there is one."""
        if self.crop is not None and self.letterbox is not None:
            raise UsageError("--crop and --letterbox contradict each other", "Keep one of them.")
        return self if self.preset is None else self._filled_from(_PRESETS[self.preset])

    def over(self, recorded: "Preprocessing") -> "Preprocessing":
        """Fill in whatever was not given from a build folder's record, unless there is a preset."""
        if self.preset is not None:
            return self
        return self.with_preset()._filled_from(recorded)

    def _filled_from(self, preset: "Preprocessing") -> "Preprocessing":
        # The preset's values for each channel follow its own order of colours.
        step = -1 if self.bgr and not preset.bgr else 1
        shaping = self if self.may_scale else preset
        return self._replace(
            mean=self.mean or preset.mean[::step],
            std=self.std or preset.std[::step],
            bgr=self.bgr or preset.bgr,
            resize=shaping.resize,
            crop=shaping.crop,
            letterbox=shaping.letterbox,
            interpolation=self.interpolation or preset.interpolation,
        )


class RecordedInput(NamedTuple):
    """Holds what a build folder has recorded of one input."""

    preprocessing: Preprocessing = Preprocessing()
    array_peak: float | None = None  # of the arrays that it was built with, if not pictures
    input_format: "InputFormat | None" = None  # for the DLA's part, when that is run by itself


def as_flags(options: Mapping[str, Any]) -> str:
    """Spell picture options as they are written on a command line."""
    words = []
    for name, value in options.items():
        words.append(f"--{name}")
        if isinstance(value, list | tuple):
            words.append(",".join(f"{number:g}" for number in value))
        elif value is not True:
            words.append(str(value))
    return " ".join(words)


_PRESETS = {
    "imagenet": Preprocessing(
        crop=0.875, mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375)
    ),
    "yolo": Preprocessing(letterbox=114, interpolation="opencv", std=(255,)),
}
