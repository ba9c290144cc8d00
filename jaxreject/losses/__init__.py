r"""Losses as pure functions of the form `loss(logits, labels, *, hyperparameters, where=None)`.

The class axis is last, any leading axes are kept, and nothing is reduced. Results are float32 at
least. A wrong shape, or a concrete value out of range, raises `ValueError`; a traced value out of
range gives NaN in the loss and its gradient. An axis of length 1 in `where` or `cost` broadcasts,
and nothing else does. A binary loss's hyperparameter is one number, or `[L]` for logits `[..., L]`.

In the formula of a multi-class loss, $u$ is an example's logits and $y$ is its label. With soft
labels $w$, the loss is $\sum_y w_y L(u, y)$. In a binary loss, $v$ is one logit and $\sigma$ is the
sigmoid. The loss is $\ell_+$ on a positive, $\ell_-$ on a negative, and $y \ell_+ + (1 - y) \ell_-$
on a soft label $y$. A condition in square brackets, such as $[k = y]$, is 1 where it holds and 0
where it does not.
"""

from jaxreject.losses._binary import asymmetric, binary_cross_entropy, binary_focal, spa
from jaxreject.losses._deferral import (
    asymmetric_softmax_deferral,
    one_vs_all_deferral,
    realizable_deferral,
    softmax_deferral,
)
from jaxreject.losses._entropy import proper_multiclass
from jaxreject.losses._gamblers import checked_payoff as checked_payoff
from jaxreject.losses._gamblers import gamblers_loss as gamblers_loss
from jaxreject.losses._inputs import blank as blank
from jaxreject.losses._inputs import checked_mask as checked_mask
from jaxreject.losses._label_pairs import label_pair_regularizer
from jaxreject.losses._multiclass import (
    cross_entropy,
    generalized_cross_entropy,
    mean_absolute_error,
    one_vs_all,
    pairwise,
    pairwise_sigmoid,
    softmax_focal,
)
from jaxreject.losses._proper import beta, proper
from jaxreject.losses._proper_multiclass import brier, tied_surrogate
from jaxreject.losses._rejection import (
    action_surrogate,
    cost_sensitive,
    deep_gamblers,
    rejection_surrogate,
)
from jaxreject.losses._soft_labels import under_weights as under_weights

__all__ = [
    "action_surrogate",
    "asymmetric",
    "asymmetric_softmax_deferral",
    "beta",
    "binary_cross_entropy",
    "binary_focal",
    "brier",
    "cost_sensitive",
    "cross_entropy",
    "deep_gamblers",
    "generalized_cross_entropy",
    "label_pair_regularizer",
    "mean_absolute_error",
    "one_vs_all",
    "one_vs_all_deferral",
    "pairwise",
    "pairwise_sigmoid",
    "proper",
    "proper_multiclass",
    "realizable_deferral",
    "rejection_surrogate",
    "softmax_deferral",
    "softmax_focal",
    "spa",
    "tied_surrogate",
]
