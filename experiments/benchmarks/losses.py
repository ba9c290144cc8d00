"""The summed loss and its gradient on 4M logits, beside optax, PyTorch and timm.

    python -m experiments.benchmarks.losses

It runs on JAX's default device. PyTorch and timm take part where they can use the same one.
"""

import argparse
import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from experiments.benchmarks import _timing, peers
from jaxreject import costs, losses, weights
from jaxreject.cli import keep_freed_memory

ROWS, CLASSES = 4096, 1000
BINARY_SHAPE, PAIRS_SHAPE = (1024, 4096), (256, 4000)
FLOOR, TIMM = "floor: one exp pass", "timm asymmetric"
HARD, SOFT = "optax cross entropy", "optax cross entropy, soft labels"
# Ours, and the nearest loss to it.
PAIRS = [
    ("spa", "optax BCE"),
    ("asymmetric", "optax focal"),
    ("binary_cross_entropy", "PyTorch BCE"),
    ("rejection_surrogate", HARD),
    ("cross_entropy, soft labels", SOFT),
    ("generalized_cross_entropy, soft labels", SOFT),
    ("softmax_focal, soft labels", SOFT),
    ("action_surrogate", SOFT),
    ("action_surrogate", "rejection_surrogate"),
    ("softmax_deferral", HARD),
    ("one_vs_all_deferral", "optax BCE"),
    ("asymmetric_softmax_deferral", HARD),
    ("realizable_deferral", HARD),
    ("deep_gamblers", HARD),
    ("tied_surrogate", HARD),
    ("tied_surrogate, soft labels", SOFT),
    ("brier", HARD),
    ("brier, soft labels", SOFT),
    ("beta", "optax BCE"),
    ("proper", "optax BCE"),
    ("label_pair_regularizer", "label_pair_regularizer, boolean labels"),
]
GROWN = ("spa", "asymmetric", "rejection_surrogate", "label_pair_regularizer", HARD)


def compile_jax(function: Callable[..., Any], *arrays: Any) -> tuple[Callable[[], Any], int | None]:
    """A call that waits for its result, and the bytes of its temporary buffers."""
    arrays = jax.device_put(arrays)
    compiled = jax.jit(function).lower(*arrays).compile()
    temporary = getattr(compiled.memory_analysis(), "temp_size_in_bytes", None)
    return lambda: jax.block_until_ready(compiled(*arrays)), temporary


def value_and_gradient(loss: Callable[..., Any]) -> Callable[..., Any]:
    return jax.value_and_grad(lambda logits, *labels: loss(logits, *labels).sum())


def with_experts(loss: Callable[..., Any]) -> Callable[..., Any]:
    return lambda logits, labels, experts: loss(logits, labels, experts=experts)


def torch_calls(logits: Any, labels: Any) -> dict[str, Callable[[], Any]]:
    device = _timing.torch_device()
    if device is None:
        return {}
    import torch

    x, y = (
        torch.tensor(logits, device=device, requires_grad=True),
        torch.tensor(labels, device=device),
    )

    def run(loss: Callable[..., Any]) -> None:
        torch.autograd.grad(loss(x, y), x)
        if device == "cuda":
            torch.cuda.synchronize()

    found = {"PyTorch BCE": torch.nn.BCEWithLogitsLoss(reduction="sum")}
    if importlib.util.find_spec("timm"):
        found[TIMM] = peers.timm_asymmetric_loss(gamma_pos=0)
    return {name: functools.partial(run, loss) for name, loss in found.items()}


def growth(case: tuple[Any, ...], rounds: int) -> list[str]:
    """The time and the memory at ten times the rows, over those at the case's own."""
    loss, *arrays = case
    calls, memory = {}, {}
    for times in (1, 10):
        tiled = (np.concatenate([array] * times) for array in arrays)
        calls[str(times)], temporary = compile_jax(value_and_gradient(loss), *tiled)
        memory[times] = times * arrays[0].nbytes + (temporary or 0)  # The gradient, too.
    seconds = _timing.median_seconds(calls, rounds)
    return [f"{seconds['10'] / seconds['1']:.1f}x", f"{memory[10] / memory[1]:.1f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    keep_freed_memory()  # Or the time of each contender is largely that of its page faults.
    rng = np.random.default_rng(0)
    logits = 3 * rng.standard_normal((ROWS, CLASSES), np.float32)
    augmented = 3 * rng.standard_normal((ROWS, CLASSES + 1), np.float32)
    scores = 3 * rng.standard_normal(BINARY_SHAPE, np.float32)
    tags, classes = rng.random(BINARY_SHAPE) < 0.05, rng.integers(CLASSES, size=ROWS)
    floats, soft = tags.astype(np.float32), rng.dirichlet(np.ones(CLASSES), ROWS).astype(np.float32)
    experts = np.where(rng.random(ROWS) < 0.8, classes, rng.integers(CLASSES, size=ROWS))[:, None]

    ours = {name: getattr(losses, name) for name in ("spa", "asymmetric", "binary_cross_entropy")}
    cases: dict[str, tuple[Any, ...]]
    cases = {name: (loss, scores, floats) for name, loss in ours.items()}
    cases |= {f"{name}, boolean labels": (loss, scores, tags) for name, loss in ours.items()}
    cases |= {
        f"{name}, soft labels": (getattr(losses, name), logits, soft)
        for name in ("cross_entropy", "generalized_cross_entropy", "softmax_focal")
    }
    cases |= {
        name: (with_experts(getattr(losses, name)), augmented, classes, experts)
        for name in losses.__all__
        if name.endswith("_deferral")
    }
    tied, powers = functools.partial(losses.tied_surrogate, cost=0.1), {"a": 0.3, "b": -0.4}
    for name, loss in {"tied_surrogate": tied, "brier": losses.brier}.items():
        cases |= {name: (loss, augmented, classes), f"{name}, soft labels": (loss, logits, soft)}
    weight = functools.partial(weights.beta, **powers)
    cases["beta"] = functools.partial(losses.beta, **powers), scores, floats
    cases["proper"] = functools.partial(losses.proper, weight=weight), scores, floats
    ranked, few = 3 * rng.standard_normal(PAIRS_SHAPE, np.float32), rng.random(PAIRS_SHAPE) < 0.002
    cases["label_pair_regularizer"] = losses.label_pair_regularizer, ranked, few.astype(np.float32)
    cases["label_pair_regularizer, boolean labels"] = losses.label_pair_regularizer, ranked, few
    table = costs.rejection(CLASSES, cost=0.1)
    cases |= {
        "action_surrogate": (losses.action_surrogate, augmented, table[classes]),
        "deep_gamblers": (functools.partial(losses.deep_gamblers, payoff=2), augmented, classes),
        "rejection_surrogate": (
            functools.partial(losses.rejection_surrogate, cost=0.1),
            augmented,
            classes,
        ),
        "optax BCE": (optax.sigmoid_binary_cross_entropy, scores, floats),
        "optax focal": (optax.sigmoid_focal_loss, scores, floats),
        HARD: (optax.softmax_cross_entropy_with_integer_labels, augmented, classes),
        SOFT: (optax.softmax_cross_entropy, logits, soft),
    }
    compiled = {FLOOR: compile_jax(jnp.exp, scores)}
    compiled |= {
        name: compile_jax(value_and_gradient(f), *data) for name, (f, *data) in cases.items()
    }
    in_torch = torch_calls(scores, floats)
    seconds = _timing.median_seconds(
        {n: call for n, (call, _) in compiled.items()} | in_torch, rounds
    )

    def megabytes(name: str) -> str:
        temporary = compiled[name][1] if name in compiled else None
        return "" if temporary is None else f"{temporary / 1e6:.0f}"

    def ratio(name: str, peer: str) -> str:
        return f"{seconds[peer] / seconds[name]:.2f}x" if peer in seconds else "not run"

    packages = ["jax", "optax", *["torch"] * bool(in_torch), *["timm"] * (TIMM in in_torch)]
    print(_timing.describe_machine(packages))
    _timing.print_table(
        ["work", "ms", "times the floor", "temporary MB"],
        (
            [n, f"{1e3 * t:.3g}", f"{t / seconds[FLOOR]:.1f}", megabytes(n)]
            for n, t in seconds.items()
        ),
    )
    _timing.print_table(["ours", "peer", "our speed"], ([*pair, ratio(*pair)] for pair in PAIRS))
    _timing.print_table(
        ["at ten times the rows", "time", "memory"],
        ([name, *growth(cases[name], min(rounds, 2))] for name in GROWN),
    )


if __name__ == "__main__":
    main()
