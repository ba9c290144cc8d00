"""A bound on the expected share of an example's labels that are missed.

It is conformal risk control (Angelopoulos et al., 2024).
"""

import dataclasses
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxreject import _checks, metrics
from jaxreject._errors import InputError
from jaxreject.posthoc._calibration import Choice
from jaxreject.posthoc._conformal import rows_needed
from jaxreject.posthoc._goal import (
    Fitted,
    Goal,
    Labelled,
    Rows,
    check_fraction,
    interval_on,
    known_labels,
    share_for,
)
from jaxreject.posthoc._judgement import Promise
from jaxreject.posthoc._probabilities import Link, ProbabilityRule, fit_probability_rule
from jaxreject.posthoc._ranking import FAR
from jaxreject.posthoc._rule import WIDTH, Rule, apply_rule, check_width, refuse_cost


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class MissRule(ProbabilityRule):
    """Reads multi-label scores, and gives a boolean for each: the labels that are flagged.

    A score of NaN is flagged. `probabilities` is as for `ProbabilityRule`.

    Attributes:
        threshold: The lowest score that is flagged, before any link.
        max_miss_rate: The expected share of an example's labels that are not flagged.
        fitted_on: The number of examples that set the threshold.
        num_labels: Where it is given, as the fit does, rows of another length are refused.
    """

    threshold: float
    max_miss_rate: float
    fitted_on: int
    num_labels: int | None = dataclasses.field(default=None, metadata=WIDTH)

    gives_sets = True

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        refuse_cost(cost, "it keeps to a miss rate")
        check_width(scores := _checks.floats(logits), self.num_labels)
        return ~(jnp.maximum(scores, -FAR) < self.threshold)

    def _own_goal(self) -> Goal:
        return MissRate(float(self.max_miss_rate))


def _positives(rows: Rows) -> NDArray[np.bool_]:
    return known_labels(rows) & (rows.labels >= 0.5)


def _missed(flagged: NDArray[Any], rows: Rows) -> NDArray[Any]:
    """For each example with a label, the share of its labels that are not flagged."""
    positives = _positives(rows)
    counts = positives.sum(axis=1)
    return np.sum(positives & ~flagged, axis=1)[counts > 0] / counts[counts > 0]


@dataclasses.dataclass(frozen=True)
class MissRate(Goal):
    """The fewest flags that miss at most this share of an example's labels, on average."""

    max_miss_rate: float

    name, headline, needs_fresh_rows = "miss_rate", "miss_rate", True

    def __post_init__(self) -> None:
        check_fraction("max_miss_rate", self.max_miss_rate)

    def validation_share(self, rows: float) -> float:
        return share_for(30 * rows_needed(1 - self.max_miss_rate), rows)

    def fit(
        self,
        logits: NDArray[Any],
        rows: Rows,
        calibration: Choice = "auto",
        *,
        probability: Link = jax.nn.sigmoid,
    ) -> Fitted:
        # The threshold is on the scores themselves, so the same rows may fit the probabilities.
        read = fit_probability_rule(logits, rows.labels, probability=probability, where=rows.known)
        positives = _positives(rows)
        counts = positives.sum(axis=1)
        size, scores = int(np.count_nonzero(counts)), logits[positives].clip(-FAR, FAR)
        order = np.argsort(scores := scores.astype(np.float32))
        shares = 1 / np.repeat(counts, counts)[order]
        # A threshold at each score misses at most the labels before it.
        safe = shares.cumsum() - shares + 1 <= self.max_miss_rate * (size + 1) * (1 + 1e-12)
        # The next float32 below, since the score may have been rounded up to this one.
        highest = np.nextafter(scores[order][safe][-1], -np.inf) if safe.any() else -FAR
        rule = MissRule(
            **vars(read),
            threshold=float(highest),
            max_miss_rate=float(self.max_miss_rate),
            fitted_on=size,
            num_labels=logits.shape[-1],
        )
        note = (
            f"{size:,} held-out examples with a label are too few for a miss rate of "
            f"{100 * self.max_miss_rate:g}%, so the rule flags every label. That needs "
            f"{rows_needed(1 - self.max_miss_rate):,} or more."
        )
        return Fitted(rule, () if safe.any() else (note,))

    def figures(self, decisions: NDArray[Any], rows: Rows) -> dict[str, float | None]:
        missed, flags = _missed(decisions, rows), np.sum(decisions & known_labels(rows))
        return {
            "miss_rate": float(missed.mean()) if missed.size else None,
            "mean_size": float(decisions.sum(axis=1).mean()),
            "precision": float(np.sum(decisions & _positives(rows)) / flags) if flags else None,
        }

    def interval(self, decisions: NDArray[Any], rows: Rows) -> tuple[float, float]:
        return interval_on(rows, _missed(decisions, rows))

    def promises(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> list[Promise]:
        missed, count = _missed(apply_rule(rule, logits), rows), cast(MissRule, rule).fitted_on
        return [Promise("miss rate", missed, self.max_miss_rate, fitted_on=count)]

    @property
    def wording(self) -> str:
        return f"for a miss rate of at most {100 * self.max_miss_rate:g}%"

    @property
    def explanation(self) -> str:
        return (
            "The miss rate is the share of an example's labels that are not flagged, averaged over "
            "the examples that have one. The bound holds on average over the draw of the held-out "
            "rows, and not for each label."
        )


def checked_labels(
    logits: ArrayLike, labels: ArrayLike, where: ArrayLike | None
) -> tuple[NDArray[Any], Labelled]:
    """Multi-label scores `[N, L]` and their rows."""
    known = metrics.checked_mask(where)
    scores, truth = metrics.checked_numbers("logits", logits, known), _checks.as_numpy(labels)
    if scores.ndim < 2:
        raise InputError(f"`logits` needs a row of scores for each example; got {scores.shape}.")
    _checks.shape("labels", truth, scores.shape, meaning="one for each logit")
    truth = metrics.checked_numbers("labels", truth, known)
    _checks.UNIT.check("labels", [truth.min(), truth.max()])
    flat = (-1, scores.shape[-1])
    known = None if known is None else np.broadcast_to(known, scores.shape).reshape(flat)
    return scores.reshape(flat), Labelled(truth.reshape(flat), known=known)


def fit_miss_rule(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    max_miss_rate: float,
    probability: Link = jax.nn.sigmoid,
    where: ArrayLike | None = None,
) -> MissRule:
    r"""A multi-label rule that flags as few labels as it can, and misses a bounded share.

    $$
    \mathbb{E} \, \frac{|Y \setminus F|}{|Y|} \le \texttt{max\_miss\_rate}
    $$

    Here $Y$ is the set of labels of a new example that has some, and $F$ is the set that is
    flagged. The expectation is over that example and these rows together.

    Args:
        logits: `[..., L]`, on rows that were unused in training or choosing the model.
        labels: The same shape, 0 or 1. A soft label counts from one half.
        max_miss_rate: In (0, 1).
        probability: The link of the model's loss. It changes the rule's `probabilities` alone.
        where: The same shape, false for unknown labels.

    Warns:
        UncertifiedWarning: If every label is flagged for want of rows. It says how many are needed.

    Examples:
        >>> rule = fit_miss_rule([[3.0, -1.0, -4.0]] * 20, [[1, 1, 0]] * 20, max_miss_rate=0.1)
        >>> print(rule([-0.5, 2.0, -2.0]))
        [ True  True False]

    References:
        Angelopoulos et al. (2024).
    """
    rows = checked_labels(logits, labels, where)
    return MissRate(max_miss_rate).fit(*rows, probability=probability).warned()
