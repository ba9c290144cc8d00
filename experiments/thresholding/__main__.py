"""Trains the settings and seeds that experiments/results/thresholding.csv lacks."""

import argparse
import itertools
import pathlib

import jax

from experiments.runner.results import RESULTS, Results
from experiments.thresholding import risks, settings

SEEDS = range(5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=pathlib.Path, default="data")
    parser.add_argument("--runs", type=pathlib.Path, default="runs/thresholding")
    parser.add_argument("--results", type=pathlib.Path, default=RESULTS)
    arguments = parser.parse_args()
    arguments.runs.mkdir(parents=True, exist_ok=True)
    results = Results(arguments.results)
    done = {(row["dataset"], row["recipe"], row["seed"]) for row in results.rows("thresholding")}
    for seed, setting in itertools.product(SEEDS, [*settings.UNTUNED, *settings.TUNED.values()]):
        key = {"dataset": setting.dataset, "recipe": setting.recipe, "seed": str(seed)}
        if tuple(key.values()) not in done:
            print(*key.values(), flush=True)
            parts = settings.parts(setting, arguments.data_dir, arguments.runs, seed)
            results.record("thresholding", [key | row for row in risks.rows(setting, parts, seed)])
            jax.clear_caches()  # Hundreds of compiled programs would exhaust the memory maps.


if __name__ == "__main__":
    main()
