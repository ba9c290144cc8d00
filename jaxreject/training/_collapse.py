"""Noticing, while it trains, that a surrogate has given up on whole classes.

A healthy surrogate also rejects everything at first, and may reject a hard class to the end. So
rejections count only beside a sign that learning has stopped.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxreject import posthoc
from jaxreject.data import Dataset
from jaxreject.decisions import REJECT
from jaxreject.methods import Method
from jaxreject.training._devices import first_replica
from jaxreject.training._step import Batch

# With the reject logit this far ahead, GCE's gradient on the true class is under a millionth.
_RUNAWAY_LEAD = 20
_FIRST_CHECK, _FEWEST_STEPS_TO_LEARN = 16, 100
_ROWS_A_CHECK, _MOST_STEPS_A_CHECK, _FEWEST_ROWS = 4096, 64, 20
_NAMED_CLASSES = 6


class CollapseWarning(RuntimeWarning):
    """A surrogate in training rejects everything, or whole classes that it is not learning.

    To stop training there, call `warnings.simplefilter("error", CollapseWarning)` first.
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


def _finding(rows: _Rows, data: Dataset, step: int, total_steps: int) -> str | None:
    has_had_time = step >= max(_FEWEST_STEPS_TO_LEARN, total_steps / 8)
    groups = {name: rows.labels == k for k, name in enumerate(data.class_names)}
    lost = {
        name: own
        for name, own in groups.items()
        # An expert who is good at one class may rightly get all of it.
        if own.sum() >= _FEWEST_ROWS and rows.rejected[own].all() and data.experts is None
    }
    everything = len(rows.labels) >= _FEWEST_ROWS and rows.rejected.all()
    if everything and np.median(rows.lead) > _RUNAWAY_LEAD:
        return (
            f"everything, and its reject logit leads by {np.median(rows.lead):.0f}, so the "
            "classes get almost no gradient"
        )
    if runaway := [name for name, own in lost.items() if np.median(rows.lead[own]) > _RUNAWAY_LEAD]:
        return f"{_listed(runaway)}, by so much that they get almost no gradient"
    if not has_had_time:
        return None
    if everything and 2 * step >= total_steps:
        return "everything"
    if unlearnt := [name for name, own in lost.items() if rows.known[own].mean() < 1 / len(groups)]:
        return f"{_listed(unlearnt)}, and names them no better than chance"
    return None


def _mends(method: Method) -> str:
    normalise = (
        "Batch-normalise the outputs (--normalize-outputs, or `normalize_outputs=True` in the "
        "`Method`), or lower"
    )
    return (
        f"{'Lower' if method.normalize_outputs else normalise} the learning rate or gamma; or "
        "train `ce`, which learns from every example. If `ce` rejects as much, the data does "
        "not support an answer at this cost."
    )


class Watch:
    """Reads the logits of the steps before the 16th, the 32nd and so on, and before the last.

    It needs no pass of its own, and no statistics that `BatchNorm` has yet to gather.
    """

    def __init__(
        self, methods: Mapping[str, Sequence[Method]], data: Dataset, total_steps: int
    ) -> None:
        """`methods` has each member's, under the name by which a warning calls their model."""
        members = [(name, method) for name, group in methods.items() for method in group]
        self._members = {
            index: (name, method)
            for index, (name, method) in enumerate(members)
            if (method.reject_outputs > 0 or method.learns_to_reject) and not data.multilabel
        }
        self._data, self._total_steps = data, total_steps
        self._seen: list[tuple[Any, ...]] = []

    @property
    def is_needed(self) -> bool:
        return bool(self._members)

    def see(self, step: int, logits: Any, shards: Batch) -> None:
        """`logits` are `[devices, batch, outputs]`, with an axis of members after the batch's."""
        if not self._members:
            return
        check = min(max(1 << (step - 1).bit_length(), _FIRST_CHECK), self._total_steps)
        steps = min(math.ceil(_ROWS_A_CHECK / logits.shape[1]), _MOST_STEPS_A_CHECK, check / 2)
        if check - step < steps:
            targets = shards.labels, shards.loss_arguments.get("cost")
            self._seen.append((logits, *jax.tree.map(lambda x: x[0], targets)))
        if step == check:
            seen, self._seen = [(first_replica(u), *rest) for u, *rest in self._seen], []
            self._check(step, *jax.tree.map(lambda *parts: np.concatenate(parts), *seen))

    def _check(self, step: int, logits: Any, *targets: Any) -> None:
        if not np.isfinite(logits).all():
            return  # The loop says that it diverged.
        warned = set()
        for index, (name, method) in self._members.items():
            own = (logits, *targets)
            own = own if logits.ndim == 2 else jax.tree.map(lambda x, i=index: x[:, i], own)
            rows = _rows(method, self._data.num_classes, *own)
            if name not in warned and (what := _finding(rows, self._data, step, self._total_steps)):
                warned.add(name)
                when = f"By step {step:,} of {self._total_steps:,}"
                text = f"{when}, {name} rejects {what}. {_mends(method)}"
                warnings.warn(text, CollapseWarning, stacklevel=2)
        self._members = {i: each for i, each in self._members.items() if each[0] not in warned}
