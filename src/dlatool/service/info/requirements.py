"""--require, which suites use too."""

import re
from collections.abc import Sequence

from dlatool.errors import UsageError
from dlatool.native.cudla import MODES
from dlatool.service.info.report import InfoReport, Requirement

_FORMS = {
    "dla": r"\d{1,4}",
    "gpus": r"\d{1,4}",
    "power-mode": r".+",
    "jetpack": r"\d+(\.\d+)*",
    "mode": "|".join(MODES),
}
KEYS = tuple(_FORMS)


def parse_requirement(text: str) -> tuple[str, str]:
    key, _, wanted = (part.strip() for part in text.partition("="))
    if key not in KEYS or not re.fullmatch(_FORMS[key], wanted):
        raise UsageError(
            f"cannot require '{text}'",
            "Write it as dla=2, gpus=1, power-mode=MAXN, jetpack=6.2 or mode=standalone.",
        )
    return key, wanted


def check_requirements(report: InfoReport, pairs: Sequence[tuple[str, str]]) -> list[Requirement]:
    return [_check(report, key, wanted) for key, wanted in pairs]


def _check(report: InfoReport, key: str, wanted: str) -> Requirement:
    if key in ("dla", "gpus"):
        count = len(report.dla.cores if key == "dla" else report.gpus)
        return Requirement(key, wanted, str(count), count >= int(wanted))
    if key == "mode":
        modes = report.dla.modes
        return Requirement(key, wanted, ", ".join(modes) or None, wanted in modes)
    found = getattr(report.board, key.replace("-", "_"), None)
    if key == "power-mode":
        return Requirement(key, wanted, found, (found or "").upper() == wanted.upper())
    # jetpack=6 is met by 6.2.1, and jetpack=6.1 is not.
    parts = wanted.split(".")
    return Requirement(key, wanted, found, re.split(r"[. ]", found or "")[: len(parts)] == parts)
