"""From K logits to calibrated probabilities, by the simplest map that held-out rows call for."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray
from scipy import special

from jaxreject import _checks, _meshes, _softmax
from jaxreject._errors import InputError, check_choice
from jaxreject.posthoc._blocks import many_passes, row_blocks
from jaxreject.posthoc._rule import STATIC, Rule, check_width

CalibrationChoice = Literal["auto", "temperature", "none"]

_FOLDS = 5
# Large inputs test on fewer folds, down to one, so that all folds read about this many logits.
_CELLS = 2_000_000
# The log loss, in total, that a map must save over each simpler one. Luck seldom saves as much.
_EVIDENCE = 2.0
# The search covers this many e-folds of temperature on each side of the logits' typical gap.
_REACH = 30.0
# The prior's standard deviations: of the sharpness at a typical gap, and of a class's bias.
_SHARPNESS_SPREAD, _BIAS_SPREAD = 10.0, 3.0
# A class this many typical gaps behind is masked, and stays so at the least sharpness.
_MASKED, _LEAST_SHARPNESS = 1e6, 1e-4
# The map still rises by this much over each end's last stretch, so that it keeps the ranking.
_END_RISE = 0.05


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class CalibrationMap:
    """`softmax(logits / temperature + bias)`, or for two classes the map through `knots`."""

    temperature: float = 1.0
    zero_share: float = 0.0
    bias: ArrayLike | None = None
    knots: ArrayLike | None = None
    num_classes: int | None = dataclasses.field(default=None, metadata=STATIC)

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
        plain, own = CalibrationMap().probabilities(logits), self.probabilities(logits)
        if not self.reorders:
            return {"softmax": jnp.max(plain, axis=-1), "temperature": jnp.max(own, axis=-1)}
        best = self.best_class(logits)
        return {"softmax": _softmax.pick(plain, best), "calibrated": jnp.max(own, axis=-1)}


@jax.jit
def _probabilities(calibration: CalibrationMap, u: Array) -> Array:
    p = _softmax.softmax(calibration.logits(u))
    share = _checks.scalar("zero_share", calibration.zero_share, _checks.UNIT, u.dtype)
    zeros = jnp.sum(zero := jnp.isneginf(u), axis=-1, keepdims=True, dtype=u.dtype)
    return p * (1 - share * (zeros > 0)) + zero * share / jnp.maximum(zeros, 1)


class CalibratedRule(Rule):
    """A rule that has some fields of a `CalibrationMap`, and decides by its probabilities.

    It equals another with the same fields, also where those are arrays.
    """

    @property
    def _calibration(self) -> CalibrationMap:
        names = CalibrationMap.__dataclass_fields__
        return CalibrationMap(**{k: v for k, v in vars(self).items() if k in names})

    def probabilities(self, logits: ArrayLike) -> Array:
        """The calibrated class probabilities."""
        return self._calibration.probabilities(logits)

    def best_class(self, logits: ArrayLike) -> Array:
        return self._calibration.best_class(logits)

    def readings(self, logits: ArrayLike) -> dict[str, Array]:
        calibration = self._calibration
        readings = calibration.readings(logits)
        is_plain = not calibration.reorders and calibration.temperature == 1
        return {"softmax": readings["softmax"]} if is_plain else readings

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return hash(tuple(v for v in self.to_json().values() if not isinstance(v, dict)))


def for_each_class(values: ArrayLike, logits: Array) -> Array:
    """A rule's `[K]` numbers, at the rank of the logits, which must have as many classes."""
    values = jnp.asarray(values, logits.dtype)
    check_width(logits, values.size)
    return values.reshape(*(1,) * (logits.ndim - 1), -1)


def checked_rows(logits: ArrayLike, labels: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
    """Checked logits `[N, K]` and their labels `[N]`. Float32 logits are not copied."""
    scores, classes = _checks.as_numpy(logits), _checks.as_numpy(labels)
    scores = scores.astype(
        np.float32 if np.can_cast(scores.dtype, np.float32) else np.float64, copy=False
    )
    if scores.ndim < 2 or scores.shape[-1] < 2 or scores.size == 0:
        raise InputError(
            f"`logits` needs one or more rows of two or more classes; got shape {scores.shape}."
        )
    _checks.class_labels(classes, "logits", scores)
    scores = scores.reshape(-1, scores.shape[-1])
    broken = np.flatnonzero(~np.isfinite(scores.max(axis=1)))
    if broken.size:
        raise InputError(
            f"Row {broken[0]} of `logits` has NaN, +inf or no finite value. Drop or fix it."
        )
    return scores, classes.ravel().astype(np.intp, copy=False)


def _gaps_of(scores: NDArray[Any]) -> NDArray[np.float64]:
    """How far each logit is below its row's largest."""
    return np.subtract(scores.max(axis=1, keepdims=True), scores, dtype=np.float64)


def _typical_gap(blocks: Iterable[NDArray[Any]]) -> float:
    """The median of each row's smallest gap: a huge negative logit that masks a class is none."""
    nearest = np.concatenate([np.min(g, axis=1, where=g > 0, initial=np.inf) for g in blocks])
    return float(np.median(nearest[finite])) if (finite := np.isfinite(nearest)).any() else 1.0


def _zero_share(scores: NDArray[Any], classes: NDArray[Any]) -> float:
    """Of the rows that give some class a probability of 0, the share in which that one is true."""
    true = scores[np.arange(len(scores)), classes]
    return float(np.isneginf(true).sum() / max(np.isneginf(scores.min(axis=1)).sum(), 1))


def _crossing(rising: Callable[[float], float]) -> float:
    """Where a rising function crosses 0, or the nearest end of the search range."""
    if rising(-_REACH) >= 0:
        return -_REACH
    if rising(_REACH) <= 0:
        return _REACH
    return scipy.optimize.brentq(rising, -_REACH, _REACH, xtol=1e-10)


def checked_weights(weights: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.float64]:
    """One for each row, scaled so that they add up to Kish's effective number of rows."""
    _checks.shape("weights", given := _checks.as_numpy(weights), shape, meaning="one for each row")
    _checks.NON_NEGATIVE.check("weights", given)
    if not given.any():
        raise InputError("There is nothing to fit: all `weights` are 0.")
    shares = given.ravel().astype(np.float64) / given.max()
    return shares * (shares.sum() / np.square(shares).sum())


def fit_temperature(
    logits: ArrayLike, labels: ArrayLike, *, weights: ArrayLike | None = None
) -> float:
    r"""Temperature scaling: finds the temperature that minimises the log loss on held-out data.

    $$
    T = \arg\min_{t > 0} \, -\sum_i \log \operatorname{softmax}(u_i / t)_{y_i}
    $$

    It is always finite and positive, and its log loss is never above that of $T = 1$. If no
    prediction is wrong, the loss falls all the way to $T = 0$, which would claim certainty from a
    finite sample. Then $T$ is lowered from 1 only until the mean predicted error is $1 / (N + 2)$,
    Laplace's estimate after $N$ successes.

    Args:
        logits: `[..., K]`. `-inf` stands for a probability of 0. Examples whose label has it are
            left out, since no temperature changes their loss. `fit_cost_rule` handles them
            separately.
        labels: `[...]`, integers in [0, K).
        weights: `[...]`, a weight for each example. Only their ratios matter.

    Examples:
        >>> round(fit_temperature([[2.0, 0.0]] * 4, [0, 0, 0, 1]), 4)  # 2 / log 3
        1.8205

    References:
        Guo et al. (2017).
    """
    scores, classes = checked_rows(logits, labels)
    if weights is None:
        return _temperature_on(scores, classes, np.arange(len(classes)))
    counts = checked_weights(weights, np.shape(labels))
    return _temperature_on(scores, classes, np.flatnonzero(counts), counts)


def _temperature_on(
    scores: NDArray[Any],
    classes: NDArray[Any],
    rows: NDArray[Any],
    counts: NDArray[Any] | None = None,
) -> float:
    """`fit_temperature` on some of the checked rows."""
    rows = rows[np.isfinite(scores[rows, classes[rows]])]
    if not rows.size:
        return 1.0
    blocks = row_blocks(rows, scores.shape[1])
    tops = np.concatenate([scores[block].max(axis=1) for block in blocks])
    counts = np.ones(len(scores)) if counts is None else counts
    label_gaps = np.subtract(tops, scores[rows, classes[rows]], dtype=np.float64)
    label_gap, size = np.average(label_gaps, weights=counts[rows]), counts[rows].sum()

    def prepare(block: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The gaps, and what is averaged: those or, where no row is wrong, the doubt."""
        gaps = _gaps_of(scores[block])
        values = np.where(gaps < np.inf, gaps if label_gap else gaps > 0, 0)
        return gaps, values * counts[block, None]

    prepared = many_passes(prepare, rows, scores.shape[1])
    if not any(values.any() for _, values in prepared()):
        return 1.0
    scale = _typical_gap(gaps for gaps, _ in prepared())

    @functools.cache  # The search asks for each end twice.
    def expected(log_sharpness: float) -> float:
        """The mean over rows of the softmax's expectation of those values."""
        total = 0.0
        for gaps, values in prepared():
            with np.errstate(over="ignore"):
                weights = np.exp(gaps * (-np.exp(log_sharpness) / scale))
            total += np.sum(np.einsum("nk,nk->n", weights, values) / weights.sum(axis=1))
        return total / size

    if label_gap:
        # The log loss is convex in 1 / T, and this is its slope.
        return scale / float(np.exp(_crossing(lambda s: label_gap - expected(s))))
    doubt = 1 / (size + 2)
    return min(1.0, scale / float(np.exp(_crossing(lambda s: doubt - expected(s)))))


def _class_means(scores: NDArray[Any], blocks: list[NDArray[Any]]) -> NDArray[Any]:
    """Each class's mean logit, from the top of its row, where it is not masked."""
    masked = _MASKED * _typical_gap(_gaps_of(scores[block]) for block in blocks)
    totals, counts = np.zeros((2, scores.shape[1]))
    for block in blocks:
        gaps = _gaps_of(scores[block])
        totals -= gaps.sum(axis=0, where=gaps < masked)
        counts += np.sum(gaps < masked, axis=0)
    return totals / np.maximum(counts, 1)


def _fit_class_bias(
    scores: NDArray[Any], classes: NDArray[Any], rows: NDArray[Any]
) -> tuple[float, NDArray[Any]]:
    """The T and b of least log loss for `softmax(scores / T + b)` on `rows`, under a weak prior."""
    rows, size = rows[np.isfinite(scores[rows, classes[rows]])], scores.shape[1]
    if not rows.size:
        return 1.0, np.zeros(size, np.float32)
    blocks = row_blocks(rows, size)
    means = _class_means(scores, blocks)
    scale = _typical_gap(_gaps_of(scores[block] - means) for block in blocks)

    def standardise(block: NDArray[Any]) -> NDArray[np.float32]:
        """`[K, rows]` logits less each class's mean, and in typical gaps.

        The prior is laid on these, so it does not resist a shift however large.
        """
        x = np.maximum(_gaps_of(scores[block] - means).T / -scale, -_MASKED)
        # NumPy is fastest with the longer axis innermost.
        return x.astype(np.float32, order="C" if len(block) > size else "F")

    standardised = many_passes(standardise, rows, size)
    true_total = sum(
        x[classes[block], np.arange(len(block))].sum(dtype=np.float64)
        for x, block in zip(standardised(), blocks, strict=True)
    )
    observed = np.append(true_total, np.bincount(classes[rows], minlength=size))
    precision = np.repeat([_SHARPNESS_SPREAD, _BIAS_SPREAD], [1, size]) ** -2.0
    # About one standard error of each parameter, so that the search is well conditioned.
    unit = 2 / np.sqrt(np.append(len(rows), observed[1:]) + 1)

    def objective(point: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        parameters, expected = point * unit, np.zeros(1 + size)
        loss = -observed @ parameters
        for x in standardised():
            u = x * np.float32(parameters[0])
            u += parameters[1:, None].astype(np.float32)
            u -= (top := u.max(axis=0))
            u /= (total := np.exp(u, out=u).sum(axis=0))
            expected += np.append(np.einsum("kn,kn->n", u, x).sum(dtype=np.float64), u.sum(axis=1))
            loss += np.sum(top + np.log(total), dtype=np.float64)
        pull = precision * parameters
        return loss + pull @ parameters / 2, (expected - observed + pull) * unit

    best = scipy.optimize.minimize(
        objective,
        np.append(1, np.zeros(size)) / unit,
        jac=True,
        method="L-BFGS-B",
        bounds=[(_LEAST_SHARPNESS / unit[0], None), *[(None, None)] * size],
        options={"gtol": 0.02, "maxfun": 100},
    )
    sharpness, *centred = best.x * unit
    bias = centred - means * (sharpness / scale)
    return float(scale / sharpness), (bias - bias.mean()).astype(np.float32)


def _fit_knots(log_odds: NDArray[Any], classes: NDArray[Any]) -> NDArray[np.float32]:
    """`[2, M]`: log-odds, and the calibrated ones at them. Straight lines join the knots.

    Isotonic regression groups the rows, and each group gives a knot at its median. Half a row of
    each class is added to it, so that no probability is 0 or 1.
    """
    reach = np.abs(log_odds).max(where=np.isfinite(log_odds), initial=0).clip(max=1e30) + 1
    values, group, counts = np.unique(
        log_odds.clip(-reach, reach), return_inverse=True, return_counts=True
    )
    positives, ranked = np.bincount(group, classes), np.repeat(values, counts)
    starts = scipy.optimize.isotonic_regression(positives / counts, weights=counts).blocks[:-1]
    sizes = np.add.reduceat(counts, starts)
    shares = (np.add.reduceat(positives, starts) + 0.5) / (sizes + 1)
    pooled = scipy.optimize.isotonic_regression(shares, weights=sizes)
    edges = np.append(0, sizes.cumsum())[pooled.blocks]
    places = ranked[(edges[:-1] + edges[1:]) // 2]
    heights = special.logit(pooled.x[pooled.blocks[:-1]])
    first, last = (values[0] - 1, heights[0] - _END_RISE), (values[-1] + 1, heights[-1] + _END_RISE)
    return np.column_stack([first, [places, heights], last]).astype(np.float32)


def _log_loss(fitted: CalibrationMap, scores: NDArray[Any], classes: NDArray[Any]) -> float:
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


def check_calibration(choice: CalibrationChoice) -> None:
    check_choice("`calibration`", choice, get_args(CalibrationChoice))


def can_fit_bias(scores: NDArray[Any]) -> bool:
    """Whether there are two rows for each class."""
    return len(scores) >= 2 * scores.shape[1]


def fit_calibration(
    scores: NDArray[Any],
    classes: NDArray[Any],
    choice: CalibrationChoice,
    groups: NDArray[Any] | None = None,
    *,
    monotone: bool = True,
) -> CalibrationMap:
    """For checked rows. With "auto", cross-validation over whole `groups` chooses the map."""
    check_calibration(choice)
    calibration = functools.partial(CalibrationMap, num_classes=scores.shape[1])
    if choice == "none":
        return calibration()
    share = _zero_share(scores, classes)

    def with_bias(rows: NDArray[Any]) -> CalibrationMap:
        temperature, bias = _fit_class_bias(scores, classes, rows)
        return calibration(temperature, share, bias)

    def with_knots(rows: NDArray[Any]) -> CalibrationMap:
        log_odds = np.subtract(scores[rows, 1], scores[rows, 0], dtype=np.float64)
        return calibration(knots=_fit_knots(log_odds, classes[rows]))

    # Each is given indices, since a fold's rows would be a copy of most of the logits.
    fits: list[Callable[[NDArray[Any]], CalibrationMap]] = [
        lambda rows: calibration(1.0, share),
        lambda rows: calibration(_temperature_on(scores, classes, rows), share),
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
