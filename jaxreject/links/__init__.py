r"""Between a loss's scores and probabilities.

A network trained with SPA or ASY does not output log-odds, so **the sigmoid of its output is not
its probability**. These maps are. Each takes its loss's keywords: pass the values that you trained
with. Those of the binary losses are elementwise, and their equation numbers are those of Cheng and
Vasconcelos (2024), with $v$ for a score and $\sigma$ for the sigmoid.

A multi-class loss's map takes a row of K logits $u$ to K probabilities.

A deferral loss's estimates are a pair: each class's probability $p_k$, and each expert's of being
right, $\rho_j$.
"""

from jaxreject.links._binary import asymmetric_probability, spa_log_odds, spa_probability, spa_score
from jaxreject.links._deferral import (
    asymmetric_softmax_deferral_estimates,
    one_vs_all_deferral_estimates,
    softmax_deferral_estimates,
)
from jaxreject.links._multiclass import gce_probability, softmax_focal_probability

__all__ = [
    "asymmetric_probability",
    "asymmetric_softmax_deferral_estimates",
    "gce_probability",
    "one_vs_all_deferral_estimates",
    "softmax_deferral_estimates",
    "softmax_focal_probability",
    "spa_log_odds",
    "spa_probability",
    "spa_score",
]
