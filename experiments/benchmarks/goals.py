"""Error budgets, sets and miss rates beside MAPIE's, at the same guarantee; and their speed.

    python -m experiments.benchmarks.goals [--only {use,speed}] [--splits N]

The first table reads model_outputs/ in the folder that JAXREJECT_TEST_DATA names. For a budget,
MAPIE gets the best on the test rows of its testing procedures and of two grids of thresholds.
"""

import argparse
import functools
import itertools
import os
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from mapie import classification, risk_control
from numpy.typing import NDArray
from scipy import special

from experiments.benchmarks import _timing
from experiments.goals.calibration import MODELS, Given, real_outputs, splits
from jaxreject import posthoc
from jaxreject.cli import keep_freed_memory

RISK, DELTA, COVERAGE = 0.05, 0.05, 0.9
ROWS, CLASSES = 50_000, 1000
GRIDS = (np.linspace(0, 0.99, 100), special.expit(np.linspace(-2, 10, 100)))

Array = NDArray[Any]
Fit = Callable[[Array, Array], Callable[[Array], Any]]
_softmax = functools.partial(special.softmax, axis=1)
_apply = jax.jit(lambda rule, logits: rule(logits))


def ours(fit: Callable[..., posthoc.Rule], **goal: Any) -> Fit:
    return lambda logits, labels: functools.partial(_apply, fit(logits, labels, **goal))


def mapie_sets(logits: Array, labels: Array) -> Callable[[Array], Array]:
    peer = classification.SplitConformalClassifier(Given().fit(logits), COVERAGE, "lac")
    peer.conformalize(logits, labels)
    return lambda new: peer.predict_set(new)[1][..., 0]


def _risks(per_class: str | None, num_classes: int) -> list[Any]:
    """MAPIE abstains by NaN, which differs from itself."""

    def among(rows: Callable[[Array, Array], Array]) -> Any:
        return risk_control.BinaryRisk(lambda y, a: (a == a) & (a != y), rows, False)

    if per_class == "answers":
        return [among(lambda y, a, k=k: a == k) for k in range(num_classes)]
    if per_class == "misses":
        return [among(lambda y, a, k=k: y == k) for k in range(num_classes)]
    return [among(lambda y, a: a == a)]


def mapie_budget(per_class: str | None, grid: Array, method: str) -> Fit:
    def fit(logits: Array, labels: Array) -> Callable[[Array], Array]:
        risks, classes = _risks(per_class, logits.shape[1]), np.arange(logits.shape[1])
        peer = risk_control.MultiClassificationLTTController(
            _softmax,
            risks,
            [RISK] * len(risks),
            1 - DELTA,
            list_predict_params=grid,
            classes=classes,
            fwer_method=method,
        ).calibrate(logits, labels)
        if not len(peer.valid_predict_params):
            return lambda new: np.full(len(new), -1)
        peer.best_predict_param = peer.valid_predict_params.min()  # The one that answers most.
        return lambda new: np.nan_to_num(peer.predict(new).astype(float), nan=-1)

    return fit


def mapie_misses(scores: Array, labels: Array) -> Callable[[Array], Array]:
    grid = special.expit(np.linspace(-15, 5, 200))
    peer = risk_control.MultiLabelClassificationController(
        special.expit, "recall", "crc", COVERAGE, predict_params=grid
    )
    peer.calibrate(scores, labels.astype(int))
    return lambda new: peer.predict(new)[..., 0]


def paired(logits: Array, labels: Array) -> tuple[Array, Array]:
    """Multi-label rows: each is two examples, with the higher log-probability of each class."""
    half, every = len(labels) // 2, np.arange(logits.shape[1])
    scores = special.log_softmax(logits, axis=1)[: 2 * half].reshape(2, half, -1).max(axis=0)
    return scores, (labels[: 2 * half].reshape(2, half, 1) == every).any(axis=0)


def _use(fit: Fit, logits: Array, labels: Array, count: int) -> list[float]:
    """For sets, the mean size and the percentage of true classes held; else that answered."""
    found = []
    for fitted, test in splits(len(labels), count):
        given, y = np.asarray(fit(logits[fitted], labels[fitted])(logits[test])), labels[test]
        if given.ndim == 2:
            y = y if y.ndim == 2 else y[:, None] == np.arange(given.shape[1])
            found.append([given.sum(1).mean(), 100 * np.mean((given & y).sum(1) / y.sum(1))])
        else:
            found.append([100 * np.mean(given >= 0)])
    return np.mean(found, axis=0).tolist()


def _sizes(rows: tuple[Array, Array], count: int, *fits: Fit) -> str:
    return ", ".join("{:.3f} ({:.1f})".format(*_use(fit, *rows, count)) for fit in fits)


def _row(logits: Array, labels: Array, count: int) -> list[str]:
    def answered(per_class: str | None, *methods: str) -> str:
        own = ours(posthoc.fit_risk_rule, max_risk=RISK, delta=DELTA, per_class=per_class)
        peers = (mapie_budget(per_class, *how) for how in itertools.product(GRIDS, methods))
        first, *others = (_use(fit, logits, labels, count)[0] for fit in (own, *peers))
        return f"{first:.1f}, {max(others):.1f}"

    cells = [
        answered(None, "bonferroni_holm", "fixed_sequence"),
        _sizes((logits, labels), count, ours(posthoc.fit_set_rule, coverage=COVERAGE), mapie_sets),
    ]
    if logits.shape[1] > 10:  # 70 rows of a class certify nothing.
        return [*cells, "", ""]
    return [*cells, *(answered(kind, "bonferroni_holm") for kind in ("answers", "misses"))]


def print_use(count: int) -> None:
    rows = ([title, *_row(*real_outputs(name), count)] for title, name in MODELS.items())
    _timing.print_table(["ours, MAPIE's", "answered", "set size", "by answers", "by misses"], rows)
    fits = ours(posthoc.fit_miss_rule, max_miss_rate=1 - COVERAGE), mapie_misses
    pairs = paired(*real_outputs(MODELS["WideResNet, CIFAR-10"]))
    # One split, since MAPIE's fit takes many seconds.
    print(f"\nLabels flagged on pairs of CIFAR-10 images: {_sizes(pairs, 1, *fits)}")


def print_speed() -> None:
    """Each fits on all the rows, and then decides them all."""
    rng = np.random.default_rng(0)
    logits, labels = (
        rng.standard_normal((ROWS, CLASSES), np.float32),
        rng.integers(CLASSES, size=ROWS),
    )
    logits[np.arange(ROWS), labels] += rng.normal(5, 2, ROWS)
    logits *= 3
    contests = {
        "sets": (ours(posthoc.fit_set_rule, coverage=COVERAGE), mapie_sets),
        "error budget": (
            ours(posthoc.fit_risk_rule, max_risk=RISK, delta=DELTA),
            mapie_budget(None, GRIDS[0], "bonferroni_holm"),
        ),
    }
    rows, on_device = [], jax.device_put(logits)
    for name, (own, peer) in contests.items():
        runs = {"NumPy": (own, logits), "JAX": (own, on_device), "MAPIE": (peer, logits)}
        jobs = {
            side: lambda fit=fit, u=u: np.asarray(fit(u, labels)(u))
            for side, (fit, u) in runs.items()
        }
        *times, theirs = _timing.median_seconds(jobs, rounds=3).values()
        rows.append([name, *(f"{t:.2f} ({theirs / t:.1f}x)" for t in times), f"{theirs:.2f}"])
    header = [f"{ROWS:,} x {CLASSES:,}, in s", "from NumPy", "from a JAX array", "MAPIE"]
    _timing.print_table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["use", "speed"])
    parser.add_argument("--splits", type=int, default=10)
    options = parser.parse_args()
    keep_freed_memory()
    print(_timing.describe_machine(["jax", "mapie"]))
    warnings.simplefilter("ignore")  # Both warn where they can certify nothing.
    if options.only != "speed" and "JAXREJECT_TEST_DATA" in os.environ:
        print_use(options.splits)
    if options.only != "use":
        print_speed()


if __name__ == "__main__":
    main()
