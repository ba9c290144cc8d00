"""Runs the verifier on every surrogate, and writes docs/atlas.md."""
# ruff: noqa: E501
# The page's tables cannot be wrapped.

import collections
import pathlib
import textwrap
from collections.abc import Iterator, Mapping

import numpy as np

from experiments.atlas.surrogates import SECTIONS, Entry
from jaxreject import verify
from jaxreject.problems import Problem

PAGE = pathlib.Path(__file__).parents[2] / "docs/atlas.md"

_OPENING = r"""# An atlas of surrogate losses

This page compares published claims about [consistency](problems.md) with the verifier's verdicts, for {total} pairs of a
surrogate loss and a decision problem. They agree on {agreed} and [disagree](#disagreements-with-the-literature) on {disagreed}; the verifier
is inconclusive on {open}. A "yes" is numerical evidence at the stated size, not a proof. A "no" comes with a
counterexample: a posterior, and scores that minimise the expected loss but allow a suboptimal action, possibly by a tie.

Not all of the [papers](bibliography.md) were available, so each claim says how it was checked:

- {in_paper} claims cite a numbered result or section, and were checked against the paper's text.
- {in_abstract} claims cite an abstract, which often covers a whole family of losses. The formula and decoder were not
  compared with the paper's.
- {unchecked} claims are marked *unchecked*. Both the claim and the formula are from memory, so read the paper before citing it.

The losses are implemented in `experiments/atlas/surrogates.py`, and `python -m experiments.atlas` regenerates this page.
A row describes its decoder if that is not [the problem's default](problems.md#built-in-decision-problems).

| symbol | meaning |
|---|---|
| $u$, $\bar u$, $s$ | the scores, the scores minus their mean, and their softmax |
| $h$, $l$, $x$, $\sigma$ | the hinge $\max(1 - z, 0)$, the logistic loss $\log(1 + e^{{-z}})$, the exponential loss $e^{{-z}}$ and the sigmoid |
| $t$, $C$, $c$ | a binary label as -1 or 1, the cost matrix, and the rejection cost |
| $\Phi$ | the base loss of the [rejection surrogate](rejection.md#learning-to-reject), whose reject output is $K$ |
| $D$, $e$, $p$ | the output for deferring to an expert, whether that expert is right, and the softmax of the class scores alone |
| $u_{{[j]}}$, $v_j$ | the jth largest score, and the jth largest among the incorrect classes |
"""

_CLOSING = r"""## Disagreements with the literature

Both disagreements concern the realizable deferral loss of Mozannar et al. (2023), $-\log(s_y + e s_D)$. The abstract of
Mao et al. (2024a) says that they resolve that paper's open question by proving a specific surrogate Bayes-consistent, and
we take it to be this one. Their theorem and its assumptions were not available, so the counterexamples apply to the
problems as posed here and do not refute the theorem. `tests/verify/test_atlas.py` confirms both in 50-digit arithmetic: the
risk is convex in $s$, and the counterexamples satisfy its optimality conditions.

- If the expert's prediction is random given the input, the optimal softmax is unique and takes the wrong action.
- If the expert is deterministic, the risk depends only on the sum of $s_D$ and the softmax of the expert's class. Some
  minimisers take the optimal action, but others split that sum so that another class wins. The verifier requires every
  minimiser to be right, so the loss would pass under a definition that requires only one.
- The verifier does not restrict itself to realizable distributions, so it says nothing about consistency on those.
"""


def _counterexample(result: verify.Consistency, problem: Problem) -> str:
    if (witness := result.witness) is None:
        return str(result.nan or result.notes[0])
    # A smaller regret needs more digits, for the printed posterior to be a counterexample too.
    digits = max(4, 2 - int(np.floor(np.log10(witness.regret / np.ptp(problem.table)))))
    posterior, scores = (
        ", ".join(f"{round(x, digits) + 0.0:.{digits}g}" for x in numbers)
        for numbers in (witness.posterior, witness.scores)
    )
    taken, best = problem.actions[witness.action], problem.actions[witness.best_action]
    return f"at ({posterior}), scores ({scores}) allow {taken} instead of {best}"


def _row(entry: Entry, result: verify.Consistency, usual_problem: str) -> str:
    consistent, paper, read_in = entry.claim
    problem = entry.problem.name if entry.problem.name != usual_problem else ""
    surrogate = filter(None, [entry.name, f"${entry.formula}$", problem, entry.decoder])
    claim = f"{'yes' if consistent else 'no'}; {paper}, {read_in or '*unchecked*'}"
    verdict = f"**{verify.answer(result, 'consistent')}**"
    reason = "" if result else f"; {_counterexample(result, entry.problem)}"
    return f"| {'<br>'.join(surrogate)} | {claim} | {verdict}{reason} |"


def _section(title: str, entries: list[Entry], results: list[verify.Consistency]) -> str:
    names = [entry.problem.name for entry in entries]
    usual = entries[names.index(collections.Counter(names).most_common(1)[0][0])].problem
    exceptions = ", unless a row names another" if len(set(names)) > 1 else ""
    text = f"The problem is {usual.name}{exceptions}."
    if usual.outcomes:
        text += f" Its posteriors are over the outcomes ({', '.join(usual.outcomes)})."
    header = ["| surrogate | published as consistent | verdict |", "|---|---|---|"]
    rows = [_row(*pair, usual.name) for pair in zip(entries, results, strict=True)]
    return "\n".join([f"## {title}", "", textwrap.fill(text, 120), "", *header, *rows, ""])


def _parts(results: Mapping[str, list[verify.Consistency]]) -> Iterator[str]:
    pairs = [x for name in SECTIONS for x in zip(SECTIONS[name], results[name], strict=True)]
    agrees = [x.consistent == entry.claim.consistent for entry, x in pairs if x.conclusive]
    read = [entry.claim.read_in for entry, _ in pairs if entry.claim.read_in]
    in_paper = sum(any(word in x for word in ("Section", "Theorem", "Lemma", "Cor")) for x in read)
    yield _OPENING.format(
        total=len(pairs),
        agreed=sum(agrees),
        disagreed=len(agrees) - sum(agrees),
        open=len(pairs) - len(agrees),
        in_paper=in_paper,
        in_abstract=len(read) - in_paper,
        unchecked=len(pairs) - len(read),
    )
    for name, entries in SECTIONS.items():
        yield _section(name, entries, results[name])
    yield _CLOSING


def main() -> None:
    results = {
        name: [verify.consistency(entry.loss, entry.problem) for entry in entries]
        for name, entries in SECTIONS.items()
    }
    PAGE.write_text("\n".join(_parts(results)), encoding="utf-8")


if __name__ == "__main__":
    main()
