"""The default for tables: the whole `train` command, and one row's prediction."""

import argparse
import functools
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time
import timeit

import numpy as np
from sklearn.datasets import make_classification

from experiments.benchmarks._timing import describe_machine, print_table
from jaxreject import workflows

NUMBERS = 20


def train(rows: int, folder: pathlib.Path) -> tuple[float, float]:
    """The seconds of the command in a new process, and those of a prediction once it is warm."""
    inputs, labels = make_classification(
        rows, NUMBERS, n_informative=8, n_classes=3, random_state=0
    )
    header, table = ",".join([*(f"x{i}" for i in range(NUMBERS)), "label"]), folder / "table.csv"
    np.savetxt(table, np.c_[inputs, labels], "%.6g", ",", header=header, comments="")
    command = [sys.executable, "-m", "jaxreject", "train", str(table), "--out", str(folder / "run")]
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, timeout=600)
    seconds = time.perf_counter() - started
    predict = functools.partial(workflows.load(folder / "run").predict, inputs[:1])
    return seconds, statistics.median(timeit.repeat(predict, number=1, repeat=200))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[5000, 50_000])
    lines = []
    for rows in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as folder:
            training, predicting = train(rows, pathlib.Path(folder))
        lines.append([f"{rows:,}", f"{training:.0f} s", f"{1000 * predicting:.1f} ms"])
    print(describe_machine(["jax", "flax"]))
    print_table(["rows", "`jaxreject train`", "`run.predict` of one row"], lines)


if __name__ == "__main__":
    main()
