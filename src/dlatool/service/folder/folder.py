"""A build folder in memory, so that nothing is written until the outcome is known."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from dlatool.errors import FileError
from dlatool.service.folder import yaml_editing
from dlatool.service.folder.hashes import hash_of
from dlatool.service.folder.pipeline_text import (
    BUILD_STAGE_KEYS,
    PipelineText,
    StageKeys,
    hash_interface,
    model_of,
)
from dlatool.service.folder.record import (
    CACHE,
    DLA,
    LOADABLE,
    PREPARE_HINT,
    RECORD_KEY,
    TAIL,
    BuildRecord,
)

_TOP_KEYS = ("version", "inputs", "stages", "outputs", RECORD_KEY)


@dataclass(frozen=True, slots=True)
class BuildFolder:
    """What `build` writes: a pipeline file with a record in it, and the files that it names."""

    record: BuildRecord
    pipeline: PipelineText
    files: dict[str, bytes]  # all but the pipeline file, by name

    @classmethod
    def new(
        cls, record: BuildRecord, files: dict[str, bytes], inputs: Any, outputs: Any
    ) -> "BuildFolder":
        """Make a prepared folder, whose pipeline declares these `inputs` and `outputs`."""
        stages = [prepared_stage(record), *_stages_after_dla(record)]
        document = {"version": 1, "inputs": inputs, "stages": stages, "outputs": outputs}
        record = replace(record, interface_sha256=hash_interface(document, record))
        folder = cls(record, PipelineText.parse(yaml_editing.dump(document)), {})
        return folder.with_files(files, prepared_stage(record))

    @property
    def interface_hash(self) -> str:
        """The hash of the inputs and outputs that `build` declared."""
        return self.record.interface_sha256 or hash_interface(self.pipeline.document, self.record)

    @property
    def is_edited(self) -> bool:
        """Whether the pipeline has anything that `build` did not put there."""
        pipeline = self.pipeline
        first_stage, *later_stages = pipeline.stages
        return (
            bool(yaml_editing.comments_in(pipeline.text))
            or not pipeline.document.keys() <= set(_TOP_KEYS)
            or 0 not in pipeline.dla_stages
            or not first_stage.keys() <= set(BUILD_STAGE_KEYS)
            or later_stages != _stages_after_dla(self.record)
            or self.interface_hash != hash_interface(pipeline.document, self.record)
        )

    def with_files(self, files: Mapping[str, bytes], dla_stage: StageKeys) -> "BuildFolder":
        """Replace all the files, and update the record and the DLA's stage to go with them."""
        hashes = {name: hash_of(name, data) for name, data in files.items()}
        record = replace(self.record, files=hashes)
        return BuildFolder(record, self.pipeline.with_build(record, dla_stage), dict(files))

    def with_pipeline_of(self, other: "BuildFolder") -> "BuildFolder":
        """Put this build into the pipeline of another, which its user may have edited."""
        dla_stage = next(iter(self.pipeline.dla_stages.values()))
        return replace(self, pipeline=other.pipeline.with_build(self.record, dla_stage))

    def check_stages(self, path: str) -> None:
        """Refuse an edited DLA stage, which would simulate a model that is never compiled.

        Compiling goes by the record, and not by the stage.
        """
        if not self.pipeline.dla_stages:
            raise FileError(f"{path} has no stage for {DLA} or {LOADABLE}", PREPARE_HINT)
        prepared = prepared_stage(self.record)
        for stage in self.pipeline.dla_stages.values():
            for key in ("calib", "fp16-nodes"):
                # Compiling removes the keys that a loadable no longer needs.
                if model_of(stage) == LOADABLE and key not in stage:
                    continue
                value = stage.get(key)
                if key == "calib" and key in stage:
                    value = os.path.normpath(stage[key])
                if value != prepared.get(key):
                    raise FileError(
                        f"{path}: `{key}` of {stage['model']} is not what the folder was "
                        "prepared with",
                        f"Undo the edit, or build again from the model with the --{key} that "
                        "you want.",
                    )


def prepared_stage(record: BuildRecord) -> StageKeys:
    """Write the DLA's stage as it is before compiling."""
    stage: StageKeys = {"model": DLA}
    if record.needs_cache:
        stage["calib"] = CACHE
        if record.pinned:
            stage["fp16-nodes"] = record.pinned
    return stage


def _stages_after_dla(record: BuildRecord) -> list[StageKeys]:
    return [{"model": TAIL}] if record.has_tail else []
