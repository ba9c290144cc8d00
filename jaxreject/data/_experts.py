"""Experts' answers, from the text of their cells to class indices."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject._errors import InputError
from jaxreject.data._names import class_index, listing

BLANKS = ("", "?", "-", "-1", "-1.0", "na", "n/a", "#n/a", "<na>", "nan", "null", "none")


class Experts(NamedTuple):
    """`[N, J]` class indices, with -1 where not asked, and the J experts' names."""

    experts: NDArray[Any] | None = None
    expert_names: tuple[str, ...] | None = None


def read_answers(
    columns: Mapping[str, Sequence[str]],
    classes: Sequence[str],
    place: Callable[[int], str],
    *,
    numbered: bool = False,
) -> Experts:
    """A class comes before a sign for no answer: "none" may be one. With `numbered`, a column may
    hold the classes' indices in place of their names."""
    spellings = [classes, *[list(map(str, range(len(classes))))] * numbered]
    finders, answers = list(map(class_index, spellings)), []
    for name, cells in columns.items():
        readings = ({cell: find(cell) for cell in dict.fromkeys(cells)} for find in finders)
        codes = min(readings, key=lambda reading: list(reading.values()).count(None))
        for cell, code in codes.items():
            if code is None and cell.strip().lower() not in BLANKS:
                raise InputError(
                    f"{place(cells.index(cell))}: the expert {name!r} answers {cell!r:.60}, which "
                    f"is none of the classes {listing(classes)}. Mend it, or leave it empty if "
                    "the expert was not asked."
                )
        answers.append([-1 if codes[cell] is None else codes[cell] for cell in cells])
    return Experts(np.array(answers, np.int32).T, tuple(columns)) if columns else Experts()
