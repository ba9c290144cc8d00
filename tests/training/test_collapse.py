"""A surrogate that gives up is reported early, and one that is merely slow is not."""

import dataclasses
import warnings

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from jaxreject import data, methods, training, workflows
from tests.helpers import FOUR, GCE, ONE, POINTS, fit, gaussians

STILL = optax.sgd(0.0)
CLASSES = np.arange(256) % 4
ONE_HOT = data.Dataset(np.eye(4, dtype=np.float32)[CLASSES], CLASSES, "abcd")


def fixed(rows):
    """A model whose logits for class k of `ONE_HOT` are `rows[k]`."""
    model = nnx.Linear(4, len(rows[0]), use_bias=False, rngs=nnx.Rngs(0))
    model.kernel[...] = jnp.array(rows, jnp.float32)
    return model


def with_last(row):
    return fixed([[5, 0, 0, 0, 0], [0, 5, 0, 0, 0], [0, 0, 5, 0, 0], row])


def findings(caught):
    """Each warning's code, its step, and any classes that it names."""
    notes = [each.message.args[0] for each in caught]
    return [(note.code, note.values["step"], *note.values.get("classes", ())) for note in notes]


def unnormalised():
    """Its features are large and positive, so one step moves the reject logit far."""
    rngs = nnx.Rngs(0)
    hidden = nnx.Linear(2, 256, bias_init=nnx.initializers.constant(4), rngs=rngs)
    head = nnx.Linear(256, 4, kernel_init=nnx.initializers.zeros, rngs=rngs)
    return nnx.Sequential(hidden, nnx.relu, head)


def test_a_runaway_is_reported_at_once_and_the_named_mend_works():
    steps, options = [], {"optimizer": optax.adam(0.02), "epochs": 50}
    with warnings.catch_warnings(), pytest.raises(training.CollapseWarning) as caught:  # noqa: PT012
        warnings.simplefilter("error", training.CollapseWarning)
        fit(unnormalised(), on_progress=steps.append, **options)
    assert len(steps) < 16
    (note,) = caught.value.args
    assert (note.code, note.values["step"], note.options) == ("runaway", 16, ("normalize_outputs",))

    mended = fit(unnormalised(), dataclasses.replace(GCE, normalize_outputs=True), **options)
    test, _ = gaussians(500, seed=1)
    assert np.mean(mended.predict(test) == test.labels) > 0.5


@pytest.mark.parametrize("devices", [ONE, pytest.param(FOUR, marks=pytest.mark.extended)])
def test_a_lost_class_is_named_once(devices):
    with pytest.warns(training.CollapseWarning) as caught:
        fit(with_last([0, 0, 0, 1, 40]), GCE, ONE_HOT, optimizer=STILL, epochs=10, devices=devices)
    assert findings(caught) == [("runaway_classes", 16, "d")]


@pytest.mark.extended
def test_an_unlearnt_class_gets_time_and_a_hard_one_is_left_alone():
    with pytest.warns(training.CollapseWarning) as caught:
        fit(with_last([1, 0, 0, 0, 3]), GCE, ONE_HOT, optimizer=STILL, epochs=100)
    assert findings(caught) == [("unlearnt_classes", 128, "d")]
    hard = fit(with_last([0, 0, 0, 1, 3]), GCE, ONE_HOT, optimizer=STILL, epochs=100)
    assert hard.predict(ONE_HOT)[:4].tolist() == [0, 1, 2, -1]


@pytest.mark.extended
@pytest.mark.parametrize(
    "method",
    [
        methods.tied(cost=0.1),
        dataclasses.replace(methods.cs(cost=0.1), normalize_outputs=False),
        methods.for_table(np.hstack([1 - np.eye(4), np.full((4, 1), 0.1)])),
    ],
    ids=["tied", "cs", "table"],
)
def test_other_surrogates_are_watched(method):
    model = fixed((np.eye(5)[:4] - 2 + 3 * np.eye(5)[4])[:, : method.num_outputs(4)])
    with pytest.warns(training.CollapseWarning) as caught:
        fit(model, method, ONE_HOT, optimizer=STILL, epochs=50)
    assert findings(caught) == [("rejects_everything", 128)]


@pytest.mark.extended
def test_a_stack_names_the_trial():
    rates = [training.Trial(GCE, optimizer_options={"learning_rate": r}) for r in (1e-4, 0.02)]
    with pytest.warns(training.CollapseWarning, match=r"trial 1 \(cost 0.2\)") as caught:
        training.fit_stack(
            lambda _: unnormalised(), rates, POINTS, optimizer=optax.adam, epochs=4, batch_size=64
        )
    assert len(caught) == 1


@pytest.mark.extended
@pytest.mark.usefixtures("light_runs")
def test_a_run_keeps_its_normalised_outputs(tmp_path):
    config = workflows.TrainConfig(
        "digits", method="gce", normalize_outputs=True, epochs=1, folds=1
    )
    workflows.train(config, tmp_path)
    assert workflows.load(tmp_path).model.norm.mean[...].shape == (11,)


def test_a_warm_up_is_given_half_of_the_run_to_recover():
    model, method = with_last([0, 0, 0, 1, 40]), methods.gce(cost=0.2)
    with pytest.warns(training.CollapseWarning) as caught:
        fit(model, method, ONE_HOT, optimizer=STILL, epochs=10)
    assert findings(caught) == [("runaway_classes", 32, "d")]
