"""Agreement with timm and PyTorch on inputs mild enough for them to be right."""

import jax
import numpy as np
import pytest

from experiments.benchmarks import peers
from jaxreject import losses

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
LOGITS = RNG.uniform(-6, 6, (50, 20)).astype(np.float32)
TAGS = (RNG.random((50, 20)) < 0.3).astype(np.float32)


def assert_agree(ours, theirs):
    import torch

    logits = torch.tensor(LOGITS, dtype=torch.float64, requires_grad=True)
    expected = theirs(logits, torch.tensor(TAGS, dtype=torch.float64))
    expected.backward()
    value, gradient = jax.value_and_grad(lambda x: ours(x, TAGS).sum())(LOGITS)
    np.testing.assert_allclose(value, expected.item(), 1e-5)
    np.testing.assert_allclose(gradient, logits.grad.numpy(), 1e-4, 1e-7)


@pytest.mark.parametrize(
    ("pos", "neg", "margin"), [(0, 4, 0.05), (1, 4, 0.05), (2, 2, 0), (0, 0, 0.2)]
)
def test_timms_asymmetric_loss(pos, neg, margin):
    # timm sums over the labels and averages over the batch.
    assert_agree(
        lambda x, y: losses.asymmetric(x, y, gamma_pos=pos, gamma_neg=neg, margin=margin) / len(x),
        peers.timm_asymmetric_loss(gamma_pos=pos, gamma_neg=neg, clip=margin),
    )


def test_pytorchs_binary_cross_entropy():
    import torch

    assert_agree(losses.binary_cross_entropy, torch.nn.BCEWithLogitsLoss(reduction="sum"))
