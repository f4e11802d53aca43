"""Measures the accuracy that `build --int8` keeps, beside ONNX Runtime's quantiser and NNCF.

python benchmarks/int8_accuracy.py DATA MODELS... [--only yunet] [--classifier other.onnx]

The MODELS folders hold the files that int8_cases.py names. DATA holds the images that calibrate,
and the others that score:

    imagenet_cal/  imagenet_val/  imagenet_val.txt (a file's name and its class on each line)
    coco_cal/      coco_val/      coco_val.json (COCO's annotations)
    face_cal/      face_val/
    text_cal/      text_val/

mAP needs pycocotools, and the tool `nncf` needs NNCF: pip install pycocotools nncf~=3.4.0

Each peer has two scores. "Q/DQ model" is its result in ONNX Runtime, where many tensors stay in
float. "Built" is that model after `dlatool build`, simulated, which is what the DLA would run. Of a
peer's methods, the table has the one whose Q/DQ model scores best. The others go to stderr.

dlatool's time is its whole command, with reading the images and checking the build. A peer's time
is one call of its quantiser, on arrays that are ready.
"""

import argparse
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from int8_boxes import Outputs
from int8_cases import CASES, FURTHER_CASES, Case, classifier
from int8_measures import Score, ValidationSet
from int8_peers import PEERS, count_float_layers, load_nncf, prepare, run_qdq, scale_problems

import dlatool

TOOLS = ("dlatool", *PEERS)
COLUMNS = ("Model", "Measure", "Float", "Tool", "Q/DQ model", "Built", "In fp16", "Time (CPU)")


@dataclass(frozen=True)
class Built:
    """Says what `dlatool build` made of a model."""

    score: str
    time: str = ""
    fp16_share: str = ""


@dataclass(frozen=True)
class Quantised:
    """Says what one method of a peer made of a model."""

    method: str
    model: Path
    score: Score
    time: str


class Stopwatch:
    """Measures elapsed time, and CPU time with the children's, which a busy machine moves less."""

    def __init__(self) -> None:
        self._started = os.times()

    def read(self) -> str:
        *cpu, elapsed = np.subtract(os.times(), self._started)
        return f"{elapsed:.0f} s ({sum(cpu):.0f} s)"


class Trial:
    """Holds one model with its samples and its float results, which all the tools share."""

    def __init__(self, case: Case, model: Path, data: Path, work: Path, limit: int | None) -> None:
        self.case = case
        self.model = model
        self.work = work
        self.calibration_folder = data / f"{case.data}_cal"
        validation_folder = data / f"{case.data}_val"
        names = spread(sorted(os.listdir(validation_folder)), limit)
        self.samples = self.preprocess(validation_folder, names)
        self.measure = case.measure(ValidationSet(validation_folder, names, self.samples.shape[-1]))
        with dlatool.load(model, shape=case.shape) as loaded:
            self._float_results = self.measure.collect(loaded.map(self.samples))
        self.float_score = self.measure.score(self._float_results, self._float_results)

    @cached_property
    def calibration_samples(self) -> np.ndarray:
        return self.preprocess(self.calibration_folder, os.listdir(self.calibration_folder))

    @cached_property
    def model_for_peers(self) -> Path:
        path = self.work / "prepared.onnx"
        prepare(self.model, self.samples.shape[1:], path)
        return path

    def preprocess(self, folder: Path, names: list[str]) -> np.ndarray:
        """Gives the images as dlatool feeds them, so that every tool sees the same values."""
        links = self.work / folder.name
        links.mkdir()
        for name in names:
            (links / name).symlink_to((folder / name).resolve())
        saved = links.with_suffix(".npy")
        done = command("run", self.model, "-i", links, *self.case.flags, "--save-inputs", saved)
        if done.returncode:
            sys.exit(done.stderr)
        return np.load(saved, mmap_mode="r")[:, np.newaxis]

    def score(self, outputs: Iterable[Outputs]) -> Score:
        return self.measure.score(self.measure.collect(outputs), self._float_results)

    def build(self, model: Path, tool: str, *flags: str) -> Built:
        """Builds a model, and scores the folder's simulation."""
        folder = self.work / tool
        data = ("-i", self.calibration_folder, *self.case.flags)
        stopwatch = Stopwatch()
        done = command("build", model, "-o", folder, *data, *flags, "--no-compile", "--format=json")
        time = stopwatch.read()
        report = json.loads(done.stdout or "{}")
        if done.returncode:
            # A build that fails its check writes no folder, so there is nothing to score.
            reasons = report.get("problems") or [done.stderr.strip()]
            print(f"{self.model.name}, {tool}: {'; '.join(reasons)}", file=sys.stderr)
            is_inaccurate = report.get("passed") is False
            return Built("fails its check" if is_inaccurate else "refused", time)
        # A range that clips the input is the quantiser's choice, and so is part of its score.
        with dlatool.load(folder, allow_clipping=True) as loaded:
            score = self.score(loaded.map(self.samples))
        return Built(score.text, time, f"{report['fp16_share']:.1%}")


def command(*arguments: object) -> subprocess.CompletedProcess[str]:
    words = [sys.executable, "-m", "dlatool", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True)


def spread(names: list[str], limit: int | None) -> list[str]:
    """Picks evenly, since neighbouring files are often of similar classes."""
    count = min(limit or len(names), len(names))
    return [names[at * len(names) // count] for at in range(count)]


def dlatool_cells(trial: Trial) -> list[str]:
    built = trial.build(trial.model, "dlatool", "--int8")
    return ["dlatool", "", built.score, built.fp16_share, built.time]


def quantise(trial: Trial, peer: str, method: str) -> Quantised:
    source = trial.model_for_peers
    samples = trial.calibration_samples
    model = trial.work / f"{peer}-{method}.onnx"
    stopwatch = Stopwatch()
    PEERS[peer][method](source, samples, model)
    time = stopwatch.read()
    label = f"{trial.model.name}, {peer}, {method}"
    if problems := scale_problems(model):
        sys.exit(f"{label}: the scales are not the DLA's: {'; '.join(problems)}")
    score = trial.score(run_qdq(model, trial.samples))
    print(f"{label}: {score.text}, in {time}", file=sys.stderr)
    return Quantised(method, model, score, time)


def peer_cells(trial: Trial, peer: str) -> list[str]:
    results = [quantise(trial, peer, method) for method in PEERS[peer]]
    best = max(results, key=lambda result: result.score.value)
    built = trial.build(best.model, peer)
    score = best.score.text
    if float_layers := count_float_layers(best.model):
        score += f", {float_layers} layers in float"
    return [f"{peer}, {best.method}", score, built.score, built.fp16_share, best.time]


def rows(name: str, trial: Trial, tools: list[str]) -> Iterator[list[str]]:
    measure = f"{trial.measure.name}, {len(trial.samples)} images"
    for tool in tools:
        cells = peer_cells(trial, tool) if tool in PEERS else dlatool_cells(trial)
        yield [name, measure, trial.float_score.text, *cells]


def print_row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def find_model(file: str, folders: list[Path]) -> Path:
    for folder in folders:
        if (folder / file).exists():
            return folder / file
    sys.exit(f"{file} is in none of the folders of models. Add its folder, or use --only.")


def chosen_models(options: argparse.Namespace) -> Iterator[tuple[str, Case, Path]]:
    by_default = [] if options.classifier else list(CASES)
    for name in options.only or by_default:
        case = (CASES | FURTHER_CASES)[name]
        yield name, case, find_model(case.file, options.models)
    for path in options.classifier:
        yield path.stem, classifier(path.name), path


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("models", type=Path, nargs="*", help="the folders of models")
    parser.add_argument(
        "--only", nargs="+", choices=[*CASES, *FURTHER_CASES], help="run these models"
    )
    parser.add_argument(
        "--classifier",
        nargs="+",
        type=Path,
        default=[],
        help="run these ImageNet classifiers, and no other model that --only does not name",
    )
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS, help="run these tools")
    parser.add_argument("--limit", type=int, help="score on at most this many images")
    parser.add_argument("--keep", type=Path, help="keep the builds in this folder")
    return parser.parse_args()


def keep_builds(work: Path, tools: list[str], destination: Path) -> None:
    for tool in tools:
        if (work / tool).exists():
            shutil.rmtree(destination / tool, ignore_errors=True)
            shutil.copytree(work / tool, destination / tool)


def main() -> None:
    options = parse_options()
    # A missing model should fail now, and not after the others have run.
    models = list(chosen_models(options))
    # A range that clips the input would otherwise be reported for each image.
    logging.getLogger("dlatool").setLevel(logging.ERROR)
    if "nncf" in options.tools:
        load_nncf()
    print_row(COLUMNS)
    print_row("---" for _ in COLUMNS)
    for name, case, model in models:
        with tempfile.TemporaryDirectory() as work:
            trial = Trial(case, model, options.data, Path(work), options.limit)
            for row in rows(name, trial, options.tools):
                print_row(row)
            if options.keep:
                keep_builds(trial.work, options.tools, options.keep / name)


if __name__ == "__main__":
    main()
