"""The options of `run`."""

from dataclasses import dataclass

from dlatool.checks.options import CheckOptions, Tolerances
from dlatool.data.saving import Destination, folder_io_paths
from dlatool.files.io_paths import IoPaths
from dlatool.options.option import Given, record
from dlatool.runtime.stages.base import StageSpec
from dlatool.service.planning.model_options import ModelOptions
from dlatool.service.planning.plan import paths_of
from dlatool.tensors.names import NamedFile
from dlatool.tensors.ports import Ports


@dataclass(frozen=True, slots=True)
class RunRequest:
    model_options: ModelOptions
    checks: CheckOptions
    output: str | None = None
    save_inputs: str | None = None
    dump_layers: str | None = None
    layers: bool = False

    @property
    def reads(self) -> list[NamedFile]:
        return [*self.model_options.reads, *self.checks.reads]

    def io_paths(self, spec: StageSpec | None = None, ports: Ports | None = None) -> IoPaths:
        """The files that go into a folder are known only from the model."""
        inputs, outputs = (
            ([tensor.name for tensor in side] for side in ports) if ports else (None, None)
        )
        reads = paths_of(self.reads) + (spec.reads if spec else [])
        return IoPaths(reads, list(filter(None, [self.checks.predictions]))).joined(
            Destination(self.output, outputs).io_paths,
            Destination(self.save_inputs, inputs).io_paths,
            folder_io_paths(self.dump_layers, spec.layers if spec else []),
        )


def run_request(model: str, given: Given) -> RunRequest:
    checks = record(CheckOptions, given, tolerances=record(Tolerances, given))
    return record(RunRequest, given, model_options=ModelOptions.of(model, given), checks=checks)
