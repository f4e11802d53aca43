"""--max-latency and --baseline."""

import json
import math
from dataclasses import dataclass
from typing import Any

from dlatool import files
from dlatool.errors import FileError, UnavailableError, UsageError
from dlatool.formats import detect
from dlatool.service.bench.report import Conditions, Gate, Latency
from dlatool.service.render.documents import SCHEMA_VERSION
from dlatool.service.requests import GateOptions

DEFAULT_REGRESSION = 0.05

_MAX_FILE_BYTES = 16 << 20
_SAVE_ONE = "Save one on this board with --save-baseline."
# The model may differ, since a change to it is what a baseline is there to judge.
_MUST_MATCH = (
    "board",
    "module",
    "power_mode",
    "device",
    "core_count",
    "in_flight",
    "rate_hz",
    "include_transfers",
    "samples_per_iteration",
)


@dataclass(frozen=True, slots=True)
class Baseline:
    path: str
    median_ms: float
    noise_ms: float
    conditions: dict[str, Any]  # with the backend

    def check_comparable(self, backend: str, conditions: Conditions) -> None:
        here = {"backend": backend} | {key: getattr(conditions, key) for key in _MUST_MATCH}
        differences = [
            f"{key} was {self.conditions[key]}, and is {value}"
            for key, value in here.items()
            if self.conditions[key] != value
        ]
        if differences:
            raise UnavailableError(
                f"{self.path} is from other conditions: {'; '.join(differences)}",
                "Measure as the baseline was measured, or save a new one here.",
            )


def read_baseline(options: GateOptions) -> Baseline | None:
    path = options.baseline
    if path is None:
        if options.max_regression is not None:
            raise UsageError("--max-regression has nothing to compare with", "Add --baseline FILE.")
        return None
    try:
        data = files.read_bytes(path, _MAX_FILE_BYTES)
    except FileError as error:
        raise FileError(error.message, _SAVE_ONE) from error
    if (kind := detect.identify(data)) not in (detect.TEXT, detect.UNKNOWN):
        raise detect.wrong_kind(path, kind, "a baseline", _SAVE_ONE)
    try:
        return _parse(path, json.loads(files.decode_text(data).rstrip("\0\x1a")))
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise FileError(f"{path} is not a baseline: {problem}", _SAVE_ONE) from error


def judge(
    options: GateOptions, baseline: Baseline | None, latency: Latency, noise_ms: float
) -> tuple[list[Gate], list[str]]:
    """The gates, and any doubt about them."""
    gates, doubts = [], []
    for statistic, seconds in options.max_latency:
        value = getattr(latency, statistic)
        gates.append(Gate("max-latency", statistic, value, seconds * 1000, value <= seconds * 1000))
    if baseline:
        share = DEFAULT_REGRESSION if options.max_regression is None else options.max_regression
        threshold, noise = share * baseline.median_ms, math.hypot(noise_ms, baseline.noise_ms)
        limit = baseline.median_ms + max(threshold, noise)
        gates.append(
            Gate(
                "baseline",
                "median",
                latency.median,
                limit,
                latency.median <= limit,
                baseline.median_ms,
                noise,
            )
        )
        if noise > threshold:
            doubts.append(f"noise hides any regression below {noise / baseline.median_ms:.1%}")
    return gates, doubts


def _parse(path: str, document: Any) -> Baseline:
    if document["schema_version"] != SCHEMA_VERSION:
        raise FileError(
            f"{path} has schema_version {document['schema_version']!r}, and this dlatool knows "
            f"{SCHEMA_VERSION}",
            "Upgrade dlatool.",
        )
    median, noise = document["latency_ms"]["median"], document["noise_ms"]
    if not (0 < median < math.inf and 0 <= noise < math.inf):
        raise ValueError("its median or its noise is not a time")
    conditions = {key: document["conditions"][key] for key in _MUST_MATCH}
    return Baseline(
        path, float(median), float(noise), {"backend": document["backend"], **conditions}
    )
