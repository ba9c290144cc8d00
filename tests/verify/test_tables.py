"""`consistency` on tables and decoders. Each witness is checked without the verifier's search."""

import functools
import itertools
import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special

from jaxreject import InputError, decisions, losses, verify
from jaxreject.decisions import REJECT
from tests.verify import examples
from tests.verify.examples import crammer_singer, in_dtype, naive_ce, scaled, slow

pytestmark = pytest.mark.extended

CE, GCE, MAE = losses.cross_entropy, losses.generalized_cross_entropy, losses.mean_absolute_error


def rejection(classes, cost):
    return np.column_stack([1 - np.eye(classes), np.full(classes, cost)])


def judged(loss, table, **keywords):
    return verify.consistency(loss, num_classes=len(table), table=table, **keywords)


def assert_yes(result):
    assert result.consistent is result.conclusive is True, result
    assert result.witness is None


def witness_of(result, table):
    """The witness of a "no", once its regret is confirmed from the table."""
    assert (result.consistent, result.conclusive) == (False, True), result
    witness = result.witness
    assert witness.posterior.min() >= 0
    assert witness.posterior.sum() == pytest.approx(1)
    expected = witness.posterior @ table
    assert witness.best_action == expected.argmin()
    assert witness.regret == pytest.approx(expected[witness.action] - expected.min())
    assert witness.regret > 0
    printed = np.array(re.search(r"posterior \((.*?)\)", str(result))[1].split(","), float) @ table
    assert printed[witness.action] - printed.min() == pytest.approx(witness.regret, rel=0.1)
    assert f"regret is {witness.regret:.3g}" in str(result)
    return witness


def on_table(table, base):
    return lambda u, y: losses.action_surrogate(u, jnp.asarray(table)[y], base=base)


def random_table(seed):
    rng = np.random.default_rng(seed)
    return (rng.uniform(size=rng.integers(2, 7, 2)) - rng.uniform()) * 10 ** rng.uniform(-4, 4)


@pytest.mark.parametrize("seed", [1, *map(slow, [0, *range(2, 12)])])
def test_the_action_surrogate_is_consistent_on_random_tables(seed):
    table, base = random_table(seed), [GCE, MAE, CE, losses.softmax_focal][seed % 4]
    assert_yes(judged(on_table(table, base), table))


def test_its_gaps_under_cross_entropy_match_their_closed_form():
    table = np.array([[0, 1], [5, 0], [2, 2.5]])
    result = judged(on_table(table, CE), table)
    weights = result.posteriors @ (table.max(axis=1, keepdims=True) - table)
    expected = special.rel_entr(weights, weights.mean(axis=1, keepdims=True)).sum(axis=1)
    np.testing.assert_allclose(result.gaps, expected, rtol=1e-5)


@pytest.mark.parametrize("cell", [(1, 0), *map(slow, [(0, 1), (0, 3), (2, 1), (2, 3)])])
def test_a_table_with_one_cost_off_by_a_hundredth_fails(cell):
    table = np.array([[0, 1, 2, 0.4], [3, 0, 1, 0.6], [5, 2, 0, 0.9]])
    trained = table.copy()
    trained[cell] *= 1.01
    witness = witness_of(judged(on_table(trained, GCE), table), table)
    assert witness.action == np.argmin(witness.posterior @ trained)


@pytest.mark.slow
def test_an_inconsistent_base_fails_in_the_action_surrogate():
    table = rejection(3, 0.3)
    witness_of(judged(on_table(table, crammer_singer), table), table)


@pytest.mark.slow
def test_an_action_that_is_best_only_in_a_thin_region_is_tried():
    table = np.column_stack([1 - np.eye(3), np.full(3, 2 / 3 - 1e-3)])
    never = np.column_stack([1 - np.eye(3), np.ones(3)])
    assert witness_of(judged(on_table(never, CE), table), table).best_action == 3


@pytest.mark.slow
def test_equal_actions_are_both_right_and_a_dominated_one_is_wrong():
    table = np.array([[0, 1, 1, 2], [1, 0, 0, 2.0]])
    assert_yes(result := judged(on_table(table, CE), table))
    assert 3 in result.wrong_classes


@pytest.mark.parametrize(
    ("cost", "base"),
    [*itertools.starmap(slow, [(0.2, GCE), (0, GCE), (0.01, MAE), (0.7, CE), (1, GCE)])],
)
def test_the_rejection_surrogate_is_consistent_at_its_cost(cost, base):
    loss = functools.partial(losses.rejection_surrogate, cost=cost, base=base)
    assert_yes(result := judged(loss, rejection(3, cost)))
    assert f"cost {cost}" in result.problem


@pytest.mark.parametrize(
    ("trained", "cost"), [slow(0.202, 0.2), slow(0.198, 0.2), slow(0.0101, 0.01), slow(0.1, 0.4)]
)
def test_and_at_no_other(trained, cost):
    table = rejection(3, cost)
    loss = functools.partial(losses.rejection_surrogate, cost=trained)
    witness = witness_of(judged(loss, table), table)
    assert min(trained, cost) <= 1 - witness.posterior.max() <= max(trained, cost)
    assert (witness.action == 3) == (trained < cost)


@pytest.mark.slow
def test_a_reject_output_judged_as_a_class_is_pointed_out():
    loss = functools.partial(losses.rejection_surrogate, cost=0.2)
    assert [note.values["label"] for note in verify.consistency(loss, num_classes=3).notes] == [2]


def deferral(loss, classes, experts):
    """`loss` on the outcomes (y, e_1, ...), with e = 1 before e = 0, and their table."""
    outcomes = np.array(list(itertools.product(range(classes), *[(1, 0)] * experts)))
    truths, right = outcomes[:, 0], outcomes[:, 1:]
    answers = np.where(right, truths[:, None], (truths[:, None] - 1) % classes)
    table = np.column_stack([truths[:, None] != np.arange(classes), 1.0 - right])
    return lambda u, k: loss(u, jnp.asarray(truths)[k], experts=jnp.asarray(answers)[k]), table


@pytest.mark.parametrize(
    ("name", "classes", "experts"),
    [
        slow("softmax", 3, 1),
        ("one_vs_all", 2, 2),
        slow("asymmetric_softmax", 3, 1),
        slow("softmax", 3, 2),
        slow("softmax", 4, 3),
        slow("one_vs_all", 3, 1),
        slow("asymmetric_softmax", 2, 1),
        slow("asymmetric_softmax", 6, 1),
    ],
)
def test_the_deferral_losses_are_consistent(name, classes, experts):
    assert_yes(judged(*deferral(getattr(losses, f"{name}_deferral"), classes, experts)))


@pytest.mark.slow
def test_their_argmax_ignores_a_fee():
    loss, table = deferral(losses.softmax_deferral, 3, 1)
    table[:, -1] += 0.01
    witness = witness_of(judged(loss, table), table)
    assert witness.action == 3
    assert witness.regret <= 0.01


def best_softmax(posterior, payouts):
    """The s that maximises the sum of p log(payouts @ s), by Cover's fixed point, certified."""
    s = np.full(payouts.shape[1], 1 / payouts.shape[1])
    for _ in range(20_000):
        s *= (growth := (posterior / (payouts @ s)) @ payouts)
    assert growth.max() < 1 + 1e-6  # The objective is concave, so this bounds what is left to gain.
    return s


@pytest.mark.parametrize("classes", [2, slow(3)])
def test_the_verifier_finds_a_witness_against_the_realizable_loss(classes):
    loss, table = deferral(losses.realizable_deferral, classes, 1)
    witness = witness_of(judged(loss, table), table)
    s = best_softmax(witness.posterior, 1 - table)
    assert s[witness.action] > s[witness.best_action] + 1e-3
    np.testing.assert_allclose(special.softmax(witness.scores), s, atol=1e-3)
    assert witness.regret > 0.05


def test_a_witness_against_it_in_round_numbers():
    loss, table = deferral(losses.realizable_deferral, 2, 1)
    posterior, s = np.array([0.54, 0.03, 0.07, 0.36]), np.array([0.3, 0.4, 0.3])
    np.testing.assert_allclose(best_softmax(posterior, 1 - table), s, atol=1e-9)
    np.testing.assert_allclose(1 - posterior @ table, [0.57, 0.43, 0.61])
    risk = jax.jit(jax.grad(lambda u: posterior @ loss(jnp.tile(u, (4, 1)), jnp.arange(4))))
    np.testing.assert_allclose(risk(np.log(s)), 0, atol=1e-6)


@pytest.mark.parametrize(
    ("classes", "payoff", "cost"),
    [*itertools.starmap(slow, [(3, 2.5, 0.3), (3, 2.5, 0.2), (3, 2.5, 0.4), (3, 1.25, 0.2)])],
)
def test_the_argmax_of_deep_gamblers_is_not_chows_rule(classes, payoff, cost):
    table = rejection(classes, cost)
    loss = functools.partial(losses.deep_gamblers, payoff=payoff)
    witness = witness_of(judged(loss, table), table)
    payouts = np.column_stack([np.eye(classes), np.full(classes, 1 / payoff)])
    assert best_softmax(witness.posterior, payouts).argmax() == witness.action


@pytest.mark.parametrize(("classes", "payoff"), [slow(3, 1.25), slow(2, 1.5), slow(5, 2)])
def test_except_up_to_a_payoff_of_2_at_one_cost(classes, payoff):
    loss = functools.partial(losses.deep_gamblers, payoff=payoff)
    assert_yes(judged(loss, rejection(classes, (1 - 1 / payoff) / 2)))


@pytest.mark.parametrize(
    ("cost", "margin_loss", "consistent"),
    [
        slow(0.2, lambda z: examples.sigmoid(-z), True),
        slow(0.2, examples.hinge, True),
        slow(0.2, examples.logistic, True),
        slow(0.202, lambda z: examples.sigmoid(-z), False),
    ],
)
def test_the_cost_sensitive_loss_with_its_decoder(cost, margin_loss, consistent):
    loss = functools.partial(losses.cost_sensitive, cost=cost, margin_loss=margin_loss)
    result = judged(loss, rejection(4, 0.2), decode=decisions.cost_sensitive, num_outputs=4)
    assert (result.consistent, result.conclusive) == (consistent, True)


def answering_if(confidence, threshold):
    return lambda u: jnp.where(confidence(u) > threshold, u.argmax(axis=1), REJECT)


def least_hinge_risk(name, posterior):
    """By a linear program in the scores u and one variable for each hinge."""
    eye = np.eye(size := len(posterior))
    if name == "one-vs-all":
        rows = np.block([[-eye, -eye, 0 * eye], [eye, 0 * eye, -eye]])
        limits, prices = -np.ones(2 * size), [*posterior, *(1 - posterior)]
    else:
        pairs = list(itertools.product(range(size), repeat=2))
        rows = [np.append(eye[j] - eye[y], -eye[y]) for y, j in pairs]
        limits, prices = [-(y != j) for y, j in pairs], posterior
    bounds = [(None, None)] * size + [(0, None)] * len(prices)
    return optimize.linprog([0] * size + list(prices), rows, limits, bounds=bounds).fun


HINGES = {
    "one-vs-all": (
        functools.partial(losses.one_vs_all, margin_loss=examples.hinge),
        lambda u: u.max(axis=1),
    ),
    "Crammer-Singer": (crammer_singer, lambda u: u.max(axis=1) - jnp.sort(u, axis=1)[:, -2]),
}


@pytest.mark.parametrize(
    ("name", "threshold", "classes"),
    [
        slow("one-vs-all", 0, 3),
        slow("one-vs-all", 0.9, 5),
        slow("Crammer-Singer", 0.5, 3),
        slow("Crammer-Singer", 0.5, 5),
    ],
)
def test_the_hinges_of_ramaswamy_et_al_are_consistent_at_a_half(name, threshold, classes):
    loss, confidence = HINGES[name]
    decode = answering_if(confidence, threshold)
    assert_yes(judged(loss, rejection(classes, 0.5), decode=decode, num_outputs=classes))


@pytest.mark.parametrize(
    ("name", "threshold", "cost"),
    [
        ("Crammer-Singer", 0, 0.5),  # This and the next three fail only by a tie.
        slow("Crammer-Singer", 1, 0.5),
        slow("one-vs-all", 1, 0.5),
        slow("one-vs-all", -1, 0.5),
        slow("one-vs-all", 0, 0.49),
    ],
)
def test_and_fail_at_another_threshold_or_cost(name, threshold, cost):
    (loss, confidence), table = HINGES[name], rejection(3, cost)
    decode = answering_if(confidence, threshold)
    witness = witness_of(judged(loss, table, decode=decode, num_outputs=3), table)
    u = witness.scores
    top, second = np.sort(u)[::-1][:2]
    answers = (top if name == "one-vs-all" else top - second) > threshold
    assert witness.action == (u.argmax() if answers else 3)
    risk = witness.posterior @ np.asarray(loss(np.tile(u, (3, 1)), np.arange(3)))
    assert risk == pytest.approx(least_hinge_risk(name, witness.posterior), abs=1e-6)


def chow(cost):
    return lambda u: decisions.chow(jax.nn.softmax(u), cost=cost)


@pytest.mark.parametrize(("gamma", "cost"), [(0, 0.202), slow(0.7, 0.2)])
def test_a_wrong_decoder_fails(gamma, cost):
    loss, table = functools.partial(GCE, gamma=gamma), rejection(3, 0.2)
    witness = witness_of(judged(loss, table, decode=chow(cost), num_outputs=3), table)
    optimum = special.softmax(np.log(witness.posterior) / (1 - gamma))
    assert witness.best_action == 3
    assert optimum[witness.action] > 1 - cost


@pytest.mark.slow
def test_the_search_without_gradients_comes_near_the_gaps_of_the_one_with_them():
    loss, table = functools.partial(losses.rejection_surrogate, cost=0.2), rejection(3, 0.2)
    exact, walked = judged(loss, table), judged(loss, table, decode=decisions.augmented_argmax)
    assert_yes(walked)
    assert (walked.gaps / exact.gaps).min() > 0.999
    assert np.median(walked.gaps / exact.gaps) < 1.1


@pytest.mark.slow
def test_one_output_may_serve_three_actions():
    def loss(u, y):
        return examples.logistic((2 * y - 1) * u[:, 0])

    def decode(u):
        return jnp.where(abs(u[:, 0]) > np.log(4), u[:, 0] > 0, REJECT)

    verify.assert_consistent(
        loss, num_classes=2, table=rejection(2, 0.2), decode=decode, num_outputs=1
    )


@pytest.mark.slow
def test_a_decoder_that_never_rejects_fails_and_a_note_says_so():
    table = rejection(2, 0.2)
    result = judged(naive_ce, table, decode=lambda u: u.argmax(axis=1), num_outputs=2)
    assert witness_of(result, table).best_action == 2
    assert result.notes[-1].values["actions"] == [2]


def quartic(u, y):
    """Proper, with the weight (q - 1/2)^2, so that its gaps are of the fourth order."""
    t = (2 * y - 1) * (examples.sigmoid(u[:, 1] - u[:, 0]) - 0.5)
    return 1 + t**4 / 4 - t**3 / 6


def test_a_gap_lost_in_rounding_is_inconclusive():
    loss = scaled(in_dtype(naive_ce, "float32"), 1, 50)
    result = verify.consistency(loss, num_classes=3)
    assert (bool(result), result.conclusive, result.witness) == (False, False, None)
    assert result.notes[0].code == "rounding"
    with pytest.raises(AssertionError, match=re.escape(result.notes[0])):
        verify.assert_consistent(loss, num_classes=3)


def test_a_tiny_gap_is_no_witness():
    result = verify.consistency(quartic, num_classes=2)
    assert (result.conclusive, result.witness) == (False, None)


@pytest.mark.slow
def test_costs_a_million_apart_are_not_passed_unseen():
    table = 1 - np.eye(3)
    table[0, 1] = 1e6
    assert not judged(on_table(table, CE), table).conclusive


def test_a_witness_pickles():
    result = verify.consistency(examples.class_weighted(naive_ce, 2), num_classes=2)
    copy = pickle.loads(pickle.dumps(result)).witness
    assert (copy.action, copy.best_action) == (1, 0)
    assert copy.regret == pytest.approx(copy.posterior[0] - copy.posterior[1])
    assert str(copy) == str(result.witness)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"table": rejection(3, 0.2)}, r"there are 2; got shape \(3, 4\)"),
        ({"table": [0, 1]}, "each true class and a column for each action"),
        ({"table": [[0, 1], [np.nan, 0]]}, r"\[1, 0\]"),
        ({"table": [[1, 1], [2, 2]]}, "costs the same"),
        ({"table": np.eye(2, 40)}, "at most 32"),
        ({"num_outputs": 3}, "Give `decode`"),
        ({"num_outputs": 0, "decode": jnp.argmax}, "whole number"),
        ({"decode": jnp.argmax}, r"`decode` returned shape \[\].*A decoder is"),
        ({"decode": lambda u: u.argmax(axis=1) + 1}, "gave 2 at scores.*0 to 1, or REJECT"),
        ({"decode": lambda u: u.max(axis=1)}, "must give a column"),
    ],
)
def test_bad_input(keywords, message):
    with pytest.raises(InputError, match=message):
        verify.consistency(naive_ce, num_classes=2, **keywords)
