"""The models behind the estimator. Each gives logits, and some for rows that it never saw."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import special
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold, StratifiedKFold, check_cv
from sklearn.utils import _safe_indexing as take  # Public, in spite of its name.

from jaxreject import data, posthoc, workflows
from jaxreject._errors import InputError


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
    """A fitted scikit-learn classifier. `classes` is None for multi-label data."""

    estimator: Any
    classes: NDArray[Any] | None

    def logits(self, inputs: Any) -> NDArray[Any]:
        p, own = self.estimator.predict_proba(inputs), self.estimator.classes_
        if self.classes is None:
            if isinstance(p, list):  # One distribution for each label, over the values that it had.
                p = np.transpose([np.dot(each, ones) for each, ones in zip(p, own, strict=True)])
            # A rule takes a probability of 0 or 1 as certain, which a vote of trees is not.
            limit = -special.logit(np.finfo(np.float32).eps)
            return special.logit(np.clip(p, 0, 1)).clip(-limit, limit).astype(np.float32)
        if not np.isin(own, self.classes).all():
            raise InputError(
                f"The estimator knows the classes {own}, and `y` has only {self.classes}. Give "
                "rows of each."
            )
        logits = np.full((len(p), len(self.classes)), -np.inf, np.float32)
        with np.errstate(divide="ignore"):
            logits[:, np.searchsorted(self.classes, own)] = np.log(p)
        return logits

    def decide(self, inputs: Any, rule: Callable[[NDArray[Any]], Any]) -> NDArray[Any]:
        return np.array(rule(self.logits(inputs)))


def _splits(cv: Any, rows: data.Dataset, seed: int) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    if isinstance(cv, int):
        is_stratified = not rows.multilabel and np.bincount(rows.labels).min() >= cv
        folds = StratifiedKFold if is_stratified else KFold
        cv = folds(min(cv, len(rows)), shuffle=True, random_state=seed)
    return list(check_cv(cv).split(rows.inputs, rows.labels))


def fit_wrapped(
    estimator: Any,
    inputs: Any,
    rows: data.Dataset,
    *,
    classes: NDArray[Any] | None,
    goal: posthoc.Goal,
    cv: Any,
    seed: int,
) -> Trained:
    """A copy fitted on all rows, and logits out of fold. A guarantee needs the copy's own."""
    if not hasattr(estimator, "predict_proba"):
        raise InputError(
            f"{type(estimator).__name__} has no `predict_proba`. Wrap it in scikit-learn's "
            "CalibratedClassifierCV, or choose another classifier."
        )

    def fitted_on(some: NDArray[Any]) -> Wrapped:
        labels = rows.labels[some]
        y = labels.astype(int) if classes is None else classes[labels]
        return Wrapped(clone(estimator).fit(take(inputs, some), y), classes)

    if isinstance(estimator, FrozenEstimator):
        scorer = Wrapped(estimator, classes)
        return Trained(scorer, scorer.logits(inputs), rows)
    if goal.needs_fresh_rows:
        # Not stratified: the guarantees are for rows that are drawn as new ones will be.
        order = np.random.default_rng(seed).permutation(len(rows))
        held, rest = np.split(order, [max(round(goal.validation_share(len(rows)) * len(rows)), 1)])
        scorer = fitted_on(np.sort(rest))
        return Trained(scorer, scorer.logits(take(inputs, held)), rows.take(held))
    splits = _splits(cv, rows, seed)
    logits = np.concatenate([fitted_on(rest).logits(take(inputs, held)) for rest, held in splits])
    held = np.concatenate([held for _, held in splits])
    return Trained(fitted_on(np.arange(len(rows))), logits, rows.take(held))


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


def _table_of(frame: Any) -> Any:
    """A DataFrame's columns, each read as `train` reads a file's."""
    columns = {str(name): values for name, values in frame.items()}
    label = "_" + max(columns, key=len)
    stand_in = {label: np.arange(len(frame)) % 2}
    return data.load(columns | stand_in, options=data.ReadOptions(label=label)).train.inputs


def fit_network(inputs: Any, rows: data.Dataset, *, settings: Mapping[str, Any]) -> Trained:
    config = workflows.TrainConfig("X", **settings)
    own = _table_of(inputs) if hasattr(inputs, "iloc") else inputs
    fitted = workflows.fit_in_memory(config, dataclasses.replace(rows, inputs=own))
    if fitted.held_out is None:
        raise InputError("No rows are left to fit the rule. Give a `validation_share` above 0.")
    scorer = Network(dataclasses.replace(fitted, held_out=None))
    return Trained(scorer, scorer.of_outputs(fitted.held_out.logits), fitted.held_out.data)
