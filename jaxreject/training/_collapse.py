"""Noticing, while it trains, that a surrogate has given up on whole classes.

A healthy surrogate also rejects everything at first, and may reject a hard class to the end. So
rejections count only beside a sign that learning has stopped.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxreject import posthoc
from jaxreject._dataset import Dataset
from jaxreject._errors import Message, Note
from jaxreject.decisions import REJECT
from jaxreject.methods import Method, has_warm_up
from jaxreject.training._batches import Batch
from jaxreject.training._devices import first_replica

# With the reject logit this far ahead, GCE's gradient on the true class is under a millionth.
_RUNAWAY_LEAD = 20
_FIRST_CHECK, _FEWEST_STEPS_TO_LEARN = 16, 100
_ROWS_A_CHECK, _MOST_STEPS_A_CHECK, _FEWEST_ROWS = 4096, 64, 20
_NAMED_CLASSES = 6


class CollapseWarning(RuntimeWarning):
    """Warns that a model is rejecting every example, or whole classes that it is not learning.

    To stop training when this happens, first call
    `warnings.simplefilter("error", CollapseWarning)`.
    """


class _Rows(NamedTuple):
    """What a model in training made of each of its latest examples."""

    labels: NDArray[Any]
    rejected: NDArray[Any]
    known: NDArray[Any]  # Whether its best class is the true one.
    lead: NDArray[Any]  # Of the largest logit over the true class's.


def _rows(method: Method, classes: int, logits: Any, labels: Any, costs: Any) -> _Rows:
    labels = labels.argmax(-1) if labels.ndim == 2 else labels
    # One shape for all checks, so that the rule compiles once.
    filled = np.arange(max(_ROWS_A_CHECK, len(labels))) % len(labels)
    row_costs = None if costs is None else costs[filled]
    actions = posthoc.apply_rule(method.rule, logits[filled], row_costs=row_costs)[: len(labels)]
    lead = logits.max(-1) - logits[np.arange(len(labels)), labels]
    known = logits[:, :classes].argmax(-1) == labels
    return _Rows(labels, (actions == REJECT) | (actions >= classes), known, lead)


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMED_CLASSES
    shown = ", ".join(map(repr, names[:_NAMED_CLASSES])) + (f" and {more} more" if more > 0 else "")
    return f"every example of the class{'es' if len(names) > 1 else ''} {shown}"


def _finding(rows: _Rows, data: Dataset, step: int, total_steps: int) -> Note | None:
    """What the model rejects, if that is a collapse."""
    groups = {name: rows.labels == k for k, name in enumerate(data.class_names)}
    lost = {
        name: own
        for name, own in groups.items()
        # An expert who is good at one class may rightly get all of it.
        if own.sum() >= _FEWEST_ROWS and rows.rejected[own].all() and data.experts is None
    }
    everything = len(rows.labels) >= _FEWEST_ROWS and rows.rejected.all()
    if everything and (lead := float(np.median(rows.lead))) > _RUNAWAY_LEAD:
        template = (
            "everything, and its reject logit leads by {lead:.0f}, so the classes get almost no "
            "gradient"
        )
        return Note("runaway", template, lead=lead)
    if names := [name for name, own in lost.items() if np.median(rows.lead[own]) > _RUNAWAY_LEAD]:
        template = "{listed}, by so much that they get almost no gradient"
        return Note("runaway_classes", template, listed=_listed(names), classes=names)
    if step < max(_FEWEST_STEPS_TO_LEARN, total_steps / 8):
        return None
    if everything and 2 * step >= total_steps:
        return Note("rejects_everything", "everything")
    if names := [name for name, own in lost.items() if rows.known[own].mean() < 1 / len(groups)]:
        template = "{listed}, and predicts them no better than chance"
        return Note("unlearnt_classes", template, listed=_listed(names), classes=names)
    return None


def _mends(method: Method) -> Message:
    normalise = (
        "Batch-normalise the outputs ({option.normalize_outputs}, or `normalize_outputs=True` in "
        "the `Method`), or lower"
    )
    return Message(
        ("Lower" if method.normalize_outputs else normalise)
        + " the learning rate. If you set `gamma` or `ce_share`, leave it out to train with a "
        "warm-up. If `ce` rejects as often, the data does not support a prediction at this cost."
    )


class CollapseMonitor:
    """Reads the logits of the steps before the 16th, the 32nd and so on, and before the last.

    It needs no pass of its own, and no statistics that `BatchNorm` has yet to gather.
    """

    def __init__(
        self, methods: Sequence[Method], names: Sequence[str], data: Dataset, total_steps: int
    ) -> None:
        """Each trial has a method, and a name by which a note calls its model."""
        self._watched = {
            trial: method
            for trial, method in enumerate(methods)
            if (method.reject_outputs > 0 or method.learns_to_reject) and not data.multilabel
        }
        self._names, self._data, self._total_steps = names, data, total_steps
        self._seen: list[tuple[Any, ...]] = []

    @property
    def is_needed(self) -> bool:
        return bool(self._watched)

    def update(self, step: int, logits: Any, shards: Batch) -> dict[int, Note]:
        """The trials that are now found to have collapsed. Each is found once.

        `logits` are `[devices, batch, outputs]`, with any axis of members after the batch's.
        """
        if not self._watched:
            return {}
        check = min(max(1 << (step - 1).bit_length(), _FIRST_CHECK), self._total_steps)
        steps = min(math.ceil(_ROWS_A_CHECK / logits.shape[1]), _MOST_STEPS_A_CHECK, check / 2)
        if check - step < steps:
            targets = shards.labels, shards.loss_arguments.get("cost"), shards.weights
            self._seen.append((logits, *jax.tree.map(lambda x: x[0], targets)))
        if step < check:
            return {}
        seen, self._seen = [(first_replica(u), *rest) for u, *rest in self._seen], []
        joined = jax.tree.map(lambda *parts: np.concatenate(parts), *seen)
        if not np.isfinite(joined[0]).all():
            return {}  # The trainer says that it diverged.
        if joined[0].ndim == 2:
            joined = jax.tree.map(lambda x: x[:, None], joined)
        found = dict(self._collapses(step, joined))
        self._watched = {i: method for i, method in self._watched.items() if i not in found}
        return found

    def _collapses(self, step: int, seen: tuple[Any, ...]) -> Iterator[tuple[int, Note]]:
        folds, data = seen[0].shape[1] // len(self._names), self._data
        for trial, method in self._watched.items():
            if has_warm_up(method) and 2 * step < self._total_steps:
                continue  # Its cross entropy still teaches the classes, and it may recover.
            for member in range(trial * folds, (trial + 1) * folds):
                *own, weights = jax.tree.map(lambda x, i=member: x[:, i], seen)
                if weights is not None and weights.any():
                    own = jax.tree.map(lambda x, kept=weights > 0: x[kept], own)
                rows = _rows(method.at_step(step), data.num_classes, *own)
                if what := _finding(rows, data, step, self._total_steps):
                    template = "By step {step:,} of {total:,}, {name} rejects {what}. {mends}"
                    when = {"step": step, "total": self._total_steps}
                    words = {"name": self._names[trial], "what": what, "mends": _mends(method)}
                    yield trial, Note(what.code, template, **when, **words, **what.values)
                    break
