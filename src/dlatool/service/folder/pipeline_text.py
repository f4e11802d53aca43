"""A build folder's pipeline file, which `build` updates while keeping its user's edits."""

import hashlib
import json
import os
from dataclasses import dataclass
from typing import Any

import yaml

from dlatool.errors import UsageError
from dlatool.options.yaml_files import parse_document
from dlatool.options.yaml_tree import YamlNode
from dlatool.service.folder import yaml_editing
from dlatool.service.folder.record import DLA, LOADABLE, PIPELINE, RECORD_KEY, TAIL, BuildRecord

# The keys of the DLA's stage that `build` writes. Any others are the user's.
BUILD_STAGE_KEYS = ("model", "calib", "fp16-nodes")

StageKeys = dict[str, Any]


@dataclass(frozen=True, slots=True)
class PipelineText:
    """The text of a pipeline file, beside what it parses to."""

    text: str
    document: dict[str, Any]  # in which every value stays text, as `run` reads it

    @classmethod
    def parse(cls, text: str) -> "PipelineText":
        return cls.from_tree(text, parse_document(text.encode(errors="surrogateescape")))

    @classmethod
    def from_tree(cls, text: str, tree: YamlNode) -> "PipelineText":
        return cls(text, _plain_values(tree))

    @property
    def data(self) -> bytes:
        return self.text.encode(errors="surrogateescape")

    @property
    def stages(self) -> list[StageKeys]:
        return list(self.document["stages"])

    @property
    def dla_stages(self) -> dict[int, StageKeys]:
        """The DLA's stages, by their index. A user may run the model twice."""
        stages = enumerate(self.stages)
        return {index: stage for index, stage in stages if model_of(stage) in (DLA, LOADABLE)}

    @property
    def is_compiled(self) -> bool:
        return any(model_of(stage) == LOADABLE for stage in self.stages)

    @property
    def has_users_stages(self) -> bool:
        return any(model_of(stage) not in (DLA, LOADABLE, TAIL) for stage in self.stages)

    def with_build(self, record: BuildRecord, dla_stage: StageKeys) -> "PipelineText":
        """Replace the record and the DLA's stages, and leave all the other text as it is."""
        try:
            edited = PipelineText.parse(self._edit(record, dla_stage))
            expected = self.document | {
                "stages": self._stages_with(dla_stage),
                RECORD_KEY: edited.document[RECORD_KEY],
            }
            # An alias elsewhere may have changed along with the stage.
            if edited.document == expected:
                return edited
        except (yaml.YAMLError, UsageError, KeyError):
            pass
        raise UsageError(
            f"the DLA's stage in {PIPELINE} cannot be updated without changing your edits",
            "Write that stage out in full, with no anchor or alias.",
        )

    def _edit(self, record: BuildRecord, dla_stage: StageKeys) -> str:
        text = self.text
        for index, stage in self.dla_stages.items():
            for key in BUILD_STAGE_KEYS:
                value = dla_stage.get(key)
                if stage.get(key) != value:
                    text = yaml_editing.with_entry(text, ["stages", index], key, value)
        return yaml_editing.with_entry(text, [], RECORD_KEY, record.as_written())

    def _stages_with(self, dla_stage: StageKeys) -> list[StageKeys]:
        stages = self.stages
        build_keys = {key: dla_stage[key] for key in BUILD_STAGE_KEYS if key in dla_stage}
        for index, stage in self.dla_stages.items():
            users_keys = {key: stage[key] for key in stage if key not in BUILD_STAGE_KEYS}
            stages[index] = users_keys | build_keys
        return stages


def model_of(stage: StageKeys) -> str:
    return os.path.normpath(stage.get("model") or ".")


def hash_interface(document: dict[str, Any], record: BuildRecord) -> str:
    """Hash all that a user's own stages depend on."""
    interface = [document.get("inputs"), document.get("outputs"), record.has_tail]
    return hashlib.sha256(json.dumps(interface).encode()).hexdigest()


def _plain_values(node: YamlNode) -> Any:
    if isinstance(node.value, dict):
        return {key: _plain_values(value) for key, value in node.value.items()}
    if isinstance(node.value, list):
        return list(map(_plain_values, node.value))
    return node.value
