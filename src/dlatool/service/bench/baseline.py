"""Reading the saved report of an earlier benchmark."""

import json
import math
from collections.abc import Mapping
from typing import Any

from dlatool import backends
from dlatool.checks.gates import Baseline
from dlatool.errors import FileError
from dlatool.files.reading import read_bytes
from dlatool.files.text import decode_text
from dlatool.formats import detect
from dlatool.native.cudla import HYBRID
from dlatool.native.toolchain.demangle import base_name
from dlatool.service.render.documents import SCHEMA_VERSION

# How the warning starts by which a report tells of it.
BEHIND_ITS_RATE = "it does not keep up with --rate"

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
_LAUNCH = ("grid", "block", "argument_bytes", "arguments")


def read_baseline(path: str) -> Baseline:
    try:
        data = read_bytes(path, _MAX_FILE_BYTES)
    except FileError as error:
        raise FileError(error.message, _SAVE_ONE) from error
    if (kind := detect.identify(data)) not in (detect.TEXT, detect.UNKNOWN):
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
    median, noise, stored = (
        document["latency_ms"]["median"],
        document["noise_ms"],
        document["conditions"],
    )
    cores = {
        int(each["core"]): float(each["latency_ms"]["median"]) for each in document.get("cores", ())
    }
    if not (
        all(0 < each < math.inf for each in (median, *cores.values())) and 0 <= noise < math.inf
    ):
        raise ValueError("its median or its noise is not a time")
    if any(warning.startswith(BEHIND_ITS_RATE) for warning in document.get("warnings", ())):
        raise ValueError("its run fell behind its --rate, so almost anything would pass")
    kernel = document.get("kernel")
    backend = backends.BACKENDS.get(document["backend"])
    subject = "a kernel" if kernel else "a pipeline" if document.get("stages") else "a loadable"
    if backend and not backend.runs_loadables and subject == "a loadable":
        subject = "an ONNX model"
    conditions = {
        "backend": document["backend"],
        "the subject": subject,
        **what_is_launched(kernel),
    }
    conditions |= {key: stored[key] for key in _MUST_MATCH}
    # An early baseline lacks these.
    conditions["mode"] = document.get("mode", HYBRID if backend and backend.is_dla else None)
    conditions["simulated"] = document.get("simulated")
    conditions["noop"] = stored.get("noop", False)
    if conditions["module"]:
        # The module decides the speed, on whichever carrier board it sits.
        del conditions["board"]
    power = document.get("power") or {}
    watts, energy = (power.get(key) for key in ("module_w", "energy_per_sample_mj"))
    if not all(each is None or 0 < each < math.inf for each in (watts, energy)):
        raise ValueError("its power or its energy is not a positive number")
    return Baseline(
        path,
        float(median),
        float(noise),
        conditions,
        cores,
        software_and_board(stored),
        highest_clocks(stored),
        None if watts is None else float(watts),
        None if energy is None else float(energy),
    )


def what_is_launched(kernel: Mapping[str, Any] | None) -> dict[str, Any]:
    """From a report's `kernel`. An early report lacks its `arguments`."""
    if kernel is None:
        return {}
    launch = {key: kernel[key] for key in _LAUNCH if key in kernel}
    return {"the kernel": base_name(kernel["demangled"]), **launch}


def software_and_board(conditions: Mapping[str, Any]) -> dict[str, str | None]:
    return {
        "JetPack": conditions.get("jetpack"),
        "the board": conditions["board"],
        "CUDA_EXTERNAL_ENGINE_EXECUTION_MODE": conditions.get("external_engine_mode"),
    }


def highest_clocks(conditions: Mapping[str, Any]) -> dict[str, int]:
    """Of the readings before and after, since a clock falls when it is idle."""
    clocks: dict[str, int] = {}
    for moment in ("before", "after"):
        for name, hertz in (conditions.get(moment) or {}).get("clocks_hz", {}).items():
            clocks[name] = max(clocks.get(name, 0), int(hertz))
    return clocks
