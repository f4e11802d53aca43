"""A build's folder. Its pipeline file holds the record that compiling needs, under `x-build`."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import yaml

from dlatool.errors import FileError, UsageError, reporting
from dlatool.files.footprint import Footprint
from dlatool.files.reading import read_bytes
from dlatool.files.text import decode_text
from dlatool.files.writing import make_folder, writing
from dlatool.formats.onnx_limits import MAX_FILE_BYTES
from dlatool.process import interrupts
from dlatool.service.options.yaml_tree import Node, parse_yaml
from dlatool.service.planning.pipeline_file import parse_pipeline

PIPELINE, DLA, TAIL, CACHE = "pipeline.yaml", "dla.onnx", "tail.onnx", "scales.cache"
LOADABLE, LOG = "model.loadable", "trtexec.log"
FILES = (DLA, TAIL, CACHE, PIPELINE, LOADABLE, LOG)
_RECORD = "x-build"
_STAGE_KEYS = ("model", "calib", "fp16-nodes")
_PREPARE_IT = "Run `dlatool build MODEL.onnx -o DIR`, and copy that folder whole."


@dataclass(frozen=True, slots=True)
class Record:
    target: str
    jetpack: int
    precision: str
    fits: str
    cut: list[str]
    fp16_nodes: list[str]  # as dla.onnx names them
    fp16_io_nodes: list[str]
    dla_share: float | None
    cosine: float | None
    digest: str  # of what was proved and measured

    @property
    def needs_cache(self) -> bool:
        """For JetPack 7 the scales are in the model."""
        return self.precision == "int8" and self.jetpack < 7

    @property
    def pinned(self) -> list[str]:
        return [*self.fp16_nodes, *self.fp16_io_nodes]


@dataclass(frozen=True, slots=True)
class Folder:
    """All of it is held in memory, so that nothing is written until the outcome is known."""

    record: Record
    pipeline: dict[str, Any]
    files: dict[str, bytes]  # the others, by name

    def with_dla_stage(self, stage: Mapping[str, Any]) -> "Folder":
        """What the user has added to the pipeline, or to that stage, stays."""
        stages = [
            {**stage, **{key: each[key] for key in each if key not in _STAGE_KEYS}}
            if each.get("model") in (DLA, LOADABLE)
            else each
            for each in self.pipeline["stages"]
        ]
        return Folder(self.record, self.pipeline | {"stages": stages}, self.files)

    def pipeline_text(self) -> bytes:
        document = self.pipeline | {_RECORD: asdict(self.record)}
        return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=100).encode()


def digest_of(files: Mapping[str, bytes], scales: Mapping[str, float]) -> str:
    """Of the scales and not their file, whose line ends may change on its way to a board."""
    listed = repr(sorted((name, f"{scale:.5g}") for name, scale in scales.items()))
    return hashlib.sha256(files[DLA] + files.get(TAIL, b"") + listed.encode()).hexdigest()


def footprint_of(path: str) -> Footprint:
    return Footprint(writes=[os.path.join(path, name) for name in FILES], folders=[path])


def holds_a_build(path: str) -> bool:
    """A folder that has files of those names from elsewhere is refused."""
    present = [name for name in FILES if os.path.lexists(os.path.join(path, name))]
    if present and not (PIPELINE in present and _RECORD in decode_text(_read(path, PIPELINE))):
        raise UsageError(
            f"{path} has a {present[0]} that `dlatool build` did not write",
            "Choose another folder with -o, or move that file.",
        )
    return bool(present)


def read_folder(path: str) -> Folder:
    """As it was prepared, even if it has been compiled since."""
    file = os.path.join(path, PIPELINE)
    if not os.path.exists(file):
        raise FileError(f"{path} is not a prepared folder: it has no {PIPELINE}", _PREPARE_IT)
    data = _read(path, PIPELINE)
    parse_pipeline(file, data)
    pipeline = _as_written(parse_yaml(decode_text(data))) | {"version": 1}
    record = _record_in(file, pipeline.pop(_RECORD, None))
    prepared = _prepared_stage(record)
    _check_dla_stage(file, pipeline["stages"], prepared)
    needed = [DLA, *(each.get("model") for each in pipeline["stages"]), prepared.get("calib")]
    files = {
        name: _read(path, name)
        for name in (DLA, TAIL, CACHE)
        if name in needed or os.path.exists(os.path.join(path, name))
    }
    return Folder(record, pipeline, files).with_dla_stage(prepared)


def write_folder(path: str, folder: Folder) -> list[str]:
    """Every draft is complete before any file is replaced, and the pipeline comes last."""
    files = {PIPELINE: folder.pipeline_text(), **folder.files}
    make_folder(path)
    with interrupts.held(), contextlib.ExitStack() as drafts:
        for name, data in files.items():
            draft = drafts.enter_context(writing(os.path.join(path, name)))
            draft.write(data)
            draft.flush()
        for name in (name for name in FILES if name not in files):
            stale = os.path.join(path, name)
            with reporting("remove", stale), contextlib.suppress(FileNotFoundError):
                os.unlink(stale)
    return [os.path.join(path, name) for name in FILES if name in files]


def _read(path: str, name: str) -> bytes:
    return read_bytes(os.path.join(path, name), MAX_FILE_BYTES)


def _as_written(node: Node) -> Any:
    """Every value stays text, as `run` reads it. YAML would write a name like 010 back as 8."""
    if isinstance(node.value, dict):
        return {key: _as_written(each) for key, each in node.value.items()}
    return list(map(_as_written, node.value)) if isinstance(node.value, list) else node.value


def _prepared_stage(record: Record) -> dict[str, Any]:
    if not record.needs_cache:
        return {"model": DLA}
    return {"model": DLA, "calib": CACHE} | ({"fp16-nodes": record.pinned} if record.pinned else {})


def _check_dla_stage(file: str, stages: list[dict[str, Any]], prepared: dict[str, Any]) -> None:
    """Compiling goes by the record, so an edited stage would simulate one thing and get another."""
    own = [each for each in stages if each.get("model") in (DLA, LOADABLE)]
    if not own:
        raise FileError(f"{file} has no stage for {DLA} or {LOADABLE}", _PREPARE_IT)
    for stage in own:
        for key in ("calib", "fp16-nodes"):
            is_spent = stage["model"] == LOADABLE and key not in stage
            if not is_spent and stage.get(key) != prepared.get(key):
                raise FileError(
                    f"{file}: `{key}` of {stage['model']} is not what the folder was prepared with",
                    f"Undo the edit, or build again from the model with the --{key} that you want.",
                )


def _record_in(file: str, written: object) -> Record:
    if not isinstance(written, dict):
        raise FileError(f"{file} was not written by `dlatool build`", _PREPARE_IT)
    readers: dict[str, Callable[[object], object]] = {
        "target": lambda value: _one_of(value, "orin", "xavier"),
        "jetpack": lambda value: int(_one_of(value, "5", "6", "7")),
        "precision": lambda value: _one_of(value, "fp16", "int8"),
        "fits": _text,
        **dict.fromkeys(("cut", "fp16_nodes", "fp16_io_nodes"), _texts),
        **dict.fromkeys(("dla_share", "cosine"), _number),
        "digest": _text,
    }
    values: dict[str, Any] = {}
    for key, read in readers.items():
        try:
            values[key] = read(written[key])
        except (KeyError, ValueError) as error:
            raise FileError(
                f"{file}: `{key}` under `{_RECORD}` is missing or damaged", _PREPARE_IT
            ) from error
    return Record(**values)


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(value)
    return value


def _one_of(value: object, *choices: str) -> str:
    if value not in choices:
        raise ValueError(value)
    return _text(value)


def _texts(value: object) -> list[str]:
    if not isinstance(value, list):
        raise ValueError(value)
    return list(map(_text, value))


def _number(value: object) -> float | None:
    """YAML's .nan, as for an output that overflowed, is no figure either."""
    return None if value in (None, ".nan") else float(_text(value))
