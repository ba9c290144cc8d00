"""From K logits to calibrated probabilities, by the simplest map that held-out rows call for."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxreject import _checks, _meshes, _softmax
from jaxreject._errors import check_choice
from jaxreject.posthoc._blocks import row_blocks
from jaxreject.posthoc._class_bias import fit_class_bias
from jaxreject.posthoc._monotone import fit_knots
from jaxreject.posthoc._rule import WIDTH, ValueRule, check_width
from jaxreject.posthoc._temperature import temperature_on, zero_share

Choice = Literal["auto", "temperature", "none"]

_FOLDS = 5
# Large inputs test on fewer folds, down to one, so that all folds read about this many logits.
_CELLS = 2_000_000
# The log loss, in total, that a map must save over each simpler one. Luck seldom saves as much.
_EVIDENCE = 2.0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Calibration:
    """`softmax(logits / temperature + bias)`, or for two classes the map through `knots`."""

    temperature: float = 1.0
    zero_share: float = 0.0
    bias: ArrayLike | None = None
    knots: ArrayLike | None = None
    num_classes: int | None = dataclasses.field(default=None, metadata=WIDTH)

    def logits(self, logits: ArrayLike) -> Array:
        """Logits whose softmax is calibrated, but for `zero_share`."""
        u = _checks.class_scores("logits", logits)
        check_width(u, self.num_classes)
        if self.knots is not None:
            places, heights = jnp.asarray(self.knots, u.dtype)
            log_odds = jnp.sum(u * for_each_class(np.array([-1, 1]), u), axis=-1)
            mapped = _meshes.interp(jnp.clip(log_odds, places[0], places[-1]), places, heights)
            mapped = jnp.where(jnp.isnan(log_odds), jnp.nan, mapped)
            return jnp.stack([jnp.zeros_like(mapped), mapped], axis=-1)
        u = u / _checks.scalar("temperature", self.temperature, _checks.POSITIVE, u.dtype)
        return u if self.bias is None else u + for_each_class(self.bias, u)

    def probabilities(self, logits: ArrayLike) -> Array:
        # Inside the compiled program these could only turn into NaN.
        for name, interval in (("temperature", _checks.POSITIVE), ("zero_share", _checks.UNIT)):
            if not _checks.is_traced(value := getattr(self, name)):
                interval.check(name, value)
        return _probabilities(self, _checks.class_scores("logits", logits))

    @property
    def reorders(self) -> bool:
        """Whether the likeliest class can be another than that of the largest logit."""
        return self.bias is not None or self.knots is not None

    def best_class(self, logits: ArrayLike) -> Array:
        return jnp.argmax(self.logits(logits), axis=-1)

    def readings(self, logits: ArrayLike) -> dict[str, Array]:
        """For `Rule.readings`. Both are of the calibrated best class, as a report needs."""
        plain, own = Calibration().probabilities(logits), self.probabilities(logits)
        if not self.reorders:
            return {"softmax": jnp.max(plain, axis=-1), "temperature": jnp.max(own, axis=-1)}
        best = self.best_class(logits)
        return {"softmax": _softmax.pick(plain, best), "calibrated": jnp.max(own, axis=-1)}


@jax.jit
def _probabilities(calibration: Calibration, u: Array) -> Array:
    p = _softmax.softmax(calibration.logits(u))
    share = _checks.scalar("zero_share", calibration.zero_share, _checks.UNIT, u.dtype)
    zeros = jnp.sum(zero := jnp.isneginf(u), axis=-1, keepdims=True, dtype=u.dtype)
    return p * (1 - share * (zeros > 0)) + zero * share / jnp.maximum(zeros, 1)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class CalibratedRule(ValueRule):
    """A rule that has the fields of a `Calibration`, and decides by its probabilities."""

    num_classes: int | None = dataclasses.field(default=None, metadata=WIDTH)

    @property
    def _calibration(self) -> Calibration:
        names = Calibration.__dataclass_fields__
        return Calibration(**{k: v for k, v in vars(self).items() if k in names})

    def probabilities(self, logits: ArrayLike) -> Array:
        """The calibrated class probabilities."""
        return self._calibration.probabilities(logits)

    def best_class(self, logits: ArrayLike) -> Array:
        return self._calibration.best_class(logits)

    def readings(self, logits: ArrayLike) -> dict[str, Array]:
        return self._calibration.readings(logits)


def for_each_class(values: ArrayLike, logits: Array) -> Array:
    """A rule's `[K]` numbers, at the rank of the logits, which must have as many classes."""
    values = jnp.asarray(values, logits.dtype)
    check_width(logits, values.size)
    return values.reshape(*(1,) * (logits.ndim - 1), -1)


def _log_loss(fitted: Calibration, scores: NDArray[Any], classes: NDArray[Any]) -> float:
    """In total, and in NumPy, so that no fold is compiled for."""
    scores = scores.astype(np.float64)
    if fitted.knots is not None:
        log_odds = np.interp(scores[:, 1] - scores[:, 0], *np.asarray(fitted.knots))
        return float(np.logaddexp(0, np.where(classes, -log_odds, log_odds)).sum())
    u = scores / fitted.temperature + (0 if fitted.bias is None else np.asarray(fitted.bias))
    u -= u.max(axis=1, keepdims=True)
    losses = np.log(np.exp(u).sum(axis=1)) - u[np.arange(len(u)), classes]
    zeros, was_zero = np.isneginf(scores).sum(axis=1), np.isinf(losses)
    shares = np.where(was_zero, fitted.zero_share / zeros.clip(1), 1 - fitted.zero_share)
    return float(losses[~was_zero].sum() - np.log(shares[zeros > 0]).sum())


def check_calibration(choice: Choice) -> None:
    check_choice("`calibration`", choice, get_args(Choice))


def can_fit_bias(scores: NDArray[Any]) -> bool:
    """Whether there are two rows for each class."""
    return len(scores) >= 2 * scores.shape[1]


def fit_calibration(
    scores: NDArray[Any],
    classes: NDArray[Any],
    choice: Choice,
    *,
    monotone: bool = True,
    groups: NDArray[Any] | None = None,
) -> Calibration:
    """For checked rows. With "auto", cross-validation over whole `groups` chooses the map."""
    check_calibration(choice)
    calibration = functools.partial(Calibration, num_classes=scores.shape[1])
    if choice == "none":
        return calibration()
    share = zero_share(scores, classes)

    def with_bias(rows: NDArray[Any]) -> Calibration:
        temperature, bias = fit_class_bias(scores, classes, rows)
        return calibration(temperature, share, bias)

    def with_knots(rows: NDArray[Any]) -> Calibration:
        log_odds = np.subtract(scores[rows, 1], scores[rows, 0], dtype=np.float64)
        return calibration(knots=fit_knots(log_odds, classes[rows]))

    # Each is given indices, since a fold's rows would be a copy of most of the logits.
    fits: list[Callable[[NDArray[Any]], Calibration]] = [
        lambda rows: calibration(1.0, share),
        lambda rows: calibration(temperature_on(scores, classes, rows), share),
    ]
    if can_fit_bias(scores):
        fits.append(with_bias)
    if monotone and scores.shape[1] == 2:
        fits.append(with_knots)
    every = np.arange(len(classes))
    if choice == "temperature":
        return fits[1](every)
    # Each class is dealt evenly to the folds, so that none lacks a rare one.
    _, first, units = np.unique(
        every if groups is None else groups, return_index=True, return_inverse=True
    )
    shuffled = np.random.default_rng(0).permutation(len(first))
    order = shuffled[np.argsort(classes[first][shuffled], kind="stable")]
    folds = np.argsort(order)[units] % _FOLDS
    losses = _EVIDENCE * len(every) / len(first) * np.arange(len(fits))  # A group counts once.
    for fold in range(min(_FOLDS, len(order) - 1, max(_CELLS // scores.size, 1))):
        held, rest = every[folds == fold], every[folds != fold]
        fitted = [fit(rest) for fit in fits]
        for block in row_blocks(held, scores.shape[1]):
            losses += [_log_loss(each, scores[block], classes[block]) for each in fitted]
    return fits[losses.argmin()](every)
