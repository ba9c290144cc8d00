"""What the loop checks before it starts, and what it learns from validation data."""

import dataclasses
from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxreject import _checks, methods, metrics, posthoc
from jaxreject._errors import InputError
from jaxreject.data import Dataset
from jaxreject.data._dataset import checked_inputs
from jaxreject.methods import Method
from jaxreject.training._batches import input_batches, loss_arguments
from jaxreject.training._inference import apply_rule


def check_task(is_multilabel: bool, data: Dataset) -> None:
    """Refuses a method of the other task, and lists those that fit."""
    if is_multilabel != data.multilabel:
        has = "several labels" if data.multilabel else "one class"
        raise InputError(
            f"This data has {has} for each example, and the method is not for that. "
            f"Choose from: {', '.join(methods.names_for(multilabel=data.multilabel))}."
        )
    if data.multilabel and data.costs is not None:
        raise InputError("A multi-label model does not abstain. Leave out the examples' costs.")


def check_data(model: nnx.Module, method: Method, train: Dataset, held: Dataset | None) -> None:
    if not isinstance(train, Dataset) or not isinstance(held, Dataset | None):
        raise InputError("`train` and `validation` must each be a `data.Dataset(inputs, labels)`.")
    (first,) = input_batches(checked_inputs(train.inputs), np.zeros((1, 1), int))
    if held is not None:
        shape = (len(held), *train.inputs.shape[1:])
        _checks.shape("validation.inputs", held.inputs, shape, meaning="like the training inputs")
        if held.class_names != train.class_names[: held.num_classes]:
            raise InputError(
                "`validation` has other classes than `train`. Give both the same names."
            )
    probe = nnx.clone(model)
    probe.eval()
    logits = nnx.eval_shape(lambda model: model(first), probe)
    wanted = method.num_outputs(train.num_classes)
    if logits.shape != (1, wanted):
        raise InputError(
            f"The model gives outputs of shape {logits.shape[1:]} for an example, and this method "
            f"needs {wanted} for {train.num_classes} classes. "
            "Make its last layer `method.num_outputs(num_classes)` wide."
        )
    for part in filter(None, (train, held)):
        check_task(method.is_multilabel, part)
        if part.costs is not None:
            # Here the costs are concrete, so one out of the loss's range raises. Traced, it is NaN.
            outputs = jax.ShapeDtypeStruct((len(part), wanted), logits.dtype)
            jax.eval_shape(lambda u, p=part: method.loss(u, p.labels, cost=p.costs), outputs)


def fitted_rule(method: Method, logits: Any, data: Dataset | None) -> Any:
    if data is None or method.fit_rule is None:
        return method.rule
    return method.fit_rule(
        logits, data.labels, **({} if data.known is None else {"where": data.known})
    )


def without_its_cost(rule: Any) -> Any:
    """The rule of a model that met a cost for each example, and so has no single one."""
    if isinstance(rule, posthoc.CostRule):
        return dataclasses.replace(rule, cost=None)
    return posthoc.AugmentedRule() if isinstance(rule, posthoc.AugmentedRule) else rule


def loss_and_risk(method: Method, logits: Any, data: Dataset) -> tuple[float, float | None]:
    """The mean loss, and the figure by which the best epoch is chosen, if it is defined."""
    loss = float(
        np.mean(np.asarray(jax.jit(method.loss)(logits, data.labels, **loss_arguments(data))))
    )
    if method.is_multilabel:
        precision = metrics.mean_average_precision(logits, data.positives(), where=data.known)
        return loss, None if np.isnan(precision) else 1 - precision
    decisions = apply_rule(fitted_rule(method, logits, data), logits, row_costs=data.costs)
    cost: Any = method.cost if data.costs is None else data.costs
    return loss, metrics.zero_one_c(decisions, data.labels, cost=cost)
