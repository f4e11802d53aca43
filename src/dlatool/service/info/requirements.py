"""Parses and checks --require, for `info` and for suites."""

import re
from collections.abc import Sequence

from dlatool.errors import UsageError
from dlatool.native.board.facts import Board
from dlatool.native.board.models import certain_jetpack_of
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
            f"'{text}' is not a valid requirement",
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
    if key == "power-mode":
        found = report.board.power_mode if report.board else None
        return Requirement(key, wanted, found, (found or "").upper() == wanted.upper())
    return _check_jetpack(report.board, wanted)


def _check_jetpack(board: Board | None, wanted: str) -> Requirement:
    if board is None or board.l4t is None:
        return Requirement("jetpack", wanted, None, False)
    found = certain_jetpack_of(board.l4t)
    # jetpack=6 is met by 6.2.1, and jetpack=6.1 is not.
    parts = wanted.split(".")
    is_met = re.split(r"[. ]", found or "")[: len(parts)] == parts
    if found != board.jetpack:
        found = f"L4T {board.l4t}, whose exact JetPack dlatool does not know"
    return Requirement("jetpack", wanted, found, is_met)
