"""Cost tables, the rules that decide by them, and the metric that scores them."""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix

from jaxreject import InputError, costs, decisions, metrics
from jaxreject.decisions import REJECT

RNG = np.random.default_rng(0)
P = RNG.dirichlet(np.full(3, 0.3), 500)
LABELS, TABLE = RNG.integers(3, size=500), RNG.normal(0, 4, (3, 5))
bayes = jax.jit(decisions.bayes)


def test_the_rejection_table_gives_chows_rule_and_the_0_1_c_risk():
    table = costs.rejection(3, cost=0.125)
    actions, chow = np.asarray(bayes(P, table=table)), decisions.chow(P, cost=0.125)
    assert set(actions) == {0, 1, 2, 3}
    np.testing.assert_array_equal(np.where(actions == 3, REJECT, actions), chow)
    for taken in (actions, chow):
        risk = metrics.expected_cost(taken, LABELS, table=table)
        assert risk == metrics.zero_one_c(chow, LABELS, cost=0.125)


def test_a_missing_answer_costs_what_a_wrong_one_does():
    labels, experts = np.uint8([0, 2]), np.int8([[0, -1], [1, 2]])
    for fee, asking in [
        (0.5, [[0.5, 1.5], [1.5, 0.5]]),
        ([0, 0.25], [[0, 1.25], [1, 0.25]]),
        ([[1], [2]], [[1, 2], [3, 2]]),
    ]:
        paid = jax.jit(lambda f=fee: costs.deferral(labels, experts, num_classes=3, fee=f))()
        np.testing.assert_array_equal(paid, np.hstack([[[0, 1, 1], [1, 1, 0]], asking]))


def test_traced_faults_give_nan():
    deferral = jax.jit(costs.deferral, static_argnames="num_classes")
    labels, experts, fee = map(
        np.array, ([0, 2, 0, 0], [[0], [0], [2], [0]], [[0], [0], [0], [-1]])
    )
    paid = deferral(labels, experts, num_classes=2, fee=fee)
    assert np.isnan(paid).any(axis=1).tolist() == [False, True, True, True]
    assert np.isnan(jax.jit(lambda cost: costs.rejection(2, cost=cost))(1.5)[:, -1]).all()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"labels": [0, 3]}, r"`labels` must be in \[0, 3\)"),
        ({"labels": [0.0, 1.0]}, "`labels` must be integer"),
        ({"experts": [[0], [3]]}, r"`experts\[1, 0\]` must be in \[-1, 3\)"),
        ({"experts": [0, 1]}, r"`experts` must have shape \(2, J\)"),
        ({"fee": -1}, "`fee` must be in"),
        ({"fee": [0, 1]}, "`fee` must have shape"),
        ({"num_classes": 1}, "`num_classes` must be"),
    ],
)
def test_mistakes_in_deferral_are_named(mistake, message):
    with pytest.raises(InputError, match=message):
        costs.deferral(**{"labels": [0, 1], "experts": [[0], [1]], "num_classes": 3} | mistake)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([[0, 1], [np.inf, 0]], r"`table\[1, 0\]` must be in.*got inf.*large but finite"),
        (pd.DataFrame([[0, None], [1, 0]], dtype="Float64"), r"`table\[0, 1\]`.*got nan"),
        ([[0, 1], [1, None]], r"`table\[1, 1\]` must be a real number; got None"),
        ([[0, 1], ["high", 0]], r"`table\[1, 0\]` must be a real number; got 'high'"),
        ([[0, 1], [1]], "Each row of `table`"),
        ([0, 1], r"each true class and a column for each action.*\(2,\)"),
        ([[0], [1]], "at least 2 of each"),
        (np.zeros((3, 2, 2)), r"`table` must have shape \(2, 2\)"),
    ],
)
def test_a_bad_table_is_named_by_all_that_take_one(table, message):
    for use in (
        lambda: costs.checked_table(table),
        lambda: decisions.bayes([0.5, 0.5], table=table),
        lambda: metrics.expected_cost([0], [0], table=table),
    ):
        with pytest.raises(InputError, match=message):
            use()


def test_a_checked_table_is_a_float64_copy():
    for table in (TABLE, TABLE.astype(object), pd.DataFrame(TABLE)):
        checked = costs.checked_table(table)
        assert checked.dtype == np.float64
        assert not np.shares_memory(checked, TABLE)
        np.testing.assert_array_equal(checked, TABLE)


def test_bayes_takes_the_least_expected_cost_whatever_a_row_shares():
    expected = (P @ TABLE).argmin(axis=1)
    np.testing.assert_array_equal(bayes(P, table=TABLE), expected)
    shifted = TABLE + np.array([[1e9], [0], [-1e9]])
    np.testing.assert_array_equal(decisions.bayes(P, table=shifted), expected)
    tables = RNG.normal(size=(500, 3, 5))
    by_example = [np.argmin(p @ table) for p, table in zip(P, tables, strict=True)]
    np.testing.assert_array_equal(bayes(P, table=tables), by_example)
    with pytest.raises(InputError, match="a row for each class"):
        decisions.bayes(P, table=TABLE.T)


def test_bayes_gives_ties_to_the_later_column_and_faults_to_the_last():
    repeated = np.tile(TABLE, 7)
    np.testing.assert_array_equal(bayes(P, table=repeated), 30 + (P @ TABLE).argmin(axis=1))
    for bad in (np.nan, np.inf, -np.inf):
        table = TABLE.copy()
        table[1, 2] = bad
        assert (np.asarray(bayes(P, table=table)) == 4).all()
    assert (np.asarray(bayes(P + 2, table=TABLE)) == 4).all()


def test_bayes_asks_an_accelerator_for_full_precision():
    assert "HIGHEST" in bayes.lower(P, table=TABLE).as_text()


def test_best_action():
    scores = [[1, 0, 0], [1, 1, 0], [np.nan, 1, 0], [np.inf, 0, 1], [-np.inf] * 3]
    actions = jax.jit(decisions.best_action)(np.array(scores))
    assert (actions.dtype, actions.tolist()) == (np.int32, [0, 1, 2, 0, 2])
    assert jax.jit(decisions.best_action)(np.ones((2, 1))).tolist() == [0, 0]


def test_per_label_is_chows_rule_for_each_label():
    p, per_label = (
        np.append(P[:4, 0], [0, 0.1, 0.25, 0.5, 0.75, 0.9, 1]),
        jax.jit(decisions.per_label),
    )
    for cost in (0.0, 0.1, 0.25, 0.5):
        expected = jax.jit(decisions.chow)(np.column_stack([1 - p, p]), cost=cost)
        np.testing.assert_array_equal(per_label(p, cost=cost), expected)
    assert REJECT not in per_label(p, cost=0.6).tolist()
    assert set(per_label(p, cost=1.5).tolist()) == set(per_label(p + 2, cost=0.6).tolist()) == {-1}


def test_per_label_takes_a_cost_for_each_example_or_label():
    p, per_label = np.array([[0.2, 0.8], [0.8, 0.2]]), jax.jit(decisions.per_label)
    assert per_label(p, cost=np.array([0.1, 0.3])).tolist() == [[-1, -1], [1, 0]]
    assert per_label(p, cost=np.array([[0.1, 0.3]])).tolist() == [[-1, 1], [-1, 0]]
    with pytest.raises(InputError, match="through their link"):
        decisions.per_label([2.0], cost=0.1)


def test_expected_cost_weighs_the_confusion_matrix_and_leaves_out_the_masked():
    actions, where = RNG.integers(5, size=500), RNG.random(500) < 0.5
    shares = confusion_matrix(LABELS[where], actions[where], labels=range(5), normalize="all")
    spoilt = np.where(where, actions, 99), np.where(where, LABELS, -1)
    got = metrics.expected_cost(*spoilt, table=TABLE, where=where)
    assert got == pytest.approx(np.sum(shares[:3] * TABLE))
    for arguments, message in [
        (([5], [0]), "column of `table`"),
        (([-2], [0]), "column of `table`"),
        (([0], [3]), "row of `table`"),
        (([0], [-1]), "row of `table`"),
        (([0, 1], [0]), "one for each action"),
    ]:
        with pytest.raises(InputError, match=message):
            metrics.expected_cost(*arguments, table=TABLE)
