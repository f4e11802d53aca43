"""Reading the saved report of an earlier benchmark."""

import json
import math
from collections.abc import Mapping
from typing import Any

from dlatool import backends
from dlatool.errors import FileError
from dlatool.files.reading import read_bytes
from dlatool.files.text import decode_text
from dlatool.formats import detect
from dlatool.native.cudla import HYBRID
from dlatool.native.toolchain.demangle import base_name
from dlatool.service.bench.gates import Baseline
from dlatool.service.render.documents import SCHEMA_VERSION

# The start of a warning. Saved baselines are recognised by it, so its words must not change.
BEHIND_ITS_RATE = "it does not keep up with --rate"

_MAX_FILE_BYTES = 16 << 20
_SAVE_ONE = "Save a baseline on this board with --save-baseline."
# The model may differ, since a change to it is what a baseline is there to test.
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
_LAUNCH = ("grid", "block", "argument_bytes", "arguments")


def read_baseline(path: str) -> Baseline:
    """Read a saved `bench` report, and refuse one that cannot serve as a baseline."""
    try:
        data = read_bytes(path, _MAX_FILE_BYTES)
    except FileError as error:
        raise FileError(error.message, _SAVE_ONE) from error
    kind = detect.identify(data)
    if kind not in (detect.TEXT, detect.UNKNOWN):
        raise detect.wrong_kind(path, kind, "a baseline", _SAVE_ONE)
    try:
        return _parse(path, json.loads(decode_text(data)))
    except (
        ValueError,
        TypeError,
        AttributeError,
        KeyError,
        OverflowError,
        RecursionError,
    ) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise FileError(f"{path} is not a baseline: {problem}", _SAVE_ONE) from error


def _parse(path: str, document: Any) -> Baseline:
    if document["schema_version"] != SCHEMA_VERSION:
        raise FileError(
            f"{path} has schema_version {document['schema_version']!r}, and this dlatool knows "
            f"{SCHEMA_VERSION}",
            "Upgrade dlatool.",
        )
    median = document["latency_ms"]["median"]
    noise = document["noise_ms"]
    stored = document["conditions"]
    core_medians = {}
    for core in document.get("cores", ()):
        core_medians[int(core["core"])] = float(core["latency_ms"]["median"])
    has_valid_medians = all(0 < time < math.inf for time in (median, *core_medians.values()))
    if not (has_valid_medians and 0 <= noise < math.inf):
        raise ValueError("its median or its noise is not a time")
    if any(warning.startswith(BEHIND_ITS_RATE) for warning in document.get("warnings", ())):
        raise ValueError("its run fell behind its --rate, so almost anything would pass")
    conditions = _conditions_to_match(document)
    power = document.get("power") or {}
    return Baseline(
        path=path,
        median_ms=float(median),
        noise_ms=float(noise),
        conditions=conditions,
        core_medians_ms=core_medians,
        context=software_and_board(stored),
        clocks_hz=highest_clocks(stored),
        module_w=_power_figure(power.get("module_w")),
        energy_per_sample_mj=_power_figure(power.get("energy_per_sample_mj")),
    )


def _conditions_to_match(document: Any) -> dict[str, Any]:
    stored = document["conditions"]
    kernel = document.get("kernel")
    backend = backends.BACKENDS.get(document["backend"])
    if kernel:
        kind = "a kernel"
    elif document.get("stages"):
        kind = "a pipeline"
    elif backend and not backend.runs_loadables:
        kind = "an ONNX model"
    else:
        kind = "a loadable"
    conditions = {"backend": document["backend"], "the subject": kind, **what_is_launched(kernel)}
    for key in _MUST_MATCH:
        conditions[key] = stored[key]
    # An early baseline lacks these.
    default_mode = HYBRID if backend and backend.is_dla else None
    conditions["mode"] = document.get("mode", default_mode)
    conditions["simulated"] = document.get("simulated")
    conditions["noop"] = stored.get("noop", False)
    if conditions["module"]:
        # The module decides the speed, on whichever carrier board it sits.
        del conditions["board"]
    return conditions


def _power_figure(value: Any) -> float | None:
    if value is None:
        return None
    if not 0 < value < math.inf:
        raise ValueError("its power or its energy is not a positive number")
    return float(value)


def what_is_launched(kernel: Mapping[str, Any] | None) -> dict[str, Any]:
    """Pick the conditions that must match from a report's `kernel`. Early ones lack some."""
    if kernel is None:
        return {}
    launch = {key: kernel[key] for key in _LAUNCH if key in kernel}
    return {"the kernel": base_name(kernel["demangled"]), **launch}


def software_and_board(conditions: Mapping[str, Any]) -> dict[str, str | None]:
    """Pick the conditions that may differ from a baseline's, but are worth a warning."""
    return {
        "JetPack": conditions.get("jetpack"),
        "the board": conditions["board"],
        "CUDA_EXTERNAL_ENGINE_EXECUTION_MODE": conditions.get("external_engine_mode"),
    }


def highest_clocks(conditions: Mapping[str, Any]) -> dict[str, int]:
    """Take the higher of each clock's two readings, since a clock falls when it is idle."""
    clocks: dict[str, int] = {}
    for moment in ("before", "after"):
        for name, hertz in (conditions.get(moment) or {}).get("clocks_hz", {}).items():
            clocks[name] = max(clocks.get(name, 0), int(hertz))
    return clocks
