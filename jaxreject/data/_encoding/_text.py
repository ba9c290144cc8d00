"""Text as TF-IDF: of its words and, if asked, of word pairs and runs of characters."""

import collections
import functools
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

_MOST_WORDS, _MOST_GRAMS = 20_000, 10_000
# Stored runs depend on all that follows: a change needs a new encoder version.
# A Chinese or Japanese character, a word, or one mark such as "!" or an emoji.
_IDEOGRAPH = r"\u3040-\u30ff\u4e00-\u9fff"
_TOKEN = re.compile(rf"[{_IDEOGRAPH}]|[^\W{_IDEOGRAPH}]+(?:'[a-z]+)?|[^\w\s]")
_GRAM_SIZES = range(2, 6)
# A long text has words enough, and the grams of all would take ten times the work.
_WORDS_SPELLED, _LETTERS_SPELLED = 64, 32

Terms = Callable[[list[str]], Iterable[str]]


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'"))


def _with_pairs(words: list[str]) -> Iterable[str]:
    return itertools.chain(words, map(" ".join, itertools.pairwise(words)))


@functools.lru_cache(2**14)
def _grams_of(word: str) -> list[str]:
    spaced = f" {word[:_LETTERS_SPELLED]} "
    return [spaced[i : i + size] for size in _GRAM_SIZES for i in range(len(spaced) - size + 1)]


def _grams(words: list[str]) -> Iterable[str]:
    return itertools.chain.from_iterable(map(_grams_of, words[:_WORDS_SPELLED]))


def _vocabulary(
    texts: Sequence[list[str]], terms: Terms, least_rows: int, most: int
) -> tuple[list[str], list[float]]:
    """The commonest terms in alphabetical order, which also breaks ties, and their weights."""
    rows = collections.Counter(term for words in texts for term in set(terms(words)))
    frequent = sorted(term for term, count in rows.items() if count >= least_rows)
    kept = sorted(sorted(frequent, key=lambda term: -rows[term])[:most])
    return kept, [round(math.log((1 + len(texts)) / (1 + rows[term])) + 1, 6) for term in kept]


def fit(values: Iterable[str], *, least_rows: int, ngrams: bool) -> dict[str, Any] | None:
    """None if no word is in `least_rows` rows."""
    texts = list(map(_tokens, values))
    words, idf = _vocabulary(texts, _with_pairs if ngrams else iter, least_rows, _MOST_WORDS)
    record: dict[str, Any] = {"words": words, "idf": idf}
    if ngrams:
        record["grams"], record["gram_idf"] = _vocabulary(texts, _grams, least_rows, _MOST_GRAMS)
    return record if words else None


class TfIdf:
    """A fitted record, ready to encode. The words, and the grams, of a text have length 1."""

    def __init__(self, record: dict[str, Any]) -> None:
        words, grams = record["words"], record.get("grams", [])
        self.width, self._idf = len(words) + len(grams), record["idf"] + record.get("gram_idf", [])
        self._parts: list[tuple[Terms, dict[str, int]]] = [
            (_with_pairs if "grams" in record else iter, dict(zip(words, itertools.count())))
        ]
        if grams:
            self._parts.append((_grams, dict(zip(grams, itertools.count(len(words))))))

    def entries(self, text: str) -> tuple[list[int], list[float]]:
        """The columns that are not 0, in order, and their values."""
        words, columns, values = _tokens(text), list[int](), list[float]()
        for terms, index in self._parts:
            counts = collections.Counter(map(index.get, terms(words)))
            known = sorted(column for column in counts if column is not None)
            weights = [(1 + math.log(counts[column])) * self._idf[column] for column in known]
            length = math.hypot(*weights)
            columns += known
            values += [weight / length for weight in weights]
        return columns, values

    def matrix(self, texts: Sequence[str] | np.ndarray) -> sparse.csr_array:
        rows = [
            (np.array(c, np.int32), np.array(v, np.float32)) for c, v in map(self.entries, texts)
        ]
        columns, values = map(np.concatenate, zip(*rows, strict=True))
        starts = np.cumsum([0, *(len(row) for row, _ in rows)])
        return sparse.csr_array((values, columns, starts), shape=(len(rows), self.width))
