"""The atlas as the verifier's regression test."""

import mpmath
import numpy as np
import pytest

from experiments.atlas.__main__ import PAGE
from experiments.atlas.surrogates import SECTIONS
from jaxreject import verify
from tests.verify.examples import consistency

ENTRIES = [entry for entries in SECTIONS.values() for entry in entries]


def test_the_page_has_each_surrogate_with_its_claim_and_the_right_verdict():
    page = PAGE.read_text(encoding="utf-8")
    rows = [line for line in page.splitlines() if "<br>" in line]
    assert len(rows) >= 40
    for entry, row in zip(ENTRIES, rows, strict=True):
        assert row.startswith(f"| {entry.name}<br>${entry.formula}$")
        assert entry.problem.name in row or f"The problem is {entry.problem.name}" in page
        assert f"{entry.claim.paper}, {entry.claim.read_in or '*unchecked*'} |" in row
        assert f"**{'no' if entry.is_consistent else 'yes'}**" not in row


@pytest.mark.slow
@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.name)
def test_no_verdict_is_wrong(entry):
    result = consistency(entry.loss, entry.problem)
    right = "yes" if entry.is_consistent else "no"
    assert verify.answer(result, "consistent") in (right, "inconclusive"), result
    assert result or result.witness or not result.conclusive  # A NaN is no counterexample.


@pytest.mark.slow
@pytest.mark.parametrize("section", SECTIONS)
def test_at_most_a_tenth_is_inconclusive(section):
    results = [consistency(entry.loss, entry.problem) for entry in SECTIONS[section]]
    assert np.mean([not result.conclusive for result in results]) <= 0.1


@pytest.mark.slow
@pytest.mark.parametrize("entry", [x for x in ENTRIES if x.disagrees], ids=lambda x: x.name)
def test_the_witnesses_against_a_claim_hold_in_mpmath(entry):
    """Both are against -log(payouts @ softmax), whose minimiser is Cover's fixed point."""
    witness, payouts = consistency(entry.loss, entry.problem).witness, 1 - entry.problem.table
    with mpmath.workdps(50):
        p, s = np.vectorize(mpmath.mpf)(witness.posterior), np.vectorize(mpmath.exp)(witness.scores)
        p, s = p / p.sum(), s / s.sum()
        for _ in range(5000):
            s = s * (growth := (p / (payouts @ s)) @ payouts)
        assert growth.max() - 1 < 1e-30  # By convexity, this bounds the excess risk.
        assert s[witness.action] > s.max() - 1e-7
        assert s[witness.action] > s[witness.best_action]
        assert (p @ payouts).max() - (p @ payouts)[witness.action] > 0.05
