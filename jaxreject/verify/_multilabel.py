"""A binary loss on rows of several labels, which it may treat differently or couple.

Notation: an outcome y is a row of L labels, q a joint distribution on the 2**L outcomes, and m its
marginals. A loss that couples labels is judged as a multi-class loss on the outcomes. It is proper
if its best scores are read as m, whatever the dependence between the labels.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxreject._errors import InputError, Message, Note, input_error
from jaxreject.verify._binary import BinaryLoss, for_some_label_type
from jaxreject.verify._evaluation import (
    BINARY_FORM,
    PROBE_ROWS,
    Flags,
    Floats,
    Indices,
    Loss,
    Probability,
    WrongForm,
    agree,
    batch_dependence,
    check_batch,
    checked_call,
    compiled,
    compiled_link,
    format_row,
    proportional,
)
from jaxreject.verify._multiclass import Gaps, minimise
from jaxreject.verify._null_vector import LossWithGradients, least_risks
from jaxreject.verify._results import (
    PRECISION_ADVICE,
    MispredictedMarginals,
    MultilabelProperness,
    SharedMarginals,
    verdict_fields,
)

MANY_LABELS = 256  # A loss that is the same on so many as on one is taken for elementwise.
_MOST_COUPLED, _MOST_DISTINCT = 7, 128
_ROUND = np.array([0.8, 0.5, 0.2])  # Independent labels at these make the plainest witnesses.
_OTHER_SCORE = 0.3  # While one label varies. A loss on probabilities takes it too.
_LINK_FORM = "On rows of several labels, it must map logits [N, L] to probabilities [N, L]"
_ROW_FORM = (
    "A loss on rows of labels is `loss(logits, labels)`, from logits [N, L] and labels [N, L] of 0 "
    "and 1 to [N, L] or [N], with no mean or sum over the rows"
)


def _probes(width: int) -> tuple[Floats, Floats]:
    """Rows with no positive, few or all, under scores of one sign or both, right or at random."""
    rng, rows = np.random.default_rng(0), PROBE_ROWS * int(np.clip(128 // width, 2, 16))
    shares = np.resize([0, 1 / width, 0.1, 0.3, 0.5, 0.7, 0.9, 1], rows)
    labels = (rng.random((rows, width)) < shares[:, None]).astype(np.float64)
    u = rng.uniform(0.02, 0.98, labels.shape)
    kinds = np.array([u, 2 * u - 1, 8 * u - 4, -4 * u, 4 * u * (2 * labels - 1)])
    return kinds[np.arange(rows) % len(kinds), np.arange(rows)], labels


def _in_column(label: int, width: int, column: Array, others: float) -> Array:
    return jnp.where(jnp.arange(width) == label, column, jnp.asarray(others, column.dtype))


class MultilabelLoss:
    """A loss, compiled for rows of `width` labels. It refuses one that depends on its batch.

    With `may_reduce`, the loss may give one value for each row.
    """

    def __init__(self, loss: Loss, width: int, *, may_reduce: bool = False) -> None:
        def call(label_type: type, logits: Array, labels: Array) -> Array:
            rows, form = len(logits), _ROW_FORM if may_reduce else BINARY_FORM
            shapes = [logits.shape, (rows,), (rows, 1)] if may_reduce else [logits.shape]
            given = logits, labels.astype(label_type)
            return checked_call("loss", loss, *given, shapes=shapes, form=form).reshape(rows, -1)

        def with_gradient(logits: Array, labels: Array) -> tuple[Array, Array]:
            values, pull_back = jax.vjp(lambda u: self._call(u, labels), logits)
            return values, pull_back(jnp.ones_like(values))[0]

        def compile_for(label_type: type) -> None:
            self._call = functools.partial(call, label_type)
            self._at = compiled(lambda *x: with_gradient(*x), (width,), (width,), rows=PROBE_ROWS)

        for_some_label_type(compile_for)
        self.width, (self._logits, self._labels) = width, _probes(width)
        check_batch("loss", self._at, self._logits, self._labels)
        self._values, self._gradients = self._at(self._logits, self._labels)
        self._is_reduced = self._values.shape[1] < width

    def repeats(self, binary: BinaryLoss) -> bool:
        """Whether it is `binary` on every label, but for a factor such as 1 / L."""
        at_label = np.arange(self._labels.size), self._labels.ravel().astype(int)
        alone = (part[at_label] for part in binary.at(self._logits.ravel()))
        together = self._values.ravel(), self._gradients.ravel()
        return all(map(proportional, together, alone))

    def is_separable(self, *links: Probability) -> bool:
        """Whether it is a sum of one term for each label, and the links read each label alone."""
        swapped = np.random.default_rng(0).random(self._logits.shape) < 0.5

        def mixed(rows: Floats) -> Floats:
            """Each row with some entries of the next, and then what is left of the two."""
            pair = rows, np.roll(rows, 1, axis=0)
            return np.concatenate([np.where(swapped, *pair), np.where(swapped, *pair[::-1])])

        values, gradients = self._at(mixed(self._logits), mixed(self._labels))
        expected = self._values + np.roll(self._values, 1, axis=0)
        if self._is_reduced:
            values = np.add(*np.split(values, 2))
        pairs = [(values, expected if self._is_reduced else mixed(self._values))]
        for link in links:
            read = compiled_link(link, self.width, self.width, _LINK_FORM)
            plain, other = (read(u, u)[0] for u in (self._logits, mixed(self._logits)))
            pairs.append((other, mixed(plain)))
        return agree(gradients, mixed(self._gradients)) and all(itertools.starmap(agree, pairs))

    def by_label(self, *links: Probability) -> list[tuple[list[int], BinaryLoss]]:
        """A separable loss's terms, each with all the labels that have it and are read alike."""
        scores = np.repeat(np.append(np.linspace(-9, 9.1, 112), np.linspace(0.02, 0.97, 16)), 2)
        labels, grid = np.resize([0, 1], len(scores)), np.outer(scores, np.ones(self.width))
        reads = [compiled_link(link, self.width, self.width, _LINK_FORM) for link in links]
        predictions = [read(grid, grid)[0] for read in reads]
        groups: list[tuple[list[int], list[Floats]]] = []
        for label, is_own in enumerate(np.eye(self.width, dtype=bool)):
            given = np.where(is_own, grid, _OTHER_SCORE), np.outer(labels, 1.0 * is_own)
            values, gradients = self._at(*given)
            curves = [x[:, label % x.shape[1]] for x in (values, gradients, *predictions)]
            alike = (members for members, first in groups if all(map(agree, curves, first)))
            if members := next(alike, None):
                members.append(label)
            elif len(groups) < _MOST_DISTINCT:
                groups.append(([label], curves))
            else:
                raise InputError(
                    f"At most {_MOST_DISTINCT} labels may differ, as each is checked separately. "
                    "Verify the same formula on fewer, with the least and the greatest of their "
                    "values."
                )
        terms = [(x, BinaryLoss(functools.partial(self._term, x[0]))) for x, _ in groups]
        for (_, term), (_, curves) in zip(terms, groups, strict=True):
            in_more_rows = (part[np.arange(len(scores)), labels] for part in term.at(scores))
            if not all(
                proportional(*x, rtol=1e-3) for x in zip(curves, in_more_rows, strict=False)
            ):
                raise batch_dependence("loss")
        return terms

    def _term(self, label: int, logits: Array, labels: Array) -> Array:
        row = functools.partial(_in_column, label, self.width)
        values = self._call(row(logits, _OTHER_SCORE), row(labels, 0))
        return values if self._is_reduced else values[:, label, None]

    def link_of(self, label: int, link: Probability) -> Probability:
        return lambda v: link(_in_column(label, self.width, v[:, None], _OTHER_SCORE))[:, label]

    def on_outcomes(self) -> LossWithGradients:
        if self.width > _MOST_COUPLED:
            template = (
                "The loss or its link couples labels, so it is checked on all their combinations, "
                "which allows at most {most} labels; got {width}. Verify the same formula with "
                "{option.num_labels:3}."
            )
            raise input_error(template, most=_MOST_COUPLED, width=self.width)

        def loss(logits: Array, outcomes: Array) -> Array:
            return self._call(logits, jnp.asarray(_outcomes(self.width))[outcomes]).sum(axis=1)

        return LossWithGradients(loss, self.width, 2**self.width)


def on_many_labels(loss: Loss) -> MultilabelLoss | None:
    """The loss on `MANY_LABELS`, if it takes so many and gives a value for each."""
    try:
        return MultilabelLoss(loss, MANY_LABELS)
    except WrongForm:
        return None


def on_its_own_labels(loss: Loss, refusal: WrongForm) -> MultilabelLoss:
    """A loss that gave several values for one label, as one with a weight for each label does."""
    try:
        if len(refusal.shape) == 2 and refusal.shape[1] > 1:
            return MultilabelLoss(loss, refusal.shape[1])
    except WrongForm:
        pass
    template = "{refusal} If it needs several labels, or sums over them, give {option.num_labels}."
    raise WrongForm(Message(template, refusal=refusal), "loss", refusal.fault) from refusal


def _outcomes(width: int) -> Floats:
    return np.array(list(itertools.product((0.0, 1.0), repeat=width)))


def _joints(outcomes: Floats) -> Floats:
    """96 distributions, the first third independent, with marginals from 0.01 to 0.99."""
    rng, width = np.random.default_rng(0), outcomes.shape[1]
    m = special.expit(rng.uniform(-4.5, 4.5, (96, width)) * rng.choice([0.3, 1], (96, 1)))
    m[: len(_ROUND)] = _ROUND[:, None]
    q = np.where(outcomes == 1, m[:, None], 1 - m[:, None]).prod(axis=2)
    tilted = q[32:] * np.exp(rng.choice([0.5, 2, 5], (64, 1)) * rng.normal(size=q[32:].shape))
    q[32:] = 0.98 * tilted / tilted.sum(axis=1, keepdims=True) + 0.02 / len(outcomes)
    return q


class JointCheck:
    """A coupled loss's best scores at many joint distributions, and the verdicts on them."""

    def __init__(self, loss: LossWithGradients) -> None:
        self._loss, self._outcomes = loss, _outcomes(loss.width)
        self._joints = _joints(self._outcomes)
        self._marginals = self._joints @ self._outcomes
        self._found = self._least(self._joints)

    def _least(self, joints: Floats) -> Gaps:
        noise = np.random.default_rng(0).normal(size=(4, len(joints), self._loss.width))
        return least_risks(self._loss, joints, noise)

    def _as_array(self, joint: Floats) -> Floats:
        return joint.reshape([2] * self._loss.width)

    def _truthful_scores(
        self, read: Callable[[Floats, Floats], tuple[Floats, Floats]]
    ) -> tuple[Floats, Floats]:
        """The scores that the link reads as the marginals, and by how much it misses them."""
        best, truths = self._found.best_scores, np.tile(self._marginals, (2, 1))

        def miss(scores: Floats, rows: Indices) -> tuple[Floats, Floats]:
            predictions, slopes = read(scores, truths[rows])
            return np.nan_to_num(np.square(predictions - truths[rows]).sum(1), nan=np.inf), slopes

        starts = np.concatenate([best, np.random.default_rng(0).uniform(0.1, 0.3, best.shape)])
        ends = minimise(miss, starts, rounds=400, eps=0)
        misses = np.sqrt(miss(ends, np.arange(len(ends)))[0]).reshape(2, -1)
        chosen = (misses[0] > np.maximum(misses[1], 1e-7)).astype(int), np.arange(len(best))
        return ends.reshape(2, *best.shape)[chosen], misses[chosen]

    def _beaten(self, truthful: Floats, misses: Floats, best: Floats) -> tuple[Flags, Flags]:
        """Where other scores seem to do better than the truthful ones, and where they surely do."""
        loss, q, m = self._loss, self._joints, self._marginals
        expected = functools.partial(np.einsum, "ny,nyl->nl", q)
        gradients = loss.function.at(truthful)[1]
        # As for one label, this share of the gradients' size is the error in log-odds.
        allowed = 1e-5 + (2e-7 + 10 * misses[:, None]) / (m * (1 - m))
        slopes = np.abs(expected(gradients)) - allowed * expected(np.abs(gradients))
        risks = loss.risks(q, truthful)
        lead = risks - loss.risks(q, best) - 1e-7 * loss.scale - 64 * loss.eps * np.abs(risks)
        unreached = misses > 1e-4
        if not (seen := unreached | (slopes > 0).any(axis=1) | (lead > 0)).any():
            return seen, seen  # Measuring the rounding error would compile the loss again.
        steep = (slopes > expected(loss.function.errors(truthful)[1])).any(axis=1)
        behind = lead > loss.risk_errors(q, truthful) + loss.risk_errors(q, best)
        return seen, unreached | steep | behind

    def _regression(self, gradients: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The intercepts and the residuals of the outcomes, as affine functions of their gradients.

        At best scores the gradients average to 0. So with no residual the intercepts are the
        marginals, and no distribution with others has the same best scores.
        """
        sizes = np.abs(gradients).max(axis=1, keepdims=True)
        scaled = np.nan_to_num(gradients / sizes, nan=0, posinf=0, neginf=0)
        design, roots = np.insert(scaled, 0, 1, axis=2), np.sqrt(weights)[..., None]
        fit = np.linalg.pinv(roots * design) @ (roots * self._outcomes)
        residuals = self._outcomes - design @ fit
        is_rounding = np.abs(residuals).max(axis=1, keepdims=True) <= 1e-5 + 1e3 * self._loss.eps
        return fit[:, 0], np.where(is_rounding, 0, residuals)

    def _identified(self, scores: Floats) -> Flags:
        gradients = self._loss.function.at(scores)[1]
        read, residuals = self._regression(gradients, np.ones_like(self._joints))
        return ~residuals.any(axis=(1, 2)) & (np.abs(read - self._marginals).max(axis=1) <= 0.01)

    def _twins(self, q: Floats, scores: Floats) -> tuple[Indices, Floats]:
        """Distributions with other marginals, under which some rows' scores stay stationary."""
        gradients, errors = self._loss.function.at(scores)[1], self._loss.function.errors(scores)[1]
        sizes, slopes = (np.einsum("ny,nyl->nl", q, x) for x in (np.abs(gradients), gradients))
        usable = (errors.max(axis=1) <= 1e-3 * sizes) & (np.abs(slopes) <= 0.01 * sizes)
        residuals = self._regression(gradients, q)[1]
        steps = np.nan_to_num(q[..., None] * residuals / np.abs(residuals).max(1, keepdims=True))
        shifts = (steps * self._outcomes).sum(axis=1) * usable.all(axis=1, keepdims=True)
        rows = np.tile(np.argsort(-shifts.max(axis=1))[:8], 4)
        lengths = np.repeat([0.9, -0.9, 0.3, -0.3], len(rows) // 4) * (shifts.max(axis=1) > 0)[rows]
        return rows, q[rows] + lengths[:, None] * steps[rows, :, shifts.argmax(axis=1)[rows]]

    def _shared(self, q: Floats, scores: Floats) -> SharedMarginals | None:
        """Two distributions with the same best scores and the most distant marginals, if any."""
        loss, (rows, twins) = self._loss, self._twins(q, scores)
        others = np.concatenate([q, twins])
        least = np.append(loss.risks(q, scores), self._least(twins).least_risks)
        excess = loss.function.at(scores)[0] @ others.T - least - 1e-9 * loss.scale
        errors = 2 * loss.risk_errors(q, scores)[:, None]
        distances = np.abs((q[:, None] - others) @ self._outcomes).max(axis=2)
        # A twin ties by its gradients, so only a distant minimum can undo it. Other ties, as at a
        # kink, rest on the values alone, and must be wide and survive rounding.
        is_twin = np.append(np.full(len(q), -1), rows) == np.arange(len(q))[:, None]
        tied = np.where(
            is_twin,
            (excess <= errors) & (distances > 1e-3),
            (excess <= -errors) & (distances > 0.1),
        )
        if not tied.any():
            return None
        first, second = np.unravel_index(np.argmax(tied * distances), tied.shape)
        return SharedMarginals(
            self._as_array(q[first]), self._as_array(others[second]), scores[first]
        )

    def _judged(self, link: Probability) -> dict[str, Any]:
        loss, q, found = self._loss, self._joints, self._found.best_scores
        read = compiled_link(link, loss.width, loss.width, _LINK_FORM)
        truthful, misses = self._truthful_scores(read)
        nearby = loss.minimisers(q, truthful)
        best = np.where((loss.risks(q, nearby) <= loss.risks(q, found))[:, None], nearby, found)
        seen, sure = self._beaten(truthful, misses, best)
        # Equal marginals may lie on a kink, where a gradient shows nothing. The others decide.
        is_round = np.arange(len(q)) < len(_ROUND)
        proper = False if sure[~is_round].any() else None if seen[~is_round].any() else True
        witness, shared, notes = None, None, []
        if proper is False:
            predictions = read(best, self._marginals)[0]
            misread = sure * np.nan_to_num(np.abs(predictions - self._marginals)).max(axis=1)
            plain = misread * is_round
            k = np.argmax(np.round(plain if plain.max() > misread.max() / 2 else misread, 6))
            witness = MispredictedMarginals(self._as_array(q[k]), predictions[k], best[k])
        scores = np.where(seen[:, None], best, truthful)
        if (unidentified := ~self._identified(scores) & ~is_round).any():
            shared = self._shared(q[unidentified], scores[unidentified])
        if proper is None:
            text = "At {where}, rounding error is as large as what the check looks for."
            where = format_row(self._marginals[seen][-1], "the marginals")
            notes.append(Note("rounding", f"{text} {PRECISION_ADVICE}", where=where))
        if unidentified.any() and not shared:
            text = (
                "At {where} the gradients do not determine the marginals, but the search found no "
                "counterexample that exceeds its own numerical error."
            )
            where = format_row(self._marginals[unidentified][0], "the marginals")
            notes.append(Note("no_witness", text, where=where))
        recoverable = False if shared else None if unidentified.any() else True
        findings = {"witness": witness, "shared": shared, "notes": notes}
        return verdict_fields(proper, recoverable) | findings

    def verdicts(self, link: Probability) -> MultilabelProperness:
        loss, unbounded = self._loss, self._found.unbounded
        fields = {} if loss.is_broken or unbounded else self._judged(link)
        if unsound := loss.unsound_verdicts(unbounded):  # Judging may have met a NaN too.
            fields = unsound
        notes = [*fields.pop("notes"), *loss.notes(unbounded)]
        if 0 < len(loss.refused_labels) < loss.num_labels:
            labels = format_row(self._outcomes[loss.refused_labels[0]], "the labels")
            notes.append(Note("nan_label", "It is NaN at every score for {labels}.", labels=labels))
        return MultilabelProperness(
            **fields,
            nan=loss.nan_note() if loss.is_broken else None,
            notes=tuple(notes),
            num_labels=loss.width,
            joints=self._joints.reshape(-1, *[2] * loss.width),
        )
