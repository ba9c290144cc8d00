"""Methods for multi-label data, as Cheng and Vasconcelos (2024) compare them."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreject import _checks, _families, links, losses, posthoc, verify
from jaxreject._families import ASY, SPA
from jaxreject.methods._method import Method


def multilabel(
    loss: Callable[[Array, Array], Array],
    *,
    probability: Callable[[Array], Array] | None = None,
    pair_weight: float = 0.0,
    log_odds: Callable[[Array], Array] | None = None,
) -> Method:
    """A method from any elementwise binary `loss(logits, labels)`.

    Args:
        loss: It gets float labels shaped like the logits, and need not know of masks.
        probability: The loss's map from a score to a probability. By default it is recovered from
            the loss by `verify.recover_probability`.
        pair_weight: The weight of `losses.label_pair_regularizer`, added to the mean over labels.
        log_odds: The map to the log-odds that the regulariser ranks, if not the scores.
    """
    _checks.NON_NEGATIVE.check("pair_weight", pair_weight)
    link = verify.recover_probability(loss) if probability is None else probability

    def by_example(logits: Array, labels: Array, where: Array | None = None) -> Array:
        values = loss(logits, jnp.asarray(labels, logits.dtype))
        _checks.shape("loss(logits, labels)", values, logits.shape, meaning="with no reduction")
        total = (values if where is None else jnp.where(where, values, 0)).mean(axis=-1)
        if not pair_weight:
            return total
        ranked = logits if log_odds is None else log_odds(logits)
        return total + pair_weight * losses.label_pair_regularizer(ranked, labels, where=where)

    fit_rule = functools.partial(posthoc.fit_probability_rule, probability=link)
    return Method(loss=by_example, rule=posthoc.ProbabilityRule(link), fit_rule=fit_rule)


def _bound(
    checked: _families.Spa | _families.Asymmetric, *functions: Callable[..., Array]
) -> list[Callable[..., Array]]:
    keywords = {name: float(value) for name, value in checked._asdict().items()}
    return [functools.partial(function, **keywords) for function in functions]


def spa(
    *,
    k_pos: float = SPA.k_pos,
    b_pos: float = SPA.b_pos,
    zeta_pos: float = SPA.zeta_pos,
    k_neg: float = SPA.k_neg,
    b_neg: float = SPA.b_neg,
    zeta_neg: float = SPA.zeta_neg,
    pair_weight: float = 0.0,
) -> Method:
    """`losses.spa`, read through `links.spa_probability`."""
    shape = _families.spa(np.float32, k_pos, b_pos, zeta_pos, k_neg, b_neg, zeta_neg)
    loss, probability, log_odds = _bound(
        shape, losses.spa, links.spa_probability, links.spa_log_odds
    )
    return multilabel(loss, probability=probability, pair_weight=pair_weight, log_odds=log_odds)


def asy(
    *,
    gamma_pos: float = ASY.gamma_pos,
    gamma_neg: float = ASY.gamma_neg,
    margin: float = ASY.margin,
    pair_weight: float = 0.0,
) -> Method:
    """`losses.asymmetric`, read through `links.asymmetric_probability`.

    The pair regulariser ranks its scores, as its log-odds are infinite below the margin.
    """
    shape = _families.asymmetric(np.float32, gamma_pos, gamma_neg, margin)
    loss, probability = _bound(shape, losses.asymmetric, links.asymmetric_probability)
    return multilabel(loss, probability=probability, pair_weight=pair_weight)


def focal(*, gamma: float = 2.0, pair_weight: float = 0.0) -> Method:
    """`losses.binary_focal`, which is `asy` with equal powers and no margin."""
    _checks.NON_NEGATIVE.check("gamma", gamma)
    return asy(gamma_pos=gamma, gamma_neg=gamma, margin=0.0, pair_weight=pair_weight)


def bce(*, pair_weight: float = 0.0) -> Method:
    """`losses.binary_cross_entropy`, read through the sigmoid."""
    return multilabel(
        losses.binary_cross_entropy, probability=jax.nn.sigmoid, pair_weight=pair_weight
    )


def beta(*, a: float = 1.0, b: float = 1.0, pair_weight: float = 0.0) -> Method:
    """`losses.beta`, read through the sigmoid. By default it is half the squared error."""
    _checks.BETA_POWER.check("a", a)
    _checks.BETA_POWER.check("b", b)
    loss = functools.partial(losses.beta, a=a, b=b)
    return multilabel(loss, probability=jax.nn.sigmoid, pair_weight=pair_weight)
