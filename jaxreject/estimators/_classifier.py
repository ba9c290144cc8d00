"""A classifier that abstains, as a scikit-learn estimator."""

import functools
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, check_array, check_random_state, column_or_1d, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxreject import _checks, costs, data, posthoc
from jaxreject._errors import InputError
from jaxreject.estimators import _scorers, _splitting

_DEFAULT_COST = 0.1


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
        raise InputError(f"An expert gives none of the classes {classes}. Write answers as in `y`.")
    if answers.shape[:1] != labels.shape:
        return answers  # `Dataset` names the fault.
    return np.where(other == answers.T, labels == 0, answers.T).T  # A class that is wrong.


class AbstainingClassifier(ClassifierMixin, BaseEstimator):
    """A calibrated classifier with a rule for when to abstain.

    `predict` and `predict_proba` answer every row, as in scikit-learn, and `decide` applies the
    rule. Give one goal: any other takes the place of the default `cost`. A `y` with a 0/1 column
    for each label is multi-label, and its goal is `cost` or `max_miss_rate`.

    A cost, a table and experts fit their rule on out-of-fold scores of all rows. The other goals
    have a guarantee, so they hold out rows that the model never sees.

    Args:
        estimator: Any classifier with `predict_proba`, which is cloned. A `FrozenEstimator` is
            not trained again, and all rows fit the rule. By default, `workflows.train`'s network,
            which also takes a DataFrame with categories, text and gaps.
        cost: The cost of abstaining, where a mistake costs 1.
        max_risk: The error rate among the answers that is certified.
        per_class: Holds each class to `max_risk`, on its `"answers"` or its `"misses"`.
        delta: The chance that this certificate is wrong.
        coverage: The share of rows to answer.
        cost_table: `[K, A]`, the cost of each action for each of `classes_`.
        fee: With `experts` in `fit`, the price of asking one.
        sets: The share of rows whose set of classes holds the true one.
        class_sets: The same, for each class.
        max_miss_rate: The expected share of a row's labels that are not flagged.
        cv: The number of folds, a splitter, or the splits. Of those, a guarantee holds out the
            last. At 5 the default network keeps its own number of folds.
        settings: For the default network, keywords of `workflows.TrainConfig`, such as `epochs`.
        random_state: Sets the folds, the held-out rows and the default network's training.

    Attributes:
        classes_: The classes, sorted. Decisions are indices into them.
        rule_: The fitted `posthoc.Rule`. It reads `logits(X)`.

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
        if self.estimator is None and not _splitting.is_table(X):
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
            raise InputError("`fee` is the price of asking an expert. Give `experts` to `fit`.")
        if not asked or self.cost not in (None, _DEFAULT_COST):
            asked["cost"] = _DEFAULT_COST if self.cost is None else self.cost
        if len(asked) > 1:
            raise InputError(f"{' and '.join(asked)} each say when to abstain. Give one of them.")
        (name,) = asked
        if self.per_class is not None and name != "max_risk":
            raise InputError("`per_class` holds each class to `max_risk`, so give that too.")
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
        unset = dict.fromkeys(("cost", "max_risk", "cost_column", "cost_table", "fee"))
        goal = posthoc.asked_goal(
            **unset | asked, per_class=self.per_class, delta=self.delta, expert=()
        )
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
        """Trains the model, and fits the rule on rows that it did not see.

        Args:
            X: What `estimator` takes; by default an array, a sparse matrix, or a table of pandas,
                polars or Arrow.
            y: `[N]` classes, or `[N, L]` of 0 and 1.
            groups: `[N]`. The rows of a group stay on one side of every split, and count once in a
                guarantee. Without them, so do copies, or the rows of what looks like a key.
            experts: `[N]` or `[N, J]`, the answers of those to whom the model may defer, written as
                in `y`. None or NaN means that the expert was not asked, and anything else
                is a wrong answer.

        Warns:
            posthoc.UncertifiedWarning: If the rows are too few for the goal.
            UserWarning: Of a column that looks like an identifier, a key or a leak.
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
        rows = _splitting.in_units(X, rows, wrapped=self.estimator is not None)
        folds = _splitting.fold_count(self.cv) or _splitting.FOLDS
        stated = _splitting.stated_splits(self.cv, X, rows, groups, goal)
        if self.estimator is None:
            options = {**(self.settings or {}), "per_class": self.per_class, "delta": self.delta}
            options |= {} if isinstance(goal, posthoc.ActionGoal) else asked
            own = {"seed": seed} | ({} if folds == _splitting.FOLDS else {"folds": folds})
            trained = _scorers.fit_network(rows, goal=goal, stated=stated, settings=own | options)
        elif self.settings:
            raise InputError("`settings` are the default network's. Leave them or `estimator` out.")
        else:
            known = None if rows.multilabel else classes
            splits = functools.partial(_splitting.splits_for, goal, rows, stated, folds, seed)
            trained = _scorers.fit_wrapped(
                self.estimator, X, rows, classes=known, goal=goal, splits=splits, seed=seed
            )
        self._scorer, logits, held_out = trained
        if rows.multilabel and "cost" in asked:
            read = posthoc.fit_probability_rule(logits, held_out.labels)
            self.rule_: Any = posthoc.PerLabelRule(**vars(read), cost=asked["cost"])
        else:
            self.rule_ = goal.fit(logits, held_out).warned()
        # A deferral rule estimates who is right, and not each class's probability.
        self._calibrated = self.rule_
        if experts is not None:
            self._calibrated = posthoc.fit_cost_rule(logits, held_out.labels, cost=1)
        self.classes_ = classes
        return self

    def logits(self, X: Any) -> NDArray[Any]:
        """What `rule_` reads: the model's logits, before calibration."""
        check_is_fitted(self, "rule_")
        return self._scorer.logits(self._inputs(X, reset=False))

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """`[N, K]`, the calibrated probability of each class or label."""
        logits = self.logits(X)
        return np.array(self._calibrated.probabilities(logits))

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class of every row or, if multi-label, 0 or 1 for each label."""
        p = self.predict_proba(X)
        if self.rule_.gives_probabilities:
            return (p > 0.5).astype(int)
        return self.classes_[p.argmax(axis=1)]

    def decide(self, X: Any, *, cost: ArrayLike | None = None) -> NDArray[Any]:
        """The rule's output: for each row an index into `classes_`, or `decisions.REJECT`.

        With a cost table it is a column of the table, and with experts K + j asks expert j. Sets
        and `max_miss_rate` give `[N, K]` booleans, and a multi-label cost 1, 0 or `REJECT` for each
        label. `cost`, one number or one for each row, moves a rule that was fitted for a cost.

        With the default network, a row that cannot be read or is far outside the training data gets
        `REJECT`, or every class, and a `UserWarning` says why.
        """
        check_is_fitted(self, "rule_")
        rule = functools.partial(posthoc.apply_rule, self.rule_, cost=cost)
        return self._scorer.decide(self._inputs(X, reset=False), rule)
