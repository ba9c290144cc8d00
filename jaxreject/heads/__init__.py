"""Losses and top-k predictions for a large output layer, without storing all of its logits.

With a vocabulary of 250,000 tokens, or millions of labels, the logits of one batch take gigabytes.
These functions compute them a block at a time, and again for the gradient, which takes four matrix
multiplications instead of three. They follow the conventions of `losses`.

Logits are accumulated in float32 at least, also from bfloat16 features and kernels. Gradients are
taken in reverse mode, as by `jax.grad`; `jax.jvp` is not supported.
"""

from jaxreject.heads._losses import multiclass, multilabel
from jaxreject.heads._top_k import TopK, top_k

__all__ = ["TopK", "multiclass", "multilabel", "top_k"]
