"""mAP, ECE and AURC beside scikit-learn and torchmetrics, and their growth at ten times the rows.

    python -m experiments.benchmarks.metrics

Neither peer has AURC. They are timed on its main work, the curve of precision against threshold,
and plain NumPy on the usual argsort and running sum, which mishandles ties.
"""

import argparse
import functools
import importlib.util
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn.calibration
import sklearn.metrics
from scipy import special

from experiments.benchmarks import _timing
from jaxreject import metrics

COCO_ROWS, COCO_LABELS, PREDICTIONS = 40_504, 80, 1_000_000
OURS = "jaxreject"


def multilabel(rows: int) -> tuple[Any, Any]:
    """Probabilities, and labels drawn from them: about three positives in a row, as in COCO."""
    rng = np.random.default_rng(0)
    p = special.expit(2 * rng.standard_normal((rows, COCO_LABELS), np.float32) - 4.8)
    return p, (rng.random(p.shape, np.float32) < p).astype(np.int64)


def confidences(rows: int) -> tuple[Any, Any]:
    """Top probabilities, and whether each is right: about nine in ten are."""
    rng = np.random.default_rng(0)
    p = special.expit(2 * rng.standard_normal(rows, np.float32) + 3.4)
    return p, (rng.random(rows) < p).astype(np.int64)


def plain_aurc(confidence: Any, right: Any) -> float:
    return np.mean(np.cumsum(1 - right[np.argsort(-confidence)]) / np.arange(1, len(right) + 1))


def torchmetrics_peers() -> dict[str, Callable[..., Any]]:
    if not importlib.util.find_spec("torchmetrics"):
        return {}
    import torch
    from torchmetrics.functional import classification as tm

    def on_tensors(function: Any, **keywords: Any) -> Callable[..., Any]:
        return lambda *arrays: function(
            *map(torch.from_numpy, arrays), validate_args=False, **keywords
        )

    return {
        "mAP": on_tensors(tm.multilabel_average_precision, num_labels=COCO_LABELS),
        "ECE": on_tensors(tm.binary_calibration_error),
        "AURC": on_tensors(tm.binary_precision_recall_curve),
    }


WORK: dict[str, tuple[Any, int, dict[str, Callable[..., Any]]]] = {
    "mAP": (
        multilabel,
        COCO_ROWS,
        {
            OURS: metrics.mean_average_precision,
            "scikit-learn": lambda p, y: sklearn.metrics.average_precision_score(y, p),
        },
    ),
    "ECE": (
        confidences,
        PREDICTIONS,
        {
            OURS: metrics.calibration_errors,
            "scikit-learn": lambda p, y: sklearn.calibration.calibration_curve(y, p, n_bins=15),
        },
    ),
    "AURC": (
        confidences,
        PREDICTIONS,
        {
            OURS: lambda p, y: metrics.aurc(p, y == 0),
            "scikit-learn": lambda p, y: sklearn.metrics.precision_recall_curve(y, p),
            "plain NumPy": plain_aurc,
        },
    ),
}


def peak_bytes(call: Callable[[], Any]) -> int:
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    rounds, from_torch = parser.parse_args().rounds, torchmetrics_peers()
    table = []
    for name, (make, rows, functions) in WORK.items():
        functions = functions | ({"torchmetrics": from_torch[name]} if from_torch else {})
        arrays = make(rows)
        calls = {who: functools.partial(function, *arrays) for who, function in functions.items()}
        larger = functools.partial(functions[OURS], *make(10 * rows))
        seconds = _timing.median_seconds(calls | {"larger": larger}, rounds)
        ours, growth = seconds.pop(OURS), seconds.pop("larger")
        table.append(
            [
                f"{name}, {' x '.join(f'{size:,}' for size in arrays[0].shape)}",
                f"{1e3 * ours:.1f}",
                ", ".join(f"{who} {1e3 * time:.0f}" for who, time in seconds.items()),
                f"{min(seconds.values()) / ours:.1f}x",
                f"{growth / ours:.1f}x, {peak_bytes(larger) / peak_bytes(calls[OURS]):.1f}x",
            ]
        )
    print(
        _timing.describe_machine(["numpy", "scikit-learn", *(["torchmetrics"] * bool(from_torch))])
    )
    header = [
        "work",
        "our ms",
        "peers' ms",
        "speed over the fastest",
        "time and memory at 10x the rows",
    ]
    _timing.print_table(header, table)


if __name__ == "__main__":
    main()
