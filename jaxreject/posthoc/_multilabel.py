"""Several labels a row: their probabilities, abstaining on single ones, and a bound on misses.

The probabilities are a loss's link, and then a scale and a bias that are fitted on held-out rows.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray
from scipy import special

from jaxreject import _checks, _numerics, decisions, links, metrics, verify
from jaxreject._errors import InputError, Note
from jaxreject.decisions import REJECT
from jaxreject.posthoc._blocks import in_pieces, many_passes
from jaxreject.posthoc._calibration import CalibrationChoice, checked_weights
from jaxreject.posthoc._conformal import rows_needed
from jaxreject.posthoc._cost import Cost
from jaxreject.posthoc._goal import (
    ArrayRows,
    Constraint,
    Figures,
    FittedRule,
    Goal,
    Rows,
    check_fraction,
    interval_on,
    percent,
    share_for,
)
from jaxreject.posthoc._rule import FAR, STATIC, Rule, apply_rule, builtin_rule, check_width

Link = Callable[[Array], Array]

_LINKS: dict[str, Callable[..., Any]] = {
    "sigmoid": jax.nn.sigmoid,
    "spa": links.spa_probability,
    "asymmetric": links.asymmetric_probability,
    "table": verify.ProbabilityTable,
}


def _as_pytree(link: Link) -> Link:
    """`link` in a form that can be an argument of a jitted function."""
    if isinstance(link, functools.partial):
        return jax.tree_util.Partial(link.func, *link.args, **link.keywords)
    is_leaf = jax.tree_util.all_leaves([link])
    return jax.tree_util.Partial(link) if is_leaf and callable(link) else link


def _link_to_json(link: Link) -> dict[str, Any]:
    what: object = type(link)
    fields = vars(link)
    if isinstance(link, functools.partial):
        what, fields = link.func, link.keywords
    for kind, known in _LINKS.items():
        if known is what:
            return {"kind": kind} | {k: np.asarray(v).tolist() for k, v in fields.items()}
    raise InputError(
        f"A rule file stores no code, so it cannot hold {what!r}. Use this library's links, or "
        "tabulate your loss's link with `verify.recover_probability`."
    )


def _link_from_json(record: Mapping[str, Any]) -> Link:
    fields = dict(record)
    make = _LINKS[fields.pop("kind")]
    if isinstance(make, type):
        return cast(Link, make(**fields))
    by_label = {name: np.array(value) for name, value in fields.items() if isinstance(value, list)}
    return jax.tree_util.Partial(make, **fields | by_label)


def _log_odds(link: Link, logits: Array) -> Array:
    if getattr(link, "func", link) is jax.nn.sigmoid:
        return logits
    return jax.scipy.special.logit(link(logits))


@builtin_rule("probability")
@dataclasses.dataclass(frozen=True)
class ProbabilityRule(Rule):
    r"""A rule that maps multi-label scores $v$ to probabilities, by a link and then Platt scaling.

    $$
    \operatorname{logit} p = a \operatorname{logit}(g(v)) + b
    $$

    Attributes:
        probability: $g$, the loss's own map from a score to a probability, such as
            `links.spa_probability`, or a `functools.partial` of it with the loss's keywords.
        scale: $a$. It is above 0, so the ranking stays the model's.
        bias: $b$, which is added to the log-odds.
    """

    probability: Link = jax.nn.sigmoid
    scale: float = 1.0
    bias: float = 0.0

    gives_probabilities, takes_row_costs = True, False

    def __post_init__(self) -> None:
        object.__setattr__(self, "probability", _as_pytree(self.probability))

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        """A probability for each score; or, at a `cost`, 1, 0 or `REJECT` for each."""
        p = self.probabilities(logits)
        return p if cost is None else decisions.per_label(p, cost=cost)

    def probabilities(self, logits: ArrayLike) -> Array:
        """A probability for each score."""
        log_odds = _log_odds(self.probability, _checks.floats(logits))
        return _numerics.sigmoid(self.scale * log_odds + self.bias)

    def confidence(self, logits: ArrayLike) -> Array:
        """For each score, the probability of its likelier outcome."""
        p = self.probabilities(logits)
        return jnp.maximum(p, 1 - p)

    def readings(self, logits: ArrayLike) -> dict[str, Array]:
        readers = {"sigmoid": ProbabilityRule(), "link": ProbabilityRule(self.probability)}
        if (self.scale, self.bias) != (1, 0):
            readers["held_out_fit"] = self
        return {name: read.probabilities(logits) for name, read in readers.items()}

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"probability": _link_to_json(self.probability)}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        return super().from_json({**fields, "probability": _link_from_json(fields["probability"])})


@builtin_rule("per_label")
@dataclasses.dataclass(frozen=True)
class PerLabelRule(ProbabilityRule):
    """A multi-label rule that gives 1, 0 or `REJECT` for each label, by `decisions.per_label`."""

    cost: float = dataclasses.field(kw_only=True)

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        return super().__call__(logits, cost=self.cost if cost is None else cost)

    @property
    def own_cost(self) -> float:
        return self.cost


@builtin_rule("miss")
@dataclasses.dataclass(frozen=True, kw_only=True)
class MissRule(ProbabilityRule):
    """A rule that maps multi-label scores to booleans, which flag the predicted labels.

    A score of NaN is flagged. `probabilities` is as for `ProbabilityRule`.

    Attributes:
        threshold: The lowest score that is flagged, before any link.
        max_miss_rate: The expected share of an example's labels that are not flagged.
        fitted_on: The number of examples that the threshold was fitted on.
        num_labels: If it is set, as after a fit, another number of scores raises an error.
    """

    threshold: float
    max_miss_rate: float
    fitted_on: int
    num_labels: int | None = dataclasses.field(default=None, metadata=STATIC)

    gives_sets = True

    def __call__(self, logits: ArrayLike) -> Array:  # type: ignore[override]
        check_width(scores := _checks.floats(logits), self.num_labels)
        return ~(jnp.maximum(scores, -FAR) < self.threshold)


def _scale_and_bias(
    blocks: Callable[[], Iterator[NDArray[np.float64]]], size: float
) -> tuple[float, float, float]:
    """The logistic fit to log-odds and labels of total weight `size`, and the loss it saves."""
    total, positives = np.sum([(block[:2] * block[2]).sum(axis=1) for block in blocks()], axis=0)
    mean = total / size
    spread = np.sqrt(sum(np.sum(w * (z - mean) ** 2) for z, _, w in blocks()) / size) or 1.0
    # Platt's (1999) targets keep the fit finite on separable data.
    low, high = 1 / (size - positives + 2), (positives + 1) / (positives + 2)

    def objective(point: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        loss, slopes = 0.0, np.zeros(2)
        for z, y, w in blocks():
            unit, targets = (z - mean) / spread, low + y * (high - low)
            fitted = point[0] * unit + point[1]
            residuals = w * (special.expit(fitted) - targets)
            loss += (w * np.logaddexp(0, fitted)).sum() - (w * targets) @ fitted
            slopes += residuals @ unit, residuals.sum()
        return loss, slopes

    start = [1.0, special.logit(low + positives / size * (high - low))]
    bounds = [(1e-6, None), (None, None)]
    best = scipy.optimize.minimize(objective, start, jac=True, bounds=bounds)
    scale = best.x[0] / spread
    saved = objective(np.array([spread, mean]))[0] - best.fun
    return float(scale), float(best.x[1] - scale * mean), saved


def fit_probability_rule(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    probability: Link = jax.nn.sigmoid,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> ProbabilityRule:
    """Calibrates multi-label scores with the loss's link and, if they help, a scale and a bias.

    All labels share the scale and bias, which are kept only if they lower the total log loss of n
    scores by more than log n (the Bayesian information criterion). Otherwise the rule is the link
    alone. A score that the link maps to exactly 0 or 1 stays so, and is left out of the fit.

    Args:
        logits: Any shape, the model's scores on examples that it was not trained on.
        labels: The same shape: 0 or 1, or soft labels between them.
        probability: The link of the loss that the model was trained with.
        where: The same shape, false for unknown labels.
        weights: A weight for each example. Only their ratios matter.
    """
    known = metrics.checked_mask(where)
    scores = metrics.checked_numbers("logits", logits, known)
    _checks.shape("labels", _checks.as_numpy(labels), scores.shape, meaning="one for each logit")
    y = metrics.checked_numbers("labels", labels, known)
    _checks.UNIT.check("labels", [y.min(), y.max()])
    flat = (-1, scores.shape[-1] if scores.ndim > 1 else 1)
    z = in_pieces(lambda v: _log_odds(probability, _checks.floats(v)), scores.reshape(flat))
    metrics.checked_numbers("logit(probability(logits))", z.reshape(scores.shape), known)
    y, used = y.reshape(flat), np.isfinite(z)
    if known is not None:
        used &= np.broadcast_to(known, scores.shape).reshape(flat)
    counts = np.ones(len(z))
    if weights is not None:
        counts = checked_weights(weights, scores.shape[:-1] or scores.shape)
        used &= counts[:, None] > 0

    def prepare(rows: NDArray[Any]) -> NDArray[np.float64]:
        each = np.repeat(counts[rows], used[rows].sum(axis=1))
        return np.array([z[rows][used[rows]], y[rows][used[rows]], each], np.float64)

    if y.min(where=used, initial=1) < y.max(where=used, initial=0):
        blocks, size = (
            many_passes(prepare, np.arange(len(z)), z.shape[1]),
            counts @ used.sum(axis=1),
        )
        scale, bias, saved = _scale_and_bias(blocks, size)
        if saved > np.log(size):
            return ProbabilityRule(probability, scale, bias)
    return ProbabilityRule(probability)


def _known(rows: Rows) -> NDArray[np.bool_]:
    return np.ones(rows.labels.shape, bool) if rows.known is None else rows.known


def _positives(rows: Rows) -> NDArray[np.bool_]:
    return _known(rows) & (rows.labels >= 0.5)


def _weighted_precision(scores: NDArray[Any], positive: NDArray[Any], weights: Any) -> float:
    """One label's average precision. Tied scores are one threshold."""
    level = np.unique(-scores, return_inverse=True)[1]
    hits, seen = np.bincount(level, weights * positive), np.bincount(level, weights).cumsum()
    return float(np.average(hits.cumsum() / np.where(seen, seen, 1), weights=hits))


@dataclasses.dataclass(frozen=True)
class LabelProbabilities(Goal):
    """A probability for each label, with no constraint. Other multi-label goals add to it."""

    name, task, risk_name = "none", "labels", "1 - mAP@y"
    # mAP is blind to calibration too, so by luck it can favour a half-trained epoch.
    risk_is_noisy = True

    def risk(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> float | None:
        if rows.weights is not None:
            columns = zip(logits.T, _positives(rows).T, _known(rows).T * rows.weights, strict=True)
            each = [_weighted_precision(u, y, w) for u, y, w in columns if w @ y]
            return 1 - float(np.mean(each)) if each else None
        precision = metrics.mean_average_precision(logits, rows.labels >= 0.5, where=rows.known)
        return None if np.isnan(precision) else 1 - precision

    def figures(self, decisions: NDArray[Any], rows: Rows) -> Figures:
        return {}

    def constraints(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> list[Constraint]:
        return []


@dataclasses.dataclass(frozen=True)
class LabelCost(LabelProbabilities, Cost):
    """The least mean cost, with each known label of each example as a decision of its own."""

    name = "cost"

    def adapted(self, rule: Rule) -> Rule:
        if self.cost in (None, rule.own_cost):
            return rule
        fields = rule.to_json()
        if fields.keys() != ProbabilityRule().to_json().keys():
            raise InputError(
                "Your rule was not made for this cost. Leave it out, or give `own_cost`."
            )
        return PerLabelRule.from_json(fields | {"cost": self.cost})

    def fit(
        self, logits: NDArray[Any], rows: Rows, calibration: CalibrationChoice = "auto"
    ) -> FittedRule:
        return FittedRule(self.adapted(fit_probability_rule(logits, rows.labels, where=rows.known)))

    def paid(self, decisions: NDArray[Any], rows: Rows) -> NDArray[Any]:
        """What each label's decision costs, whether the label is known or not."""
        return np.where(decisions == REJECT, self.costs(rows), decisions != (rows.labels >= 0.5))

    def figures(self, decisions: NDArray[Any], rows: Rows) -> Figures:
        answers, truths = np.asarray(decisions, np.int8), (rows.labels >= 0.5).astype(np.int8)
        return Cost.figures(self, answers, ArrayRows(truths, rows.costs, known=rows.known))

    def constraints(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> list[Constraint]:
        cost, known = self.costs(rows), _known(rows)
        paid = self.paid(
            apply_rule(rule, logits, cost=None if cost == rule.own_cost else cost), rows
        )
        # The labels of one example are not independent draws, so an example counts once.
        totals, counts = np.sum(paid, axis=1, where=known), known.sum(axis=1)
        means = totals[counts > 0] / counts[counts > 0]
        return [Constraint("0-1-c risk", means, float(np.mean(cost)), against="always abstaining")]


def _missed(flagged: NDArray[Any], rows: Rows) -> NDArray[Any]:
    """For each example with a label, the share of its labels that are not flagged."""
    positives = _positives(rows)
    counts = positives.sum(axis=1)
    return np.sum(positives & ~flagged, axis=1)[counts > 0] / counts[counts > 0]


@dataclasses.dataclass(frozen=True)
class MissRate(LabelProbabilities):
    """The fewest flags that miss at most this share of an example's labels, on average.

    It is conformal risk control (Angelopoulos et al., 2024).
    """

    max_miss_rate: float

    name, rule_class = "miss_rate", MissRule
    headline, needs_fresh_rows = "miss_rate", True

    def __post_init__(self) -> None:
        check_fraction("max_miss_rate", self.max_miss_rate)

    def validation_share(self, rows: float) -> float:
        return share_for(30 * rows_needed(1 - self.max_miss_rate), rows)

    def fit(
        self,
        logits: NDArray[Any],
        rows: Rows,
        calibration: CalibrationChoice = "auto",
        *,
        probability: Link = jax.nn.sigmoid,
    ) -> FittedRule:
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
        note = Note(
            "too_few_rows",
            "{rows:,} held-out examples with a label are too few for a miss rate of {asked}, so "
            "the rule flags every label. That needs {needed:,} or more.",
            rows=size,
            asked=percent(self.max_miss_rate),
            needed=rows_needed(1 - self.max_miss_rate),
        )
        return FittedRule(rule, () if safe.any() else (note,))

    def figures(self, decisions: NDArray[Any], rows: Rows) -> Figures:
        missed, flags = _missed(decisions, rows), np.sum(decisions & _known(rows))
        return {
            "miss_rate": float(missed.mean()) if missed.size else None,
            "mean_size": float(decisions.sum(axis=1).mean()),
            "precision": float(np.sum(decisions & _positives(rows)) / flags) if flags else None,
        }

    def interval(self, decisions: NDArray[Any], rows: Rows) -> tuple[float, float]:
        return interval_on(rows, _missed(decisions, rows))

    def constraints(self, rule: Rule, logits: NDArray[Any], rows: Rows) -> list[Constraint]:
        missed, count = _missed(apply_rule(rule, logits), rows), cast(MissRule, rule).fitted_on
        return [Constraint("miss rate", missed, self.max_miss_rate, fitted_on=count)]


def checked_labels(
    logits: ArrayLike, labels: ArrayLike, where: ArrayLike | None
) -> tuple[NDArray[Any], ArrayRows]:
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
    return scores.reshape(flat), ArrayRows(truth.reshape(flat), known=known)


def fit_miss_rule(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    max_miss_rate: float,
    probability: Link = jax.nn.sigmoid,
    where: ArrayLike | None = None,
) -> MissRule:
    r"""Conformal risk control: fits a threshold that misses a bounded share of the true labels.

    $$
    \mathbb{E} \, \frac{|Y \setminus F|}{|Y|} \le \texttt{max\_miss\_rate}
    $$

    Here $Y$ is the set of labels of a new example that has some, and $F$ is the set that is
    flagged. The expectation is over both that example and the calibration set.

    Args:
        logits: `[..., L]`, on examples that were not used to train or select the model.
        labels: The same shape, 0 or 1. A soft label of 0.5 or more counts as 1.
        max_miss_rate: In (0, 1).
        probability: The link of the model's loss. It changes the rule's `probabilities` alone.
        where: The same shape, false for unknown labels.

    Warns:
        UncertifiedWarning: If every label is flagged because there are too few examples.

    Examples:
        >>> rule = fit_miss_rule([[3.0, -1.0, -4.0]] * 20, [[1, 1, 0]] * 20, max_miss_rate=0.1)
        >>> print(rule([-0.5, 2.0, -2.0]))
        [ True  True False]

    References:
        Angelopoulos et al. (2024).
    """
    rows = checked_labels(logits, labels, where)
    return MissRate(max_miss_rate).fit(*rows, probability=probability).warned()
