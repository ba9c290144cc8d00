"""Cross entropy in which a share of the last output's probability counts for the label."""

import jax.numpy as jnp
from jax import Array

from jaxreject import _numerics, _softmax
from jaxreject.losses import _inputs


def hedged_surprise(x: _inputs.Inputs, log_share: Array) -> Array:
    """`-log(s_y + share s_last)` for the softmax s of K + 1 logits, and a share in [0, 1].

    `log_share` broadcasts to `[..., K]` under soft labels, and otherwise to `[..., 1]`.
    """
    classes, last = x.logits[..., :-1], x.logits[..., -1:]
    if x.is_soft:
        own, surprise = classes, _softmax.surprises(classes)
    else:
        own = _softmax.pick_densely(classes, x.labels)[..., None]
        surprise = _softmax.negative_log_softmax(classes, x.labels)[..., None]
    log_odds = _softmax.log_odds_against(last, classes)
    # Near 1 the probability keeps its digits only as what it lacks, and near 0 only as a log.
    lost = -_numerics.expm1(-surprise) * _numerics.sigmoid(-log_odds)
    lost -= _numerics.expm1(log_share) * _numerics.sigmoid(log_odds)
    small = jnp.where(lost < 0.5, lost, 0)
    # The log of the label's part over the last output's. Two infinities in it would give NaN.
    lead = own - last - log_share
    lead = jnp.where(jnp.isnan(lead), jnp.where(jnp.isinf(log_share), jnp.inf, 0), lead)
    from_label = surprise + _numerics.softplus(log_odds) - _numerics.softplus(-lead)
    from_last = _numerics.softplus(-log_odds) - log_share - _numerics.softplus(lead)
    large = jnp.where(lead >= 0, from_label, from_last)
    values = jnp.where(lost < 0.5, small * _numerics.log1p_ratio(-small), large)
    return _numerics.weighted_sum(x.labels, values) if x.is_soft else values[..., 0]
