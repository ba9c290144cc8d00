"""`Method`, and the schedules that its hyperparameters may follow."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreject import _checks, posthoc
from jaxreject._errors import InputError
from jaxreject.posthoc import Rule

_WARM_UP_SHARE = 0.8


def _is_schedule(value: Any) -> bool:
    """Among a loss's keywords, which may be other functions too. Optax's all use these names."""
    try:
        return next(iter(inspect.signature(value).parameters), None) in ("step", "count")
    except (TypeError, ValueError):
        return False


def bound_values(function: Any) -> list[Any]:
    """The keywords of a `functools.partial`, and of those among them."""
    values = function.keywords.values() if isinstance(function, functools.partial) else ()
    return [each for value in values for each in (value, *bound_values(value))]


def _value_at(schedule: Callable[[Any], Any], step: Any) -> Any:
    if _checks.is_traced(step):  # Even a constant is then traced, as all else in a step is.
        return jnp.asarray(schedule(step), jnp.float32) + 0 * step
    return np.asarray(schedule(step), np.float32).tolist()


def _partial_at(function: Any, step: Any) -> Any:
    """A `functools.partial` with each schedule among its keywords replaced by its value."""
    if not any(map(_is_schedule, bound_values(function))):
        return function
    keywords = {
        name: _value_at(value, step) if _is_schedule(value) else _partial_at(value, step)
        for name, value in function.keywords.items()
    }
    return functools.partial(function, **keywords)


@dataclasses.dataclass(frozen=True, eq=False)
class _ScheduledLoss:
    """In the place of a loss that changes. `make(step)` gives the method, and gave `first`."""

    make: Callable[[Any], "Method"]
    first: "Method"

    def __call__(self, *_: Any, **__: Any) -> Array:
        raise InputError("This loss follows a schedule. Call `method.at_step(step).loss`.")


@dataclasses.dataclass(frozen=True, eq=False)
class _WarmedUpLoss:
    """The loss of `plain`, for which training substitutes `make(progress)`, from 0 to 1.

    `first` is the method that was made with it, as in `_ScheduledLoss`.
    """

    make: Callable[[Any], "Method"]
    first: "Method"
    plain: "Method"

    def __call__(self, *arrays: Any, **keywords: Any) -> Array:
        return self.plain.loss(*arrays, **keywords)


def _with_replacements(made: "Method", method: "Method", first: "Method") -> "Method":
    """`made`, with the fields that have been replaced in `method` since it was `first`."""
    replaced = {k: v for k, v in vars(method).items() if v is not vars(first)[k] and k != "loss"}
    return dataclasses.replace(made, **replaced)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Method:
    """A loss and the decision rule for its outputs: all that the training loop needs.

    Attributes:
        loss: `loss(logits, labels)`, which returns one value for each example. It is also given
            `cost=` if the data has a cost for each example, `where=` if some labels are unknown,
            and `experts=` if there are experts' answers. Soft labels are passed as `labels`.
        rule: The decision rule that is used when there is no validation data to fit one on. A plain
            function of the logits is wrapped in a `posthoc.Rule`.
        fit_rule: `fit_rule(logits, labels)` fits the rule on validation data, if it has anything to
            fit. It is also given `where=`, `experts=` and `weights=` if the examples have them.
        cost: The rejection cost at which the best epoch is chosen. If it is None, the examples' or
            the rule's own cost is used, or else the error rate; for multi-label data, the mAP.
        reject_outputs: The number of outputs beyond one for each class: one for rejection, or one
            for each expert or other action.
        normalize_outputs: Whether training adds batch normalisation to the model's outputs.
        has_probabilities: Whether a softmax of the class logits, at some temperature, estimates
            the class probabilities. Reports then compare the method with confidence thresholding.
        learns_to_reject: Whether the loss may stop learning from the examples that it rejects,
            although the model has no reject output. Training then warns if the model collapses.
    """

    loss: Callable[..., Array]
    rule: Rule
    fit_rule: Callable[..., Rule | Callable[..., Any]] | None = None
    cost: float | None = None
    reject_outputs: int = 0
    normalize_outputs: bool = False
    has_probabilities: bool = False
    learns_to_reject: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "rule", posthoc.as_rule(self.rule))

    @property
    def is_multilabel(self) -> bool:
        """Whether the rule gives probabilities. A bare function may, if there is no cost."""
        if isinstance(self.rule, posthoc.FunctionRule):
            return self.cost is None
        return self.rule.gives_probabilities

    def num_outputs(self, num_classes: int) -> int:
        """The width of the model's last layer."""
        return num_classes + self.reject_outputs

    @property
    def is_scheduled(self) -> bool:
        """Whether a hyperparameter of the loss follows a schedule."""
        bound = bound_values(self.loss)
        return isinstance(self.loss, _ScheduledLoss) or any(map(_is_schedule, bound))

    def at_step(self, step: Any, total_steps: int | None = None) -> "Method":
        """The method with each schedule's value after `step` steps, which may be traced.

        An optax schedule may replace any numeric hyperparameter except the cost or the fee. For a
        loss of your own, bind it with `functools.partial`; it is recognised by the name of its
        argument, `step` or `count`.

        The default warm-up of `gce`, `sigmoid` and `cs` depends on the length of training, so it
        applies only if `total_steps` is given. Without it, they are as in Cao et al. (2022).

        Examples:
            >>> from jaxreject import methods
            >>> methods.gce(cost=0.1, gamma=lambda step: step / 100).at_step(50).rule
            AugmentedRule(trained_cost=0.1, gamma=0.5)
            >>> f"{methods.gce(cost=0.1).at_step(1000, total_steps=1000).rule.gamma:.2f}"
            '0.90'
        """
        if total_steps is not None:
            return for_steps(self, total_steps).at_step(step)
        if not isinstance(self.loss, _ScheduledLoss):
            loss = _partial_at(self.loss, step)
            return self if loss is self.loss else dataclasses.replace(self, loss=loss)
        return _with_replacements(self.loss.make(step), self, self.loss.first)


def with_warm_up(plain: Method, make: Callable[[Any], Method]) -> Method:
    """A method that trains as `make(progress)`, and has the loss and rule of `plain` elsewhere."""
    first = dataclasses.replace(plain, normalize_outputs=False)
    return dataclasses.replace(first, loss=_WarmedUpLoss(make, first, plain))


def has_warm_up(method: Method) -> bool:
    return isinstance(method.loss, _WarmedUpLoss)


def without_warm_up(method: Method) -> Method:
    """The paper's method, which is what earlier releases trained."""
    if not isinstance(loss := method.loss, _WarmedUpLoss):
        return method
    return _with_replacements(loss.plain, method, loss.first)


def for_steps(method: Method, total_steps: int) -> Method:
    """The method with any warm-up as a schedule, for a run of this length."""
    _checks.count("total_steps", total_steps)
    if not isinstance(loss := method.loss, _WarmedUpLoss):
        return method

    def progress(step: Any) -> Any:
        return jnp.minimum(step / (_WARM_UP_SHARE * total_steps), 1)

    scheduled = _ScheduledLoss(lambda step: loss.make(_value_at(progress, step)), loss.first)
    return dataclasses.replace(method, loss=scheduled)


def schedulable(maker: Callable[..., Method]) -> Callable[..., Method]:
    """Lets the numbers that `maker` takes, and those bound to its loss, be schedules."""
    numbers = [
        name
        for name, parameter in inspect.signature(maker).parameters.items()
        if parameter.annotation in (float, float | None) and name != "cost"
    ]

    @functools.wraps(maker)
    def make(*losses: Any, **keywords: Any) -> Method:
        schedules = {name: keywords[name] for name in numbers if callable(keywords.get(name))}
        bound = [value for each in (*losses, *keywords.values()) for value in bound_values(each)]
        if not schedules and not any(map(_is_schedule, bound)):
            return maker(*losses, **keywords)

        def at(step: Any) -> Method:
            given = {name: _partial_at(value, step) for name, value in keywords.items()}
            given |= {name: _value_at(schedule, step) for name, schedule in schedules.items()}
            return maker(*(_partial_at(loss, step) for loss in losses), **given)

        first = at(0)
        return dataclasses.replace(first, loss=_ScheduledLoss(at, first))

    return make


class ProvisionalFit(functools.partial[Rule]):
    """A `fit_rule` for plain class logits, which serves to choose the epoch. The goal then fits
    the kept model's rule, as it would for any classifier."""
