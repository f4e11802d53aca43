"""Joining a pipeline's stages by the names of their tensors."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from dlatool import messages
from dlatool.errors import UsageError
from dlatool.messages import quoted
from dlatool.runtime.pipeline import forms
from dlatool.runtime.pipeline.description import (
    Declared,
    Description,
    Entry,
    KernelEntry,
    ModelEntry,
)
from dlatool.runtime.pipeline.wiring import Buffer, Conversion, Step, Wiring
from dlatool.runtime.stages.kernel.arguments import Argument, load_arguments
from dlatool.tensors.names import find_name, unknown_name
from dlatool.tensors.ports import PLAIN, Ports, Tensor
from dlatool.tensors.scales import resolve_scales


class _Sides(NamedTuple):
    """A model's own buffers, under the pipeline's names."""

    inputs: list[Buffer]
    outputs: list[Buffer]


def join(description: Description, models: Mapping[ModelEntry, Ports], taps_all: bool) -> Wiring:
    joiner = _Joiner(
        description, {each: _sides(description, each, models[each]) for each in models}
    )
    steps = list(map(joiner.step_for, description.stages))
    outputs = joiner.outputs(steps)
    taps, tap_conversions = joiner.taps() if taps_all else ([], [])
    ports = Ports(
        joiner.as_declared(joiner.inputs, description.inputs),
        joiner.as_declared(outputs, description.output_types),
    )
    return Wiring(ports, joiner.inputs, outputs, steps, taps, tap_conversions)


def _sides(description: Description, entry: ModelEntry, ports: Ports) -> _Sides:
    own = [tensor.name for side in ports for tensor in side]
    ours = {name: name for name in own}
    for given, (new_name, line) in entry.bind.items():
        with description.at(line):
            if (name := find_name(given, own)) is None:
                raise unknown_name(given, "tensor", own)
            ours[name] = new_name
    with description.at(entry.line):
        # An ONNX model's cache is for what is inside it.
        is_plain = all(tensor.layout == PLAIN for side in ports for tensor in side)
        scales = {} if is_plain else resolve_scales(ports, entry.calib, entry.scale)

    def renamed(tensor: Tensor) -> Buffer:
        return Buffer(replace(tensor, name=ours[tensor.name]), scales.get(tensor.name))

    inputs = [tensor.with_format(entry.input_formats.get(tensor.name)) for tensor in ports.inputs]
    return _Sides(list(map(renamed, inputs)), list(map(renamed, ports.outputs)))


class _Joiner:
    def __init__(self, description: Description, models: Mapping[ModelEntry, _Sides]) -> None:
        self._description, self._models = description, models
        self._batch = next((each.tensor.batch for at in models.values() for each in at.inputs), 1)
        self.inputs: list[Buffer] = []
        self._latest: dict[str, Buffer] = {}  # each tensor so far, as it was given or written
        self._unpacked: dict[Buffer, Buffer] = {}
        self._unread: set[str] = set()
        self._readers: dict[str, list[Entry]] = {}
        self._first_writers: dict[str, Entry] = {}
        self._taken_as: dict[str, tuple[ModelEntry, Buffer]] = {}  # by the first model to read it
        for entry in description.stages:
            self._survey(entry)

    def step_for(self, entry: Entry) -> Step:
        step = Step(entry)
        if isinstance(entry, ModelEntry):
            with self._description.at(entry.line):
                for wanted in self._models[entry].inputs:
                    step.reads.append(self._for_model(wanted, step))
                for buffer in self._models[entry].outputs:
                    self._check_is_new(buffer.name, step)
                    step.writes.append(buffer)
        else:
            for argument, line in entry.arguments:
                with self._description.at(line):
                    step.arguments.append(self._for_argument(argument, entry, step))
        if not step.writes:
            with self._description.at(entry.line):
                raise UsageError(f"{entry.name} writes no tensor", "Add out=NAME to its `args:`.")
        self._latest |= {buffer.name: buffer for buffer in step.writes}
        self._unread |= {buffer.name for buffer in step.writes}
        return step

    def outputs(self, steps: list[Step]) -> list[Buffer]:
        description = self._description
        for name, declared in description.inputs.items():
            if name not in self._readers:
                with description.at(declared.line):
                    raise UsageError(f"no stage reads the input '{name}'", "Rename or remove it.")
        written = [name for name, buffer in self._latest.items() if buffer not in self.inputs]
        for name, line in description.outputs.items():
            if name not in written:
                with description.at(line):
                    raise UsageError(f"no stage writes '{name}'", f"Use one of: {quoted(written)}.")
        names = list(description.outputs) or [name for name in written if name in self._unread]
        for step in steps:
            if all(each.name in self._unread - set(names) for each in step.writes):
                place = f"{description.path}:{step.entry.line}"
                messages.warn(f"{place}: nothing that {step.entry.name} writes is used")
        return [self._latest[name] for name in names]

    def as_declared(
        self, buffers: list[Buffer], types: Mapping[str, Declared]
    ) -> tuple[Tensor, ...]:
        tensors = []
        parts = (sides for entry, sides in self._models.items() if entry.is_built)
        built = {buffer.name for sides in parts for buffer in sides.outputs}
        for buffer in buffers:
            if (declared := types.get(buffer.name)) is None:
                tensors.append(buffer.tensor)
                continue
            is_input, is_built = buffer in self.inputs, buffer.name in built
            with self._description.at(declared.line):
                tensors.append(
                    forms.as_declared(buffer, declared.dtype, declared.shape, is_input, is_built)
                )
        return tuple(tensors)

    def taps(self) -> tuple[list[Buffer], list[Conversion]]:
        taps, conversions = [], []
        for buffer in self._latest.values():
            if buffer in self.inputs or not buffer.tensor.placement:
                continue
            if buffer.is_packed and buffer not in self._unpacked:
                self._unpacked[buffer] = forms.plain_twin(buffer)
                conversions.append(Conversion(buffer, self._unpacked[buffer], buffer.tensor.shape))
            taps.append(self._unpacked.get(buffer, buffer))
        return taps, conversions

    def _survey(self, entry: Entry) -> None:
        if isinstance(entry, ModelEntry):
            reads, writes = ([each.name for each in side] for side in self._models[entry])
            for buffer in self._models[entry].inputs:
                self._taken_as.setdefault(buffer.name, (entry, buffer))
        else:
            tensors = [each for each, _ in entry.arguments if each.tensor]
            reads = [each.tensor for each in tensors if each.is_read]
            writes = [each.tensor for each in tensors if each.role == "out"]
        for name in reads:
            self._readers.setdefault(name, []).append(entry)
        for name in writes:
            self._first_writers.setdefault(name, entry)

    def _for_model(self, wanted: Buffer, step: Step) -> Buffer:
        given = self._read(wanted.name, step)
        is_from_model = given not in self.inputs and given is not wanted
        if is_from_model and forms.is_unscaled(given) and forms.is_unscaled(wanted):
            raise UsageError(
                f"'{given.name}' has no scale in either model, so its integers may mean other "
                f"values to {step.entry.name}",
                "Give both stages `calib:`; or if they were calibrated alike, the same `scale:`.",
            )
        # cuDLA registers a buffer once, so a model that takes a tensor twice gets two.
        has_zero_padding = given in self.inputs or given is wanted
        if forms.can_share(given, wanted, has_zero_padding) and given not in step.reads:
            return given
        is_from_onnx = (
            any(given in each.outputs for each in self._models.values()) and not given.is_packed
        )
        is_on_host = is_from_onnx or not wanted.is_packed
        step.conversions.append(
            forms.conversion_between(given, wanted, step.entry.name, is_on_host)
        )
        return wanted

    def _for_argument(
        self, argument: Argument, entry: KernelEntry, step: Step
    ) -> tuple[Argument, Buffer | None]:
        if argument.role == "scalar":
            return argument, None
        if argument.path:
            (loaded,) = load_arguments([argument])
            array = Tensor(argument.path, loaded.shape, loaded.dtype, loaded.size_bytes)
            step.reads.append(Buffer(array, constant=loaded.data))
            return replace(loaded, path=None), step.reads[-1]
        name = argument.tensor
        is_known = name in self._latest or name in self._description.inputs
        if argument.role == "out" or (argument.is_written and argument.dtype and not is_known):
            buffer = self._created(argument, entry, step)
            step.zeroed += [buffer] if argument.is_read else []
        else:
            buffer = self._for_kernel(argument, entry, step)
            if argument.dtype:
                stated = forms.declared_buffer(name, argument.dtype, argument.shape, self._batch)
                forms.joined_shape(buffer.tensor, stated.tensor, entry.name)
                forms.check_type(buffer.tensor, argument.dtype, entry.name)
        step.reads += [buffer] if argument.is_read else []
        step.writes += [buffer] if argument.is_written else []
        return _standing_for(argument, buffer), buffer

    def _for_kernel(self, argument: Argument, entry: KernelEntry, step: Step) -> Buffer:
        given = self._read(argument.tensor, step)
        if argument.is_written:
            is_twice = given.name in (each.name for each in step.writes)
            if is_twice or (entry.packed and given.is_packed):
                raise UsageError(
                    f"'{given.name}' cannot be changed in place here", "Write in=NAME, out=OTHER."
                )
            step.copies.append(forms.conversion_between(given, forms.plain_twin(given), entry.name))
            return step.copies[-1].target
        if entry.packed or not given.is_packed:
            return given
        if given not in self._unpacked:
            self._unpacked[given] = plain = forms.plain_twin(given)
            step.conversions.append(forms.conversion_between(given, plain, entry.name))
        return self._unpacked[given]

    def _created(self, argument: Argument, entry: KernelEntry, step: Step) -> Buffer:
        name, stated = argument.tensor, None
        self._check_is_new(name, step)
        if argument.dtype:
            stated = forms.declared_buffer(name, argument.dtype, argument.shape, self._batch)
        if name not in self._taken_as:
            if stated is None:
                raise UsageError(
                    f"'{name}' has no type or shape, and no model takes it",
                    f"Write {argument.role}={name}:float32:100x6, or use a model's name: "
                    f"{quoted(self._taken_as)}.",
                )
            return stated
        model, wanted = self._taken_as[name]
        if stated:
            forms.joined_shape(stated.tensor, wanted.tensor, model.name)
            dtype = (wanted if entry.packed else forms.plain_twin(wanted)).tensor.dtype
            forms.check_type(stated.tensor, dtype, model.name)
        return wanted if entry.packed else stated or forms.plain_twin(wanted)

    def _read(self, name: str, step: Step) -> Buffer:
        if name not in self._latest:
            self._latest[name] = self._as_input(name, step)
            self.inputs.append(self._latest[name])
        self._unread.discard(name)
        return self._latest[name]

    def _as_input(self, name: str, step: Step) -> Buffer:
        """If models alone read it, and alike, the host packs it just as for one by itself."""
        declared = self._description.inputs.get(name)
        if name in self._first_writers and not declared:
            raise UsageError(
                f"'{name}' is read before line {self._first_writers[name].line} writes it",
                "Put its writer first, or give one of them another name with `bind:`.",
            )
        _, wanted = self._taken_as.get(name, (None, None))
        is_alike = self._is_read_alike(name)
        if declared:
            with self._description.at(declared.line):
                stated = forms.declared_buffer(name, declared.dtype, declared.shape, self._batch)
            if not (wanted and is_alike):
                return stated
            forms.joined_shape(stated.tensor, wanted.tensor, step.entry.name)
            if declared.dtype == wanted.tensor.as_given.dtype:
                return wanted
            forms.check_type(stated.tensor, forms.REAL, step.entry.name)
            return forms.with_integers(wanted, "numbers")
        if wanted is None:
            raise UsageError(
                f"unknown tensor '{name}'",
                "Declare it under `inputs:`, or use one of: "
                f"{quoted(dict.fromkeys((*self._description.inputs, *self._latest)))}.",
            )
        if is_alike:
            return wanted
        twin = forms.plain_twin(wanted)
        return forms.with_integers(twin, "ambiguous") if wanted.scale else twin

    def _is_read_alike(self, name: str) -> bool:
        readers = [each for each in self._readers[name] if isinstance(each, ModelEntry)]
        taken = [it for model in readers for it in self._models[model].inputs if it.name == name]
        if len(taken) > 1 and any(buffer.tensor.input_format for buffer in taken):
            return False
        kinds = {(buffer.tensor.shape, buffer.tensor.dtype, buffer.scale) for buffer in taken}
        return readers == self._readers[name] and len(kinds) == 1

    def _check_is_new(self, name: str, step: Step) -> None:
        if name in self._description.inputs or self._latest.get(name) in self.inputs:
            problem = f"'{name}' is an input, and cannot be written"
        elif name in self._latest or name in (each.name for each in step.writes):
            first = self._first_writers.get(name, step.entry).line
            problem = f"'{name}' is written twice; the first time is on line {first}"
        else:
            return
        raise UsageError(problem, "Give one another name. `bind:` renames a model's tensors.")


def _standing_for(argument: Argument, buffer: Buffer) -> Argument:
    tensor = buffer.tensor
    if not buffer.is_packed:
        return replace(argument, dtype=tensor.dtype or "", shape=tensor.shape)
    # Its padding must stay zero, so it is not filled with poison as an `out` would be.
    role = "inout" if argument.is_written else "in"
    dtype = tensor.dtype or "uint8"
    return replace(
        argument, role=role, dtype=dtype, shape=tensor.shape, padded_bytes=tensor.size_bytes
    )
