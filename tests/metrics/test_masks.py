"""`where` and `cost` in every metric: what a mask hides, and which shapes broadcast."""

import functools

import chex
import jax
import numpy as np
import pytest

from jaxreject import metrics

RNG = np.random.default_rng(0)
SHAPE = (12, 4)
P, CLASS_P = RNG.random(SHAPE), RNG.dirichlet(np.ones(3), SHAPE)
TAGS, LABELS = RNG.integers(2, size=SHAPE), RNG.integers(3, size=SHAPE)
DECISIONS = RNG.integers(-1, 3, SHAPE)
MASKS = RNG.random(SHAPE) < 0.7, np.arange(12)[:, None] % 3 > 0, np.array([[1, 0, 1, 1]])


def with_cost(metric):
    return lambda decisions, labels, cost, **where: metric(decisions, labels, cost=cost, **where)


CASES = {
    "zero_one_c": (with_cost(metrics.zero_one_c), DECISIONS, LABELS, P),
    "zero_one_c_interval": (with_cost(metrics.zero_one_c_interval), DECISIONS, LABELS, P),
    "rejection_rate": (metrics.rejection_rate, DECISIONS),
    "accepted_error": (metrics.accepted_error, DECISIONS, LABELS),
    "risk_coverage": (metrics.risk_coverage, P, TAGS),
    "aurc": (metrics.aurc, P, TAGS),
    "augrc": (metrics.augrc, P, TAGS),
    "top_label": (metrics.top_label, CLASS_P, LABELS),
    "top_label_calibration_errors": (metrics.top_label_calibration_errors, CLASS_P, LABELS),
    "calibration_errors": (metrics.calibration_errors, P, TAGS),
    "calibration_noise_floor": (metrics.calibration_noise_floor, P),
    "brier_score": (metrics.brier_score, P, TAGS),
    "brier_score of classes": (metrics.brier_score, CLASS_P, LABELS),
    "log_loss": (metrics.log_loss, P, TAGS),
    "log_loss of classes": (metrics.log_loss, CLASS_P, LABELS),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@each_case
def test_a_mask_is_as_good_as_dropping_whatever_it_hides(case):
    metric, *arrays = case
    for where in MASKS:
        known, spoilt = np.broadcast_to(where, SHAPE).astype(bool), [a.copy() for a in arrays]
        for array in spoilt:
            array[~known] = np.nan if array.dtype == float else -7
        expected = metric(*(array[known] for array in arrays))
        chex.assert_trees_all_close(metric(*spoilt, where=where), expected, rtol=1e-12)


@each_case
def test_only_a_mask_with_axes_of_length_1_broadcasts(case):
    metric, first, *others = case
    for where in (np.ones(4), np.ones(12), np.ones((6, 4)), np.ones((1, 1, 1)), True):
        with pytest.raises(ValueError, match=r"`where` must have shape \(12, 4\)"):
            metric(first, *others, where=where)
    with pytest.raises(ValueError, match="false everywhere"):
        metric(first, *others, where=[[False]])
    if others:
        with pytest.raises(ValueError, match=r"`(labels|errors)` must have shape"):
            metric(first, others[0][:1], *others[1:], where=[[True]])


@pytest.mark.parametrize("where", MASKS[1:])
@pytest.mark.parametrize(
    "metric",
    [metrics.average_precision, functools.partial(metrics.calibration_errors, per_label=True)],
)
def test_figures_for_each_label_take_a_short_mask(metric, where):
    full = np.broadcast_to(where, SHAPE)
    np.testing.assert_equal(metric(P, TAGS, where=where), metric(P, TAGS, where=full))


def test_costs_and_the_states_masks_broadcast():
    @jax.jit
    def states(cost, where):
        rejection = metrics.RejectionState.from_batch(DECISIONS, LABELS, cost=cost, where=where)
        return rejection, metrics.CalibrationState.from_batch(P, TAGS, where=where)

    cost, where = P[:1], MASKS[1]
    paid = np.where(DECISIONS < 0, cost, DECISIONS != LABELS)[where[:, 0]].mean()
    rejection, calibration = states(cost, where)
    assert metrics.zero_one_c(DECISIONS, LABELS, cost=cost, where=where) == pytest.approx(paid)
    assert rejection.compute().zero_one_c == pytest.approx(paid)
    assert calibration.compute().bins.counts.sum() == 8 * 4


def test_an_error_counts_rows_as_the_caller_does():
    with pytest.raises(ValueError, match=r"Row 1 of `probabilities` sums to 1\.7"):
        metrics.top_label([[0, 0], [0.9, 0.8]], [0, 0], where=[False, True])
