"""The official VQA accuracy (Antol et al., 2015), by the rules of its 2021 evaluation script."""

import functools
import re
from collections.abc import Sequence

_MARKS = ';/[]"{}()=+\\_-><@`,?!'
_NUMBERS = "zero one two three four five six seven eight nine ten"
# The script restores the apostrophes of these and no others: "shes" and "im" stay as they are.
_CONTRACTIONS = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was were"
    " wo would",
    "'ve": "could might must not should they we what where who would you",
    "n't've": "could had might should would",
    "'d": "he how it somebody someone something there they where who you",
    "'d've": "he it she somebody someone something there they we who y'all you",
    "'ll": "how it somebody someone something they what who why y'all you",
    "'re": "there they what why you",
    "'s": "he how somebody someone that there what when where who why",
    "": "ma'am o'clock 'ow's'at 'twas y'all",
}


def _respellings() -> dict[str, str]:
    words = {word: str(value) for value, word in enumerate(_NUMBERS.split())} | {"none": "0"}
    for ending, stems in _CONTRACTIONS.items():
        for word in (stem + ending for stem in stems.split()):
            words |= {word[: m.start()] + word[m.end() :]: word for m in re.finditer("'", word)}
    return words


_RESPELLINGS = _respellings()


def tidy(answer: str) -> str:
    return re.sub(r"[\n\t]", " ", answer).strip()


@functools.cache
def normalised(answer: str) -> str:
    """Lower case, digits for small numbers, and no articles or punctuation."""
    has_thousands = re.search(r"\d,\d", answer)
    # A mark joins its neighbours if it ever stands beside a space, and else parts them.
    marks = {
        m: "" if has_thousands or f"{m} " in answer or f" {m}" in answer else " " for m in _MARKS
    }
    words = re.sub(r"\.(?!\d)", "", answer.translate(str.maketrans(marks))).lower().split()
    return " ".join(_RESPELLINGS.get(w, w) for w in words if w not in ("a", "an", "the"))


def accuracy(answer: str, given: Sequence[str]) -> float:
    """min(matches / 3, 1), averaged over the ways to leave out one of the people's answers.

    Where all of them wrote the very same, nothing is normalised, and `answer` must be exact.
    """
    answer, given = tidy(answer), [tidy(each) for each in given]
    if len(set(given)) > 1:
        answer, given = normalised(answer), [normalised(each) for each in given]
    size, matches = len(given), given.count(answer)
    return (matches * min(matches - 1, 3) + (size - matches) * min(matches, 3)) / (3 * size)
