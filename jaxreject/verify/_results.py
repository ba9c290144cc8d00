"""What `properness` and `consistency` return: verdicts, and the witnesses against a loss."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from jaxreject._errors import Note
from jaxreject.verify._evaluation import Flags, Floats, Indices, format_row

VERDICTS = {"proper": "proper", "strictly_proper": "strictly proper", "recoverable": "recoverable"}
PRECISION_ADVICE = (
    "It may help to keep the logits' dtype, and to write the loss with `log_sigmoid` or "
    "`log_softmax`, which stay accurate in the tails."
)
ROUNDED_TO_NAN = Note("rounded_to_nan", f"Rounding causes that NaN. {PRECISION_ADVICE}")


def _distinct(first: float, second: float) -> tuple[str, str]:
    """Two probabilities, with enough decimals to tell them from each other, and from 0 and 1."""
    least = min(x for x in (abs(first - second), first, 1 - first, 1) if x > 0)
    decimals = int(np.clip(np.ceil(-np.log10(least) - 1e-6), 2, 9))
    return f"{first:.{decimals}f}", f"{second:.{decimals}f}"


def _digits_apart(first: Floats, second: Floats) -> int:
    miss = np.abs(first - second).max()
    return int(np.clip(np.nan_to_num(1 - np.floor(np.log10(miss))), 3, 9))


def _marginals(joint: Floats) -> Floats:
    return np.array([joint.take(1, axis=label).sum() for label in range(joint.ndim)])


class Misprediction(NamedTuple):
    """A true probability at which the loss prefers another prediction."""

    true_probability: float
    best_prediction: float

    def __str__(self) -> str:
        return "at a true probability of {} the best prediction is {}".format(*_distinct(*self))


class SharedScore(NamedTuple):
    """Two true probabilities that have the same best score, which no link can tell apart."""

    low: float
    high: float
    score: float

    def __str__(self) -> str:
        pair = f"{self.low:.4f} and {self.high:.4f}"
        return f"true probabilities of {pair} share the best score {round(self.score, 4) + 0.0:g}"


class MispredictedPosterior(NamedTuple):
    """A posterior whose best scores are read as another."""

    posterior: Floats
    best_prediction: Floats
    scores: Floats

    def __str__(self) -> str:
        digits = _digits_apart(self.posterior, self.best_prediction)
        truth = format_row(self.posterior, "the posterior", digits)
        return f"at {truth} the best {format_row(self.best_prediction, 'prediction is', digits)}"


class SharedScores(NamedTuple):
    """Two posteriors that have the same best scores, which no link can tell apart."""

    first: Floats
    second: Floats
    scores: Floats

    def __str__(self) -> str:
        pair = f"{format_row(self.first, 'the posteriors')} {format_row(self.second, 'and')}"
        return f"{pair} share the best {format_row(self.scores)}"


class OnLabel(NamedTuple):
    """A witness against one label's term of a loss."""

    label: int
    evidence: Misprediction | SharedScore

    def __str__(self) -> str:
        return f"for label {self.label}, {self.evidence}"


class MispredictedMarginals(NamedTuple):
    """A joint distribution of labels, whose best scores are not read as its marginals."""

    joint: Floats
    best_prediction: Floats
    scores: Floats

    @property
    def marginals(self) -> Floats:
        return _marginals(self.joint)

    def __str__(self) -> str:
        m = self.marginals
        product = functools.reduce(np.multiply.outer, np.c_[1 - m, m])
        kind = "independent" if np.allclose(self.joint, product) else "dependent"
        digits = _digits_apart(m, self.best_prediction)
        truth = format_row(m, f"with {kind} labels at", digits)
        return f"{truth} the best {format_row(self.best_prediction, 'prediction is', digits)}"


class SharedMarginals(NamedTuple):
    """Two joint distributions of labels that have other marginals and the same best scores."""

    first: Floats
    second: Floats
    scores: Floats

    def __str__(self) -> str:
        first = format_row(_marginals(self.first), "distributions with the marginals")
        second = format_row(_marginals(self.second), "and")
        return f"{first} {second} share the best {format_row(self.scores)}"


class _Verdicts:
    proper: bool
    strictly_proper: bool
    recoverable: bool
    undecided: tuple[str, ...]
    witness: object
    shared: object
    nan: Note | None
    notes: tuple[Note, ...]

    @property
    def conclusive(self) -> bool:
        """False where rounding error hides a verdict. `notes` says why."""
        return not self.undecided

    def __bool__(self) -> bool:
        return self.proper

    def _report(self, *others: str, evidence: str) -> str:
        reasons = {"proper": self.witness, "recoverable": self.shared}
        verdicts = [
            f"{words}: {answer(self, name)}{f'; {reasons[name]}' if reasons.get(name) else ''}"
            for name, words in VERDICTS.items()
        ]
        last = f"Numerical evidence at {evidence}, not a proof."
        return "\n".join(filter(None, [*verdicts, *others, self.nan, *self.notes, last]))


def answer(result: "_Verdicts | Consistency", name: str) -> str:
    """One verdict, in a word."""
    is_open = name in result.undecided if isinstance(result, _Verdicts) else not result.conclusive
    return "inconclusive" if is_open else "yes" if getattr(result, name) else "no"


def verdict_fields(
    proper: bool | None, recoverable: bool | None, unique: bool | None = True
) -> dict[str, Any]:
    """The three verdicts and `undecided`, from findings in which None is "cannot tell"."""
    parts = proper, recoverable, unique
    strictly = False if False in parts else None if None in parts else True
    found = dict(zip(VERDICTS, (proper, strictly, recoverable), strict=True))
    undecided = tuple(name for name, holds in found.items() if holds is None)
    return {name: bool(holds) for name, holds in found.items()} | {"undecided": undecided}


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Properness(_Verdicts):
    r"""The result of `properness` for a binary loss. It prints as a report, and is true if proper.

    Attributes:
        proper: Predicting the true probability minimises the risk, under the given link.
        strictly_proper: No other prediction does.
        recoverable: No score is best for two true probabilities, so some link makes the loss
            proper.
        undecided: The names of the verdicts above that rounding error left open. They are false.
        convex: Both partial losses are convex in the score, from -30 to 30 and wherever else they
            were checked.
        witness: A counterexample to properness, if there is one and the loss is free of NaN.
        shared: Likewise, a counterexample to recoverability.
        nan: Where the loss is NaN among the scores checked. Then no verdict passes.
        notes: Any further remarks on the verdicts.
        grid: The probabilities p at which it was checked. Each array below has one entry for each.
        scores: The score that the link maps to p.
        positive_loss: $\ell_+$ at that score.
        negative_loss: $\ell_-$ at that score.
        positive_side: $-\ell_+'(p) / (1 - p)$.
        negative_side: $\ell_-'(p) / p$. In a proper loss both sides are the weight function.
        best_scores: The score that minimises the risk where p is true. It may be infinite.
    """

    proper: bool
    strictly_proper: bool
    recoverable: bool
    witness: Misprediction | None
    shared: SharedScore | None
    nan: Note | None
    notes: tuple[Note, ...]
    grid: Floats
    scores: Floats
    positive_loss: Floats
    negative_loss: Floats
    positive_side: Floats
    negative_side: Floats
    best_scores: Floats
    undecided: tuple[str, ...] = ()
    convex: bool = False

    def __repr__(self) -> str:
        span = f"from {self.grid[0]:g} to {self.grid[-1]:g}"
        return self._report(
            f"convex in its score: {answer(self, 'convex')}",
            evidence=f"{len(self.grid):,} true probabilities {span}",
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MulticlassProperness(_Verdicts):
    """The result of `properness` for a multi-class loss. It behaves like `Properness`.

    Attributes:
        proper: The given link maps the scores that minimise the risk to the true posterior.
        strictly_proper: Scores that it maps to anything else have a higher risk.
        recoverable: No scores are best for two posteriors, so some link makes the loss proper.
        undecided: The names of the verdicts above that rounding error left open. They are false.
        witness: A counterexample: a `posterior`, its `best_prediction` and their `scores`.
        shared: If not recoverable, a `first` and a `second` posterior with the same best `scores`.
        nan: Where the loss is NaN at ordinary scores. Then no verdict passes.
        notes: Any further remarks on the verdicts.
        posteriors: `[N, K]`, those at which it was checked.
        best_scores: `[N, num_outputs]`, the scores that minimise the risk at each.
        predictions: `[N, K]`, the probabilities that the link gives for those scores.
    """

    proper: bool
    strictly_proper: bool
    recoverable: bool
    undecided: tuple[str, ...]
    witness: MispredictedPosterior | None
    shared: SharedScores | None
    nan: Note | None
    notes: tuple[Note, ...]
    posteriors: Floats
    best_scores: Floats
    predictions: Floats

    def __repr__(self) -> str:
        size, classes = self.posteriors.shape
        odds = (self.posteriors.max(axis=1) / self.posteriors.min(axis=1)).max()
        return self._report(
            evidence=f"{size:,} posteriors on {classes} classes, with odds between two classes "
            f"of up to {odds:,.0f} to 1"
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MultilabelProperness(_Verdicts):
    """The result of `properness` for a loss on L labels. It behaves like `Properness`.

    A loss with a term for each label is checked label by label. Any other is checked on joint
    distributions of its labels, each an array with an axis of length 2 for each label.

    Attributes:
        proper: The link maps the best scores to the labels' marginals, under any dependence.
        strictly_proper: Scores that it maps to anything else have a higher risk.
        recoverable: No scores are best for two different sets of marginals.
        undecided: The names of the verdicts above that could not be settled. They are false.
        witness: A counterexample: a `label` and the `evidence` against it, or a `joint`
            distribution with its `marginals`, their `best_prediction` and its `scores`.
        shared: If not recoverable, a `label` and the `evidence`, or a `first` and a `second` joint
            distribution and their `scores`.
        nan: Where the loss is NaN among the scores checked. Then no verdict passes.
        notes: Any further remarks on the verdicts.
        num_labels: L.
        by_label: The result for each label, or nothing if they are coupled.
        joints: For coupled labels, the joint distributions at which it was checked.
    """

    proper: bool
    strictly_proper: bool
    recoverable: bool
    undecided: tuple[str, ...]
    witness: OnLabel | MispredictedMarginals | None
    shared: OnLabel | SharedMarginals | None
    nan: Note | None
    notes: tuple[Note, ...]
    num_labels: int
    by_label: tuple[Properness, ...] = ()
    joints: Floats | None = None

    def __repr__(self) -> str:
        labels = f"{self.num_labels:,} label{'s' * (self.num_labels > 1)}"
        if self.joints is None:
            grid = self.by_label[0].grid
            span = f"from {grid[0]:g} to {grid[-1]:g}"
            return self._report(
                evidence=f"{len(grid):,} true probabilities {span} on each of {labels}"
            )
        return self._report(
            evidence=f"{len(self.joints)} joint distributions of {labels}, with marginals from "
            "0.01 to 0.99"
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Witness:
    """A posterior at which a wrong action costs no extra risk.

    Attributes:
        posterior: On the table's rows.
        scores: As good as any for the loss, they give `action`, if only by a tie.
        action: The column of the table that is taken.
        best_action: The column of least expected cost.
        regret: The expected cost of `action` less that of `best_action`.
        description: All that, in the problem's words.
    """

    posterior: Floats
    scores: Floats
    action: int
    best_action: int
    regret: float
    description: str = dataclasses.field(repr=False)

    @property
    def wrong_class(self) -> int:
        """`action`, by its name in classification."""
        return self.action

    def __str__(self) -> str:
        return self.description


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Consistency:
    """The result of `consistency`. It prints as a report, and is true if the loss is consistent.

    Attributes:
        consistent: Every wrong action had a positive excess risk, at every posterior searched.
        conclusive: False if the check neither passed nor found a counterexample. `notes` says why,
            and `consistent` is then false too.
        witness: A counterexample: a posterior at which a wrong action has no excess risk.
        problem: A description of the decision problem and its decoder.
        nan: Where the loss is NaN at ordinary scores, which fails it too.
        notes: Any further remarks on the verdict.
        posteriors: `[N, num_classes]`, those searched.
        wrong_classes: `[N]`, the action tried at each.
        margins: `[N]`, its regret. With no table, how much less likely it is than the likeliest.
        gaps: `[N]`, the least excess risk found for scores that give it, even through a tie.
        is_free: `[N]`, where that gap counts as zero.
    """

    consistent: bool
    witness: Witness | None
    nan: Note | None
    notes: tuple[Note, ...]
    posteriors: Floats
    wrong_classes: Indices
    margins: Floats
    gaps: Floats
    is_free: Flags
    conclusive: bool = True
    problem: str = "classification"

    def __bool__(self) -> bool:
        return self.consistent

    def __repr__(self) -> str:
        reason = f"; {self.witness}" if self.witness else ""
        lines = [
            f"consistent: {answer(self, 'consistent')}{reason}",
            self.nan,
            *self.notes,
            f"Numerical evidence for {self.problem}, at {len(self.margins):,} posteriors with "
            f"regrets of {self.margins.min():.2g} or more, not a proof.",
        ]
        return "\n".join(filter(None, lines))
