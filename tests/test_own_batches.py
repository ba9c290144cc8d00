"""`fit` on a user's own pipeline, and with checkpoints."""

import dataclasses
import itertools
import signal

import numpy as np
import optax
import pytest
from flax import nnx

from jaxreject import InputError, data, methods, runs
from jaxreject.data import _stream
from tests.helpers import FOUR, LinenNet, fit, gaussians, snapshot

grain = _stream._import_grain()

TRAIN, HELD = gaussians(70)[0], gaussians(30, seed=1)[0]
EXAMPLES = grain.MapDataset.source(
    [
        {"image": x, "label": y, "id": "text"}
        for x, y in zip(TRAIN.inputs, TRAIN.labels, strict=True)
    ]
)
PAIRS = [(TRAIN.inputs[i : i + 32], TRAIN.labels[i : i + 32]) for i in (0, 32, 64)]
OWN = methods.rejection(
    lambda u, y: optax.softmax_cross_entropy_with_integer_labels(u, y), cost=0.2
)


def linear():
    return nnx.Linear(2, 4, rngs=nnx.Rngs(0))


def weights(result):
    return runs.named_arrays(result.model)


class Reshuffling:
    """As PyTorch's loader does, it draws a new order for each pass. It has no length."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)

    def __iter__(self):
        for rows in self.rng.permutation(64).reshape(2, 32):
            yield TRAIN.inputs[rows], TRAIN.labels[rows]


@pytest.fixture(scope="module")
def by_hand():
    model = linear()
    for inputs, labels in PAIRS * 2:
        grads = nnx.grad(lambda m, x=inputs, y=labels: OWN.loss(m(x), y).mean())(model)
        model.kernel[...] -= grads["kernel"][...]
        model.bias[...] -= grads["bias"][...]
    return model


@pytest.mark.parametrize(
    ("batches", "options"),
    [
        (PAIRS, {}),
        (EXAMPLES.batch(32), {}),
        (EXAMPLES.to_iter_dataset().batch(32), {}),
        (EXAMPLES.batch(32).repeat(), {"steps_per_epoch": 3}),
        (itertools.cycle([data.Dataset(*pair) for pair in PAIRS]), {"steps_per_epoch": 3}),
    ],
    ids=["list", "grain", "grain with no length", "endless", "iterator"],
)
def test_batches_give_the_plain_gradient_steps(by_hand, batches, options):
    options = options | {"optimizer": optax.sgd(1.0), "epochs": 2, "devices": FOUR[:2]}
    result = fit(linear(), OWN, batches, **options)
    assert result.class_names == ("0", "1", "2")
    np.testing.assert_allclose(result.model.kernel[...], by_hand.kernel[...], atol=1e-5)


def test_single_examples_train_as_a_dataset_and_batches_validate_as_one():
    held = [(HELD.inputs[:17], HELD.labels[:17]), (HELD.inputs[17:], HELD.labels[17:])]
    ours, plain = fit(linear(), OWN, EXAMPLES, held), fit(linear(), OWN, TRAIN, HELD)
    np.testing.assert_equal(weights(ours), weights(plain))
    assert ours.history == plain.history


def test_a_batch_that_the_devices_cannot_share_is_filled_and_multilabel_masks_reach_the_loss():
    labels = np.array([[1, 1]] * 5, bool)
    batch = {"x": TRAIN.inputs[:5], "y": labels, "where": labels & [[True, False]]}
    model = nnx.Linear(2, 2, rngs=nnx.Rngs(0))
    fit(model, methods.bce(), [batch], devices=FOUR)
    assert model.bias[0] > 0 == model.bias[1]


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        (iter(PAIRS), "runs out after one pass"),
        (EXAMPLES.batch(32).repeat(), "never end"),
        (EXAMPLES.repeat().to_iter_dataset().batch(32), "never end"),
        (EXAMPLES.to_iter_dataset(), "Batch them"),
        ([], "no batch"),
        (data.Source(TRAIN, HELD), "such as its `train`"),
        (3, "iterable of batches"),
        ([{"pixels": 1, "label": 0}], "Got the keys 'pixels', 'label'"),
        ([PAIRS[0], (PAIRS[1][0], PAIRS[1][1] + 1)], r"Batch 2: `labels` must be in \[0, 3\)"),
        ([PAIRS[0], (PAIRS[1][0] * np.nan, PAIRS[1][1])], "Batch 2: Example 0 .* NaN"),
    ],
)
def test_bad_batches(batches, message):
    with pytest.raises(InputError, match=message):
        fit(linear(), OWN, batches)


def stop_at(step):
    return lambda progress: progress.step == step and signal.raise_signal(signal.SIGINT)


def fit_linen(train, **options):
    return fit(LinenNet(dropout=0.5), OWN, train, HELD, epochs=3, batch_size=32, **options)


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(lambda: TRAIN, marks=pytest.mark.slow),
        Reshuffling,
        lambda: EXAMPLES.shuffle(0).slice(slice(64)).to_iter_dataset().batch(32),
    ],
    ids=["dataset", "reshuffling", "grain"],
)
@pytest.mark.extended
def test_a_stopped_fit_ends_as_an_undisturbed_one(source, tmp_path):
    for step in (2, 5):
        with pytest.raises(KeyboardInterrupt, match=f"saved at step {step}"):
            fit_linen(source(), checkpoints=tmp_path, on_progress=stop_at(step))
    steps = []
    resumed = fit_linen(source(), checkpoints=tmp_path, on_progress=steps.append)
    undisturbed = fit_linen(source())
    assert steps[0].step == 6
    np.testing.assert_equal(weights(resumed), weights(undisturbed))
    assert resumed.history == undisturbed.history


def test_a_folder_serves_only_its_own_fit(tmp_path):
    same = {"method": OWN, "checkpoints": tmp_path}
    first, steps = fit(linear(), **same), []
    again = fit(linear(), **same, on_progress=steps.append)
    np.testing.assert_equal((weights(again), steps), (weights(first), []))
    before = snapshot(tmp_path / "checkpoints")
    for change, message in (
        ({"method": methods.gce(cost=0.2)}, "the loss is not the same"),
        ({"optimizer": optax.adam(2e-3)}, "the optimiser is not the same"),
        ({"train": dataclasses.replace(TRAIN, inputs=-TRAIN.inputs)}, "fingerprint"),
        ({"seed": 1}, "seed is 0 there and 1 here"),
        ({"checkpoints": tmp_path / "checkpoints"}, "not a fit.*another `checkpoints`"),
    ):
        with pytest.raises(InputError, match=message):
            fit(linear(), **same | change)
    assert snapshot(tmp_path / "checkpoints") == before


def test_batches_in_another_order_resume_with_a_warning(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(linear(), OWN, Reshuffling(0), checkpoints=tmp_path, on_progress=stop_at(1))
    with pytest.warns(RuntimeWarning, match="does not resume exactly"):
        fit(linear(), OWN, Reshuffling(1), checkpoints=tmp_path)
