"""Whether minimising a loss gives true probabilities, for two classes or for K."""

from typing import Any, overload

import numpy as np

from jaxreject import _numerics
from jaxreject.verify._binary import BinaryLoss
from jaxreject.verify._binary_properness import judge
from jaxreject.verify._calling import Loss, Probability
from jaxreject.verify._class_properness import class_properness, class_softmax
from jaxreject.verify._multiclass import num_outputs_of
from jaxreject.verify._proper_verdict import NAMES, MulticlassProperness, Properness


@overload
def properness(
    loss: Loss, *, probability: Probability = ..., num_classes: None = None
) -> Properness: ...


@overload
def properness(
    loss: Loss, *, probability: Probability = ..., num_classes: int, num_outputs: int | None = None
) -> MulticlassProperness: ...


def properness(
    loss: Loss,
    *,
    probability: Probability = _numerics.sigmoid,
    num_classes: int | None = None,
    num_outputs: int | None = None,
) -> Properness | MulticlassProperness:
    r"""Whether minimising a loss gives true probabilities.

    Let a binary loss charge $\ell_+(p)$ for predicting $p$ on a positive, and $\ell_-(p)$ on a
    negative. It is proper when

    $$
    \frac{-\ell_+'(p)}{1 - p} = \frac{\ell_-'(p)}{p} \ge 0,
    $$

    and strictly so when that weight is positive almost everywhere. On K classes, it is proper when
    `probability` reads the scores that minimise its risk as the true posterior.

    A pass is numerical evidence on the range that the result prints, not a proof. A failure that
    rounding error could explain is "inconclusive", and the result says why.

    Args:
        loss: Any elementwise `loss(logits, labels)`, with labels of 0 and 1. With `num_classes`,
            one from `[N, num_outputs]` and integers `[N]` to `[N]`.
        probability: The monotone map by which its scores are read. With `num_classes`, a map from
            `[N, num_outputs]` to `[N, num_classes]`; by default the softmax of the classes' logits.
        num_classes: A multi-class loss's number of labels. A reject output is not one.
        num_outputs: Its number of logits, if that differs.

    Examples:
        >>> from jaxreject import losses
        >>> result = properness(losses.binary_focal)
        >>> result.proper, result.recoverable
        (False, True)
        >>> print(result.witness)
        at a true probability of 0.08 the best prediction is 0.29
        >>> properness(losses.cross_entropy, num_classes=3).strictly_proper
        True

    References:
        Cheng and Vasconcelos (2024), Lemmas A.1 and A.2.
    """
    width = num_outputs_of(num_classes, num_outputs)
    if num_classes is None:
        with np.errstate(all="ignore"):
            return judge(BinaryLoss(loss), probability)
    if probability is _numerics.sigmoid:
        probability = class_softmax(num_classes, width)
    return class_properness(loss, num_classes, width, probability)[0]


def assert_proper(
    loss: Loss,
    *,
    probability: Probability = _numerics.sigmoid,
    strictly: bool = True,
    num_classes: int | None = None,
    num_outputs: int | None = None,
) -> None:
    """For a test suite: raises `AssertionError`, with the report, unless `properness` says yes."""
    __tracebackhide__ = True
    sizes: dict[str, Any] = {"num_classes": num_classes, "num_outputs": num_outputs}
    result = properness(loss, probability=probability, **sizes)
    if not (result.strictly_proper if strictly else result.proper):
        asked = "strictly_proper" if strictly else "proper"
        verdict = "could not be shown to be" if asked in result.undecided else "is not"
        refuted = not result.proper and "proper" not in result.undecided
        raise AssertionError(
            f"The loss {verdict} {NAMES['proper' if refuted else asked]}.\n{result}"
        )
