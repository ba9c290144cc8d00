"""Whether minimising a loss gives true probabilities, for one label, L labels or K classes."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxreject import _checks, _numerics, _softmax
from jaxreject._errors import InputError, Note, input_error
from jaxreject.verify._binary import (
    SCORES,
    BinaryLoss,
    Minimisers,
    bisect,
    in_runs,
    is_convex,
    runs,
)
from jaxreject.verify._evaluation import (
    DOUBLE,
    FLOAT32_NOTE,
    Flags,
    Floats,
    Indices,
    Loss,
    Probability,
    WrongForm,
    checked_call,
    compiled,
    compiled_link,
    format_row,
)
from jaxreject.verify._multiclass import minimise, nearer_the_origin, num_outputs_of
from jaxreject.verify._multilabel import (
    MANY_LABELS,
    JointCheck,
    MultilabelLoss,
    on_its_own_labels,
    on_many_labels,
)
from jaxreject.verify._null_vector import (
    BestScores,
    LossWithGradients,
    best_scores,
    properness_posteriors,
)
from jaxreject.verify._results import (
    PRECISION_ADVICE,
    ROUNDED_TO_NAN,
    VERDICTS,
    MispredictedPosterior,
    Misprediction,
    MulticlassProperness,
    MultilabelProperness,
    OnLabel,
    Properness,
    SharedScore,
    SharedScores,
    answer,
    verdict_fields,
)

_LEAST = 1e-4
_PERCENTS = np.arange(1, 100) / 100
_GRID = np.union1d(special.expit(np.linspace(-1, 1, 924) * special.logit(_LEAST)), _PERCENTS)
_WEIGHTS = np.stack([1 - _GRID, _GRID], axis=1)
_LINK_FORM = "It must map an array of scores to probabilities of the same shape"

_FEW = 3  # The labels on which a loss that is not elementwise is tried, if none are given.
_LEAST_ODDS = 10  # Rounding may narrow the range of a pass, but not to less than this.
_CLASS_LINK_FORM = "It must map logits [N, outputs] to probabilities [N, classes]"

Result = Properness | MulticlassProperness | MultilabelProperness


class _Link:
    """A map from scores to probabilities, with its slope and its inverse."""

    def __init__(self, probability: Probability) -> None:
        def call(v: Array) -> Array:
            name = "probability"
            return checked_call(name, probability, v, shapes=[v.shape], form=_LINK_FORM)

        def with_slope(scores: Array) -> tuple[Array, Array]:
            values, pull_back = jax.vjp(call, scores)
            return values, pull_back(jnp.ones_like(values))[0]

        self.at = compiled(with_slope, (), rows=1024)

    def scores(self, probabilities: Floats) -> Floats:
        """The score of each probability, or NaN where the link never gives it."""
        values = self.at(SCORES)[0]
        scores, values = SCORES[np.isfinite(values)], values[np.isfinite(values)]
        sign = np.sign(values[-1] - values[0]) if len(values) else 0
        rising = np.maximum.accumulate(sign * values)
        if sign == 0 or (rising - sign * values > 1e-6).any():
            raise InputError(
                "`probability` must rise with the score, or fall with it, as the sigmoid does. "
                "`verify.recover_probability(loss)` gives the loss's own."
            )
        above = np.searchsorted(rising, sign * probabilities)
        reached = (above > 0) & (above < len(scores))
        above = np.clip(above, 1, len(scores) - 1)
        _, found = bisect(
            lambda v: sign * self.at(v)[0] >= sign * probabilities, scores[above - 1], scores[above]
        )
        return np.where(reached, found, np.nan)


def _lead(loss: BinaryLoss, values: Floats, best: Minimisers) -> Floats:
    """How far another score's risk is under the truth's. Slopes miss jumps and distant minima."""
    terms = values * _WEIGHTS
    usual = values[(np.abs(_GRID - 0.5) < 0.4) & np.isfinite(values).all(axis=1)]
    spread = np.ptp(usual, axis=0).sum() if len(usual) else 0
    allowed = 1e-7 * spread + 64 * loss.eps * (spread + np.abs(terms).sum(axis=1))
    return loss.true_gradient * (terms.sum(axis=1) - best.risks - allowed)


class _Failures(NamedTuple):
    """The true probabilities at which a check fails, and those where rounding cannot explain it."""

    seen: Flags
    sure: Flags

    @property
    def holds(self) -> bool | None:
        return False if self.sure.any() else None if self.seen.any() else True


def _failures(seen: Flags, survives: Callable[[], Flags]) -> _Failures:
    """Rounding is measured only after a failure, as that compiles the loss again."""
    return _Failures(seen, seen & survives() if seen.any() else seen)


def _misprediction(wrong: Flags, predictions: Floats) -> Misprediction:
    """The largest miss, at a round probability if one will do."""
    misses = np.where(wrong, np.nan_to_num(np.abs(predictions - _GRID)), -1)
    rounded = np.where(np.isin(_GRID, _PERCENTS), misses, -1)
    worst = np.argmax(np.round(rounded if rounded.max() > misses.max() / 2 else misses, 10))
    return Misprediction(float(_GRID[worst]), float(predictions[worst]))


def _shared_score(best_scores: Floats, unidentified: Flags) -> SharedScore:
    """The two ends of the widest range of probabilities with one best score."""
    same = np.isclose(best_scores[1:], best_scores[:-1], rtol=1e-5, atol=1e-9)
    joined = unidentified[1:] & unidentified[:-1]
    joined = joined & same if (joined & same).any() else joined
    spans = runs(joined)
    low, high = spans[np.argmax(np.round(np.diff(_GRID[spans]), 10))]
    return SharedScore(float(_GRID[low]), float(_GRID[high]), float(best_scores[low]))


def _binary_notes(loss: BinaryLoss, has_nan: bool) -> tuple[Note, ...]:
    notes = []
    if not has_nan and (far := loss.nan_spans()):
        text = "{nan} That is outside the range checked, but training may get there."
        notes.append(Note("distant_nan", text, nan=far))
    if loss.eps > DOUBLE:
        notes.append(FLOAT32_NOTE)
    if not loss.true_gradient:
        text = (
            "The loss's gradient is not that of its values, as after `stop_gradient`. "
            "The verdicts follow the gradient, as training does."
        )
        notes.append(Note("stopped_gradient", text))
    if loss.finite.any() and (np.ptp(loss.values[loss.finite], axis=0) == 0).tolist() == [1, 0]:
        text = "The loss is constant at label 0. If it expects -1, pass it `2 * labels - 1`."
        notes.append(Note("signed_labels", text))
    return tuple(notes)


def _doubt(*checks: _Failures) -> Note:
    hidden = np.any([check.seen for check in checks if check.holds is None], axis=0)
    spans = _GRID[runs(hidden) - np.array([0, 1])]
    low, high = spans[spans[:, 0] < 0.5], spans[spans[:, 0] >= 0.5]
    where = " and ".join(f"from {x.min():.4g} to {x.max():.4g}" for x in (low, high) if len(x))
    text = "At true probabilities {where}, rounding error is as large as what the check looks for."
    return Note("rounding", f"{text} {PRECISION_ADVICE}", where=where, spans=spans)


def binary_properness(loss: BinaryLoss, probability: Probability) -> Properness:
    link, log_odds = _Link(probability), special.logit(_GRID)
    best, scores = loss.minimisers(log_odds), link.scores(_GRID)
    reached = ~np.isnan(scores)
    if not reached.any():
        raise InputError(f"`probability` gives no value between 0 and 1. {_LINK_FORM}.")
    values, slopes = (np.where(reached[:, None], part, np.nan) for part in loss.at(scores))
    to_sides = np.array([1, -1]) / link.at(scores)[1][:, None] / _WEIGHTS[:, ::-1]
    negative, positive = (slopes * to_sides).T

    # The sides' relative difference is the error of the best prediction, in log-odds. The middle
    # term forgives 2e-7 in probability, and so the customary log(p + 1e-7).
    allowed = 1e-5 + 2e-7 / (_GRID * (1 - _GRID)) + loss.noise(log_odds)
    unequal = np.abs(positive - negative) - allowed * np.maximum(np.abs(positive), np.abs(negative))
    holds = ((unequal <= 0) & (negative >= 0)) | loss.is_flat(slopes)
    lead = _lead(loss, values, best)

    def surely_wrong() -> Flags:
        value_errors, slope_errors = loss.function.errors(scores)
        blur = np.abs(slope_errors * to_sides).sum(axis=1)
        value_blur = ((value_errors + loss.function.errors(best.scores)[0]) * _WEIGHTS).sum(axis=1)
        return in_runs(~reached | (unequal > blur) | (negative < -blur)) | (lead > value_blur)

    wrong = _failures(in_runs(~holds) | (lead > 0), surely_wrong)
    unidentified = _failures(
        in_runs(~best.identified),
        lambda: in_runs(~best.identified & loss.surely_shared(best.scores)),
    )
    weightless = _failures(
        in_runs(negative == 0), lambda: in_runs(loss.function.errors(scores)[1].sum(axis=1) == 0)
    )

    judged = np.concatenate([scores[reached], best.scores[best.identified]])
    nan = loss.nan_spans() if best.blocked.any() else loss.nan_spans(judged.min(), judged.max())
    notes = _binary_notes(loss, bool(nan))
    if broken := bool(nan) and not loss.rounds_to_nan():
        verdicts = verdict_fields(False, False)
    else:
        proper, recoverable = (None if nan and x.holds else x.holds for x in (wrong, unidentified))
        verdicts = verdict_fields(proper, recoverable, weightless.holds)
    if verdicts["undecided"]:
        notes = (ROUNDED_TO_NAN if nan else _doubt(wrong, unidentified, weightless), *notes)
    best_scores = np.where(best.infinite, np.copysign(np.inf, best.scores), best.scores)
    refuted, is_shared = (not broken and check.sure.any() for check in (wrong, unidentified))
    return Properness(
        **verdicts,
        convex=not broken and is_convex(loss, judged),
        witness=_misprediction(wrong.sure, link.at(best.scores)[0]) if refuted else None,
        shared=_shared_score(best_scores, unidentified.sure) if is_shared else None,
        nan=nan,
        notes=notes,
        grid=_GRID.copy(),
        scores=scores,
        positive_loss=values[:, 1],
        negative_loss=values[:, 0],
        positive_side=positive,
        negative_side=negative,
        best_scores=best_scores,
    )


def _class_softmax(num_classes: int, width: int) -> Probability:
    """The default link. Any outputs after the classes' reject or defer."""
    if width < num_classes:
        raise InputError(
            f"A softmax of {width} outputs cannot give the probabilities of {num_classes} classes. "
            "Give `probability`, the map from this loss's scores to probabilities."
        )
    return lambda logits: _softmax.softmax(logits[..., :num_classes])


class _LinkCheck:
    """A loss's best scores at many posteriors, and what a link makes of them."""

    def __init__(
        self,
        loss: LossWithGradients,
        posteriors: Floats,
        best: BestScores,
        probability: Probability,
    ) -> None:
        self._link = compiled_link(probability, loss.width, loss.num_labels, _CLASS_LINK_FORM)
        self._loss, self.posteriors, self.best = loss, posteriors, best
        self.predictions = self._link(self.best.scores, self.posteriors)[0]

    def _cost_of_the_truth(self, rows: Indices) -> Floats:
        """The extra risk of scores that the link reads as the posterior, less its rounding error.

        Missing the posterior is allowed at a price, which changes nothing where it need not be.
        """
        loss, p, best = self._loss, self.posteriors[rows], self.best.scores[rows]
        starts = np.concatenate([np.zeros_like(best), nearer_the_origin(best), best])
        truths, price = np.tile(p, (3, 1)), 10 * (loss.scale or 1)

        def objective(scores: Floats, problems: Indices) -> tuple[Floats, Floats]:
            truth = truths[problems]
            (values, slopes), (read, pull) = loss.at(scores, truth), self._link(scores, truth)
            totals = (truth * values + price * (read - truth) ** 2).sum(axis=1)
            slopes = slopes + price * pull
            return np.where(np.isfinite(totals + slopes.sum(axis=1)), totals, np.inf), slopes

        starts += 0.01 * np.random.default_rng(0).normal(size=starts.shape)
        found = minimise(objective, starts, rounds=400, eps=loss.eps)
        totals = objective(found, np.arange(len(found)))[0] - loss.risk_errors(truths, found)
        least = self.best.risks[rows] + loss.risk_errors(p, best)
        return (totals.reshape(3, -1).min(axis=0) - least) / (loss.scale or 1)

    def mispredicted(self) -> tuple[Flags, Flags]:
        """Where the link surely misses the posterior, and where it may."""
        p, best = self.posteriors, self.best
        allowed = 1e-6 + 1e-5 * p + 10 * best.errors[:, None]
        wrong = best.identified & ~(np.abs(self.predictions - p) <= allowed).all(axis=1)
        doubtful = np.zeros_like(wrong)
        if best.unidentified.any() and not wrong.any():  # One of several best scores may give it.
            # Where a loss reads nothing back, which gradients saturate varies by processor.
            by_value = best.unidentified | (not best.identified.any())
            costs = self._cost_of_the_truth(np.flatnonzero(by_value))
            wrong[by_value] = costs > 1e-4
            doubtful[by_value] = costs > 1e-7 + 100 * self._loss.eps
        return wrong, doubtful & best.unidentified

    def witness(self, wrong: Flags) -> MispredictedPosterior:
        misses = np.nan_to_num(np.abs(self.predictions - self.posteriors)).max(axis=1)
        k = np.argmax(np.where(wrong, misses, -1))
        return MispredictedPosterior(self.posteriors[k], self.predictions[k], self.best.scores[k])

    def shared(self) -> SharedScores | None:
        """The two most distant unread posteriors, if any, that have the same best scores."""
        loss, unidentified = self._loss, self.best.unidentified
        if not unidentified.any():
            return None
        p, scores, least = (
            x[unidentified] for x in (self.posteriors, self.best.scores, self.best.risks)
        )
        slack = 1e-9 * loss.scale + 2 * loss.risk_errors(p, scores)
        tied = loss.function.at(scores)[0] @ p.T <= least + slack
        distances = np.where(tied, np.abs(p[:, None] - p).sum(axis=2), 0)
        first, second = np.unravel_index(np.argmax(distances), distances.shape)
        return SharedScores(p[first], p[second], scores[first]) if distances.any() else None


def _class_verdicts(loss: LossWithGradients, check: _LinkCheck) -> MulticlassProperness:
    p, best = check.posteriors, check.best
    judged, fields = np.ones(len(p), bool), loss.unsound_verdicts(best.unbounded)
    notes = fields.pop("notes", [])
    if not fields:
        (wrong, doubtful), shared = check.mispredicted(), check.shared()
        witness = check.witness(wrong) if wrong.any() else None
        odds = p.max(axis=1) / p.min(axis=1)
        reach = np.min(odds[~best.identified & ~best.unidentified], initial=np.inf)
        is_wide = odds[odds < reach].max(initial=1) >= _LEAST_ODDS
        fields = {"witness": witness, "shared": shared} | verdict_fields(
            False if witness else True if is_wide and not doubtful.any() else None,
            False if shared else True if is_wide and not best.unidentified.any() else None,
        )
        if (unsettled := (doubtful & (not witness)) | (best.unidentified & (not shared))).any():
            text = (
                "At {where} the gradients do not determine the posterior, but the search found no "
                "counterexample that exceeds its own numerical error."
            )
            notes.append(
                Note("no_witness", text, where=format_row(p[unsettled][0], "the posterior"))
            )
        if reach < np.inf and not (witness and shared):
            judged = (odds < reach) | (not is_wide)
            text = (
                "From odds of {odds:,.4g} to 1 between two classes, rounding error in the "
                "gradients hides the posterior."
            )
            notes.append(Note("rounding", f"{text} {PRECISION_ADVICE}", odds=reach))
    notes += loss.notes(best.unbounded, "count it in `num_outputs`, and not in `num_classes`")
    return MulticlassProperness(
        **fields,
        nan=loss.nan_note() if loss.is_broken else None,
        notes=tuple(notes),
        posteriors=p[judged],
        best_scores=best.scores[judged],
        predictions=check.predictions[judged],
    )


def _label_by_label(results: Sequence[Properness]) -> MultilabelProperness:
    def holds(name: str) -> bool | None:
        answers = {answer(result, name) for result in results}
        return False if "no" in answers else None if "inconclusive" in answers else True

    def first(name: str) -> tuple[int, Any]:
        found = ((label, getattr(result, name)) for label, result in enumerate(results))
        return next(((label, x) for label, x in found if x is not None), (0, None))

    def on_label(label: int, note: Note) -> Note:
        return Note(note.code, "Label {label}: {note}", label=label, note=note)

    witness, shared, nan = first("witness"), first("shared"), first("nan")
    # Each kind of note once, for the first label that has it.
    notes: dict[str, Note] = {}
    for label, result in enumerate(results):
        for note in result.notes:
            is_common = all(note in other.notes for other in results)
            notes.setdefault(note.code, note if is_common else on_label(label, note))
    return MultilabelProperness(
        **verdict_fields(holds("proper"), holds("recoverable"), holds("strictly_proper")),
        witness=OnLabel(*witness) if witness[1] else None,
        shared=OnLabel(*shared) if shared[1] else None,
        nan=on_label(*nan) if nan[1] else None,
        notes=tuple(notes.values()),
        num_labels=len(results),
        by_label=tuple(results),
    )


def _on_rows(loss: MultilabelLoss, links: Sequence[Probability]) -> list[MultilabelProperness]:
    if not loss.is_separable(*links):
        return list(map(JointCheck(loss.on_outcomes()).verdicts, links))
    terms, results = loss.by_label(*links), []
    for link in links:
        found: dict[int, Properness] = {}
        for labels, term in terms:
            found |= dict.fromkeys(labels, binary_properness(term, loss.link_of(labels[0], link)))
        results.append(_label_by_label([found[label] for label in range(loss.width)]))
    return results


def _on_a_guess(result: Properness | MultilabelProperness, reason: str, width: int) -> Result:
    """A failure on some number of labels is a failure. A pass says nothing of another number."""
    template = (
        "{reason}, and was checked on {width}. Give {option.num_labels} to check it on your number "
        "of labels."
    )
    note = Note("num_labels", template, reason=reason, width=width)
    undecided = tuple(name for name in VERDICTS if answer(result, name) != "no")
    fields: dict[str, Any] = dict.fromkeys(VERDICTS, False)
    return dataclasses.replace(result, **fields, undecided=undecided, notes=(note, *result.notes))


def _on_any_labels(loss: Loss, links: Sequence[Probability]) -> Sequence[Result]:
    """One label stands for all only if the loss is seen to be the same on many."""
    try:
        binary = BinaryLoss(loss)
    except WrongForm as refusal:
        return _on_rows(on_its_own_labels(loss, refusal), links)
    if (wide := on_many_labels(loss)) and not wide.repeats(binary):
        reason = "The loss is not the same on several labels as on one"
        return [_on_a_guess(x, reason, _FEW) for x in _on_rows(MultilabelLoss(loss, _FEW), links)]
    binary.check_varies()
    results = [binary_properness(binary, link) for link in links]
    reason = f"The loss does not give a value for each of {MANY_LABELS} labels"
    return results if wide else [_on_a_guess(x, reason, 1) for x in results]


def properness_by_link(
    loss: Loss,
    links: Sequence[Probability | None],
    num_classes: int | None = None,
    num_outputs: int | None = None,
    num_labels: int | None = None,
) -> Sequence[Result]:
    """`properness` under each of several links, from one search for the best scores."""
    if num_labels is not None:
        _checks.count("num_labels", num_labels)
        if num_classes is not None:
            template = (
                "{option.num_labels} is for multi-label losses, and {option.num_classes} for "
                "multi-class losses. Give one."
            )
            raise input_error(template)
    width = num_outputs_of(num_classes, num_outputs)
    with np.errstate(all="ignore"):
        if num_classes is None:
            maps = [link or _numerics.sigmoid for link in links]
            if num_labels is None:
                return _on_any_labels(loss, maps)
            return _on_rows(MultilabelLoss(loss, num_labels, may_reduce=True), maps)
        maps = [link or _class_softmax(num_classes, width) for link in links]
        on_classes = LossWithGradients(loss, width, num_classes)
        best = best_scores(on_classes, p := properness_posteriors(num_classes))
        return [_class_verdicts(on_classes, _LinkCheck(on_classes, p, best, link)) for link in maps]


@overload
def properness(
    loss: Loss, *, probability: Probability | None = None
) -> Properness | MultilabelProperness: ...


@overload
def properness(
    loss: Loss,
    *,
    probability: Probability | None = None,
    num_classes: int,
    num_outputs: int | None = None,
) -> MulticlassProperness: ...


@overload
def properness(
    loss: Loss, *, probability: Probability | None = None, num_labels: int
) -> MultilabelProperness: ...


def properness(
    loss: Loss,
    *,
    probability: Probability | None = None,
    num_classes: int | None = None,
    num_outputs: int | None = None,
    num_labels: int | None = None,
) -> Properness | MulticlassProperness | MultilabelProperness:
    r"""Checks whether a loss is proper, which means that its minimiser gives true probabilities.

    Let a binary loss charge $\ell_+(p)$ for predicting $p$ on a positive, and $\ell_-(p)$ on a
    negative. It is proper when

    $$
    \frac{-\ell_+'(p)}{1 - p} = \frac{\ell_-'(p)}{p} \ge 0,
    $$

    and strictly so when that weight is positive almost everywhere. A multi-class loss is proper
    when `probability` maps the scores that minimise its risk to the true posterior. A multi-label
    loss is proper when it maps them to the marginal probability of each label, however the labels
    depend on each other.

    A pass is numerical evidence on the range that the result prints, not a proof. A failure that
    rounding error could explain is "inconclusive", and the result says why.

    Args:
        loss: Any `loss(logits, labels)` from `[N, L]` and labels `[N, L]` of 0 and 1 to `[N, L]`,
            or with `num_labels` also to `[N]`. With `num_classes`, one from `[N, num_outputs]` and
            integers `[N]` to `[N]`.
        probability: The monotone map from scores to probabilities, by default the sigmoid. With
            `num_classes`, a map from `[N, num_outputs]` to `[N, num_classes]`; by default the
            softmax of the classes' logits. With `num_labels`, a map from `[N, L]` to `[N, L]`.
        num_classes: A multi-class loss's number of labels. A reject output is not one.
        num_outputs: Its number of logits, if that differs.
        num_labels: L, for a loss that couples labels, treats them differently or depends on their
            number. Without it such a loss may fail, but passes only if its shapes show L.

    Returns:
        A `Properness` for an elementwise loss, a `MulticlassProperness` with `num_classes`, and
        else a `MultilabelProperness`.

    Examples:
        >>> from jaxreject import _checks, losses
        >>> result = properness(losses.binary_focal)
        >>> result.proper, result.recoverable
        (False, True)
        >>> print(result.witness)
        at a true probability of 0.08 the best prediction is 0.29
        >>> properness(losses.cross_entropy, num_classes=3).strictly_proper
        True

    References:
        Cheng and Vasconcelos (2024), Lemmas A.1 and A.2.
    """
    return properness_by_link(loss, [probability], num_classes, num_outputs, num_labels)[0]


def assert_proper(
    loss: Loss,
    *,
    probability: Probability | None = None,
    strictly: bool = True,
    num_classes: int | None = None,
    num_outputs: int | None = None,
    num_labels: int | None = None,
) -> None:
    """Raises `AssertionError` with the report of `properness`, unless the loss passes."""
    __tracebackhide__ = True
    (result,) = properness_by_link(loss, [probability], num_classes, num_outputs, num_labels)
    if not (result.strictly_proper if strictly else result.proper):
        asked = "strictly_proper" if strictly else "proper"
        verdict = "could not be shown to be" if asked in result.undecided else "is not"
        refuted = not result.proper and "proper" not in result.undecided
        raise AssertionError(
            f"The loss {verdict} {VERDICTS['proper' if refuted else asked]}.\n{result}"
        )
