"""From one column to its block of features. What is fitted is a record of plain data."""

import collections
import re
import unicodedata
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from jaxreject.data import _matrices
from jaxreject.data._names import folded, plain
from jaxreject.data._raw_table import NUMERIC, Column

Record = dict[str, Any]

# A category or word of one training row can only be memorised.
_LEAST_ROWS = 2
_MOST_CATEGORIES = 10_000
_MOST_WORDS = 20_000
# A Chinese or Japanese character, a word, or one mark such as "!" or an emoji. Stored runs depend
# on this pattern: a change needs a new encoder version.
_IDEOGRAPH = r"\u3040-\u30ff\u4e00-\u9fff"
_TOKEN = re.compile(rf"[{_IDEOGRAPH}]|[^\W{_IDEOGRAPH}]+(?:'[a-z]+)?|[^\w\s]")


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'"))


def _commonest(counts: collections.Counter[str], most: int) -> list[str]:
    frequent = sorted(key for key, count in counts.items() if count >= _LEAST_ROWS)
    return sorted(sorted(frequent, key=lambda key: -counts[key])[:most])


def _fit_number(values: NDArray[Any], wide: bool) -> Record | None:
    present = values[~np.isnan(values)].astype(np.float64)
    if not len(present):
        return None
    mean, flag = float(present.mean()), len(present) < len(values)
    if wide and np.count_nonzero(present) < _matrices.MOSTLY_ZERO * len(present):
        centre, scale = 0.0, abs(present).max()  # Centring would fill in the zeros.
    else:
        centre, scale = mean, present.std() if np.ptp(present) else 0
    return {"fill": mean, "centre": centre, "scale": float(scale), "flag_missing": flag}


def _numbers(record: Record, values: NDArray[Any]) -> NDArray[Any]:
    missing = np.isnan(values)
    filled = np.where(missing, record["fill"], values.astype(np.float64))
    if "within" in record:  # New dates are nearly always later, and a network extrapolates badly.
        filled = filled.clip(*record["within"])
    # Of a column that was constant in training the network knows nothing, so it stays 0.
    scaled = (filled - record["centre"]) / (record["scale"] or np.inf)
    return np.stack([scaled, missing] if record["flag_missing"] else [scaled], 1, dtype=np.float32)


def _unpadded(value: str) -> str:
    """As a spreadsheet would save a code such as 02131."""
    return re.sub(r"^0+(?=\d+$)", "", folded(plain(value)))


def _one_hot(record: Record, values: NDArray[Any]) -> sparse.csr_array:
    exact = {category: i for i, category in enumerate(record["categories"])}
    alike = {folded(plain(category)): i for category, i in exact.items()}
    unpadded: dict[str, int] = {}
    for category, i in exact.items() if "seen" in record else ():  # Older runs answer as they did.
        unpadded[_unpadded(category)] = -1 if _unpadded(category) in unpadded else i
    index = {
        value: exact[value]
        if value in exact
        else alike.get(folded(plain(value)), unpadded.get(_unpadded(value), -1))
        for value in set(values)
    }
    codes = np.array([index[value] for value in values])
    (rows,) = np.nonzero(codes >= 0)
    ones = np.ones(len(rows), np.float32)
    return sparse.csr_array((ones, (rows, codes[rows])), shape=(len(values), len(exact)))


def _vectorizer(**settings: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(analyzer=_tokens, sublinear_tf=True, **settings)


def _fit_text(values: NDArray[Any]) -> Record | None:
    try:
        fitted = _vectorizer(min_df=_LEAST_ROWS).fit(values)
    except ValueError:  # No word is in that many rows.
        return None
    # Its `max_features` breaks ties in no fixed order, and a resumed run must get the same words.
    commonest = np.sort(np.argsort(fitted.idf_, kind="stable")[:_MOST_WORDS])
    words, idf = fitted.get_feature_names_out()[commonest], fitted.idf_[commonest]
    return {"words": words.tolist(), "idf": idf.round(6).tolist()}


def _tf_idf(record: Record, values: NDArray[Any]) -> sparse.csr_array:
    vectorizer = _vectorizer(vocabulary=record["words"], dtype=np.float32)
    vectorizer.idf_ = np.array(record["idf"], np.float32)
    return sparse.csr_array(vectorizer.transform(values))


def fit(column: Column, *, wide: bool) -> Record | None:
    """None if nothing in the column can carry over to another row."""
    if column.kind == "date" and (record := _fit_number(column.values, wide=False)):
        return record | {"within": [float(f(column.values)) for f in (np.nanmin, np.nanmax)]}
    if column.kind in NUMERIC:
        return _fit_number(column.values, wide)
    if column.kind == "text":
        return _fit_text(column.values)
    categories = _commonest(collections.Counter(column.values), _MOST_CATEGORIES)
    return {"categories": categories} if categories else None


def encode(record: Record, column: Column) -> _matrices.Matrix:
    """`[N, width]`, dense for numbers and CSR for the rest."""
    encoder = _numbers if column.kind in NUMERIC else _tf_idf if column.kind == "text" else _one_hot
    return encoder(record, column.values)
