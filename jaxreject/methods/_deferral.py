"""Methods that defer to experts. A fee is charged in the rule, since in a loss it would act as
label smoothing (Narasimhan et al., 2022)."""

import dataclasses
import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreject import _checks, losses, posthoc
from jaxreject._errors import InputError
from jaxreject.methods._method import Method


def _learnt(
    loss: Callable[..., Array], estimates: str | None, num_experts: int, fee: float
) -> Method:
    _checks.count("num_experts", num_experts)
    rule = posthoc.LearntDeferralRule(
        estimates, int(num_experts), posthoc.Deferring(fee=float(fee)).fee
    )
    return Method(loss=loss, rule=rule, reject_outputs=int(num_experts))


@functools.cache  # A stack computes each distinct loss once.
def _blanks_as_mistakes(loss: Callable[..., Array]) -> Callable[..., Array]:
    def counting_blanks(logits: Array, labels: Array, *, experts: Array, **others: Array) -> Array:
        wrong = labels.argmin(-1) if labels.ndim == logits.ndim else labels == 0
        experts = jnp.where(experts < 0, wrong[..., None], experts)
        return loss(logits, labels, experts=experts, **others)

    return counting_blanks


def as_first_released(method: Method) -> Method:
    """For a checkpoint that was trained while our losses took an expert's blank for a mistake."""
    if getattr(method.loss, "__module__", None) != losses.softmax_deferral.__module__:
        return method
    return dataclasses.replace(method, loss=_blanks_as_mistakes(method.loss))


def _check_one_expert(name: str, num_experts: int) -> None:
    if num_experts != 1:
        raise InputError(
            f"`{name}` is for one expert; got {num_experts}. Choose one, or use "
            "`one_vs_all_deferral`."
        )


def softmax_deferral(*, num_experts: int = 1, fee: float = 0.0) -> Method:
    """`losses.softmax_deferral`, on K + J outputs. `fee` is the price of asking an expert."""
    return _learnt(losses.softmax_deferral, "softmax", num_experts, fee)


def one_vs_all_deferral(*, num_experts: int = 1, fee: float = 0.0) -> Method:
    """`losses.one_vs_all_deferral`, on K + J outputs. `fee` is the price of asking an expert."""
    return _learnt(losses.one_vs_all_deferral, "one_vs_all", num_experts, fee)


def asymmetric_softmax_deferral(*, num_experts: int = 1, fee: float = 0.0) -> Method:
    """`losses.asymmetric_softmax_deferral`, for one expert, whom it costs `fee` to ask."""
    _check_one_expert("asymmetric_softmax_deferral", num_experts)
    return _learnt(losses.asymmetric_softmax_deferral, "asymmetric_softmax", 1, fee)


def realizable_deferral(*, num_experts: int = 1, fee: float = 0.0) -> Method:
    """`losses.realizable_deferral`, for one expert. It has no estimates, and so takes no fee."""
    _check_one_expert("realizable_deferral", num_experts)
    if fee:
        raise InputError(
            "`realizable_deferral` estimates no probabilities, so it cannot charge a fee. Leave "
            "that out, or use `one_vs_all_deferral`."
        )
    return _learnt(losses.realizable_deferral, None, 1, 0.0)


def fitted_deferral(*, fee: float = 0.0) -> Method:
    """Cross entropy, then `posthoc.fit_deferral_rule` on the validation data, which it needs."""
    return Method(
        loss=lambda logits, labels, experts: losses.cross_entropy(logits, labels),
        rule=posthoc.DeferralRule(np.zeros((3, 0)), np.zeros((0, 0)), 1.0, fee),
        fit_rule=functools.partial(posthoc.fit_deferral_rule, fee=fee),
        has_probabilities=True,
    )
