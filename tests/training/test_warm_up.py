"""`gce`, `sigmoid` and `cs` train as they come, and end as the losses of Cao et al. (2022)."""

import dataclasses
import json
import signal
import warnings

import jax
import numpy as np
import optax
import pytest
from flax import nnx
from scipy import special

from jaxreject import InputError, data, losses, methods, metrics, posthoc, training, workflows
from tests.helpers import POINTS, fit, signal_at

COST = 0.2
PAPER = {"gce": {"gamma": 0.7}, "sigmoid": {"ce_share": 0}, "cs": {"ce_share": 0}}
LOGITS, LABELS = np.random.default_rng(0).normal(0, 2, (6, 4)).astype("f"), np.arange(6) % 3
ROWS = np.arange(6)


def test_the_loss_of_gce_follows_its_documented_schedule():
    method = methods.gce(cost=COST)
    traced = jax.jit(lambda step, *arrays: method.at_step(step, 100).loss(*arrays))
    s = special.softmax(LOGITS.astype(float), axis=1)
    plain = -special.log_softmax(LOGITS[:, :3], axis=1)[ROWS, LABELS]
    for step, gamma, share in [(0, 0.45, 0.5), (40, 0.675, 0.25), (80, 0.9, 0), (100, 0.9, 0)]:
        surrogate = (1 - s[ROWS, LABELS] ** gamma + (1 - COST) * (1 - s[:, 3] ** gamma)) / gamma
        wanted, now = (1 - share) * surrogate + share * plain, method.at_step(step, 100)
        np.testing.assert_allclose(now.loss(LOGITS, LABELS), wanted, rtol=1e-5)
        np.testing.assert_allclose(traced(step, LOGITS, LABELS), wanted, rtol=1e-5)
        assert now.rule.gamma == pytest.approx(gamma)


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("gce", losses.rejection_surrogate),
        ("cs", losses.cost_sensitive),
        (
            "sigmoid",
            lambda *a, cost: losses.rejection_surrogate(
                *a, cost=cost, base=losses.pairwise_sigmoid
            ),
        ),
    ],
)
def test_the_papers_method_is_one_setting_away_and_is_the_loss_outside_training(name, loss):
    default, paper = methods.named(name, cost=COST), methods.named(name, cost=COST, **PAPER[name])
    alike = [default, paper, paper.at_step(0, 100)]
    alike += [default.at_step(80, 100)] * (name != "gce")
    for method in alike:
        np.testing.assert_array_equal(method.loss(LOGITS, LABELS), loss(LOGITS, LABELS, cost=COST))
    assert (default.normalize_outputs, paper.normalize_outputs) == (False, name == "cs")


@pytest.mark.parametrize("name", PAPER)
def test_the_warm_up_takes_soft_labels_masks_and_a_cost_for_each_example(name):
    method = methods.named(name, cost=None).at_step(20, 100)
    logits, where = LOGITS[:, : method.num_outputs(3)].copy(), ROWS > 0
    wanted = methods.named(name, cost=COST).at_step(20, 100).loss(logits, LABELS) * where
    logits[0] = np.nan

    def total(logits):
        soft = np.eye(3, dtype="f")[LABELS]
        values = method.loss(logits, soft, cost=np.full(6, COST), where=where)
        return values.sum(), values

    gradient, values = jax.jit(jax.grad(total, has_aux=True))(logits)
    np.testing.assert_allclose(values, wanted, rtol=1e-5)
    assert np.isfinite(gradient).all()


def test_replaced_fields_outlast_the_warm_up_and_a_replaced_loss_ends_it():
    rule = posthoc.AugmentedRule()
    changed = dataclasses.replace(methods.gce(cost=COST), rule=rule, normalize_outputs=True)
    assert (changed.at_step(5, 10).rule, changed.at_step(5, 10).normalize_outputs) == (rule, True)
    own = dataclasses.replace(changed, loss=losses.cross_entropy)
    assert own.at_step(5, 10).loss is losses.cross_entropy
    with pytest.raises(ValueError, match="total_steps"):
        changed.at_step(0, 0)
    with pytest.raises((InputError, ValueError), match="ce_share"):
        methods.sigmoid(cost=COST, ce_share=2)


def clusters(classes, size, seed):
    """Unit Gaussians in 32 dimensions, and the Bayes risk on those very examples."""
    centres, rng = (
        np.random.default_rng(0).normal(0, 0.8, (classes, 32)),
        np.random.default_rng(seed),
    )
    labels = rng.integers(classes, size=size)
    inputs = centres[labels] + rng.normal(size=(size, 32))
    posterior = special.softmax(inputs @ centres.T - (centres**2).sum(1) / 2, axis=1)
    examples = data.Dataset(inputs.astype("f"), labels, list(map(str, range(classes))))
    return examples, np.minimum(1 - posterior.max(1), COST).mean()


def table_gce(classes, **options):
    table = np.hstack([1 - np.eye(classes), np.full((classes, 1), COST)])
    return methods.for_goal(posthoc.LeastCost(table=table.tolist()), "gce", options)


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("gce", 40),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [("gce", 200), ("sigmoid", 40), ("cs", 40), ("table", 40)]
        ),
    ],
)
def test_a_plain_network_nears_the_bayes_risk_where_the_papers_method_gives_up(name, classes):
    (train, _), (test, bayes) = clusters(classes, 200 * classes, 1), clusters(classes, 4000, 2)

    def risk(**options):
        is_table, rngs = name == "table", nnx.Rngs(0)
        method = (
            table_gce(classes, **options) if is_table else methods.named(name, cost=COST, **options)
        )
        last = nnx.Linear(128, method.num_outputs(classes), rngs=rngs)
        model = nnx.Sequential(nnx.Linear(32, 128, rngs=rngs), nnx.relu, last)
        result = fit(model, method, train, optimizer=optax.adam(0.003), epochs=10, batch_size=128)
        decided = result.predict(test)
        return metrics.zero_one_c(np.where(decided == classes, -1, decided), test.labels, cost=COST)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", training.CollapseWarning)
        paper = risk(**PAPER.get(name, PAPER["gce"]))
    default = risk()
    assert default < bayes + 0.045 < paper


@pytest.mark.extended
@pytest.mark.parametrize("name", ["gce", "cs"])
@pytest.mark.parametrize("released", [False, True])
def test_a_stopped_fit_resumes_as_it_began(name, released, tmp_path):
    default = methods.named(name, cost=COST)
    began = methods.named(name, cost=COST, **PAPER[name]) if released else default

    def run(method, **options):
        model = nnx.Linear(2, method.num_outputs(3), rngs=nnx.Rngs(0))
        return fit(model, method, POINTS, epochs=3, **options)

    with pytest.raises(KeyboardInterrupt):
        run(began, checkpoints=tmp_path, on_progress=signal_at(5, signal.SIGINT))
    if released:
        record = json.loads((tmp_path / "config.json").read_text())
        (tmp_path / "config.json").write_text(json.dumps(record | {"version": 1}))
    else:
        with pytest.raises(InputError, match="loss"):
            run(methods.named(name, cost=COST, **PAPER[name]), checkpoints=tmp_path)
    resumed, whole = run(default, checkpoints=tmp_path), run(began)
    assert (resumed.history, resumed.rule) == (whole.history, whole.rule)


@pytest.mark.extended
@pytest.mark.usefixtures("light_runs")
def test_a_run_stores_its_last_gamma_and_its_config_trains_it_again(tmp_path):
    config = workflows.TrainConfig(
        "digits", method="gce", epochs=2, model="mlp", keep_epoch="last", cost=0.4
    )
    run = workflows.train(config, tmp_path / "first")
    assert workflows.load(tmp_path / "first").rule.gamma == pytest.approx(0.9)
    again = workflows.train(run.config, tmp_path / "second")
    assert again.metrics["history"] == run.metrics["history"]
