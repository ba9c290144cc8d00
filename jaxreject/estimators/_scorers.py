"""The models behind the estimator. Each gives logits, and some for rows that it never saw."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import special
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import _safe_indexing as take  # Public, in spite of its name.
from sklearn.utils import get_tags

from jaxreject import data, posthoc, workflows
from jaxreject._errors import InputError
from jaxreject.estimators import _splitting


class Scorer(Protocol):
    def logits(self, inputs: Any) -> NDArray[Any]: ...
    def decide(self, inputs: Any, rule: Callable[[NDArray[Any]], Any]) -> NDArray[Any]: ...


class Trained(NamedTuple):
    """A model, and held-out logits with their rows."""

    scorer: Scorer
    logits: NDArray[Any]
    rows: data.Dataset


@dataclasses.dataclass(frozen=True)
class Wrapped:
    """A fitted scikit-learn classifier. `classes` is None for multi-label data.

    One that takes distances or a kernel reads only the `columns` of the rows that it was fitted on.
    """

    estimator: Any
    classes: NDArray[Any] | None
    columns: NDArray[Any] | None = None

    def logits(self, inputs: Any) -> NDArray[Any]:
        if self.columns is not None:
            inputs = take(inputs, self.columns, axis=1)
        p, own = self.estimator.predict_proba(inputs), self.estimator.classes_
        if self.classes is None:
            if isinstance(p, list):  # One distribution for each label, over the values that it had.
                p = np.transpose([np.dot(each, ones) for each, ones in zip(p, own, strict=True)])
            # A rule takes a probability of 0 or 1 as certain, which a vote of trees is not.
            limit = -special.logit(np.finfo(np.float32).eps)
            return special.logit(np.clip(p, 0, 1)).clip(-limit, limit).astype(np.float32)
        logits = np.full((len(p), len(self.classes)), -np.inf, np.float32)
        with np.errstate(divide="ignore"):
            logits[:, np.searchsorted(self.classes, own)] = np.log(p)
        return logits

    def decide(self, inputs: Any, rule: Callable[[NDArray[Any]], Any]) -> NDArray[Any]:
        return np.array(rule(self.logits(inputs)))


def fit_wrapped(
    estimator: Any,
    inputs: Any,
    rows: data.Dataset,
    *,
    classes: NDArray[Any] | None,
    goal: posthoc.Goal,
    splits: Callable[[], list[_splitting.Split]],
    seed: int,
) -> Trained:
    """A copy fitted on all rows, and logits out of fold. A guarantee needs the copy's own."""
    if not hasattr(estimator, "predict_proba"):
        raise InputError(
            f"{type(estimator).__name__} has no `predict_proba`. Wrap it in scikit-learn's "
            "CalibratedClassifierCV, or choose another classifier."
        )

    def fitted_on(some: NDArray[Any]) -> Wrapped:
        labels, own = rows.labels[some], take(inputs, some)
        y = labels.astype(int) if classes is None else classes[labels]
        columns = some if get_tags(estimator).input_tags.pairwise else None
        own = own if columns is None else take(own, columns, axis=1)
        return Wrapped(clone(estimator).fit(own, y), classes, columns)

    if isinstance(estimator, FrozenEstimator):
        scorer, held = Wrapped(estimator, classes), np.arange(len(rows))
        logits = scorer.logits(inputs)
    elif goal.needs_fresh_rows:
        ((rest, held),) = splits()
        scorer = fitted_on(rest)
        logits = scorer.logits(take(inputs, held))
    else:
        folds, scorer = splits(), fitted_on(np.arange(len(rows)))
        logits = np.concatenate([fitted_on(a).logits(take(inputs, b)) for a, b in folds])
        held = np.concatenate([held for _, held in folds])
    held_out = rows.take(held)
    if classes is not None:
        untrained = np.flatnonzero(~np.isin(classes, scorer.estimator.classes_))
        held_out = dataclasses.replace(held_out, untrained=tuple(untrained.tolist()))
    counted = data.one_of_each(held_out, seed) if goal.needs_fresh_rows else slice(None)
    return Trained(scorer, logits[counted], held_out.take(counted))


@dataclasses.dataclass(frozen=True)
class Network:
    """The default of `workflows.train`."""

    fitted: workflows.Fitted

    def logits(self, inputs: Any) -> NDArray[Any]:
        return self.of_outputs(self.fitted.logits(inputs))

    def decide(self, inputs: Any, rule: Callable[[NDArray[Any]], Any]) -> NDArray[Any]:
        return self.fitted.decide(inputs, lambda outputs: rule(self.of_outputs(outputs)))

    def of_outputs(self, outputs: NDArray[Any]) -> NDArray[Any]:
        """A multi-label loss's scores become log-odds through its link."""
        rule = self.fitted.rule
        if not isinstance(rule, posthoc.ProbabilityRule):
            return outputs
        return special.logit(np.asarray(posthoc.ProbabilityRule(rule.probability)(outputs)))


def fit_network(
    rows: data.Dataset,
    *,
    goal: posthoc.Goal,
    stated: list[_splitting.Split] | None,
    settings: Mapping[str, Any],
) -> Trained:
    """Splits that hold out each row once are its folds. Of others, the last one validates it."""
    config, validation = workflows.TrainConfig("X", **settings), None
    if stated is not None:
        folds, (rest, held) = _splitting.as_folds(stated, rows), stated[-1]
        if folds is None or goal.needs_fresh_rows:
            validation = data.beside(rows.take(rest), rows.take(held))
        else:
            config = dataclasses.replace(config, folds=len(np.unique(folds)))
        if folds is not None:  # As groups, they come out as the folds.
            rows = dataclasses.replace(rows, groups=folds, times=None)
        rows = rows if validation is None else rows.take(rest)
    fitted = workflows.fit_in_memory(config, rows, validation)
    if fitted.held_out is None:
        raise InputError("No rows are left to fit the rule. Give a `validation_share` above 0.")
    scorer = Network(dataclasses.replace(fitted, held_out=None))
    return Trained(scorer, scorer.of_outputs(fitted.held_out.logits), fitted.held_out.data)
