"""The way back from a loss to its link, its weight and its entropy.

The link is Lemma A.3 of Cheng and Vasconcelos (2024).

Under a binary loss's own link, with z the log-odds of p, the weight is
`(l-'(v) - l+'(v)) / (p (1 - p) z'(v))`. Its log is tabulated against z: a power of p is straight.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy import special

from jaxreject import _checks, _meshes, _numerics
from jaxreject._errors import InputError, input_error
from jaxreject.verify._binary import SCORES, BinaryLoss, Minimisers, in_runs
from jaxreject.verify._evaluation import DOUBLE, Floats, Loss, WrongForm
from jaxreject.verify._multiclass import WIDEST, at_every_label, num_outputs_of
from jaxreject.verify._multilabel import MultilabelLoss, on_many_labels
from jaxreject.verify._null_vector import (
    LossWithGradients,
    best_scores,
    properness_posteriors,
    recovered_posterior,
)
from jaxreject.verify._properness import binary_properness
from jaxreject.verify._results import PRECISION_ADVICE

_LINK_REACH = 16.0  # In log-odds. Beyond it a probability is within 1.2e-7 of 0 or 1.
_MOST_KNOTS = 20_000

_WEIGHT_REACH = 12.0  # In log-odds.
_WEIGHT_HALVINGS = 14

_NEWTON_STEPS = 40


def _piecewise_linear(
    x: Array, knots: ArrayLike, values: ArrayLike, end_slopes: ArrayLike
) -> Array:
    """Straight between the knots, and on from the first and the last at the two end slopes."""
    at, heights, slopes = (jnp.asarray(part, x.dtype) for part in (knots, values, end_slopes))
    below, above = x < at[0], x > at[-1]
    inside = jnp.where(below, at[0], jnp.where(above, at[-1], x))
    beyond = _numerics.weighted(jnp.where(below, slopes[0], slopes[1]), x - inside)
    return _meshes.interp(inside, at, heights) + beyond


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class ProbabilityTable:
    """A tabulated monotone map from scores to probabilities, piecewise linear in the log-odds.

    It is a pytree of finite numbers that holds no code, and it can be rebuilt from lists of them.

    Attributes:
        knots: Increasing scores, each exact in float32.
        values: The log-odds at each.
        end_slopes: The slopes of the log-odds below the first knot and above the last.
    """

    knots: Any
    values: Any
    end_slopes: Any

    def __post_init__(self) -> None:
        # JAX also builds instances, from tracers and placeholders, which must pass untouched.
        if not isinstance(self.knots, list | tuple):
            return
        arrays = {}
        for name, value in vars(self).items():
            _checks.FINITE.check(name, value)
            arrays[name] = np.asarray(value, np.float64)
        knots = arrays["knots"]
        _checks.shape("values", arrays["values"], knots.shape, meaning="one for each knot")
        _checks.shape("end_slopes", arrays["end_slopes"], (2,), meaning="one for each end")
        if knots.ndim != 1 or len(knots) < 2 or (np.diff(knots) <= 0).any():
            raise InputError("`knots` must be two or more rising scores. Recover the table again.")
        vars(self).update(arrays)

    def __call__(self, scores: ArrayLike) -> Array:
        """Converts scores to probabilities, in float32 at least."""
        return _numerics.sigmoid(self.log_odds(scores))

    def log_odds(self, scores: ArrayLike) -> Array:
        """Converts scores to log-odds, which stay accurate in both tails."""
        return _piecewise_linear(_checks.floats(scores), self.knots, self.values, self.end_slopes)

    @property
    def probability_range(self) -> tuple[float, float]:
        """The least and the greatest probability that was tabulated."""
        ends = special.expit(np.asarray(self.values, np.float64))
        return float(ends.min()), float(ends.max())

    def __repr__(self) -> str:
        return f"ProbabilityTable({np.size(self.knots)} knots)"


def _elementwise(loss: Loss) -> BinaryLoss:
    """The loss on one label, which must stand for it on any number."""
    binary = BinaryLoss(loss)
    if (wide := on_many_labels(loss)) is None:
        MultilabelLoss(loss, 1)  # For its check of the batch.
    elif not wide.repeats(binary):
        raise InputError(
            "`loss` is not the same on several labels as on one, so one label's link or weight "
            "is not its own. See `verify.properness(loss, num_labels=L)`, and give "
            "`methods.multilabel` its `probability`."
        )
    return binary


def _in_float32(scores: Floats) -> Floats:
    # Subnormal gaps between knots would be flushed to zero.
    return np.round(scores, 12).astype(np.float32).astype(np.float64)


def _first_knots(loss: BinaryLoss, best: Minimisers) -> Floats:
    """The minimisers, with both sides of each kink, and out to where the slopes die away."""
    identified = best.scores[best.identified]
    lived = np.concatenate([SCORES[loss.finite & ~loss.is_dead(loss.slopes)], identified])
    far = np.clip(best.scores[best.infinite], lived.min(), lived.max())
    shared = best.scores[~best.identified & ~best.infinite]
    step = 2e-7 * np.abs(shared) + 1e-11
    return np.unique(_in_float32(np.concatenate([identified, far, shared - step, shared + step])))


def _refined(loss: BinaryLoss, log_odds: Callable[[Floats], Floats], knots: Floats) -> Floats:
    """Halves each interval until a straight line through it is good to 1e-7 in probability."""
    low, high, found = knots[:-1], knots[1:], [knots]
    while len(low) and sum(map(len, found)) < _MOST_KNOTS:
        # Two points inside, as the error at one alone vanishes around an inflection.
        share = np.array([0, 0.3, 0.7, 1])[:, None]
        scores = (low + share * (high - low)).ravel()
        z, blur = log_odds(scores).reshape(4, -1), loss.blur(scores).reshape(4, -1)
        allowed = np.minimum(1e-7 * (2 + 2 * np.cosh(z)), 2e-5 + blur) + loss.noise(z) / 8
        bent = (np.abs(z[0] + share * (z[3] - z[0]) - z) > allowed).any(axis=0)
        middle = _in_float32((low + high) / 2)
        split = bent & (low < middle) & (middle < high)
        found.append(middle[split])
        low, high = np.append(low[split], middle[split]), np.append(middle[split], high[split])
    return np.sort(np.concatenate(found))


def _end_slope(knots: Floats, values: Floats, reach: float) -> float:
    """The slope over the last unit of rising log-odds, or 0 where they level off."""
    if values[-1] < reach - 0.5:
        return 0.0
    inner = np.flatnonzero(values <= max(values[-1] - 1, values[0]))[-1]
    slope = (values[-1] - values[inner]) / (knots[-1] - knots[inner])
    # At the edge of a flat part the slope has no limit, and would overflow float32.
    return float(min(slope, 100 * np.ptp(values) / np.ptp(knots)))


def _tabulate_link(loss: BinaryLoss) -> ProbabilityTable:
    """`recover_probability` of a loss that is already compiled."""
    reach = min(_LINK_REACH, -np.log(100 * loss.eps))
    targets = np.linspace(-reach, reach, 256)
    best = loss.minimisers(targets)
    informative = in_runs(best.identified)
    # A formula may fail far out, but not among the scores of ordinary probabilities.
    usual = np.abs(targets) < 7
    judged = best.scores[usual & best.identified]
    nan = loss.nan_spans(judged.min(), judged.max()) if len(judged) else None
    if nan := loss.nan_spans() if best.blocked[usual].any() else nan:
        raise input_error("{nan} Fix that, for example with `jax.nn.log_sigmoid`.", nan=nan)
    if not informative.any():
        raise InputError(
            "No link recovers a probability from this loss: as with the hinge, whole ranges of "
            "probabilities share each best score. See `verify.properness(loss)`, and use a loss "
            "such as `losses.binary_cross_entropy`."
        )
    rises = np.diff(best.scores[informative])
    sign = np.sign(rises.sum())
    if (sign * rises < 0).any():
        raise InputError(
            "This loss's best score neither rises nor falls with the probability, so it has no "
            "monotone link. Use a loss that pushes positives one way and negatives the other."
        )
    ordered = np.maximum.accumulate(best.scores[:: int(sign)])
    bounds = np.pad(targets, 1, mode="edge")

    def rising_log_odds(scores: Floats) -> Floats:
        # A score that minimises no risk takes a value between those of its neighbours that do.
        low = bounds[np.searchsorted(ordered, scores, "left")]
        high = bounds[np.searchsorted(ordered, scores, "right") + 1]
        z = sign * loss.log_odds(scores)
        return np.clip(np.where(np.isnan(z), (low + high) / 2, z), low, high)

    knots = _refined(loss, rising_log_odds, _first_knots(loss, best))
    values = np.maximum.accumulate(rising_log_odds(knots))
    slopes = [_end_slope(-knots[::-1], -values[::-1], reach), _end_slope(knots, values, reach)]
    return ProbabilityTable(knots, sign * values, sign * np.array(slopes))


def _by_null_vector(loss: Loss, num_classes: int, width: int) -> Callable[[ArrayLike], Array]:
    def posterior(logits: ArrayLike) -> Array:
        return compiled(_checks.floats(logits))

    # Without `jit`, each call would compile its loop again.
    compiled = jax.jit(functools.partial(recovered_posterior, loss, num_classes, width))
    if max(num_classes, width) > WIDEST:  # Too large to search, but the map needs no search.
        jax.eval_shape(posterior, np.zeros(width, np.float32))
        return posterior
    on_classes = LossWithGradients(loss, width, num_classes)
    best = best_scores(on_classes, properness_posteriors(num_classes)[:16])
    if on_classes.is_broken:
        raise InputError(f"{on_classes.nan_note()} Fix that, for example with `log_softmax`.")
    if not best.identified.any():
        raise InputError(
            "No link recovers the posterior from this loss: as with the hinge, its gradients at "
            f"the best scores do not tell posteriors apart. See `verify.properness(loss, "
            f"num_classes={num_classes})`, and use a loss such as `losses.cross_entropy`."
        )
    return posterior


@overload
def recover_probability(loss: Loss, *, num_classes: None = None) -> ProbabilityTable: ...


@overload
def recover_probability(
    loss: Loss, *, num_classes: int, num_outputs: int | None = None
) -> Callable[[ArrayLike], Array]: ...


def recover_probability(
    loss: Loss, *, num_classes: int | None = None, num_outputs: int | None = None
) -> Callable[[ArrayLike], Array]:
    r"""Derives the function that maps the scores of a model trained with `loss` to probabilities.

    For a binary loss that charges a positive $\ell_+(v)$ and a negative $\ell_-(v)$, it is

    $$
    p = \frac{\ell_-'(v)}{\ell_-'(v) - \ell_+'(v)}.
    $$

    Autodiff in float32 gets that wrong in the tails, so it is tabulated here once, in float64, as a
    `ProbabilityTable`. That is within 1e-6 on its `probability_range`, which is 1.1e-7 to 1 -
    1.1e-7 if the loss tells all those apart, and monotone beyond it.

    On K classes it maps logits `[..., num_outputs]` to the posterior `[..., K]` for which

    $$
    \sum_y p_y \, \nabla_u \ell(u, y) = 0,
    $$

    and is as exact as those gradients are. Where no posterior does that, as for one-vs-all sigmoids
    that do not sum to 1, it takes the least-squares solution and clips it at 0.

    Both work under `jit`, `vmap` and `grad`.

    Args:
        loss: Any elementwise `loss(logits, labels)`, with labels of 0 and 1. With `num_classes`,
            one from `[N, num_outputs]` and integers `[N]` to `[N]`.
        num_classes: A multi-class loss's number of labels. A reject output is not one.
        num_outputs: Its number of logits, if that differs.

    Raises:
        InputError: If the scores do not determine the probability, as with the hinge, or the loss
            is NaN among them. With over 32 outputs neither is checked. Also if a binary loss
            couples its labels, or treats them differently.

    Examples:
        >>> from jaxreject import losses
        >>> probability = recover_probability(losses.binary_focal)
        >>> print(f"{probability(1.0):.3f}")  # where the sigmoid says 0.731
        0.936

    References:
        Cheng and Vasconcelos (2024), Lemma A.3.
    """
    width = num_outputs_of(num_classes, num_outputs)
    with np.errstate(all="ignore"):
        if num_classes is None:
            return _tabulate_link(_elementwise(loss))
        return _by_null_vector(loss, num_classes, width)


def _weight_samples(loss: BinaryLoss, scores: Floats, units: Floats) -> Floats:
    """Four rows: the scores, their log-odds, the log of the weight, and that one's rounding error.

    `units` is each score's change over a unit of log-odds.
    """
    steps = units * 10.0 ** np.array([-5, -3, -2, -1])[:, None]
    around = np.concatenate([scores - steps, scores + steps, scores[None]])
    log_odds = loss.log_odds(around.ravel()).reshape(around.shape)
    rises, z = np.abs(log_odds[len(steps) : -1] - log_odds[: len(steps)]), log_odds[-1]
    slopes, errors = np.abs(loss.at(scores)[1]), loss.function.errors(scores)[1]
    log_weights = np.log(slopes.sum(axis=1) * 2 * steps / rises)
    log_weights -= special.log_expit(z) + special.log_expit(-z)
    blurs = (errors / slopes).sum(axis=1) / np.minimum(rises, 1)
    blurs = np.where(np.isfinite(log_weights), blurs, np.inf)
    # The shortest difference whose rounding error is small, as a long one blurs a sharp weight.
    small = 1e-3 if loss.eps > DOUBLE else 1e-5
    chosen = np.maximum(blurs, small).argmin(axis=0), np.arange(len(scores))
    return np.stack([scores, z, log_weights[chosen], blurs[chosen]])


def _tabulate_weight(loss: BinaryLoss) -> tuple[Floats, Floats]:
    """Rising log-odds and the log of the weight at each, wherever the slopes keep their digits."""
    best = loss.minimisers(np.linspace(-_WEIGHT_REACH, _WEIGHT_REACH, 192))
    scores = np.unique(best.scores[in_runs(best.identified)])
    if len(scores) < 2:
        return np.empty(0), np.empty(0)
    units = 8 * np.gradient(scores)
    found = [_weight_samples(loss, scores, units)]
    low, high = found[0][:, :-1], found[0][:, 1:]
    for _ in range(_WEIGHT_HALVINGS):
        if not low.size or sum(part.shape[1] for part in found) > _MOST_KNOTS:
            break
        between = (low[0] + high[0]) / 2
        middle = _weight_samples(loss, between, np.interp(between, scores, units))
        share = (middle[1] - low[1]) / (high[1] - low[1])
        miss = np.abs(low[2] + share * (high[2] - low[2]) - middle[2])
        # A score whose log-odds are not between its neighbours' minimises no risk.
        split = (share > 0) & (share < 1) & (miss > 2e-5 + low[3] + middle[3] + high[3])
        found.append(middle[:, split])
        low, high = np.hstack([low[:, split], found[-1]]), np.hstack([found[-1], high[:, split]])
    _, z, log_weights, blur = np.hstack(found)
    z, first = np.unique(z[blur < 0.03], return_index=True)
    return z, log_weights[blur < 0.03][first]


def _end_power(z: Floats, log_weights: Floats) -> float:
    """The power of the odds that the weight follows, from the last unit of rising log-odds."""
    inner = np.flatnonzero(z <= max(z[-1] - 1, z[0]))[-1]
    # Rounded, so that a weight with a limit keeps it at 0 and 1.
    return round(float((log_weights[-1] - log_weights[inner]) / (z[-1] - z[inner])), 3)


def _weight(z: Floats, log_weights: Floats, slopes: Floats, p: ArrayLike) -> Array:
    p = _checks.probabilities(p, "p")
    return jnp.exp(_piecewise_linear(jnp.log(p) - jnp.log1p(-p), z, log_weights, slopes))


def recover_weight(loss: Loss) -> Callable[[ArrayLike], Array]:
    r"""Derives a binary loss's weight function: how much it penalises errors at each probability.

    $$
    w(p(v)) = \frac{\ell_-'(v) - \ell_+'(v)}{p'(v)}
    $$

    This is the inverse of `losses.proper`. Here $p(v)$ is the probability that
    `recover_probability` gives for the score $v$, so a loss that is not proper under the sigmoid
    has a weight too. The result is elementwise and works under `jit`, `vmap` and `grad`. It is
    tabulated from 6e-6 to 1 - 6e-6, or as far as the loss's gradient is accurate, and is
    extrapolated from there as a power of the odds.

    Args:
        loss: Any elementwise `loss(logits, labels)`, with labels of 0 and 1.

    Raises:
        InputError: If the loss is not recoverable, as the hinge is not, is NaN, or is not
            elementwise.

    Examples:
        >>> from jaxreject import losses
        >>> weight = recover_weight(losses.binary_cross_entropy)
        >>> print(f"{weight(0.2):.2f}")  # 1 / (p (1 - p))
        6.25
    """
    with np.errstate(all="ignore"):
        binary = _elementwise(loss)
        found = binary_properness(binary, jax.nn.sigmoid)
        if not found.recoverable and "recoverable" not in found.undecided:
            reason = found.nan or f"{str(found.shared).capitalize()}."
            raise InputError(f"This loss is not recoverable, so it has no weight. {reason}")
        z, log_weights = _tabulate_weight(binary)
    if len(z) < 2:
        raise InputError(f"Rounding error hides this loss's weight. {PRECISION_ADVICE}")
    slopes = np.array([-_end_power(-z[::-1], log_weights[::-1]), _end_power(z, log_weights)])
    return functools.partial(_weight, z, log_weights, slopes)


def _at_each_label(loss: Loss, scores: Array) -> Array:
    return at_every_label("loss", loss, jnp.tile(scores, (1, len(scores), 1)))[0]


def _risk(loss: Loss, p: Array, scores: Array) -> Array:
    return _numerics.weighted_sum(p, _at_each_label(loss, scores).astype(p.dtype))


def _by_newton(loss: Loss, p: Array) -> Array:
    """The scores of least risk, by damped Newton steps from log p, with their derivative by p."""
    fixed, eps = jax.lax.stop_gradient(p), jnp.finfo(p.dtype).eps
    risk = functools.partial(_risk, loss)

    def steps(p: Array, scores: Array, dampings: Array) -> Array:
        curvatures, axes = jnp.linalg.eigh(jax.hessian(risk, 1)(fixed, scores))
        sizes = jnp.abs(curvatures)[None] + dampings[:, None] * (jnp.abs(curvatures).max() + eps)
        return -((jax.grad(risk, 1)(p, scores) @ axes)[None] / sizes) @ axes.T

    def improve(_: Array, scores: Array) -> Array:
        tried = scores[None] + steps(fixed, scores, jnp.geomspace(100, 10 * eps, 16, dtype=p.dtype))
        tried = jnp.concatenate([scores[None], tried])
        risks = jax.vmap(risk, (None, 0))(fixed, tried)
        return tried[jnp.nanargmin(risks)]

    with jax.default_matmul_precision("highest"):
        best = jax.lax.fori_loop(0, _NEWTON_STEPS, improve, jnp.log(jnp.maximum(fixed, eps**2)))
        # One more step, of length 0, has the derivative that the implicit function theorem gives.
        last = steps(p, best, jnp.full(1, 100 * eps, p.dtype))[0]
    return cast(Array, best + (last - jax.lax.stop_gradient(last)))


def _least_risk(loss: Loss, best: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The risk at the `best` scores. Its gradient is the loss there, since they are stationary."""
    least = jax.custom_jvp(lambda p: _risk(loss, p, best(p)))
    least.defjvps(lambda dp, _, p: jnp.sum(_at_each_label(loss, best(p)).astype(p.dtype) * dp))
    return jax.jit(least)


def recover_entropy(loss: Loss, *, num_classes: int) -> Callable[[ArrayLike], Array]:
    r"""Derives a multi-class loss's generalised entropy: its minimum risk at each posterior $p$.

    $$
    H(p) = \min_u \sum_y p_y \, \ell(u, y)
    $$

    This is the inverse of `losses.proper_multiclass`. The result maps one vector `[K]` to a number,
    and works under `jit`, `vmap` and `grad`. If the loss is proper under the softmax, the best
    logits are $\log p$, and $H$ is as exact as the loss. For any other, such as GCE, each call
    finds them by Newton's method. That resolves a class only while it adds more to the risk than
    rounding does. Both methods are first checked against the verifier's search.

    Args:
        loss: Any `loss(logits, labels)` from `[N, K]` and integers `[N]` to `[N]`.
        num_classes: K. Above 32 there is no search, and the risk must be stationary at $\log p$.

    Raises:
        InputError: If the loss is NaN or its risk has no minimum, or if Newton's method does not
            find that, as at the kinks of a hinge.

    Examples:
        >>> from jaxreject import losses
        >>> entropy = recover_entropy(losses.brier, num_classes=3)
        >>> print(f"{entropy([0.5, 0.25, 0.25]):.3f}")  # 1 - |p|**2
        0.625

    References:
        Savage (1971).
    """
    num_outputs_of(num_classes, None)
    if num_classes > WIDEST:
        p = np.random.default_rng(0).dirichlet(np.ones(num_classes)).astype(np.float32)
        slopes = jax.jit(jax.grad(functools.partial(_risk, loss), 1))
        off, level = (np.abs(slopes(p, np.log(p) * scale)).sum() for scale in (0.5, 1))
        if not level < 1e-3 * off:
            raise InputError(
                f"With over {WIDEST} classes, `loss` must be proper under the softmax, and it is "
                "not. Use fewer classes."
            )
        least = _least_risk(loss, jnp.log)
    else:
        least = _matching_the_search(loss, num_classes)

    def entropy(q: ArrayLike) -> Array:
        q = _checks.probabilities(q, "q")
        _checks.shape("q", q, (num_classes,), meaning="one vector (map it with `jax.vmap`)")
        return least(q)

    return entropy


def _matching_the_search(loss: Loss, num_classes: int) -> Callable[[Array], Array]:
    """The simpler `_least_risk` that gives what a search from many starts does."""
    posteriors = properness_posteriors(num_classes)[:16]
    with np.errstate(all="ignore"):
        on_classes = LossWithGradients(loss, num_classes, num_classes)
        found = best_scores(on_classes, posteriors)
    if on_classes.is_broken:
        raise InputError(f"{on_classes.nan_note()} Fix that, for example with `log_softmax`.")
    if found.unbounded:
        raise InputError("This loss's risk falls without bound, so it has no entropy.")
    for best in (jnp.log, functools.partial(_by_newton, loss)):
        least = _least_risk(loss, best)
        risks = jax.vmap(least)(jnp.asarray(posteriors, jnp.float32))
        if np.allclose(risks, found.risks, rtol=1e-5, atol=1e-6 * on_classes.scale):
            return least
    raise InputError(
        "Newton's method does not find this loss's minimum risk, as at the kinks of a hinge. Use a "
        "smooth loss, or write the entropy down."
    )


class Curves(NamedTuple):
    """A loss on two classes, to draw. An entry that does not exist is NaN."""

    probabilities: Floats
    weights: Floats
    best_scores: Floats
    partial_losses: Callable[[Floats], Floats]  # From scores to l- and l+, as columns.


def _on_two_classes(loss: Loss, logits: Array, labels: Array) -> Array:
    pair = jnp.concatenate([-logits / 2, logits / 2], axis=1)
    return loss(pair, labels[:, 0].astype(jnp.int32))[:, None]


def two_class_curves(loss: Loss) -> Curves:
    """Of a binary loss, or of a multi-class one at the two logits -v / 2 and v / 2."""
    with np.errstate(all="ignore"):
        try:
            (binary := BinaryLoss(loss)).check_varies()
        except WrongForm as error:
            try:
                binary = BinaryLoss(functools.partial(_on_two_classes, loss))
            except WrongForm:
                raise error from None
        p = np.linspace(0.005, 0.995, 496)
        best, (z, log_weights) = binary.minimisers(special.logit(p)), _tabulate_weight(binary)
    weights = np.full_like(p, np.nan)
    if len(z):
        identified = in_runs(best.identified)
        weights[identified] = np.exp(
            np.interp(special.logit(p[identified]), z, log_weights, np.nan, np.nan)
        )
    return Curves(
        p,
        weights,
        np.where(best.infinite | best.blocked, np.nan, best.scores),
        lambda scores: binary.at(scores)[0],
    )
