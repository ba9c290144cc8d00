"""The summary of a row, against its definition in float64, however the row is split."""

import functools

import jax
import numpy as np
import pytest
from jax import export

from jaxreject import _summary, losses

RNG = np.random.default_rng(0)
LOGITS = np.float32(RNG.normal(size=(200, 12)).round(1) * RNG.choice([1, 10, 300], (200, 1)))
LOGITS[:, 1:][RNG.random((200, 11)) < 0.2] = -np.inf
LOGITS[:, 5] = LOGITS[:, 0]  # So that some rows tie for the top.
WEIGHTS = np.float32(RNG.random(LOGITS.shape) * (-np.inf < LOGITS))


def by_definition(logits, weights, power):
    argmax = len(logits) - 1 - np.argmax(logits[::-1])
    others = np.isfinite(logits) & (np.arange(len(logits)) != argmax)
    gaps, w = logits[argmax] - logits[others], weights[others]
    odds, fade = np.exp(-gaps), np.exp(-power * gaps)
    saturated = -np.expm1(-power * gaps) / power if power else gaps
    second = np.sort(logits[others])
    return _summary.Summary(
        logits[argmax],
        odds.sum(),
        argmax,
        _summary.Summary(second[-1], np.exp(second[:-1] - second[-1]).sum()),
        odds @ fade,
        odds @ (1 - fade),
        _summary.Weights(weights[argmax], w.sum(), w @ fade, w @ saturated),
    )


@functools.partial(jax.jit, static_argnums=1)
def merged(power, cuts):
    """Blocks of columns, merged from the last to the first."""
    total, everything = None, {"argmax": True, "runner_up": True, "powers": True}
    for start, stop in reversed(list(zip((0, *cuts), (*cuts, None), strict=True))):
        block = jax.numpy.asarray(LOGITS[:, start:stop]), WEIGHTS[:, start:stop]
        part = _summary.in_one_pass(*block, power, **everything)
        part = part._replace(argmax=part.argmax + start)
        total = part if total is None else _summary.merge(total, part, power)
    return total


@pytest.mark.parametrize("cuts", [(), (1, 2, 7)])
@pytest.mark.parametrize("power", [0.0, 0.7, 30.0])
def test_summaries_of_blocks_merge_into_that_of_the_row(power, cuts):
    rows = map(by_definition, LOGITS.astype(float), WEIGHTS.astype(float), [power] * len(LOGITS))
    expected = jax.tree.map(lambda *each: np.stack(each), *rows)
    check = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-30)
    jax.tree.map(check, merged(power, cuts), expected)


@pytest.mark.parametrize("loss", [losses.cross_entropy, losses.softmax_focal, losses.binary_focal])
def test_only_a_cpu_gets_its_polynomials_and_barriers(loss, pytestconfig):
    def has_cpu_form(platform):
        step = jax.jit(jax.value_and_grad(lambda u, w: loss(u, w).sum()))
        text = export.export(step, platforms=[platform])(LOGITS, WEIGHTS).mlir_module()
        return any(f"stablehlo.{op}" in text for op in ("round_nearest", "optimization_barrier"))

    assert has_cpu_form("cpu") != pytestconfig.getoption("accelerator_forms")
    assert not has_cpu_form("cuda")
    assert not has_cpu_form("tpu")
