"""A build folder in memory, so that nothing is written until the outcome is known."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import yaml

from dlatool.errors import FileError, UsageError
from dlatool.files.text import decode_text
from dlatool.options.yaml_tree import YamlNode, parse_yaml
from dlatool.service.folder import yaml_editing
from dlatool.service.folder.hashes import hash_of
from dlatool.service.folder.record import (
    CACHE,
    DLA,
    LOADABLE,
    PIPELINE,
    PREPARE_HINT,
    RECORD_KEY,
    TAIL,
    BuildRecord,
)

_STAGE_KEYS = ("model", "calib", "fp16-nodes")
_TOP_KEYS = ("version", "inputs", "stages", "outputs", RECORD_KEY)

Stage = dict[str, Any]


@dataclass(frozen=True, slots=True)
class BuildFolder:
    record: BuildRecord
    text: str  # of the pipeline file, with all that its user has added
    files: dict[str, bytes]  # the others, by name

    @classmethod
    def new(
        cls, record: BuildRecord, files: dict[str, bytes], inputs: Any, outputs: Any
    ) -> "BuildFolder":
        """`inputs` and `outputs` are the pipeline's."""
        stages = [prepared_stage(record), *[{"model": TAIL}] * record.has_tail]
        document = {"version": 1, "inputs": inputs, "stages": stages, "outputs": outputs}
        record = replace(record, interface_sha256=_interface_hash(document, record))
        folder = cls(record, yaml_editing.dump(document), {})
        return folder.with_files(files, prepared_stage(record))

    @property
    def document(self) -> dict[str, Any]:
        """Every value stays text, as `run` reads it."""
        document: dict[str, Any] = _as_text(parse_yaml(decode_text(self.pipeline_bytes)))
        return document

    @property
    def pipeline_bytes(self) -> bytes:
        return self.text.encode(errors="surrogateescape")

    @property
    def dla_stages(self) -> dict[int, Stage]:
        """By their places in the pipeline. A user may run the model twice."""
        stages = enumerate(self.document["stages"])
        return {at: stage for at, stage in stages if _model_of(stage) in (DLA, LOADABLE)}

    @property
    def is_compiled(self) -> bool:
        return any(_model_of(stage) == LOADABLE for stage in self.dla_stages.values())

    @property
    def interface_hash(self) -> str:
        return self.record.interface_sha256 or _interface_hash(self.document, self.record)

    @property
    def has_users_stages(self) -> bool:
        return any(
            _model_of(stage) not in (DLA, LOADABLE, TAIL) for stage in self.document["stages"]
        )

    @property
    def is_edited(self) -> bool:
        """Whether its pipeline has anything that `build` did not put there."""
        document = self.document
        first, *later = document["stages"]
        return (
            bool(yaml_editing.comments_in(self.text))
            or not document.keys() <= set(_TOP_KEYS)
            or 0 not in self.dla_stages
            or not first.keys() <= set(_STAGE_KEYS)
            or later != [{"model": TAIL}] * self.record.has_tail
            or self.interface_hash != _interface_hash(document, self.record)
        )

    def with_files(self, files: Mapping[str, bytes], dla_stage: Stage) -> "BuildFolder":
        """With just those files, and a record and a stage for the DLA that go with them."""
        record = replace(self.record, files={name: hash_of(name, files[name]) for name in files})
        return BuildFolder(record, self._text_for(record, dla_stage), dict(files))

    def with_text_of(self, other: "BuildFolder") -> "BuildFolder":
        """This build, in the pipeline that a user has made of another."""
        stage = next(iter(self.dla_stages.values()))
        return replace(self, text=other._text_for(self.record, stage))

    def check_stages(self, path: str) -> None:
        """Compiling goes by the record, so an edited stage would simulate another model."""
        if not self.dla_stages:
            raise FileError(f"{path} has no stage for {DLA} or {LOADABLE}", PREPARE_HINT)
        prepared = prepared_stage(self.record)
        for stage in self.dla_stages.values():
            for key in ("calib", "fp16-nodes"):
                is_spent = _model_of(stage) == LOADABLE and key not in stage
                given = (
                    os.path.normpath(stage[key])
                    if key == "calib" and key in stage
                    else stage.get(key)
                )
                if not is_spent and given != prepared.get(key):
                    raise FileError(
                        f"{path}: `{key}` of {stage['model']} is not what the folder was "
                        "prepared with",
                        f"Undo the edit, or build again from the model with the --{key} that "
                        "you want.",
                    )

    def _text_for(self, record: BuildRecord, dla_stage: Stage) -> str:
        wanted, text = self.document, self.text
        try:
            for at, stage in self.dla_stages.items():
                for key in _STAGE_KEYS:
                    if stage.get(key) != dla_stage.get(key):
                        text = yaml_editing.with_entry(
                            text, ["stages", at], key, dla_stage.get(key)
                        )
                others = {key: stage[key] for key in stage if key not in _STAGE_KEYS}
                ours = {key: dla_stage[key] for key in _STAGE_KEYS if key in dla_stage}
                wanted["stages"][at] = others | ours
            text = yaml_editing.with_entry(text, [], RECORD_KEY, record.as_written())
            edited = replace(self, text=text).document
            is_right = edited == wanted | {RECORD_KEY: edited[RECORD_KEY]}
        except (yaml.YAMLError, UsageError, KeyError):
            is_right = False
        if not is_right:
            raise UsageError(
                f"the DLA's stage in {PIPELINE} cannot be updated without changing your edits",
                "Write that stage out in full, with no anchor or alias.",
            )
        return text


def prepared_stage(record: BuildRecord) -> Stage:
    """The DLA's stage before it is compiled."""
    stage: Stage = {"model": DLA}
    if record.needs_cache:
        stage["calib"] = CACHE
    if record.needs_cache and record.pinned:
        stage["fp16-nodes"] = record.pinned
    return stage


def _model_of(stage: Stage) -> str:
    return os.path.normpath(stage.get("model") or ".")


def _interface_hash(document: Mapping[str, Any], record: BuildRecord) -> str:
    """Of all that a user's own stages depend on."""
    interface = [document.get("inputs"), document.get("outputs"), record.has_tail]
    return hashlib.sha256(json.dumps(interface).encode()).hexdigest()


def _as_text(node: YamlNode) -> Any:
    if isinstance(node.value, dict):
        return {key: _as_text(value) for key, value in node.value.items()}
    if isinstance(node.value, list):
        return list(map(_as_text, node.value))
    return node.value
