"""The deferral losses, their estimates, and deep gamblers. test_conventions takes them too."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special

from jaxreject import InputError, costs, decisions, links, losses
from tests import reference
from tests.helpers import float64
from tests.losses.test_exact import floor
from tests.reference import assert_close, exact

INF = np.inf
SLOW = pytest.mark.slow
# Three classes and one more output. No two classes tie for the top, where one loss has a kink.
ROWS = [
    *itertools.product(
        [1e-3, -2, 20, -70, 104, 1e4, -1e4], [0], [-1, -88], [0, 17, -40, 1e4, -1e4]
    ),
    *[(1e4, 9936, 9872, 1e4), (-1e4, -9936, -1e4, -9936), (40, 0, -1, 40), (1e4, -1e4, 0, -1e4)],
    *[(-1e4, 1e4, 0.3, -9999.3), (-9999.1, 0.3, 0.2, -1e4), (0.3, -0.1, 0.2, 0.1)],
]
ONE = [{"experts": (answer,)} for answer in (0, 1, -1)]
TWO = [{"experts": answers} for answers in [(0, 0), (1, 0), (-1, 1)]]
GRIDS = {
    "softmax_deferral": TWO,
    "one_vs_all_deferral": TWO,
    "asymmetric_softmax_deferral": ONE,
    "realizable_deferral": ONE,
    "deep_gamblers": [{"payoff": np.float32(payoff)} for payoff in (1.000001, 2.2, 3)],
}
NAMES = pytest.mark.parametrize("name", GRIDS)
WITH_ESTIMATES = list(GRIDS)[:3]


def rows_for(name, dtype=np.float32):
    rows = np.array(ROWS)
    if GRIDS[name] is TWO:
        rows = np.column_stack([rows, np.resize([0, -30, 9999.5, -1e4], len(rows))])
    return rows.astype(dtype)


@functools.cache
def exact_row(name, row, label, **keywords):
    formula = functools.partial(getattr(reference, name), y=label, **keywords)
    u = list(map(exact, row))
    return float(formula(u)), np.array(reference.gradient(formula, u), float)


def exact_rows(name, rows, label, keywords):
    results = [exact_row(name, tuple(row), label, **keywords) for row in rows.astype(float)]
    return [np.array(part) for part in zip(*results, strict=True)]


def on_one_row(name):
    return lambda u, y, keywords: getattr(losses, name)(u, y, **keywords)


@functools.cache
def on_rows(name, argnums=0):
    return jax.jit(jax.vmap(jax.value_and_grad(on_one_row(name), argnums), (0, None, None)))


@NAMES
@pytest.mark.parametrize(
    ("dtype", "tolerance", "labels"),
    [
        (jnp.float32, 1e-3, [0]),
        pytest.param(jnp.float32, 1e-3, [1, 2], marks=SLOW),
        pytest.param(jnp.bfloat16, 1e-2, [0], marks=SLOW),
        pytest.param(jnp.float16, 1e-2, [0], marks=SLOW),
    ],
)
def test_values_and_gradients_are_exact(name, dtype, tolerance, labels):
    rows = rows_for(name, dtype)
    for keywords, label in itertools.product(GRIDS[name], labels):
        values, gradients = exact_rows(name, rows, label, keywords)
        value, gradient = on_rows(name)(rows, label, keywords)
        inputs = [(row, label, keywords) for row in rows]
        check = functools.partial(assert_close, tolerance=tolerance, inputs=inputs)
        assert value.dtype == np.float32
        check(value, values)
        scale = np.abs(gradients).max(1, keepdims=True)
        if name == "softmax_deferral":  # A sum of cross entropies, whose slopes can cancel.
            scale = np.maximum(scale, np.minimum(values, 1)[:, None])
        check(gradient, gradients, scale=scale, floor=floor(dtype))


@SLOW
@NAMES
def test_soft_labels_are_exact(name):
    rows = rows_for(name)
    for keywords in GRIDS[name]:
        by_label = [exact_rows(name, rows, label, keywords) for label in range(3)]
        values, gradients = (np.stack(part, axis=1) for part in zip(*by_label, strict=True))
        for weights in np.float32([[1, 0, 0], [0.9, 0.05, 0.05], [1, 1e-20, 0], [1e-9, 3, 0]]):
            value, (by_logits, by_weights) = on_rows(name, (0, 1))(rows, weights, keywords)
            inputs = [(row, weights, keywords) for row in rows]
            check = functools.partial(assert_close, tolerance=1e-3, inputs=inputs)
            terms = weights[:, None] * gradients
            scale = np.abs(terms).max(axis=(1, 2))
            if name == "softmax_deferral":
                scale = np.maximum(scale, np.minimum(values, 1) @ weights)
            check(value, values @ weights)
            check(by_logits, terms.sum(axis=1), scale=scale[:, None])
            check(by_weights, values)


@SLOW
@NAMES
@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_hessians_are_finite_and_right_near_zero(name, outer):
    hessians = jax.jit(jax.vmap(outer(jax.grad(on_one_row(name))), (0, None, None)))
    rows = rows_for(name)
    rows[-1, 4:] = 0.5
    for keywords in GRIDS[name]:
        got, soft = (hessians(rows, label, keywords) for label in (0, np.float32([2, 0, 0])))
        assert np.isfinite(got).all()
        np.testing.assert_allclose(soft, 2 * got, 1e-3, 1e-5)
        formula = functools.partial(getattr(reference, name), y=0, **keywords)
        expected = [
            reference.gradient(
                lambda u, j=j, formula=formula: reference.gradient(formula, u)[j],
                list(map(exact, rows[-1])),
            )
            for j in range(rows.shape[1])
        ]
        np.testing.assert_allclose(got[-1], np.array(expected, float), 1e-4, 1e-6)


@SLOW
def test_the_gradient_by_the_payoff():
    rows = rows_for("deep_gamblers")
    _, got = on_rows("deep_gamblers", 2)(rows, 0, {"payoff": 2.0})
    expected = [
        reference.derivative(
            lambda o, u=u: reference.gamblers([*map(exact, u)], 0, 1 / o), exact(2)
        )
        for u in rows
    ]
    assert_close(got["payoff"], expected, tolerance=1e-3, inputs=rows)


@NAMES
@pytest.mark.parametrize("label", [0, pytest.param(np.float32([1, 0, 0]), marks=SLOW)])
def test_an_infinite_logit_gives_the_limit(name, label):
    far = rows_for(name)
    far[:] = np.float32([1, 0.5, 0, -1, 2])[: far.shape[1]]
    far[0, 0] = far[1, 1] = far[2, 3] = far[3, 3:] = -200
    far[4, 0] = far[5, 1] = far[6, 3] = 200
    infinite = np.where(np.abs(far) == 200, np.copysign(INF, far), far)
    for keywords in GRIDS[name]:
        (value, gradient), (near, slopes) = (
            on_rows(name)(rows, label, keywords) for rows in (infinite, far)
        )
        np.testing.assert_allclose(value, np.where(near > 100, INF, near), 1e-5, 1e-30)
        np.testing.assert_allclose(gradient, slopes, 1e-5, 1e-6)


def test_classes_that_tie_for_the_top_lose_only_one():
    rows = np.resize(np.float32([[0, 0, 0, 0], [5, 1, 5, 2]]), (len(ROWS), 4))
    name = "asymmetric_softmax_deferral"
    value, gradient = on_rows(name)(rows, 2, ONE[0])
    np.testing.assert_allclose(value, exact_rows(name, rows, 2, ONE[0])[0], 1e-6)
    np.testing.assert_allclose(gradient.sum(axis=1), 0, atol=1e-6)


@pytest.mark.parametrize("name", WITH_ESTIMATES)
def test_estimates_are_exact(name):
    name, rows = f"{name}_estimates", np.float32(ROWS)
    got = np.concatenate(jax.jit(getattr(links, name))(rows), axis=-1)
    expected = np.array([getattr(reference, name)([*map(exact, u)]) for u in rows], float)
    overflows = expected > np.finfo(np.float32).max
    assert np.isposinf(got[overflows]).all()
    assert_close(got[~overflows], expected[~overflows], tolerance=1e-3)


@pytest.mark.parametrize("name", WITH_ESTIMATES)
def test_at_the_minimiser_the_estimates_are_true_and_the_action_is_the_best(name):
    num_experts = len(GRIDS[name][0]["experts"])
    choices = *[range(3)] * (1 + num_experts), *[(0, 1)] * num_experts
    outcomes = np.array(list(itertools.product(*choices)))
    labels, (answers, asked) = outcomes[:, 0], np.split(outcomes[:, 1:], 2, axis=1)
    right, logged = answers == labels[:, None], np.where(asked, answers, -1)
    # Each expert is asked on a random 30% of the rows.
    asking = np.where(asked, 0.3, 0.7).prod(axis=1)[: 2**num_experts]
    keywords = {"num_experts": 2} if num_experts == 2 else {}

    @jax.jit
    @jax.value_and_grad
    def risk(u, chances):
        rows = jnp.broadcast_to(u, (len(labels), len(u)))
        return chances @ getattr(losses, name)(rows, labels, experts=logged)

    rng, taken = np.random.default_rng(0), set()
    with float64():
        table = np.asarray(costs.deferral(labels, answers, num_classes=3))
        for _ in range(8):
            skill = rng.normal(1, 1, num_experts)
            scores = rng.normal(size=3 ** (1 + num_experts)) + right[:: len(asking)] @ skill
            chances = np.kron(special.softmax(scores), asking)
            start = rng.normal(size=3 + num_experts)
            u = optimize.minimize(risk, start, (chances,), jac=True, tol=1e-10).x
            p, rho = getattr(links, f"{name}_estimates")(u, **keywords)
            np.testing.assert_allclose(p, np.bincount(labels, chances), atol=1e-6)
            np.testing.assert_allclose(rho, chances @ right, atol=1e-6)
            assert decisions.best_action(u) == np.argmin(chances @ table)
            taken.add(int(np.argmax(u)) < 3)
    assert taken == {True, False}


def test_the_realizable_loss_can_prefer_the_worse_action():
    labels, answers = np.array([0, 0, 1, 1]), np.array([[0], [1], [1], [0]])
    chances = np.array([0.54, 0.03, 0.07, 0.36])

    def risk(u):
        return chances @ losses.realizable_deferral(jnp.tile(u, (4, 1)), labels, experts=answers)

    u = optimize.minimize(jax.jit(jax.value_and_grad(risk)), np.zeros(3), jac=True).x
    np.testing.assert_allclose(special.softmax(u), [0.3, 0.4, 0.3], atol=2e-3)
    assert np.argmin(chances @ np.asarray(costs.deferral(labels, answers, num_classes=2))) == 2


LOGITS, LABELS = np.zeros((2, 4), np.float32), np.array([0, 1])


@pytest.mark.parametrize("name", list(GRIDS)[:4])
def test_mistakes_about_the_experts_are_named(name):
    for experts, message in [
        ([[0], [3]], r"`experts\[1, 0\]` must be in \[-1, 3\); got 3.*-1 if they were not asked"),
        ([[-2], [0]], r"`experts\[0, 0\]`"),
        ([[0], [np.nan]], r"`experts\[1, 0\]`.*got nan.*-1 if they were not asked"),
        ([["0"], ["cat"]], r"`experts\[1, 0\]` must be a real number; got 'cat'"),
        ([[0.0], [0.5]], r"`experts\[1, 0\]` is 0.5"),
        ([[0.0], [1.0]], "`experts` must be integer"),
        ([0, 1], r"shape \(2, J\).*answers\[..., None\]"),
        (np.zeros((2, 0), int), r"shape \(2, J\)"),
        (np.zeros((2, 3), int), r"at least 2 classes.*each expert \(3\)"),
    ]:
        with pytest.raises(InputError, match=message):
            getattr(losses, name)(LOGITS, LABELS, experts=experts)
    with pytest.raises(InputError, match=r"defers to the expert, so K classes need K \+ 1 logits"):
        getattr(losses, name)(LOGITS, [0, 3], experts=[[0], [0]])


def test_more_mistakes_are_named():
    for loss in (losses.asymmetric_softmax_deferral, losses.realizable_deferral):
        with pytest.raises(InputError, match="takes one expert, and `experts` has 2"):
            loss(LOGITS, LABELS, experts=np.zeros((2, 2), int))
    for payoff in (1, 3.5):
        with pytest.raises(InputError, match=r"`payoff` must be in \(1, 3\]"):
            losses.deep_gamblers(LOGITS, LABELS, payoff=payoff)
    for num_experts, message in [(0, "`num_experts` must be"), (3, "at least 2 classes")]:
        with pytest.raises(InputError, match=message):
            links.softmax_deferral_estimates(LOGITS, num_experts=num_experts)


@SLOW
@pytest.mark.parametrize("name", list(GRIDS)[:4])
def test_a_traced_answer_that_is_no_class_spoils_its_example_unless_masked(name):
    def both(experts, where):
        loss = functools.partial(getattr(losses, name), labels=LABELS, experts=experts, where=where)
        return loss(LOGITS), jax.grad(lambda u: loss(u).sum())(LOGITS)

    experts = np.array([[0], [3]])
    for result in jax.jit(both)(experts, np.array([True, True])):
        assert np.isfinite(result[0]).all()
        assert np.isnan(result[1]).all()
    for result in jax.jit(lambda: both(experts, np.array([True, False])))():
        assert result[0].any()
        assert not result[1].any()
