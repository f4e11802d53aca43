"""The manual's table of operators, which is generated from the rules and the rewrites."""

from dlatool.networks.rewrites.rewriting import PATTERNS
from dlatool.networks.rules.general import MISSING_OPERATOR
from dlatool.networks.rules.support import RULES
from operator_page import PAGE, render_page


def test_the_page_is_fresh():
    assert PAGE.read_text(encoding="utf-8") == render_page(), "run `make manual`"


def test_the_page_has_a_sentence_for_every_limit_and_rewrite():
    page = render_page()
    sentences = [rule.limit for rule in RULES if rule.cause != MISSING_OPERATOR]
    sentences += [pattern.when for pattern in PATTERNS]
    for sentence in sentences:
        assert sentence.endswith(".")
        assert f"| {sentence} |" in page
