"""How users' files are to become samples."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dlatool.errors import UsageError
from dlatool.tensors.input_formats import InputFormat

FOR_PICTURES = ("mean", "std", "bgr", "resize", "crop", "letterbox", "interpolation", "preset")


class Preprocessing(NamedTuple):
    layout: str | None = None
    raw: str | None = None
    order: str | None = None
    # The rest are for images and uint8 frames.
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    bgr: bool = False
    resize: bool = False
    crop: float | None = None
    letterbox: int | None = None
    interpolation: str | None = None
    preset: str | None = None

    @property
    def picture_flags(self) -> list[str]:
        return [f"--{name}" for name in self.for_pictures()]

    def for_pictures(self) -> dict[str, Any]:
        """The options for pictures that are set, by name."""
        values = {name: getattr(self, name) for name in FOR_PICTURES}
        return {
            name: value for name, value in values.items() if value is not self._field_defaults[name]
        }

    @property
    def may_scale(self) -> bool:
        return self.resize or self.crop is not None or self.letterbox is not None

    def for_arrays(self) -> "Preprocessing":
        return Preprocessing(self.layout, self.raw, self.order)

    def with_preset(self) -> "Preprocessing":
        """With what the preset has in place of all that was not given."""
        if self.crop is not None and self.letterbox is not None:
            raise UsageError("--crop and --letterbox contradict each other", "Keep one of them.")
        return self if self.preset is None else self._filled_from(_PRESETS[self.preset])

    def over(self, recorded: "Preprocessing") -> "Preprocessing":
        """With a build folder's record as its preset, unless it has one of its own."""
        if self.preset is not None:
            return self
        return self.with_preset()._filled_from(recorded)

    def _filled_from(self, preset: "Preprocessing") -> "Preprocessing":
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
    """What a build folder remembers of one input."""

    preprocessing: Preprocessing = Preprocessing()
    array_peak: float | None = None  # of the arrays that it was built with, if not pictures
    input_format: InputFormat | None = None  # for the DLA's part, when that is run by itself


def as_flags(options: Mapping[str, Any]) -> str:
    """Options for pictures, as a command line has them."""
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
