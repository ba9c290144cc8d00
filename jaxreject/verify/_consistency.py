"""Whether minimising a loss solves a decision problem.

A gap is the least risk of scores that give a wrong action, less the least risk of all. A loss is
consistent if no gap is zero (Cao et al., 2022, Definition 2, with any table and any decoder).
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxreject import _checks, problems
from jaxreject._errors import InputError, Note
from jaxreject.decisions import REJECT
from jaxreject.problems import Decode, PlainDecoder, Problem, is_classification
from jaxreject.verify._evaluation import (
    DOUBLE,
    MULTICLASS_FORM,
    Flags,
    Floats,
    Indices,
    Loss,
    checked_call,
    compiled,
    format_row,
)
from jaxreject.verify._multiclass import (
    ARGMAX,
    Gaps,
    MulticlassLoss,
    SortOrSigns,
    check_size,
    nearer_the_origin,
)
from jaxreject.verify._results import Consistency, Witness
from jaxreject.verify._tables import (
    action_regrets,
    posteriors_for_classification,
    posteriors_for_table,
    spread,
)

_MULTILABEL_FORM = (
    "This problem's loss is `loss(logits, labels)`, from logits [N, outputs] and labels [N, L] to "
    "[N] or [N, L], with no mean or sum over the rows"
)
_DEFERRAL_FORM = (
    "A deferral loss is `loss(logits, labels, experts=answers)`, from logits [N, outputs], integer "
    "labels [N] and integer answers [N, J] to [N], with no mean or sum"
)
_DECODER_FORM = "A decoder is `decode(logits)`, from logits [N, outputs] to integer actions [N]"
_HALVINGS = 44
_TRIES = 8

_RETRIALS, _SUSPECTS, _REPEATS = 4, 4, 8


class _Plain:
    """The argmax or a `PlainDecoder`, whose regions have formulas that a gradient can follow."""

    def __init__(self, loss: MulticlassLoss, decode: PlainDecoder | None) -> None:
        regions = ARGMAX if decode is None else SortOrSigns(decode)
        self.picks, self.gaps = regions.picks, functools.partial(loss.gaps, regions=regions)


def _walked(decode: Decode, starts: Array, ends: Array) -> tuple[Array, Array]:
    """The last scores on each line that give its start's action, and that action."""

    def action_of(scores: Array) -> Array:
        return checked_call("decode", decode, scores, shapes=[scores.shape[:1]], form=_DECODER_FORM)

    actions = action_of(starts)

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        inside, outside = bracket
        middle = (inside + outside) / 2
        same = (action_of(middle) == actions)[:, None]
        return jnp.where(same, middle, inside), jnp.where(same, outside, middle)

    return jax.lax.fori_loop(0, _HALVINGS, halve, (starts, ends))[0], actions


class AnyDecoder:
    """A function from scores to a column of the table, or to `REJECT` for the last.

    It has no gradient, and its regions no formula. So the search walks from scores that give the
    wrong action towards the risk's minimiser, for as long as the action stays the same.
    """

    def __init__(self, loss: MulticlassLoss, decode: Decode, num_actions: int) -> None:
        self._loss, self._num_actions = loss, num_actions
        self._rng = np.random.default_rng(0)
        shape = (loss.width,)
        self._walk = compiled(functools.partial(_walked, decode), shape, shape, rows=256)
        self._samples = self._sampled()

    def _sampled(self) -> Floats:
        """Scores of every size and pattern, so that each action is among them."""
        shape, rng = (512, self._loss.width), self._rng
        sizes = 10 ** rng.uniform(-2, 2.5, (shape[0], 1))
        one_hot = np.eye(shape[1])[rng.integers(shape[1], size=shape[0])]
        jitter = 0.1 * rng.normal(size=shape)
        kinds = [
            sizes * rng.normal(size=shape),
            sizes * (2 * one_hot - 1 + jitter),
            sizes * (rng.normal(size=sizes.shape) + jitter),
            one_hot * rng.integers(-2, 3, sizes.shape) + rng.integers(-1, 2, sizes.shape),
        ]
        return np.concatenate(kinds)

    def picks(self, scores: Floats, actions: Indices) -> Flags:
        """`[N, len(actions)]`, whether each row of scores gives each of these actions."""
        given, last = self._walk(scores, scores)[1], self._num_actions - 1
        columns = np.where(given == REJECT, last, given)
        if not (known := np.isin(columns, np.arange(self._num_actions))).all():
            k = known.argmin()
            raise InputError(
                f"`decode` gave {given[k]:g} at {format_row(scores[k])}. It must give a column "
                f"of the table, 0 to {last}, or REJECT for the last. A set or an order that is no "
                f"action counts as {last + 1}."
            )
        return columns[:, None] == actions

    def _compare(self, weights: Floats, wrong: Indices, *pools: Floats) -> Gaps:
        pool = np.concatenate(pools)
        return self._loss.compare(weights, pool, self.picks(pool, wrong))

    def _improved(self, weights: Floats, wrong: Indices, found: Gaps, step: float) -> Gaps:
        """After walking to the best scores from around the best wrong ones, and from behind."""
        best, current = (np.tile(u, (_TRIES, 1)) for u in (found.best_scores, found.wrong_scores))
        away = current - best
        noise = self._rng.normal(size=away.shape) * np.sqrt(np.mean(away**2, axis=1, keepdims=True))
        starts = best + 2 * (away + step * self._rng.uniform(size=(len(away), 1)) * noise)
        starts[: len(wrong)] = found.wrong_scores
        walked = self._walk(starts, best)[0]
        return self._compare(weights, wrong, found.best_scores, found.wrong_scores, walked)

    def gaps(self, weights: Floats, wrong: Indices, merits: Floats) -> Gaps:
        """The extra risk of action `wrong` in each row. `merits` is highest for the best."""

        def descend(*starts: Floats) -> Floats:
            return self._loss.minimisers(np.tile(weights, (len(starts), 1)), np.concatenate(starts))

        noise = self._rng.normal(size=(2, len(weights), self._loss.width))
        right = self._compare(weights, merits.argmax(axis=1), self._samples).wrong_scores
        pool = descend(0.01 * noise[0], noise[1], nearer_the_origin(right))
        found = self._compare(weights, wrong, pool, self._samples)
        for steps in ((2, 1), (1, 0.5, 0.2)):
            # Of many minimisers, the one reached from the wrong scores is likeliest to give a tie.
            best, current = found.best_scores, found.wrong_scores
            pool = descend(current, best, nearer_the_origin(best))
            walked = self._walk(current, pool[: len(current)])[0]
            found = self._compare(weights, wrong, best, current, pool, walked)
            for step in steps:
                found = self._improved(weights, wrong, found, step)
        return found


Decoder = _Plain | AnyDecoder


class _Evidence(NamedTuple):
    """For each posterior and its wrong action, what the gap shows."""

    margins: Floats
    doubtful: Flags  # Too small to pass.
    zero: Flags  # Nothing, where a true gap would stand well above rounding.
    rounding: Floats


class GapSearch:
    """The search for a zero gap. Before one counts, a longer search tries to open it."""

    def __init__(
        self, loss: MulticlassLoss, decoder: Decoder, table: Floats, cases: tuple[Floats, Indices]
    ) -> None:
        self._loss, self._decoder, self._spread = loss, decoder, spread(table)
        self.posteriors, self.wrong = cases
        self._regrets = action_regrets(self.posteriors, table)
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
        merged = self._loss.compare(self.posteriors, pool, self._decoder.picks(pool, self.wrong))
        self.found = merged._replace(unbounded=merged.unbounded or self.found.unbounded)

    def _follow_the_minimisers(self) -> None:
        """Where the best scores give a worse action than the one tried, tries that instead."""
        picks = self._decoder.picks(self.found.best_scores, np.arange(self._regrets.shape[1]))
        taken = np.where(picks, self._regrets, 0)
        worse = taken.max(axis=1) > self._regrets[self._rows, self.wrong]
        if worse.any():
            self.wrong = np.where(worse, taken.argmax(axis=1), self.wrong)
            self._merge()

    def evidence(self) -> _Evidence:
        gaps, margins = self.found.gaps, self._regrets[self._rows, self.wrong]
        rounding = 4 * self._loss.eps * np.abs(self.found.least_risks)
        scale = np.max(gaps, where=np.isfinite(gaps), initial=0)
        if scale <= 16 * rounding.max():  # No gap shows how large one should be.
            scale = self._loss.scale
        # A smooth consistent loss has a gap of about margin**2 times its scale.
        expected = scale * (margins / self._spread) ** 2
        resolved = (np.maximum(gaps, rounding / 4) < 0.04 * expected) | (scale == 0)
        zero = resolved & (gaps <= 1e-8 * expected + rounding)
        return _Evidence(margins, zero | (gaps <= 1e-4 * expected + rounding), zero, rounding)

    def witness_row(self) -> int | None:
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


def _doubt(search: GapSearch, problem: Problem) -> Note:
    margins, doubtful, _, rounding = search.evidence()
    k = np.argmax(np.where(doubtful, margins, 0))
    gap = search.found.gaps[k]
    if is_rounding := gap <= rounding[k]:
        why = (
            f"Rounding, of about {rounding[k]:.1g}, could hide a true gap there. Keep the logits' "
            "dtype, take any large constant out of the loss, or try costs of more similar sizes."
        )
    else:
        why = "That is not zero, but too little to tell from the error of the search."
    return Note(
        "rounding" if is_rounding else "small_gap",
        "At {where} {action} has a regret of {regret:.2g} and an extra risk of {gap:.2g}. {why}",
        where=format_row(search.posteriors[k], "the posterior"),
        action=problem.actions[search.wrong[k]],
        regret=margins[k],
        gap=gap,
        why=why,
    )


def _notes(loss: MulticlassLoss, search: GapSearch, problem: Problem) -> list[Note]:
    notes = loss.notes(search.found.unbounded, "check the loss on its own problem, with `problem=`")
    if not loss.is_broken and len(unseen := np.unique(search.wrong[np.isinf(search.found.gaps)])):
        names = " or ".join(problem.actions[action] for action in unseen[:5])
        names += f", or {len(unseen) - 5} other actions" * (len(unseen) > 5)
        text = "None of the scores tried gave {names}."
        notes.append(Note("unseen_actions", text, names=names, actions=unseen.tolist()))
    return notes


def _witness(problem: Problem, posterior: Floats, action: int, scores: Floats) -> Witness:
    excess = action_regrets(posterior[None], problem.table)[0]
    best, regret = int(excess.argmin()), float(excess[action])
    # Enough that the posterior is still a witness as it is printed.
    digits = max(4, 2 - int(np.floor(np.log10(regret / spread(problem.table)))))
    where = format_row(posterior, "the posterior", digits)
    if problem.outcomes:
        where += f" of ({', '.join(problem.outcomes)})"
    description = (
        f"at {where} {problem.actions[best]} is "
        f"{'likeliest' if is_classification(problem.table) else 'best'}, but "
        f"{format_row(scores, digits=digits)}, which allow {problem.actions[action]}, cost no "
        f"extra risk; its regret is {regret:.3g}"
    )
    return Witness(posterior, scores, action, best, regret, description)


def _table_problem(table: ArrayLike) -> Problem:
    """A bare table's problem, in the words of classification or rejection if it is theirs."""
    problem = Problem(table)
    if (cost := problems.rejection_cost(problem.table)) is not None and 0 <= cost <= 1:
        return problems.rejection(len(problem.table), cost=cost)
    plain = is_classification(problem.table)
    return problems.classification(len(problem.table)) if plain else problem


def stated_problem(problem: Problem | None, **keywords: Any) -> Problem:
    """`problem`, or else the one that the other keywords of `consistency` state."""
    given = {name: value for name, value in keywords.items() if value is not None}
    if problem is not None:
        if not isinstance(problem, Problem):
            raise InputError(
                "`problem` must be a `Problem`, such as `problems.top_k(5, k=2)` or "
                f"`problems.Problem(table)`; got {problem!r:.60}."
            )
        if given:
            raise InputError(
                f"`problem` states the whole problem. Leave out `{next(iter(given))}`, or give it "
                "to the function that makes the problem."
            )
        return problem
    if "num_classes" not in given:
        raise InputError("Give a `problem` from `jaxreject.problems`, or `num_classes`.")
    _checks.count("num_classes", classes := given.pop("num_classes"), least=2)
    table = given.pop("table", None)
    problem = problems.classification(classes) if table is None else _table_problem(table)
    if len(problem.table) != classes:
        raise InputError(
            f"`table` must have one row for each of the loss's labels, and `num_classes` says "
            f"that there are {classes}; got shape {problem.table.shape}. With a table, "
            "`num_classes` does not count a reject output."
        )
    return problems.replace(problem, **given)


def _on_rows(base: Loss, problem: Problem) -> Loss:
    """`base` as a function of logits and the table's rows."""
    if problem.labels is None and problem.experts is None:
        return base

    def at(values: Any, rows: Array) -> Array:
        return jnp.asarray(values, jnp.int32 if values.dtype.kind in "iu" else float)[rows]

    def on_rows(logits: Array, rows: Array) -> Array:
        labels = rows if problem.labels is None else at(problem.labels, rows)
        loss, form, shapes = base, MULTICLASS_FORM, [rows.shape]
        if labels.ndim == 2:
            form, shapes = _MULTILABEL_FORM, [rows.shape, labels.shape]
        if problem.experts is not None:
            keywords: dict[str, Any] = {"experts": at(problem.experts, rows)}
            loss, form = functools.partial(base, **keywords), _DEFERRAL_FORM
        values = checked_call("base", loss, logits, labels, shapes=shapes, form=form)
        return values.reshape(len(rows), -1).sum(axis=1)

    return on_rows


def check_problem(problem: Problem) -> None:
    check_size(problem.num_outputs, len(problem.table))
    if spread(problem.table) <= 1e-9 * np.abs(problem.table).max():
        raise InputError("Every action in the table costs the same, so no loss can be wrong on it.")


def loss_and_decoder(base: Loss, problem: Problem) -> tuple[MulticlassLoss, Decoder]:
    check_problem(problem)
    (rows, actions), decode = problem.table.shape, problem.decode
    with np.errstate(all="ignore"):
        loss = MulticlassLoss(_on_rows(base, problem), problem.num_outputs, rows)
        if decode is None or isinstance(decode, PlainDecoder):
            return loss, _Plain(loss, decode)
        return loss, AnyDecoder(loss, decode, actions)


def _read_by(decode: Decode | None) -> str:
    if isinstance(decode, PlainDecoder):
        return "sorting" if decode.sorts else "a threshold at 0"
    return "argmax" if decode is None else "its decoder"


def verdict_on(loss: MulticlassLoss, decoder: Decoder, problem: Problem) -> Consistency:
    table, single = problem.table, loss.eps > DOUBLE
    with np.errstate(all="ignore"):
        if is_classification(table):
            cases = posteriors_for_classification(len(table), 4e-3 if single else 1e-3)
        else:
            cases = posteriors_for_table(table, 6e-3 if single else 1e-5)
        search = GapSearch(loss, decoder, table, cases)
        k = None if loss.is_broken or search.found.unbounded else search.witness_row()
        margins, doubtful, _, _ = search.evidence()
        unsound, notes = loss.is_broken or search.found.unbounded, _notes(loss, search, problem)
        conclusive = bool(unsound or k is not None or not doubtful.any())
        if not conclusive:
            notes.insert(0, _doubt(search, problem))
    witness = None
    if k is not None and not unsound:
        scores = search.found.wrong_scores[k]
        witness = _witness(problem, search.posteriors[k], int(search.wrong[k]), scores)
    return Consistency(
        consistent=not (unsound or doubtful.any()),
        conclusive=conclusive,
        witness=witness,
        problem=f"{problem.name}, read by {_read_by(problem.decode)}",
        nan=loss.nan_note() if loss.is_broken else None,
        notes=tuple(notes),
        posteriors=search.posteriors,
        wrong_classes=search.wrong,
        margins=margins,
        gaps=search.found.gaps,
        is_free=doubtful,
    )


def consistency(
    base: Loss,
    problem: Problem | None = None,
    *,
    num_classes: int | None = None,
    table: ArrayLike | None = None,
    decode: Decode | None = None,
    num_outputs: int | None = None,
) -> Consistency:
    r"""Checks whether a loss is consistent: its minimiser gives the action of least expected cost.

    Let $R_p(u) = \sum_y p_y \, \ell(u, y)$ be the risk of the scores $u$. The loss is consistent
    if, for every posterior $p$ and every action $a$ that is not the best there,

    $$
    \inf_{u \text{ gives } a} R_p(u) > \inf_u R_p(u).
    $$

    The check searches for a counterexample: a posterior at which scores that give a worse action,
    even through a tie, have no excess risk. A pass is numerical evidence, not a proof.

    Specify the problem with `problem`, or with `num_classes` and the keywords after it. With no
    table the actions are the classes. By Theorem 4 of Cao et al. (2022), a pass then makes
    `losses.rejection_surrogate` over `base` consistent at every cost.

    Args:
        base: Any `base(logits, labels)` from `[N, num_outputs]` and integers `[N]` to `[N]`, or
            from the labels that `problem` gives it.
        problem: From `jaxreject.problems`, with at most 32 outputs and 128 rows.
        num_classes: Its number of labels, which are the table's rows. To verify a base for
            rejection, give K + 1 and no table. The hinges fail only with 3 or more.
        table: `[num_classes, A]`, the cost of each action at each label. By default a mistake
            costs 1.
        decode: From logits `[N, num_outputs]` to `[N]` columns of the table, where `REJECT` is the
            last. It must work under `jit`. By default the argmax, whose ties may go either way.
        num_outputs: The loss's number of logits, if that is not A.

    Examples:
        >>> import functools
        >>> from jaxreject import losses, problems
        >>> consistency(losses.cross_entropy, num_classes=3).consistent
        True
        >>> loss = functools.partial(losses.rejection_surrogate, cost=0.25)
        >>> result = consistency(loss, problem=problems.rejection(2, cost=0.2))
        >>> result.consistent, result.witness.best_action
        (False, 2)
    """
    problem = stated_problem(
        problem, num_classes=num_classes, table=table, decode=decode, num_outputs=num_outputs
    )
    return verdict_on(*loss_and_decoder(base, problem), problem)


def assert_consistent(
    base: Loss,
    problem: Problem | None = None,
    *,
    num_classes: int | None = None,
    table: ArrayLike | None = None,
    decode: Decode | None = None,
    num_outputs: int | None = None,
) -> None:
    """Raises `AssertionError` with the report of `consistency`, unless the loss passes."""
    __tracebackhide__ = True
    result = consistency(
        base, problem, num_classes=num_classes, table=table, decode=decode, num_outputs=num_outputs
    )
    if not result:
        verdict = "is not" if result.conclusive else "could not be shown to be"
        raise AssertionError(f"The loss {verdict} consistent.\n{result}")
