"""Pure losses: `loss(logits, labels, *, hyperparameters, where=None)`.

The class axis is last, any leading axes are kept, and nothing is reduced. Results are float32 at
least. A wrong shape, or a concrete value out of range, raises `ValueError`; a traced value out of
range gives NaN in the loss and its gradient.
"""

from jaxreject.losses._multiclass import (
    cross_entropy,
    generalized_cross_entropy,
    pairwise_sigmoid,
)
from jaxreject.losses._rejection import cost_sensitive, rejection_surrogate

__all__ = [
    "cost_sensitive",
    "cross_entropy",
    "generalized_cross_entropy",
    "pairwise_sigmoid",
    "rejection_surrogate",
]
