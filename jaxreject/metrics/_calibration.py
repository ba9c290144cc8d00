"""How good probabilities are: calibration errors, with and without bins, and proper scores."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from jaxreject import _checks
from jaxreject._errors import InputError, check_choice
from jaxreject.metrics import _inputs

Binning = Literal["width", "mass"]
AceOver = Literal["filled", "all"]

_SIMULATIONS = 400
_GROUPS_A_BIN = 32

_CELLS, _HALVINGS = 1 << 13, 24  # The smooth ECE's grid, and its search for a width.


class Bins(NamedTuple):
    """The bins of a reliability diagram. With `per_label`, each field has a leading label axis.

    Attributes:
        edges: `[M + 1]`. A bin is (low, high], and the first includes 0.
        counts: `[M]`, how many predictions each bin holds.
        probability: `[M]`, their mean, or NaN in an empty bin.
        frequency: `[M]`, the share of them that were positive, or NaN in an empty bin.
    """

    edges: NDArray[np.float64]
    counts: NDArray[np.int64]
    probability: NDArray[np.float64]
    frequency: NDArray[np.float64]


class CalibrationErrors(NamedTuple):
    """Calibration errors, from each bin's gap `|frequency - probability|`; arrays if `per_label`.

    Attributes:
        ece: The expected calibration error: the gaps' mean, weighted by the bins' counts.
        ace: The average calibration error: their plain mean. Prefer it where positives are rare,
            since the lowest bin then holds nearly all of the ECE's weight.
        mce: The maximum calibration error: the largest gap.
        bins: The bins themselves.
    """

    ece: Any
    ace: Any
    mce: Any
    bins: Bins


def summarise(
    edges: Any, count: Any, total: Any, positives: Any, ace_over: str
) -> CalibrationErrors:
    """The errors from each bin's count, sum of probabilities and number of positives."""
    check_choice("`ace_over`", ace_over, ("filled", "all"))
    with np.errstate(invalid="ignore"):
        bins = Bins(np.asarray(edges, np.float64), count, total / count, positives / count)
        gaps = np.where(count > 0, np.abs(bins.frequency - bins.probability), 0)
        ece = np.sum(gaps * count, axis=-1) / count.sum(axis=-1)
        divisor = np.count_nonzero(count, axis=-1) if ace_over == "filled" else count.shape[-1]
        errors = ece, gaps.sum(axis=-1) / divisor, gaps.max(axis=-1)
    # A label that is masked everywhere has no errors, which is not errors of 0.
    return _record([np.where(np.isnan(ece), np.nan, error) for error in errors], bins)


def _record(errors: list[Any], bins: Bins) -> CalibrationErrors:
    ece, ace, mce = (error if error.ndim else float(error) for error in errors)
    return CalibrationErrors(ece, ace, mce, bins)


def equal_width_edges(num_bins: int, dtype: Any) -> NDArray[np.float64]:
    """The edges as `dtype` rounds them, so that a float32 0.1 counts as on the edge at 0.1."""
    _checks.count("num_bins", num_bins)
    edges = np.arange(num_bins + 1) / num_bins
    return edges.astype(dtype).astype(np.float64) if jnp.issubdtype(dtype, jnp.floating) else edges


def _edges(ranked: NDArray[Any], num_bins: int, binning: str, dtype: Any) -> NDArray[Any]:
    check_choice("`binning`", binning, ("width", "mass"))
    edges = equal_width_edges(num_bins, dtype).astype(ranked.dtype)
    if binning == "mass" and ranked.size:
        # An edge is a value, so all of its ties fall below it.
        edges[1:-1] = ranked[(np.arange(1, num_bins) * ranked.size - 1) // num_bins]
    return edges


def _cuts(ranked: NDArray[Any], edges: NDArray[Any]) -> NDArray[np.intp]:
    """Where each bin starts in sorted values, and where the last ends."""
    return np.append(0, np.searchsorted(ranked, edges[1:], side="right"))


def _sums(ranked: NDArray[Any], cuts: NDArray[np.intp]) -> NDArray[np.float64]:
    sums, filled = np.zeros(len(cuts) - 1), np.diff(cuts) > 0
    sums[filled] = np.add.reduceat(ranked, cuts[:-1][filled], dtype=np.float64)
    return sums


def check_label_axis(probabilities: Any, per_label: bool) -> None:
    if per_label and probabilities.ndim < 2:
        raise InputError(f"`per_label` needs shape [examples, labels]; got {probabilities.shape}.")


def _groups(
    known: _inputs.Mask, per_label: bool, *arrays: NDArray[Any]
) -> Iterator[list[NDArray[Any]]]:
    """The arrays' unmasked entries, flat: all together, or one label at a time."""
    check_label_axis(arrays[0], per_label)
    for at in [(..., label) for label in range(arrays[0].shape[-1])] if per_label else [(...,)]:
        yield [array[at].ravel() if known is None else array[at][known[at]] for array in arrays]


def calibration_errors(
    probabilities: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 15,
    binning: Binning = "width",
    per_label: bool = False,
    ace_over: AceOver = "filled",
    where: ArrayLike | None = None,
) -> CalibrationErrors:
    r"""The expected, average and maximum calibration errors of binary or multi-label predictions.

    $$
    \begin{aligned}
    \text{ECE} &= \sum_m \frac{n_m}{n} \, g_m \\
    \text{ACE} &= \operatorname{mean}_m g_m \\
    \text{MCE} &= \max_m g_m
    \end{aligned}
    $$

    Bin $m$ holds $n_m$ of the $n$ predictions, and $g_m$ is the distance from their mean to the
    share of them that are positive. For K exclusive classes, use `top_label_calibration_errors`.

    Args:
        probabilities: Any shape, each the probability that its label is positive.
        labels: The same shape, 0 or 1.
        num_bins: The number of bins.
        binning: Bins of equal "width", or of equal "mass" as far as keeping ties together allows.
        per_label: Give one result for each entry of the last axis, and do not pool them.
        ace_over: Average ACE over the "filled" bins, or over "all" of them as equation B.2 of Cheng
            and Vasconcelos (2024) does.
        where: The same shape, false for entries to leave out.

    Examples:
        >>> round(calibration_errors([0.95, 1.0], [1, 0], num_bins=10).ece, 6)
        0.475
    """
    given = _checks.as_numpy(probabilities)
    p, y, known = _inputs.binary(given, labels, where)
    groups = []
    for values, positive in _groups(known, per_label, p, y):
        # Sorting is quicker than scattering, and makes the sums independent of the rows' order.
        ranked = np.sort(values)
        edges = _edges(ranked, num_bins, binning, given.dtype)
        cuts = _cuts(ranked, edges)
        counts, mostly_positive = np.diff(cuts), 2 * np.count_nonzero(positive) > positive.size
        # Only the rarer outcome needs a second sort.
        rare = np.diff(_cuts(np.sort(values.compress(positive != mostly_positive)), edges))
        groups.append(
            (edges, counts, _sums(ranked, cuts), counts - rare if mostly_positive else rare)
        )
    fields = map(np.stack, zip(*groups, strict=True)) if per_label else groups[0]
    return summarise(*fields, ace_over=ace_over)  # type: ignore[misc]


def top_label(
    probabilities: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Reduces K classes to a binary problem: the top probability, and whether its class is right.

    Args:
        probabilities: `[..., K]`, each row summing to 1.
        labels: `[...]`, integers in [0, K).
        where: `[...]`, false for examples to leave out of the result.
    """
    given = _checks.as_numpy(probabilities)
    p, classes = _inputs.multiclass(given, labels, where)
    best = p.argmax(axis=1)
    return p[np.arange(len(p)), best].astype(given.dtype), best == classes


def top_label_calibration_errors(
    probabilities: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 15,
    binning: Binning = "width",
    ace_over: AceOver = "filled",
    where: ArrayLike | None = None,
) -> CalibrationErrors:
    """The calibration errors of the most probable of K classes, as in Guo et al. (2017).

    Examples:
        >>> round(top_label_calibration_errors([[0.8, 0.2], [0.2, 0.8]], [1, 1]).ece, 6)
        0.3
    """
    confidence, right = top_label(probabilities, labels, where=where)
    return calibration_errors(
        confidence, right, num_bins=num_bins, binning=binning, ace_over=ace_over
    )


def _simulate_positives(
    ranked: NDArray[Any], cuts: NDArray[np.intp], rng: np.random.Generator
) -> NDArray[Any]:
    """Each bin's number of positives in many draws of labels from the probabilities themselves.

    Neighbours in a bin are nearly equal, so one binomial for each small group stands for them.
    """
    steps = np.arange(_GROUPS_A_BIN) * np.diff(cuts)[:, None] // _GROUPS_A_BIN
    fine = np.append(cuts[:-1, None] + steps, cuts[-1])
    sizes = np.diff(fine)
    means = np.minimum(_sums(ranked, fine) / np.maximum(sizes, 1), 1)
    draws = rng.binomial(sizes, means, (_SIMULATIONS, len(sizes)))
    return draws.reshape(_SIMULATIONS, -1, _GROUPS_A_BIN).sum(axis=-1)


def calibration_noise_floor(
    probabilities: ArrayLike,
    *,
    num_bins: int = 15,
    binning: Binning = "width",
    per_label: bool = False,
    ace_over: AceOver = "filled",
    where: ArrayLike | None = None,
    seed: int = 0,
) -> CalibrationErrors:
    """The calibration errors that sampling noise alone would give a perfectly calibrated model.

    An error near its floor is no evidence of miscalibration. Labels are simulated independently; if
    real ones are correlated, the true floor is somewhat higher. The arguments are those of
    `calibration_errors`, and the bins come back with each frequency equal to its probability.

    Examples:
        >>> round(calibration_noise_floor([0.5] * 100).ece, 2)
        0.04
    """
    given = _checks.as_numpy(probabilities)
    known = _inputs.full_mask(where, "probabilities", given)
    rng, groups = np.random.default_rng(seed), []
    for (values,) in _groups(known, per_label, _inputs.probabilities(given, known)):
        ranked = np.sort(values)
        edges = _edges(ranked, num_bins, binning, given.dtype)
        cuts = _cuts(ranked, edges)
        drawn = _simulate_positives(ranked, cuts, rng)
        *errors, bins = summarise(edges, np.diff(cuts), _sums(ranked, cuts), drawn, ace_over)
        groups.append((*np.mean(errors, axis=1), *bins._replace(frequency=bins.probability)))
    fields: list[Any] = list(map(np.stack, zip(*groups, strict=True)) if per_label else groups[0])
    return _record(fields[:3], Bins(*fields[3:]))


def smooth_ece(
    probabilities: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None
) -> float:
    r"""The smooth ECE, a calibration error with no bins to choose.

    $$
    \int_0^1 \Bigl| \frac{1}{n} \sum_i G_b(t, p_i) \, (y_i - p_i) \Bigr| \, dt
    $$

    Here $G_b$ is a Gaussian kernel that is reflected at 0 and 1, and its width $b$ is the one that
    equals the result. Unlike a binned error, it moves little when the probabilities do.

    Args:
        probabilities: Any shape, each that its label is positive. For K classes, pass what
            `top_label` gives.
        labels: The same shape, 0 or 1.
        where: The same shape, false for entries to leave out.

    Examples:
        >>> round(smooth_ece([0.9] * 4, [1, 1, 1, 0]), 4)
        0.15

    References:
        Błasiok and Nakkiran (2024).
    """
    p, y, known = _inputs.binary(probabilities, labels, where)
    p, y = _inputs.kept(p, known).ravel().astype(np.float64), _inputs.kept(y, known).ravel()
    cells = np.minimum(p * _CELLS, _CELLS - 1).astype(np.intp)
    # On the cosine basis, the reflected kernel scales each wave by a Gaussian of its frequency.
    waves = scipy.fft.dct(np.bincount(cells, y - p, _CELLS) / p.size)
    decay = -((np.pi * np.arange(_CELLS)) ** 2) / 2
    low, high = 0.0, 1.0
    for _ in range(_HALVINGS):  # The error falls as the width grows.
        width = (low + high) / 2
        error = float(np.abs(scipy.fft.idct(waves * np.exp(decay * width**2))).sum())
        low, high = (width, high) if error > width else (low, width)
    return error


def _is_multiclass(probabilities: ArrayLike, labels: ArrayLike) -> bool:
    return np.ndim(probabilities) == np.ndim(labels) + 1


def _mean(values: NDArray[Any], known: NDArray[np.bool_] | None = None) -> float:
    return float(np.mean(values, dtype=np.float64, where=True if known is None else known))


def brier_score(
    probabilities: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None
) -> float:
    r"""The Brier score: the mean squared distance from the probabilities to the labels.

    $$
    \frac{1}{n} \sum_i \lVert p_i - y_i \rVert^2
    $$

    Labels shaped like the probabilities are binary, and all entries are pooled. Labels with one
    axis fewer are class indices, and $y_i$ is their one-hot vector; for two classes the result is
    then halved to match the binary score, as in scikit-learn. `where` is shaped like the labels,
    and false for those to leave out.

    Examples:
        >>> brier_score([0.5, 1.0], [1, 1])
        0.125
    """
    if not _is_multiclass(probabilities, labels):
        p, y, known = _inputs.binary(probabilities, labels, where)
        return _mean(np.square(p - y), known)
    p, classes = _inputs.multiclass(probabilities, labels, where)
    gaps = p - (classes[:, None] == np.arange(p.shape[1]))
    return _mean(np.square(gaps).sum(axis=1)) / (2 if p.shape[1] == 2 else 1)


def log_loss(
    probabilities: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None
) -> float:
    r"""The log loss: the mean negative natural logarithm of the probability of the true label.

    $$
    -\frac{1}{n} \sum_i \log p_i(y_i)
    $$

    The arguments are those of `brier_score`. Nothing is clipped: a probability of exactly 0 for the
    true label gives infinity, where scikit-learn gives a number set by the dtype.

    Examples:
        >>> round(log_loss([[0.5, 0.25, 0.25]], [0]), 4)
        0.6931
    """
    with np.errstate(divide="ignore"):
        if _is_multiclass(probabilities, labels):
            p, classes = _inputs.multiclass(probabilities, labels, where)
            return _mean(-np.log(p[np.arange(len(p)), classes]))
        p, y, known = _inputs.binary(probabilities, labels, where)
        return _mean(-np.where(y, np.log(p), np.log1p(-p)), known)
