"""A scikit-learn classifier with a reject option."""

import contextlib
import dataclasses
import functools
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, check_array, check_random_state, column_or_1d, get_tags, indexable
from sklearn.utils import _safe_indexing as take  # Public, in spite of its name.
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxreject import _checks, _splits, costs, data, methods, posthoc, workflows
from jaxreject._errors import InputError, Note, warn_of_notes

__all__ = ["AbstainingClassifier"]

_Split = tuple[NDArray[Any], NDArray[Any]]  # The rows to train on, and those that are held out.

_DEFAULT_COST, _FOLDS = 0.1, 5
_CALLER = 3  # Of `fit`, from a function that it calls.


def _is_table(inputs: Any) -> bool:
    """Whether it has named columns, as in pandas, polars and Arrow."""
    return hasattr(inputs, "columns")


def _readable(inputs: Any) -> Any:
    """What a wrapped estimator takes, in a form that a `Dataset` has."""
    if _is_table(inputs):
        return data.load_table(inputs)
    if sparse.issparse(inputs):
        return inputs
    array = np.asarray(inputs, None if hasattr(inputs, "dtype") else object)
    with contextlib.suppress(TypeError, ValueError):
        return np.nan_to_num(array.astype(float) if array.dtype.kind in "OSU" else array)
    options = data.ReadOptions(text=("0",) if array.ndim == 1 else ())
    return data.load_table(array.reshape(len(array), -1), options)


def _in_units(inputs: Any, rows: data.Dataset, *, wrapped: bool) -> data.Dataset:
    """`rows` with these inputs, and with the groups or times that the inputs show."""
    if not wrapped:
        inputs = data.load_table(inputs) if _is_table(inputs) else inputs
        rows = dataclasses.replace(rows, inputs=inputs)
    else:
        try:
            rows = dataclasses.replace(rows, inputs=_readable(inputs))
        except (TypeError, ValueError):  # The estimator may well read what we cannot.
            return rows
    source = data.with_roles(data.Source(rows))
    warn_of_notes(data.column_warnings(source.train, removable=not wrapped), _CALLER)
    return _splits.group_copies(source).train


def _fold_count(cv: Any) -> int | None:
    """None where `cv` states the splits."""
    if cv is None or isinstance(cv, numbers.Integral):
        count = _FOLDS if cv is None else int(cv)
        _checks.count("cv", count, least=2)
        return count
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise InputError(f"`cv` must be a number of folds, a splitter or splits; got {cv!r:.60}.")
    return None


def _stated_splits(
    cv: Any, inputs: Any, rows: data.Dataset, groups: Any, goal: posthoc.Goal
) -> list[_Split] | None:
    """Those of `cv`, less the training rows that share a unit with held-out ones."""
    if _fold_count(cv) is not None:
        return None
    every = np.arange(len(rows))
    splits = [(every[a], every[b]) for a, b in check_cv(cv).split(inputs, rows.labels, groups)]
    if (units := rows.groups) is not None:
        splits = [(rest[~np.isin(units[rest], units[held])], held) for rest, held in splits]
    if not splits or not all(len(part) for split in splits for part in split):
        raise InputError(
            "`cv` must give splits with rows on both sides, once the groups and copies of the "
            "held-out rows are left out of training. Give a number of folds, or GroupKFold."
        )
    if goal.needs_fresh_rows and groups is None and not hasattr(cv, "split"):
        template = (
            "The guarantee counts each held-out row of the last split as an independent draw. If "
            "the splits keep groups whole, give those to `fit` as `groups`."
        )
        warn_of_notes([Note("splits_without_groups", template)], _CALLER)
    return splits


def _splits_for(
    goal: posthoc.Goal, rows: data.Dataset, stated: list[_Split] | None, folds: int, seed: int
) -> list[_Split]:
    """One for a guarantee, whose model must be the one that is kept, and else all folds."""
    if stated is not None:
        return stated[-1:] if goal.needs_fresh_rows else stated
    count, every = _splits.count_units(rows), np.arange(len(rows))
    if goal.needs_fresh_rows:
        share = max(goal.validation_share(count), 1 / count)
        held = [every[_splits.holdout_mask(rows, share, np.random.default_rng(seed))]]
    else:
        held = _splits.fold_rows(rows, max(min(folds, count), 2), seed)
    return [(np.delete(every, each), each) for each in held]


def _as_folds(splits: list[_Split], rows: data.Dataset) -> NDArray[Any] | None:
    """Each row's fold, if the splits hold out each row once. A unit follows one of its rows."""
    held = np.concatenate([held for _, held in splits])
    if len(splits) < 2 or not np.array_equal(np.sort(held), np.arange(len(rows))):
        return None
    folds = np.repeat(np.arange(len(splits)), [len(held) for _, held in splits])[np.argsort(held)]
    if rows.groups is None:
        return folds
    _, first, units = np.unique(rows.groups, return_index=True, return_inverse=True)
    return folds[first][units]


@dataclasses.dataclass(frozen=True)
class _Wrapped:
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


def _fit_wrapped(
    estimator: Any,
    inputs: Any,
    rows: data.Dataset,
    *,
    classes: NDArray[Any] | None,
    goal: posthoc.Goal,
    splits: Callable[[], list[_Split]],
    seed: int,
) -> tuple[Any, NDArray[Any], data.Dataset]:
    """A copy fitted on all rows, and logits out of fold with their rows.

    A guarantee needs the copy's own logits, so there it is not fitted on all.
    """
    if not hasattr(estimator, "predict_proba"):
        raise InputError(
            f"{type(estimator).__name__} has no `predict_proba`. Wrap it in scikit-learn's "
            "CalibratedClassifierCV, or choose another classifier."
        )

    def fitted_on(some: NDArray[Any]) -> _Wrapped:
        labels, own = rows.labels[some], take(inputs, some)
        y = labels.astype(int) if classes is None else classes[labels]
        columns = some if get_tags(estimator).input_tags.pairwise else None
        own = own if columns is None else take(own, columns, axis=1)
        return _Wrapped(clone(estimator).fit(own, y), classes, columns)

    if isinstance(estimator, FrozenEstimator):
        scorer, held = _Wrapped(estimator, classes), np.arange(len(rows))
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
    counted = _splits.one_per_unit(held_out, seed) if goal.needs_fresh_rows else slice(None)
    return scorer, logits[counted], held_out.take(counted)


@dataclasses.dataclass(frozen=True)
class _Network:
    """The default of `workflows.train`."""

    fitted: workflows.TrainedModel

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


def _fit_network(
    rows: data.Dataset,
    *,
    goal: posthoc.Goal,
    stated: list[_Split] | None,
    settings: Mapping[str, Any],
) -> tuple[Any, NDArray[Any], data.Dataset]:
    """Splits that hold out each row once are its folds. Of others, the last one validates it."""
    config, validation = workflows.TrainConfig("X", **settings), None
    if stated is not None:
        folds, (rest, held) = _as_folds(stated, rows), stated[-1]
        if folds is None or goal.needs_fresh_rows:
            validation = _splits.mark_untrained(rows.take(rest), rows.take(held))
        else:
            config = dataclasses.replace(config, folds=len(np.unique(folds)))
        if folds is not None:  # As groups, they come out as the folds.
            rows = dataclasses.replace(rows, groups=folds, times=None)
        rows = rows if validation is None else rows.take(rest)
    fitted = workflows.fit_in_memory(config, rows, validation)
    if fitted.held_out is None:
        raise InputError("No rows are left to fit the rule. Give a `validation_share` above 0.")
    scorer = _Network(dataclasses.replace(fitted, held_out=None))
    return scorer, scorer.of_outputs(fitted.held_out.logits), fitted.held_out.data


def _classes_and_labels(y: Any, estimator: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    y = check_array(y.toarray() if sparse.issparse(y) else y, ensure_2d=False, dtype=None)
    check_classification_targets(y)
    if is_multilabel(y):
        return np.arange(y.shape[1]), y > 0
    classes, labels = np.unique(column_or_1d(y, warn=True), return_inverse=True)
    if isinstance(estimator, FrozenEstimator):  # These rows need not show all that it knows.
        if not np.isin(classes, known := np.asarray(estimator.classes_)).any():
            raise InputError(
                f"The estimator knows {known}, and `y` has {classes}. Write them alike."
            )
        shown, classes = classes, np.union1d(known, classes)
        labels = np.searchsorted(classes, shown)[labels]
    if len(classes) < 2:
        raise InputError(f"`y` has one class, {classes[0]}, and a classifier needs two.")
    return classes, labels


def _answers(experts: ArrayLike, classes: NDArray[Any], labels: NDArray[Any]) -> NDArray[Any]:
    """Class indices for answers that are written as `y` is, with -1 for a blank."""
    index, blank, other = {name: k for k, name in enumerate(classes.tolist())}, -1, -2

    def read(name: Any) -> int:
        return index.get(name, blank if str(name).strip().lower() in data.BLANKS else other)

    answers = np.vectorize(read, otypes=[int])(np.array(experts, object))
    if (answers < 0).all(axis=0).any():
        raise InputError(
            f"An expert predicts none of the classes {classes}. Write the predictions as in `y`."
        )
    if answers.shape[:1] != labels.shape:
        return answers  # `Dataset` names the fault.
    return np.where(other == answers.T, labels == 0, answers.T).T  # A class that is wrong.


class AbstainingClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier with calibrated probabilities and a rule for when to abstain.

    `predict` and `predict_proba` never abstain, as in scikit-learn, whereas `decide` applies the
    rule. Give one goal; it replaces the default `cost`. A `y` with a 0/1 column for each label is
    multi-label, and its goal is `cost` or `max_miss_rate`.

    With `cost`, `cost_table` or experts, the rule is fitted on out-of-fold scores of all examples.
    The other goals have a guarantee, so they hold out examples that the model is never trained on.

    Args:
        estimator: Any classifier with `predict_proba`, which is cloned. A `FrozenEstimator` is not
            trained again, and the rule is fitted on all examples. By default, `workflows.train`'s
            network, which also takes a DataFrame with categories, text and missing values.
        cost: The rejection cost, where a mistake costs 1.
        max_risk: The error rate on accepted examples to guarantee.
        per_class: `"answers"` or `"misses"`, to apply `max_risk` to each class.
        delta: The probability that the `max_risk` guarantee fails.
        coverage: The share of the examples to accept.
        cost_table: `[K, A]`, the cost of each action for each of `classes_`.
        fee: With `experts` in `fit`, the cost of deferring.
        sets: The probability that a conformal prediction set contains the true class.
        class_sets: The same, for each class.
        max_miss_rate: The expected share of an example's true labels that may be missed.
        cv: The number of folds, a splitter, or the splits. A goal with a guarantee holds out the
            last split. At 5 the default network keeps its own number of folds.
        settings: For the default network, keywords of `workflows.TrainConfig`, such as `epochs`.
        random_state: Seeds the folds, the held-out examples and the default network's training.

    Attributes:
        classes_: The classes, sorted. Decisions are indices into them.
        rule_: The fitted `posthoc.Rule`. It is applied to `logits(X)`.

    Examples:
        >>> from sklearn.datasets import load_iris
        >>> from sklearn.naive_bayes import GaussianNB
        >>> X, y = load_iris(return_X_y=True)
        >>> model = AbstainingClassifier(GaussianNB(), cost=0.1).fit(X, y)
        >>> print(model.predict(X[[0, 70]]), model.decide(X[[0, 70]]))
        [0 2] [ 0 -1]
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        cost: float | None = _DEFAULT_COST,
        max_risk: float | None = None,
        per_class: Literal["answers", "misses"] | None = None,
        delta: float = 0.05,
        coverage: float | None = None,
        cost_table: ArrayLike | None = None,
        fee: float | None = None,
        sets: float | None = None,
        class_sets: float | None = None,
        max_miss_rate: float | None = None,
        cv: Any = 5,
        settings: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.estimator = estimator
        self.cost = cost
        self.max_risk = max_risk
        self.per_class = per_class
        self.delta = delta
        self.coverage = coverage
        self.cost_table = cost_table
        self.fee = fee
        self.sets = sets
        self.class_sets = class_sets
        self.max_miss_rate = max_miss_rate
        self.cv = cv
        self.settings = settings
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.input_tags.sparse = True
        if self.estimator is not None:
            own = get_tags(self.estimator)
            tags.input_tags = own.input_tags
            tags.classifier_tags = own.classifier_tags or tags.classifier_tags
        return tags

    def _inputs(self, X: Any, *, reset: bool) -> Any:
        """A wrapped estimator checks its own inputs, and named columns are read as a table."""
        if self.estimator is None and not _is_table(X):
            return validate_data(self, X, reset=reset, accept_sparse="csr", dtype=np.float32)
        if self.estimator is None or reset:
            validate_data(self, X, reset=reset, skip_check_array=True)
        return indexable(X)[0]

    def _asked(self, rows: data.Dataset) -> dict[str, Any]:
        """The parameters that state the goal."""
        names = ("max_risk", "coverage", "cost_table", "sets", "class_sets", "max_miss_rate")
        asked = {name: value for name in names if (value := getattr(self, name)) is not None}
        if rows.experts is not None:
            asked["fee"] = self.fee or 0.0
        elif self.fee is not None:
            raise InputError(
                "`fee` is the cost of deferring to an expert. Give `experts` to `fit`."
            )
        if not asked or self.cost not in (None, _DEFAULT_COST):
            asked["cost"] = _DEFAULT_COST if self.cost is None else self.cost
        if len(asked) > 1:
            raise InputError(f"{' and '.join(asked)} are different goals. Give one of them.")
        (name,) = asked
        if self.per_class is not None and name != "max_risk":
            raise InputError("`per_class` applies `max_risk` to each class, so give that too.")
        if name != "cost" and rows.multilabel != (name == "max_miss_rate"):
            kind = "a 0/1 column for each label" if name == "max_miss_rate" else "one class a row"
            raise InputError(f"`{name}` is for a `y` with {kind}. Choose another goal.")
        return asked

    def _goal(self, asked: dict[str, Any], num_classes: int) -> posthoc.Goal:
        if "cost_table" in asked:
            table = costs.checked_table(asked["cost_table"])
            _checks.shape(
                "cost_table", table, (num_classes, table.shape[1]), meaning="a row a class"
            )
            return posthoc.LeastCost(table=np.asarray(table).tolist())
        goal = workflows.asked_goal(**asked, per_class=self.per_class, delta=self.delta)
        assert goal is not None
        return goal

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        experts: ArrayLike | None = None,
    ) -> Self:
        """Trains the model, and fits the rule on examples that it was not trained on.

        Args:
            X: What `estimator` takes; by default an array, a sparse matrix, or a table of pandas,
                polars or Arrow.
            y: `[N]` classes, or `[N, L]` of 0 and 1.
            groups: `[N]`. A group's examples stay on one side of every split, and count once in a
                guarantee. By default duplicates, or a column that looks like a key, form the
                groups.
            experts: `[N]` or `[N, J]`, the predictions of the experts to defer to, written as in
                `y`. None or NaN means that the expert was not asked, and any other value that is
                not a class is a mistake.

        Warns:
            posthoc.UncertifiedWarning: If there are too few examples for the goal.
            UserWarning: If a column looks like an identifier, a key or a leak.
        """
        classes, labels = _classes_and_labels(y, self.estimator)
        X = indexable(self._inputs(X, reset=True), labels)[0]
        answers = None if experts is None else _answers(experts, classes, labels)
        rows = data.Dataset(
            np.zeros((len(labels), 1)), labels, classes.tolist(), experts=answers, groups=groups
        )
        asked = self._asked(rows)
        goal = self._goal(asked, len(classes))
        seed = int(check_random_state(self.random_state).randint(2**20))
        rows = _in_units(X, rows, wrapped=self.estimator is not None)
        folds = _fold_count(self.cv) or _FOLDS
        stated = _stated_splits(self.cv, X, rows, groups, goal)
        if self.estimator is None:
            options = {**(self.settings or {}), "per_class": self.per_class, "delta": self.delta}
            options |= {} if isinstance(goal, posthoc.ActionGoal) else asked
            own = {"seed": seed} | ({} if folds == _FOLDS else {"folds": folds})
            trained = _fit_network(rows, goal=goal, stated=stated, settings=own | options)
        elif self.settings:
            raise InputError(
                "`settings` apply only to the default network. Leave out either them or "
                "`estimator`."
            )
        else:
            known = None if rows.multilabel else classes
            splits = functools.partial(_splits_for, goal, rows, stated, folds, seed)
            trained = _fit_wrapped(
                self.estimator, X, rows, classes=known, goal=goal, splits=splits, seed=seed
            )
        self._scorer, logits, held_out = trained
        goal = methods.resolve_goal(rows, goal) if rows.multilabel else goal
        self.rule_: Any = goal.fit(logits, held_out).warned()
        # A deferral rule estimates who is right, and not each class's probability.
        self._calibrated = self.rule_
        if experts is not None:
            self._calibrated = posthoc.fit_cost_rule(logits, held_out.labels, cost=1)
        self.classes_ = classes
        return self

    def logits(self, X: Any) -> NDArray[Any]:
        """The model's logits before calibration, which are the input of `rule_`."""
        check_is_fitted(self, "rule_")
        return self._scorer.logits(self._inputs(X, reset=False))

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """`[N, K]`, the calibrated probability of each class or label."""
        logits = self.logits(X)
        return np.array(self._calibrated.probabilities(logits))

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class of each example or, if multi-label, 0 or 1 for each label."""
        p = self.predict_proba(X)
        if self.rule_.gives_probabilities:
            return (p > 0.5).astype(int)
        return self.classes_[p.argmax(axis=1)]

    def decide(self, X: Any, *, cost: ArrayLike | None = None) -> NDArray[Any]:
        """Applies the rule, and returns for each example an index into `classes_`, or `REJECT`.

        With a cost table it is a column of the table, and with experts K + j defers to expert j.
        Sets and `max_miss_rate` give `[N, K]` booleans, and a multi-label cost 1, 0 or `REJECT` for
        each label. `cost`, one number or one for each example, replaces the cost of a rule that was
        fitted for one.

        With the default network, a row that cannot be read or is far outside the training data gets
        `REJECT`, or every class, and a `UserWarning` says why.
        """
        check_is_fitted(self, "rule_")
        rule = functools.partial(posthoc.apply_rule, self.rule_, cost=cost)
        return self._scorer.decide(self._inputs(X, reset=False), rule)
