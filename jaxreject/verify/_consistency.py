"""Whether minimising a loss solves a decision problem.

A gap is the least risk of scores that give a wrong action, less the least risk of all. A loss is
consistent if no gap is zero (Cao et al., 2022, Definition 2, with any table and any decoder).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxreject import _checks
from jaxreject._errors import InputError
from jaxreject.verify import _calling, _posteriors, _problems
from jaxreject.verify._calling import Floats, Loss
from jaxreject.verify._decoders import AnyDecoder, Argmax, Decode, Decoder
from jaxreject.verify._multiclass import BaseLoss, Gaps, check_size, row
from jaxreject.verify._problems import Problem
from jaxreject.verify._search import Indices
from jaxreject.verify._verdict import Consistency, Witness

_RETRIALS, _SUSPECTS, _REPEATS = 4, 4, 8


class _Evidence(NamedTuple):
    """For each posterior and its wrong action, what the gap shows."""

    margins: Floats
    doubtful: NDArray[np.bool_]  # Too small to pass.
    zero: NDArray[np.bool_]  # Nothing, where a true gap would stand well above rounding.
    rounding: Floats


class _Trial:
    """The search for a zero gap. Before one counts, a longer search tries to open it."""

    def __init__(self, loss: BaseLoss, decoder: Decoder, problem: Problem) -> None:
        self._loss, self._decoder = loss, decoder
        self._spread = _posteriors.spread(problem.table)
        single = loss.eps > _calling.DOUBLE
        if problem.is_classification:
            cases = _posteriors.for_classification(loss.num_labels, 4e-3 if single else 1e-3)
        else:
            cases = _posteriors.for_table(problem.table, 6e-3 if single else 1e-5)
        self.posteriors, self.wrong = cases
        self._regrets = _posteriors.regrets(self.posteriors, problem.table)
        self._rows = np.arange(len(self.wrong))
        self.found = self._search(self._rows)
        self._follow_the_minimisers()

    def _search(self, rows: Indices) -> Gaps:
        return self._decoder.gaps(self.posteriors[rows], self.wrong[rows], -self._regrets[rows])

    def _merge(self, *others: Gaps) -> None:
        parts = [
            u for found in (self.found, *others) for u in (found.best_scores, found.wrong_scores)
        ]
        pool = np.concatenate(parts)
        merged = self._loss.compare(self.posteriors, self.wrong, pool, self._decoder.picks(pool))
        self.found = merged._replace(unbounded=merged.unbounded or self.found.unbounded)

    def _follow_the_minimisers(self) -> None:
        """Where the best scores give a worse action than the one tried, tries that instead."""
        taken = np.where(self._decoder.picks(self.found.best_scores), self._regrets, 0)
        worse = taken.max(axis=1) > self._regrets[self._rows, self.wrong]
        if worse.any():
            self.wrong = np.where(worse, taken.argmax(axis=1), self.wrong)
            self._merge()

    def evidence(self) -> _Evidence:
        gaps, margins = self.found.gaps, self._regrets[self._rows, self.wrong]
        rounding = 4 * self._loss.eps * np.abs(self.found.least_risks)
        scale = np.max(gaps, where=np.isfinite(gaps), initial=0)
        if scale <= 16 * rounding.max():  # No gap shows how large one should be.
            scale = self._loss.swing
        # A smooth consistent loss has a gap of about margin**2 times its scale.
        expected = scale * (margins / self._spread) ** 2
        resolved = (np.maximum(gaps, rounding / 4) < 0.04 * expected) | (scale == 0)
        zero = resolved & (gaps <= 1e-8 * expected + rounding)
        return _Evidence(margins, zero | (gaps <= 1e-4 * expected + rounding), zero, rounding)

    def witness(self) -> int | None:
        """The row of the largest regret whose gap stays zero under a second search."""
        retried = np.zeros(len(self._rows), bool)
        for attempt in range(_RETRIALS + 1):
            margins, doubtful, zero, _ = self.evidence()
            if (zero & retried).any():
                return int(np.argmax(np.where(zero & retried, margins, 0)))
            order = np.lexsort((-margins, ~zero))
            suspects = order[(doubtful & ~retried)[order]][:_SUSPECTS]
            if not len(suspects) or attempt == _RETRIALS:
                break
            self._merge(self._search(np.repeat(suspects, _REPEATS)))
            retried[suspects] = True
        return None


def _doubt(trial: _Trial, problem: Problem) -> str:
    margins, doubtful, _, rounding = trial.evidence()
    k = np.argmax(np.where(doubtful, margins, 0))
    gap = trial.found.gaps[k]
    if gap <= rounding[k]:
        why = (
            f"Rounding, of about {rounding[k]:.1g}, could hide a true gap there. Keep the logits' "
            "dtype, take any large constant out of the loss, or try costs of more similar sizes."
        )
    else:
        why = "That is not zero, but too little to tell from the error of the search."
    return (
        f"At {row(trial.posteriors[k], 'the posterior')} {problem.actions[trial.wrong[k]]} has a "
        f"regret of {margins[k]:.2g} and an extra risk of {gap:.2g}. {why}"
    )


def _notes(loss: BaseLoss, trial: _Trial, problem: Problem) -> list[str]:
    notes = loss.notes(trial.found.unbounded, "judge the loss on its own problem, with `table=`")
    if not loss.is_broken and len(unseen := np.unique(trial.wrong[np.isinf(trial.found.gaps)])):
        names = " or ".join(problem.actions[action] for action in unseen)
        notes.append(f"None of the scores tried gave {names}.")
    return notes


def _num_outputs(problem: Problem, decode: Decode | None, num_outputs: int | None) -> int:
    rows, actions = problem.table.shape
    check_size(actions, rows)
    if _posteriors.spread(problem.table) <= 1e-9 * np.abs(problem.table).max():
        raise InputError("Every action in the table costs the same, so no loss can be wrong on it.")
    if num_outputs is None:
        return actions
    _checks.count("num_outputs", num_outputs)
    if decode is None and num_outputs != actions:
        raise InputError(
            f"An argmax of {num_outputs} outputs cannot choose among {actions} actions. Give "
            "`decode` to say how the loss's scores are read, or leave out `num_outputs`."
        )
    return num_outputs


def compiled(
    base: Loss, problem: Problem, decode: Decode | None, num_outputs: int | None
) -> tuple[BaseLoss, Decoder]:
    width, (rows, actions) = _num_outputs(problem, decode, num_outputs), problem.table.shape
    with np.errstate(all="ignore"):
        loss = BaseLoss(base, width, rows)
        return loss, Argmax(loss) if decode is None else AnyDecoder(loss, decode, actions)


def judge(
    base: Loss, problem: Problem, decode: Decode | None = None, num_outputs: int | None = None
) -> Consistency:
    """`consistency`, on a problem that has its own words."""
    return verdict_on(*compiled(base, problem, decode, num_outputs), problem)


def verdict_on(loss: BaseLoss, decoder: Decoder, problem: Problem) -> Consistency:
    with np.errstate(all="ignore"):
        trial = _Trial(loss, decoder, problem)
        k = None if loss.is_broken or trial.found.unbounded else trial.witness()
        margins, doubtful, _, _ = trial.evidence()
        unsound, notes = loss.is_broken or trial.found.unbounded, _notes(loss, trial, problem)
        conclusive = bool(unsound or k is not None or not doubtful.any())
        if not conclusive:
            notes.insert(0, _doubt(trial, problem))
    witness, reading = None, "argmax" if isinstance(decoder, Argmax) else "its decoder"
    if k is not None and not unsound:
        scores = trial.found.wrong_scores[k]
        witness = Witness.on(problem, trial.posteriors[k], int(trial.wrong[k]), scores)
    return Consistency(
        consistent=not (unsound or doubtful.any()),
        conclusive=conclusive,
        witness=witness,
        problem=f"{problem.name}, read by {reading}",
        nan=loss.nan_sentence() if loss.is_broken else None,
        notes=tuple(notes),
        posteriors=trial.posteriors,
        wrong_classes=trial.wrong,
        margins=margins,
        gaps=trial.found.gaps,
        is_free=doubtful,
    )


def consistency(
    base: Loss,
    *,
    num_classes: int,
    table: ArrayLike | None = None,
    decode: Decode | None = None,
    num_outputs: int | None = None,
) -> Consistency:
    r"""Whether minimising a loss gives the action of least expected cost.

    Let $R_p(u) = \sum_y p_y \, \ell(u, y)$ be the risk of the scores $u$. The loss is consistent
    if, for every posterior $p$ and every action $a$ that is not the best there,

    $$
    \inf_{u \text{ gives } a} R_p(u) > \inf_u R_p(u).
    $$

    This searches for a posterior at which scores that give a worse action, if only by a tie, cost
    no extra risk. A pass is numerical evidence, not a proof.

    With no table the actions are the classes. By Theorem 4 of Cao et al. (2022), a pass then makes
    `losses.rejection_surrogate` over `base` consistent at every cost.

    Args:
        base: Any `base(logits, labels)` from `[N, num_outputs]` and integers `[N]` to `[N]`.
        num_classes: Its number of labels, which are the table's rows. To verify a base for
            rejection, give K + 1 and no table. The hinges fail only with 3 or more.
        table: `[num_classes, A]`, the cost of each action at each label. By default a mistake
            costs 1. For deferral, let a label be a class together with which experts are right.
        decode: From logits `[N, num_outputs]` to `[N]` columns of the table, where `REJECT` is the
            last. It must work under `jit`. By default the argmax, whose ties may go either way.
        num_outputs: The loss's number of logits, if that is not A.

    Examples:
        >>> import functools
        >>> from jaxreject import losses
        >>> consistency(losses.cross_entropy, num_classes=3).consistent
        True
        >>> loss = functools.partial(losses.rejection_surrogate, cost=0.25)
        >>> result = consistency(loss, num_classes=2, table=[[0, 1, 0.2], [1, 0, 0.2]])
        >>> result.consistent, result.witness.best_action
        (False, 2)
    """
    return judge(base, _problems.stated(num_classes, table), decode, num_outputs)


def assert_consistent(
    base: Loss,
    *,
    num_classes: int,
    table: ArrayLike | None = None,
    decode: Decode | None = None,
    num_outputs: int | None = None,
) -> None:
    """For a test suite: raises `AssertionError`, with the report, unless `consistency` says yes."""
    __tracebackhide__ = True
    result = consistency(
        base, num_classes=num_classes, table=table, decode=decode, num_outputs=num_outputs
    )
    if not result:
        verdict = "is not" if result.conclusive else "could not be shown to be"
        raise AssertionError(f"The loss {verdict} consistent.\n{result}")
