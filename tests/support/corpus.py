"""The corpus of real loadables, which lies beside the checkout and is not part of it."""

import json
import os

import pytest

from tests.support.commands import ROOT

CORPUS = ROOT.parent / "shared" / "corpus"
if os.environ.get("DLATOOL_TEST_CORPUS"):
    CORPUS = ROOT / os.environ["DLATOOL_TEST_CORPUS"]

# Under CI a missing corpus is a failure, so that these tests cannot vanish unnoticed.
needs_corpus = pytest.mark.skipif(
    not CORPUS.is_dir() and os.environ.get("CI") != "true", reason=f"there is no {CORPUS}"
)
CASES = json.loads((CORPUS / "cases.json").read_text())["cases"] if CORPUS.is_dir() else []


def each_case(wanted=lambda case: True):
    cases = [case for case in CASES if wanted(case)]
    return pytest.mark.parametrize("case", cases, ids=[case["id"] for case in cases])
