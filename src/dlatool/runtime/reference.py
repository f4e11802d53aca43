"""A second model as the reference, which is given the very samples that the first is given."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dlatool import messages
from dlatool.data.loader import Batch, DataLoader
from dlatool.errors import FileError
from dlatool.runtime.encoding import Encoding, InputEncoder
from dlatool.runtime.session import Outputs, Session
from dlatool.tensors.pairing import pair_tensors
from dlatool.tensors.placement import Array
from dlatool.tensors.ports import PLAIN, Ports, Tensor, without_unit_axes
from dlatool.units import format_shape


@dataclass(frozen=True, slots=True)
class _SharedInput:
    """An input of the model under test, as the source of one of the reference's."""

    encoder: InputEncoder  # of the model under test
    label: str
    sample_shape: tuple[int, ...]  # as the reference takes it
    kept_channels: int | None  # if the others are an image's padding
    is_unscaled: bool  # whether its integers are passed on as they are
    is_pictures: bool = False

    @property
    def channels(self) -> int:
        return self.sample_shape[0] if self.sample_shape else 1

    def values_in(self, batch: Batch) -> Array:
        samples = batch.arrays[self.encoder.tensor.name]
        if self.encoder.tensor.layout == PLAIN:
            samples = self.encoder.unpack_raw(samples)
        else:
            samples = self.encoder.real_values(samples)
        if self.is_unscaled:
            samples = samples.astype(np.int64)
        if self.kept_channels:
            samples = samples[:, : self.kept_channels]
        return samples.reshape(-1, *self.sample_shape)


class ReferenceInputs:
    """How the samples of the model under test become the inputs of its reference."""

    def __init__(
        self,
        loader: DataLoader,
        encoding: Encoding,
        path: str,
        ports: Ports,
        scales: Mapping[str, float],
    ) -> None:
        """`loader` and `encoding` are of the model under test, and the rest of the reference."""
        self._loader = loader
        self._inputs: dict[str, _SharedInput] = {}
        for tensor, encoder in _pair_inputs(encoding, ports, path):
            self._inputs[tensor.name] = _share(encoder, tensor, scales.get(tensor.name), path)
        allow_clipping = any(encoder.allow_clipping for encoder in encoding.inputs.values())
        self.encoding = Encoding(ports, self._inputs, scales, allow_clipping)
        self.samples = self._samples_for(loader.samples)
        self._check_batches_agree(path)

    @property
    def inference_multiple(self) -> int:
        """The fewest inferences of the model under test that fill whole ones of the reference."""
        multiple = 1
        for name, shared in self._inputs.items():
            rows = shared.encoder.tensor.batch
            multiple = math.lcm(
                multiple, math.lcm(rows, self.encoding.inputs[name].tensor.batch) // rows
            )
        return multiple

    def translate(self, batch: Batch) -> Batch:
        """The same batch, in the reference's names, shapes and real values."""
        arrays = {name: shared.values_in(batch) for name, shared in self._inputs.items()}
        start = self._samples_for(batch.start)
        return Batch(start, self._samples_for(batch.size), batch.is_last, arrays)

    def _samples_for(self, samples: int) -> int:
        """The reference counts its samples by its own first input."""
        if not self._inputs:
            return samples
        first = next(iter(self._inputs.values()))
        return self._loader.rows_of(first.encoder.tensor.name, samples)

    def _check_batches_agree(self, path: str) -> None:
        for name, shared in self._inputs.items():
            rows = self._loader.rows_of(shared.encoder.tensor.name, self._loader.samples)
            batch_size = self.encoding.inputs[name].tensor.batch
            if rows * self.encoding.batch_size != self.samples * batch_size:
                raise FileError(
                    f"the samples do not fill the inputs of {path} equally: '{name}' would get "
                    f"{rows:,} rows in batches of {batch_size}",
                    "Give a reference with the same inputs.",
                )


class ReferenceSession(Session):
    """A reference that takes the batches of the model under test, and answers in its names."""

    def __init__(
        self, session: Session, inputs: ReferenceInputs, output_names: Mapping[str, str]
    ) -> None:
        """`output_names` has the reference's name for each output that is compared."""
        self._session = session
        self._inputs = inputs
        self._output_names = output_names
        self.inference_multiple = inputs.inference_multiple

    def encode(self, batch: Batch) -> Any:
        return self._session.encode(self._inputs.translate(batch))

    def submit(self, encoded: Any) -> None:
        self._session.submit(encoded)

    def receive(self) -> Outputs:
        outputs = self._session.receive()
        return Outputs({name: outputs[own_name] for name, own_name in self._output_names.items()})

    def finish(self) -> None:
        self._session.finish()


def _pair_inputs(encoding: Encoding, ports: Ports, path: str) -> list[tuple[Tensor, InputEncoder]]:
    """Each input of the reference, in order, with the encoder of its counterpart."""
    tested = [encoder.tensor for encoder in encoding.inputs.values()]
    pairs = pair_tensors(tested, ports.inputs)
    if not len(pairs) == len(tested) == len(ports.inputs):
        names = messages.quoted(encoding.inputs)
        reference_names = messages.quoted(tensor.name for tensor in ports.inputs)
        raise FileError(
            f"the model's inputs are {names}, and those of {path} are {reference_names}",
            "Give a reference with the same inputs.",
        )
    encoders = {tensor.name: encoding.inputs[name] for name, tensor in pairs.items()}
    return [(tensor, encoders[tensor.name]) for tensor in ports.inputs]


def _share(encoder: InputEncoder, tensor: Tensor, scale: float | None, path: str) -> _SharedInput:
    kept_channels, sample_shape = _match_shapes(encoder, tensor.original, path)
    is_unscaled = _is_unscaled(encoder.tensor, encoder.scale)
    if is_unscaled and not _is_unscaled(tensor, scale):
        raise FileError(
            f"'{encoder.tensor.name}' has no scale, so {path} cannot be given its values",
            "Give --calib FILE or --scale VALUE.",
        )
    label = f"{encoder.source.label}, for {path}"
    return _SharedInput(encoder, label, sample_shape, kept_channels, is_unscaled)


def _is_unscaled(tensor: Tensor, scale: float | None) -> bool:
    return tensor.layout != PLAIN and tensor.is_integer and scale is None


def _match_shapes(
    encoder: InputEncoder, tensor: Tensor, path: str
) -> tuple[int | None, tuple[int, ...]]:
    """How many channels to keep, if the others are padding, and the reference's sample shape."""
    shape = encoder.sample_shape
    offered: dict[int | None, tuple[int, ...]] = {None: shape}
    if shape[:1] == (4,):
        for channels in encoder.tensor.original.channel_counts[1:]:
            offered[channels] = (channels, *shape[1:])
    accepted = [(channels, *tensor.shape[2:]) for channels in tensor.channel_counts] or [()]
    if encoder.tensor.placement and tensor.placement:
        for kept_channels, offered_shape in offered.items():
            for accepted_shape in accepted:
                if without_unit_axes(offered_shape) == without_unit_axes(accepted_shape):
                    return kept_channels, accepted_shape
    raise FileError(
        f"a sample of '{encoder.tensor.name}' is {format_shape(shape)}, and one of "
        f"'{tensor.name}' in {path} is {format_shape(tensor.shape[1:])}",
        "Give a reference with the same inputs, or save its outputs with -o and give those.",
    )
