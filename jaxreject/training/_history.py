"""What training has to show so far, and how that goes into a checkpoint."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreject import runs
from jaxreject._tasks import Task
from jaxreject.training._step import TrainState, Variables


class Epoch(NamedTuple):
    """One epoch's figures. Those on validation data are None where there is none.

    The risk is the 0-1-c risk; with no cost, the error rate; and for multi-label data, one minus
    the mAP over labels.
    """

    number: int
    train_loss: float
    validation_loss: float | None = None
    validation_risk: float | None = None


class Progress(NamedTuple):
    """How far training has come, the last finished epoch, and which task its risk is for."""

    step: int
    total_steps: int
    epoch: Epoch | None
    multilabel: bool


class Reported(Progress):
    """What the loop yields: a `Progress` that can put its epoch into words."""

    task: Task

    @classmethod
    def of(cls, task: Task, step: int, total_steps: int, epoch: Epoch | None) -> "Reported":
        progress = cls(step, total_steps, epoch, task.multilabel)
        progress.task = task
        return progress

    def caption(self) -> str:
        if self.epoch is None:
            return "epoch 1"
        text = f"epoch {self.epoch.number}: loss {self.epoch.train_loss:#.4g}"
        risk = self.epoch.validation_risk
        return text if risk is None else f"{text}, validation {self.task.risk_in_words(risk)}"


def check_finite(values: Any, step: int) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
        raise FloatingPointError(
            f"Training diverged by step {step}: the loss or the model is no longer finite. "
            "Lower the learning rate, or scale the inputs."
        )


def _is_better(later: Epoch, earlier: Epoch, task: Task, by_loss: bool) -> bool:
    loss_fell = (later.validation_loss or 0) < (earlier.validation_loss or 0)
    if by_loss:
        return loss_fell
    if later.validation_risk is None or later.validation_risk <= (earlier.validation_risk or 0):
        return True
    return task.forgives_risk(loss_fell=loss_fell)


@dataclasses.dataclass(frozen=True)
class History:
    """The host's part of the state of training; the devices hold a `TrainState`."""

    epochs: tuple[Epoch, ...] = ()
    kept_epoch: int = 0
    kept_variables: Variables | None = None
    loss_sum: float = 0.0  # Over the steps of the epoch in progress.
    seconds: float = 0.0

    def with_epoch(
        self,
        epoch: Epoch,
        variables: Variables | None,
        *,
        keep_epoch: str,
        task: Task,
        by_loss: bool = False,
    ) -> "History":
        history = dataclasses.replace(self, epochs=(*self.epochs, epoch))
        if keep_epoch == "best" and self.epochs:
            is_kept = _is_better(epoch, self.epochs[self.kept_epoch - 1], task, by_loss)
            if not is_kept:
                return history
        return dataclasses.replace(history, kept_epoch=epoch.number, kept_variables=variables)


def to_arrays(state: TrainState, history: History) -> runs.Arrays:
    """A checkpoint. A diverged state is refused, so that it never displaces a good one."""
    check_finite((state.params, state.statistics, history.loss_sum), int(state.step))
    figures = np.array(history.epochs, np.float64)  # None becomes NaN.
    return runs.named_arrays(vars(history) | {"epochs": figures, "state": state})


def epochs_of(figures: np.ndarray) -> tuple[Epoch, ...]:
    return tuple(
        Epoch(int(number), loss, *(None if np.isnan(x) else x for x in validation))
        for number, loss, *validation in figures.tolist()
    )


def from_arrays(arrays: runs.Arrays, like: TrainState) -> tuple[TrainState, History]:
    figures = arrays.get("epochs", np.zeros((0, len(Epoch._fields))))
    kept = (like.params, like.statistics) if len(figures) else None
    template = vars(History(kept_variables=kept)) | {"epochs": figures, "state": like}
    stored = runs.filled(template, arrays)
    epochs = epochs_of(figures)
    numbers = {name: stored[name].item() for name in ("kept_epoch", "loss_sum", "seconds")}
    return stored["state"], History(epochs, kept_variables=stored["kept_variables"], **numbers)
