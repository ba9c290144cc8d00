"""Each contender learns from the training rows, and gives the test rows' class probabilities."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_union
from sklearn.svm import LinearSVC

from jaxreject import data, workflows

Contender = Callable[[data.Splits, int], NDArray[Any]]


def default(splits: data.Splits, seed: int) -> NDArray[Any]:
    """What `jaxreject train` trains when it is given no option."""
    fitted: Any = workflows.fit_in_memory(workflows.TrainConfig("", seed=seed), splits.train)
    return np.asarray(fitted.rule.probabilities(fitted.logits(splits.test.inputs)))


def _on_encoded(model: Any, splits: data.Splits) -> NDArray[Any]:
    encoder = data.fit_encoder(splits.train)
    train, test = (
        sparse.csr_array(encoder(p).inputs).toarray() for p in (splits.train, splits.test)
    )
    calibrated = CalibratedClassifierCV(model, method="temperature", cv=3)
    return calibrated.fit(train, splits.train.labels).predict_proba(test)


def logistic(splits: data.Splits, seed: int) -> NDArray[Any]:
    return _on_encoded(LogisticRegression(max_iter=1000), splits)


def boosting(splits: data.Splits, seed: int) -> NDArray[Any]:
    return _on_encoded(HistGradientBoostingClassifier(random_state=seed), splits)


def _tuned_on_text(models: list[Any], splits: data.Splits, seed: int) -> NDArray[Any]:
    """The most accurate of `models` on a fifth of the rows, refitted on all and calibrated."""
    parts: Any = splits.train, splits.test
    (texts, test), labels = (p.inputs.columns["text"].values for p in parts), splits.train.labels
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, min_df=2),
    )
    train = features.fit_transform(texts)
    x, held, y, held_y = train_test_split(
        train, labels, test_size=0.2, stratify=labels, random_state=seed
    )
    best = max(models, key=lambda model: model.fit(x, y).score(held, held_y))
    calibrated = CalibratedClassifierCV(best, method="temperature", cv=3, ensemble=False)
    return calibrated.fit(train, labels).predict_proba(features.transform(test))


def text_logistic(splits: data.Splits, seed: int) -> NDArray[Any]:
    return _tuned_on_text([LogisticRegression(C=c) for c in (3, 10, 30, 100)], splits, seed)


def text_svm(splits: data.Splits, seed: int) -> NDArray[Any]:
    models = [LinearSVC(C=c, random_state=seed) for c in (0.1, 0.3, 1)]
    return _tuned_on_text(models, splits, seed)


FOR_TABLES: dict[str, Contender] = {"default": default, "logistic": logistic, "boosting": boosting}
FOR_TEXT: dict[str, Contender] = {"default": default, "logistic": text_logistic, "svm": text_svm}
