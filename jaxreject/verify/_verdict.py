"""What `consistency` returns."""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxreject.verify._calling import Floats
from jaxreject.verify._multiclass import row
from jaxreject.verify._posteriors import regrets, spread
from jaxreject.verify._problems import Problem
from jaxreject.verify._search import Indices


class _Triple(NamedTuple):
    posterior: Floats
    wrong_class: int
    scores: Floats


class Witness(_Triple):
    """A posterior at which a wrong action costs no extra risk. It unpacks as its first three.

    Attributes:
        posterior: On the table's rows.
        wrong_class: The same as `action`.
        scores: As good as any for the loss, they give `action`, if only by a tie.
        action: The column of the table that is taken.
        best_action: The column of least expected cost.
        regret: The expected cost of `action` less that of `best_action`.
    """

    best_action: int
    regret: float
    _sentence: str

    @classmethod
    def on(cls, problem: Problem, posterior: Floats, action: int, scores: Floats) -> "Witness":
        witness, excess = cls(posterior, action, scores), regrets(posterior[None], problem.table)[0]
        witness.best_action, witness.regret = int(excess.argmin()), float(excess[action])
        # Enough that the posterior is still a witness as it is printed.
        digits = max(4, 2 - int(np.floor(np.log10(witness.regret / spread(problem.table)))))
        where = row(posterior, "the posterior", digits)
        if problem.labels:
            where += f" of ({', '.join(problem.labels)})"
        best, taken = problem.actions[witness.best_action], problem.actions[action]
        witness._sentence = (
            f"at {where} {best} is {'likeliest' if problem.is_classification else 'best'}, but "
            f"{row(scores, digits=digits)}, which allow {taken}, cost no extra risk; "
            f"its regret is {witness.regret:.3g}"
        )
        return witness

    @property
    def action(self) -> int:
        return self.wrong_class

    def __str__(self) -> str:
        return getattr(self, "_sentence", repr(self))  # `_replace` keeps only the three.


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Consistency:
    """What `consistency` found. Print it for a report; it is true if the loss is consistent.

    Attributes:
        consistent: A wrong action cost extra risk at every posterior searched.
        conclusive: False where the numbers show neither that nor a failure. `notes` says why,
            and `consistent` is then false too.
        witness: Where a wrong action cost none.
        problem: In words, what the loss was judged on and how its scores were read.
        nan: Where the loss is NaN at ordinary scores, which fails it too.
        notes: Anything else that bears on the verdict.
        posteriors: `[N, num_classes]`, those searched.
        wrong_classes: `[N]`, the action tried at each.
        margins: `[N]`, its regret. With no table, how much less likely it is than the likeliest.
        gaps: `[N]`, the least extra risk found for scores that give it, if only by a tie.
        is_free: `[N]`, where that gap counts as zero.
    """

    consistent: bool
    witness: Witness | None
    nan: str | None
    notes: tuple[str, ...]
    posteriors: Floats
    wrong_classes: Indices
    margins: Floats
    gaps: Floats
    is_free: NDArray[np.bool_]
    conclusive: bool = True
    problem: str = "classification"

    def __bool__(self) -> bool:
        return self.consistent

    def __repr__(self) -> str:
        verdict = "yes" if self.consistent else "no" if self.conclusive else "inconclusive"
        lines = [
            f"consistent: {verdict}{f'; {self.witness}' if self.witness else ''}",
            self.nan,
            *self.notes,
            f"Numerical evidence for {self.problem}, at {len(self.margins):,} posteriors with "
            f"regrets of {self.margins.min():.2g} or more, not a proof.",
        ]
        return "\n".join(filter(None, lines))
