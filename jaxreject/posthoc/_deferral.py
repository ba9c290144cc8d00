"""Deferring to experts: who is likelier to be right?"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray
from scipy import special

from jaxreject import _checks, _meshes, decisions, links
from jaxreject._errors import InputError, check_choice, input_error
from jaxreject.posthoc._actions import ActionGoal, margin
from jaxreject.posthoc._blocks import in_pieces
from jaxreject.posthoc._calibration import CalibrationChoice, checked_rows
from jaxreject.posthoc._goal import FEE, FittedRule, Rows
from jaxreject.posthoc._rule import STATIC, Rule, builtin_rule, check_width

_FOLDS, _MOST_STEPS = 5, 100
_NEVER = -100.0  # The log-odds of an expert who is not worth asking.
# The prior's standard deviations, in log-odds: of the shared terms, and of a class's own.
_SHARED_SPREAD, _CLASS_SPREAD = 10.0, 0.3
_ESTIMATES: dict[str, Callable[..., tuple[Array, Array]]] = {
    "softmax": links.softmax_deferral_estimates,
    "one_vs_all": links.one_vs_all_deferral_estimates,
    "asymmetric_softmax": lambda u, num_experts: links.asymmetric_softmax_deferral_estimates(u),
}


@builtin_rule("learnt_deferral")
@dataclasses.dataclass(frozen=True)
class LearntDeferralRule(Rule):
    """The rule for a model that learnt to defer. It maps K + J logits to a class or an expert.

    It returns K + j for expert j. With no `fee` it takes the largest logit. Otherwise it defers if
    an expert's estimated probability of being right, minus the fee, is at least the top class's.

    Attributes:
        estimates: Which loss's estimates to use: `softmax`, `one_vs_all` or `asymmetric_softmax`.
            With None there are none, and no fee can be charged.
        num_experts: J.
        fee: The cost of deferring, where a mistake costs 1.
    """

    estimates: str | None = dataclasses.field(default=None, metadata=STATIC)
    num_experts: int = dataclasses.field(default=1, metadata=STATIC)
    fee: float = 0.0

    def __post_init__(self) -> None:
        if self.estimates is not None:
            check_choice("`estimates`", self.estimates, _ESTIMATES)

    def _split(self, logits: ArrayLike) -> tuple[Array, Array]:
        u = _checks.class_scores("logits", logits, least=2 + self.num_experts)
        return decisions.split_outputs(u, u.shape[-1] - self.num_experts)

    def _chances(self, logits: ArrayLike) -> tuple[Array, Array]:
        """The best class's and the best expert's."""
        p, rho = _ESTIMATES[str(self.estimates)](logits, num_experts=self.num_experts)
        return jnp.max(p, axis=-1), jnp.minimum(jnp.max(rho, axis=-1), 1)

    def confidence(self, logits: ArrayLike) -> Array:
        classes, experts = self._split(logits)
        lead = jnp.max(classes, axis=-1) - jnp.max(experts, axis=-1)
        if self.estimates is None:
            return lead
        own, theirs = self._chances(logits)
        # The logits still tell the two apart where both estimates round to 1.
        return jnp.where(self.fee == 0, lead, own - theirs + self.fee)

    def __call__(self, logits: ArrayLike) -> Array:
        expert = decisions.best_action(self._split(logits)[1])
        answers = self.confidence(logits) > 0
        return jnp.where(answers, self.best_class(logits), expert).astype(jnp.int32)

    def best_class(self, logits: ArrayLike) -> Array:
        return jnp.argmax(self._split(logits)[0], axis=-1)

    def readings(self, logits: ArrayLike) -> dict[str, Array]:
        return {} if self.estimates is None else {"link": self._chances(logits)[0]}


def _terms(margins: Any, largest: Any) -> Any:
    """The margin on a scale of 0 to 1, and its root, which resolves the doubtful rows."""
    share = (margins / largest).clip(0, 1)
    return share**0, share**0.5, share


@builtin_rule("deferral")
@dataclasses.dataclass(frozen=True, eq=False)
class DeferralRule(Rule):
    """A rule from `fit_deferral_rule`, which maps K logits to a class, or to K + j for expert j.

    Attributes:
        weights: `[3, 1 + J]`. For the model and each expert, the log-odds of being right as a
            function of the margin between the two best logits.
        class_weights: `[K, 1 + J]`, what each predicted class adds to them.
        largest_margin: Larger margins are clipped to this.
        fee: The cost of deferring, where a mistake costs 1.
    """

    weights: ArrayLike
    class_weights: ArrayLike
    largest_margin: float
    fee: float = 0.0

    def chances(self, logits: ArrayLike) -> Array:
        """`[..., 1 + J]`: the probability that the model is right, and that each expert is."""
        u, by_class = _checks.class_scores("logits", logits), jnp.asarray(self.class_weights)
        if not by_class.size:
            raise InputError("This rule has not been fitted. It needs validation data.")
        terms = jnp.stack(_terms(margin(u), self.largest_margin), axis=-1)
        shared = jnp.matmul(terms, jnp.asarray(self.weights), precision="highest")
        return jax.nn.sigmoid(shared + _meshes.look_up(by_class, self.best_class(u)))

    def best_class(self, logits: ArrayLike) -> Array:
        u = _checks.class_scores("logits", logits)
        check_width(u, np.shape(self.class_weights)[0] or None)
        return jnp.argmax(u, axis=-1)

    def confidence(self, logits: ArrayLike) -> Array:
        """The expected saving from predicting instead of deferring to the best expert."""
        return self._lead(self.chances(logits))

    def _lead(self, chances: Array) -> Array:
        return chances[..., 0] - jnp.max(chances[..., 1:], axis=-1) + self.fee

    def __call__(self, logits: ArrayLike) -> Array:
        u = _checks.class_scores("logits", logits)
        chances = self.chances(u)
        expert = u.shape[-1] + decisions.best_action(chances[..., 1:])
        answers = (self._lead(chances) > 0) & ~jnp.isnan(u).any(axis=-1)
        return jnp.where(answers, self.best_class(u), expert).astype(jnp.int32)

    def readings(self, logits: ArrayLike) -> dict[str, Array]:
        return {"the model's chance of being right": self.chances(logits)[..., 0]}


def _mistakes(answerers: NDArray[Any], wrong: NDArray[Any], known: NDArray[Any]) -> NDArray[Any]:
    """For each row, whether its answerer is `wrong`, or an estimate where that is not `known`.

    The estimate is by augmented inverse probability weighting, among each answerer's rows. So the
    mean is that of the known rows, and the spread is what gives a true interval for it.
    """
    mistakes = wrong.astype(float)
    for answerer in np.unique(answerers[~known]):
        own = answerers == answerer
        if share := known[own].mean():
            rate = wrong[own & known].mean()
            mistakes[own] = rate + known[own] * (wrong[own] - rate) / share
        else:  # Nothing shows that the expert can be trusted there.
            mistakes[own] = 1
    return mistakes


class _Evidence(NamedTuple):
    """For each row: the terms of its margin, its predicted class, and who was right or asked."""

    terms: NDArray[Any]
    predicted: NDArray[Any]
    right: NDArray[Any]
    asked: NDArray[Any]

    def take(self, rows: NDArray[Any]) -> "_Evidence":
        return _Evidence(*(array[rows] for array in self))

    def log_odds(self, weights: NDArray[Any]) -> NDArray[Any]:
        return self.terms @ weights[:3] + weights[3:][self.predicted]


def _logistic(evidence: _Evidence, answerer: int, num_classes: int) -> NDArray[Any]:
    """By Newton's method. The Hessian is diagonal among the classes, so a step is linear in K."""
    counts = np.bincount(evidence.predicted, minlength=num_classes)
    evidence = evidence.take(evidence.asked[:, answerer])
    terms, predicted, right = evidence.terms, evidence.predicted, evidence.right[:, answerer]
    precision = np.repeat([_SHARED_SPREAD, _CLASS_SPREAD], [3, num_classes]) ** -2.0
    weights = np.zeros(3 + num_classes)
    if answerer and not right.size:
        weights[0] = _NEVER
        return weights

    def by_class(values: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(predicted, values, num_classes)

    for _ in range(_MOST_STEPS):
        p = special.expit(evidence.log_odds(weights))
        slopes = np.append((p - right) @ terms, by_class(p - right)) + precision * weights
        scaled = terms.T * (p * (1 - p))
        cross, own = np.array([*map(by_class, scaled)]), by_class(p * (1 - p)) + precision[3:]
        reduced = scaled @ terms + np.diag(precision[:3]) - (cross / own) @ cross.T
        shared = np.linalg.solve(reduced, slopes[:3] - cross @ (slopes[3:] / own))
        step = np.append(shared, (slopes[3:] - shared @ cross) / own)
        weights -= step
        if np.abs(step).max() < 1e-8:
            break
    # An expert who was kept from a class, as chance does not explain, is not trusted with it.
    by_chance = (1 - right.size / max(counts.sum(), 1)) ** counts
    weights[3:][(by_class(np.ones(right.size)) == 0) & (by_chance < 1e-3)] = _NEVER
    return weights


def _regress(evidence: _Evidence, num_classes: int) -> NDArray[Any]:
    """One logistic regression for each answerer, as `[3 + K, 1 + J]` weights."""
    answerers = range(evidence.right.shape[1])
    return np.transpose([_logistic(evidence, each, num_classes) for each in answerers])


def _saving(evidence: _Evidence, num_classes: int, fee: float, groups: Any) -> float:
    """What deferring by the regressions saves in all, on rows that they were not fitted on."""
    size = len(evidence.right)
    fees = np.append(0, np.full(evidence.right.shape[1] - 1, fee))
    units = np.arange(size) if groups is None else np.unique(groups, return_inverse=True)[1]
    fold = np.random.default_rng(0).permutation(units.max() + 1)[units] % _FOLDS
    chosen = np.zeros(size, int)
    for held in (fold == number for number in np.unique(fold)):
        log_odds = evidence.take(held).log_odds(_regress(evidence.take(~held), num_classes))
        chosen[held] = np.argmax(special.expit(log_odds) - fees, axis=1)
    right, known = (each[np.arange(size), chosen] for each in (evidence.right, evidence.asked))
    paid = _mistakes(chosen, ~right, known) + fees[chosen]
    return float(np.sum(~evidence.right[:, 0] - paid))


def checked_answers(
    experts: ArrayLike, examples: tuple[int, ...], num_classes: int
) -> NDArray[Any]:
    """The experts' answers as `[N, J]`."""
    answers = _checks.as_numpy(experts)
    if answers.shape[:-1] != examples or not answers.shape[-1]:
        raise InputError(
            f"`experts` must have shape {examples} and then an axis of experts; "
            f"got {answers.shape}."
        )
    _checks.integers("experts", answers)
    _checks.Interval(-1, num_classes, "[)", "Write -1 if not asked.").check("experts", answers)
    return answers.reshape(-1, answers.shape[-1])


def fit_deferral_rule(
    logits: ArrayLike, labels: ArrayLike, *, experts: ArrayLike, fee: float = 0.0
) -> DeferralRule:
    r"""Fits a rule that defers when an expert's greater chance of being right outweighs the `fee`.

    $$
    \text{defer if } \max_j \rho_j - \text{fee} \ge \rho_{\text{model}}
    $$

    Each $\rho$ is a probability of being right. For the model and for each expert, a logistic
    regression on the model's margin and its predicted class estimates it. If deferring saves
    nothing in cross-validation on these examples, the rule never defers.

    Args:
        logits: `[..., K]`, on examples that the model was not trained on. For probabilities, pass
            their logarithm.
        labels: `[...]`, integers in [0, K).
        experts: `[..., J]`, the predictions of the experts, such as people or larger models. -1
            means that the expert was not asked, and is left out of that expert's regression.
        fee: The cost of deferring, where a mistake costs 1.

    Examples:
        >>> logits, labels = [[9.0, 0.0], [0.1, 0.0]] * 20, [0, 0, 0, 1] * 10
        >>> rule = fit_deferral_rule(logits, labels, experts=[[y] for y in labels], fee=0.1)
        >>> print(rule(logits[:2]))  # 2 is the expert
        [0 2]
    """
    return _fit(logits, labels, experts, fee)


def _fit(
    logits: ArrayLike, labels: ArrayLike, experts: ArrayLike, fee: float, groups: Any = None
) -> DeferralRule:
    _checks.shape("fee", np.asarray(fee), (), meaning="one number")
    FEE.check("fee", fee)
    scores, classes = checked_rows(logits, labels)
    num_classes = scores.shape[1]
    answers = checked_answers(experts, np.shape(labels), num_classes)
    predicted, margins = scores.argmax(1), in_pieces(jax.jit(margin), scores).astype(np.float64)
    informative = margins[np.isfinite(margins) & (margins > 0)]
    largest = float(np.quantile(informative, 0.95)) if informative.size else 1.0
    given, terms = np.column_stack([predicted, answers]), np.stack(_terms(margins, largest), axis=1)
    evidence = _Evidence(terms, predicted, given == classes[:, None], given >= 0)
    weights = _regress(evidence, num_classes).astype(np.float32)
    if _saving(evidence, num_classes, fee, groups) <= 0:
        weights[:, 1:], weights[0, 1:] = 0, _NEVER
    return DeferralRule(weights[:3], weights[3:], largest, float(fee))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Deferring(ActionGoal):
    """A mistake costs 1, whoever makes it, and asking costs `fee`."""

    fee: float = 0.0

    name = task = "deferral"
    needs_fitted_rule = True

    def __post_init__(self) -> None:
        FEE.check("fee", self.fee)

    @classmethod
    def of_rule(cls, rule: Rule) -> Self | None:
        if isinstance(rule, DeferralRule | LearntDeferralRule):
            return cls(fee=float(rule.fee))
        return None

    @property
    def method_keywords(self) -> dict[str, Any]:
        return {"num_experts": len(self.actions) - self.num_answers, "fee": self.fee}

    def for_data(self, rows: Rows) -> Self:
        if rows.experts is None:
            raise input_error(
                "Deferring needs the experts' predictions. Name their columns with "
                "{option.expert}, or give the `Dataset` its `experts`."
            )
        actions = (*rows.class_names, *rows.expert_names)
        return dataclasses.replace(self, actions=actions, num_answers=len(rows.class_names))

    def check_rows(self, rows: Rows) -> None:
        experts, found = self.actions[self.num_answers :], len(rows.expert_names)
        if found != len(experts):
            template = (
                "The rule may defer to {experts:.200}, and these rows have the predictions of "
                "{found}. Name their columns, in that order, with {option.expert}."
            )
            raise input_error(template, experts=", ".join(experts), found=found)

    def validation_share(self, rows: float) -> float:
        return 0.2  # The rule learns only from rows on which someone errs.

    def _paid(self, actions: NDArray[Any], rows: Rows) -> NDArray[Any]:
        expert = actions - self.num_answers
        answers = np.asarray(rows.experts)[np.arange(len(actions)), expert.clip(0)]
        answers = np.where(expert < 0, actions, answers)
        known = (expert < 0) | (answers >= 0)
        return _mistakes(expert, answers != rows.labels, known) + self.fee * (expert >= 0)

    def fit(
        self, logits: NDArray[Any], rows: Rows, calibration: CalibrationChoice = "auto"
    ) -> FittedRule:
        experts = np.asarray(rows.experts)
        return FittedRule(_fit(logits, rows.labels, experts, self.fee, rows.groups))

    def _alternatives(self, rows: Rows) -> tuple[range, tuple[float, float]]:
        experts = range(self.num_answers, self.num_answers + np.asarray(rows.experts).shape[1])
        asked = np.mean(np.asarray(rows.experts) >= 0, axis=0)
        weight = 1 / asked.min(where=asked > 0, initial=1)  # That of one answer in `_mistakes`.
        return experts, (1 - weight, weight + self.fee)

    def interval(self, decisions: NDArray[Any], rows: Rows) -> tuple[float, float]:
        low, high = super().interval(decisions, rows)
        return max(low, 0.0), min(high, 1 + self.fee)
