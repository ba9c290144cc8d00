"""Multi-label probabilities: a loss's link, then a scale and bias fitted on held-out rows."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray
from scipy import special

from jaxreject import _checks, _numerics, decisions, links, metrics, verify
from jaxreject._errors import InputError
from jaxreject.posthoc._blocks import in_pieces, many_passes
from jaxreject.posthoc._rule import Rule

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
    return make(**fields) if isinstance(make, type) else jax.tree_util.Partial(make, **fields)


def _log_odds(link: Link, logits: Array) -> Array:
    if getattr(link, "func", link) is jax.nn.sigmoid:
        return logits
    return jax.scipy.special.logit(link(logits))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ProbabilityRule(Rule):
    r"""Reads multi-label scores $v$ as probabilities, through a link and then a fitted line.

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


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PerLabelRule(ProbabilityRule):
    """Gives 1, 0 or `REJECT` for each multi-label score, by `decisions.per_label` at `cost`."""

    cost: float = dataclasses.field(kw_only=True)

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        return super().__call__(logits, cost=self.cost if cost is None else cost)

    @property
    def own_cost(self) -> float:
        return self.cost


def _scale_and_bias(
    blocks: Callable[[], Iterator[NDArray[np.float64]]], size: int
) -> tuple[float, float, float]:
    """The logistic fit to `size` log-odds and labels, and the log loss that it saves, in total."""
    total, positives = np.sum([block.sum(axis=1) for block in blocks()], axis=0)
    mean = total / size
    spread = np.sqrt(sum(np.sum((z - mean) ** 2) for z, _ in blocks()) / size) or 1.0
    # Platt's (1999) targets keep the fit finite on separable data.
    low, high = 1 / (size - positives + 2), (positives + 1) / (positives + 2)

    def objective(point: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        loss, slopes = 0.0, np.zeros(2)
        for z, y in blocks():
            unit, targets = (z - mean) / spread, low + y * (high - low)
            fitted = point[0] * unit + point[1]
            residuals = special.expit(fitted) - targets
            loss += np.logaddexp(0, fitted).sum() - targets @ fitted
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
) -> ProbabilityRule:
    """The link, then one scale and bias for all labels if the held-out rows favour them.

    They are kept only if they save more log loss than chance would: log n over n scores, which is
    the Bayesian information criterion. Otherwise the rule is the link alone. A score that the link
    reads as exactly 0 or 1 stays so, and is left out of the fit.

    Args:
        logits: Any shape, the model's scores on rows that it was not trained on.
        labels: The same shape: 0 or 1, or soft labels between them.
        probability: The link of the loss that the model was trained with.
        where: The same shape, false for unknown labels.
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

    def prepare(rows: NDArray[Any]) -> NDArray[np.float64]:
        return np.array([z[rows][used[rows]], y[rows][used[rows]]], np.float64)

    if y.min(where=used, initial=1) < y.max(where=used, initial=0):
        blocks, size = many_passes(prepare, np.arange(len(z)), z.shape[1]), int(used.sum())
        scale, bias, saved = _scale_and_bias(blocks, size)
        if saved > np.log(size):
            return ProbabilityRule(probability, scale, bias)
    return ProbabilityRule(probability)
