"""Cross entropy in which a share of the last output's probability counts for the label."""

import jax.numpy as jnp
from jax import Array

from jaxreject import _numerics
from jaxreject.losses import _inputs


def hedged_surprise(x: _inputs.Inputs, log_share: Array) -> Array:
    """`-log(s_y + share s_last)` for the softmax s of K + 1 logits, and a share in [0, 1].

    `log_share` broadcasts to `[..., K]` under soft labels, and otherwise to `[..., 1]`.
    """
    classes, last = x.logits[..., :-1], x.logits[..., -1:]
    if x.is_soft:
        surprise = _numerics.surprises(classes)
    else:
        surprise = _numerics.negative_log_softmax(classes, x.labels)[..., None]
    log_odds = _numerics.log_odds_against(last, classes)
    # Near 1 the probability keeps its digits only as what it lacks, and near 0 only as a log.
    lost = -_numerics.expm1(-surprise) * _numerics.sigmoid(-log_odds)
    lost -= _numerics.expm1(log_share) * _numerics.sigmoid(log_odds)
    small = jnp.where(lost < 0.5, lost, 0)
    log_won = _numerics.log_add_exp(
        -surprise - _numerics.softplus(log_odds), log_share - _numerics.softplus(-log_odds)
    )
    values = jnp.where(lost < 0.5, small * _numerics.log1p_ratio(-small), -log_won)
    return _numerics.weighted_sum(x.labels, values) if x.is_soft else values[..., 0]
