"""The samples that `calibrate` and `build` run an ONNX model on."""

import contextlib
from collections.abc import Generator

from dlatool.data.loader import Batch, fill_with_repeats
from dlatool.networks.graph import Graph
from dlatool.networks.node_executor import Values
from dlatool.networks.quantisation.calibration import InferenceInputs
from dlatool.service.planning.inputs import OpenInputs


class ModelSamples:
    """A model's inputs for each inference, in its own shapes and types."""

    def __init__(self, graph: Graph, inputs: OpenInputs) -> None:
        self.loader = inputs.loader
        self._encoding = inputs.encoding
        self._graph = graph
        self._was_read = False

    def inferences(self) -> Generator[InferenceInputs, None, None]:
        """Make one pass over all the samples. The first pass reports on what it converted."""
        is_first_pass = not self._was_read
        self._was_read = True
        if is_first_pass:
            self._encoding.note_layouts(self.loader.samples)
        with contextlib.closing(self.loader.map(self._convert, inferences=1)) as converted:
            yield from converted
        if is_first_pass:
            self._encoding.report()

    def spread(self, max_inferences: int) -> list[Values]:
        """The inputs of a few inferences, from all over the samples."""
        return [self._convert(batch).inputs for batch in self.loader.read_spread(max_inferences)]

    def _convert(self, batch: Batch) -> InferenceInputs:
        inputs = {}
        for name, encoder in self._encoding.inputs.items():
            values = encoder.convert(batch.arrays[name])
            values = fill_with_repeats(values, encoder.tensor.batch)
            inputs[name] = values.reshape(self._graph.known_shape(name))
        return InferenceInputs(inputs, batch.size, self.loader.batch_size)
