"""From another framework's saved outputs to the logits that a rule reads."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject import _checks
from jaxreject._errors import InputError
from jaxreject.data import Scores, TopScores


class Form(NamedTuple):
    """What a score file holds. A rule's file notes it, so that later files are read alike.

    Attributes:
        kind: "logits", "probabilities", or "top" for only the best class and its probability.
        class_names: In the order of the scores.
    """

    kind: str
    class_names: tuple[str, ...]


def form_of(file: Scores | TopScores, *, probabilities: bool) -> Form:
    kind = "top" if isinstance(file, TopScores) else "probabilities" if probabilities else "logits"
    return Form(kind, file.class_names)


def _log(probabilities: NDArray[Any]) -> NDArray[Any]:
    _checks.PROBABILITY.check("probabilities", probabilities)
    with np.errstate(divide="ignore"):
        return np.log(probabilities.clip(0, 1))


def _from_top(file: TopScores, num_classes: int) -> NDArray[Any]:
    """The best class in column 0, and the rest of the probability spread over the others."""
    top, rest = _log(file.confidence), _log((1 - file.confidence) / (num_classes - 1))
    return np.column_stack([np.maximum(top, rest), *[rest] * (num_classes - 1)])


def _in_order(file: Scores, names: tuple[str, ...]) -> NDArray[Any]:
    """The columns matched to `names`: by name, or by place where either side only has numbers."""
    if set(file.class_names) == set(names):
        return file.scores[:, [file.class_names.index(name) for name in names]]
    if tuple(map(str, range(len(names)))) in (names, file.class_names) and len(file.names) == len(
        names
    ):
        return file.scores
    raise InputError(
        f"The rule reads scores of {len(names)} classes ({', '.join(names):.80}), and this file "
        f"has {len(file.names)} ({', '.join(file.names):.80}). Name its scores with --scores."
    )


def logits_of(file: Scores | TopScores, form: Form) -> NDArray[Any]:
    """The file's scores as logits, if they are of this form."""
    if isinstance(file, TopScores) != (form.kind == "top"):
        raise InputError(
            "One of the rule and this file has a score for every class, and the other only the top "
            "class's confidence. Give a file like the one that was calibrated."
        )
    if isinstance(file, TopScores):
        return _from_top(file, max(len(form.class_names), 2))
    scores = _in_order(file, form.class_names)
    if form.kind == "probabilities":
        logits = _log(scores)
        _checks.rows_sum_to_one(scores)
        return logits
    if scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=0.01):
        raise InputError(
            "These scores look like probabilities: none is negative, and each row sums to 1. Give "
            "logits, or calibrate with --probabilities."
        )
    return scores


def labels_of(file: Scores | TopScores) -> Any:
    """The true column of those logits, for each row."""
    if isinstance(file, TopScores):
        return np.asarray(file.labels != file.predicted).astype(int)
    return file.labels
