"""What XLA makes of the losses for an H100: `.ci/full h100`."""

import functools

import pytest
from jax.sharding import AxisType

from experiments.benchmarks import _h100, compiled_losses
from experiments.benchmarks.compiled_losses import BINARY, INTEGER, OPTAX, ROWS, SOFT

pytestmark = pytest.mark.slow
pytest.importorskip(_h100.PLUGIN)

CASES = INTEGER | SOFT | BINARY
# XLA splits a long row's reduction by the factors of its length, and pads a prime one.
SHAPES = [*compiled_losses.SHAPES, (1000, "bfloat16"), (8192, "bfloat16"), (49_999, "float32")]


def limit(name):
    """A pass for the summary and one for the gradient make 1.5. Soft labels may take a third."""
    return 1.6 if name in INTEGER else 2.4 if name in SOFT else 1.1


@functools.cache
def squared_error_traffic(outputs, dtype):
    case = compiled_losses.Case(lambda u, y: (u.astype("float32") - y) ** 2, "binary")
    return compiled_losses.figures(case, outputs, dtype)[0]


@pytest.mark.parametrize(("outputs", "dtype"), SHAPES)
@pytest.mark.parametrize("name", CASES)
def test_a_loss_moves_few_bytes_and_stores_no_logits(name, outputs, dtype):
    traffic, temporaries = compiled_losses.figures(CASES[name], outputs, dtype)
    # The caller's own sum over a prime number of outputs takes a pass, whatever the loss.
    plainest = squared_error_traffic(outputs, dtype) + 0.01 if name in BINARY else 0
    assert 1 <= traffic <= max(limit(name), plainest)
    assert temporaries < 0.1


@pytest.mark.parametrize("name", CASES)
def test_a_mask_costs_no_pass(name):
    traffic, temporaries = compiled_losses.figures(CASES[name], 32_769, "bfloat16", masked=True)
    assert 1 <= traffic <= limit(name)
    assert temporaries < 0.1


def test_more_passes_would_be_seen():
    traffic, temporaries = compiled_losses.figures(OPTAX["optax cross entropy"], 32_769, "bfloat16")
    assert traffic > 2.4
    assert temporaries > 1


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=lambda kind: kind.name)
@pytest.mark.parametrize("name", INTEGER | SOFT)
def test_cards_that_share_the_classes_exchange_a_few_numbers_for_each_row(name, kind):
    program = CASES[name].compiled(32_768, "bfloat16", _h100.mesh(kind, rows=2, classes=4))
    assert 0 < sum(each.bytes for each in program.collectives) < ROWS // 2 * 4 * 64
