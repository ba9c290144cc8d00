"""How long cells will take here."""

import functools
import statistics
import timeit

import jax
import jax.numpy as jnp

from experiments.runner.grid import Cell, combinations
from experiments.runner.results import Results

_SHARE_OF_PEAK = 0.4  # What the default CNN's step reaches of a CPU's matrix-product rate.
_SECONDS_BESIDES_TRAINING = 10


@functools.cache
def _teraflops_a_second() -> float:
    side = 1024 if jax.default_backend() == "cpu" else 8192
    matrix, square = jnp.ones((side, side)), jax.jit(lambda x: x @ x)
    seconds = min(timeit.repeat(lambda: square(matrix).block_until_ready(), number=1, repeat=5))
    devices = 1 if jax.default_backend() == "cpu" else jax.device_count()
    return _SHARE_OF_PEAK * devices * 2 * side**3 / seconds / 1e12


def teraflops(cell: Cell) -> float:
    return cell.teraflops * len(combinations(cell.choose))


def seconds(cells: list[Cell], results: Results, hardware: str) -> float:
    """By like runs on this hardware or, where there are none, by their arithmetic."""
    rows = [row for table in {cell.table for cell in cells} for row in results.rows(table)]

    def training(cell: Cell) -> float:
        like = (cell.dataset, cell.recipe, hardware)
        times = [
            float(r["seconds"]) for r in rows if (r["dataset"], r["recipe"], r["hardware"]) == like
        ]
        return statistics.median(times) if times else teraflops(cell) / _teraflops_a_second()

    return sum(training(cell) + _SECONDS_BESIDES_TRAINING for cell in cells)


def in_words(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} seconds"
