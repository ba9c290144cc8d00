"""Measured and published figures, in percent, and the statistics on them."""

import pathlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy import stats

from experiments.runner.results import Row, read_csv

_PUBLISHED = pathlib.Path(__file__).parents[1] / "published"
_SIGNIFICANCE = 0.05

NOT_RUN = "not run"
LOSSES = ("bce", "focal", "asy", "spa")

BySeed = dict[str, float]


def published(table: str) -> list[Row]:
    return read_csv(_PUBLISHED / f"{table}.csv")


def matching(rows: Iterable[Row], **wanted: str) -> list[Row]:
    return [row for row in rows if all(row[name] == value for name, value in wanted.items())]


def best_published(dataset: str, cost: str) -> float:
    rows = matching(published("table_2"), dataset=dataset, cost=cost)
    return min(float(row["zero_one_c"]) for row in rows)


def distinct(rows: Iterable[Row], column: str) -> list[str]:
    return list(dict.fromkeys(row[column] for row in rows))


def by_seed(rows: Iterable[Row], column: str) -> BySeed:
    return {row["seed"]: 100 * float(row[column]) for row in rows if row[column]}


def mean(values: BySeed) -> float:
    return float(np.mean(list(values.values())))


def summary(values: BySeed, digits: int = 2) -> str:
    """The mean and, from two seeds on, its standard error."""
    if not values:
        return NOT_RUN
    error = f" ({stats.sem(list(values.values())):.{digits}f})" if len(values) > 1 else ""
    return f"{mean(values):.{digits}f}{error}"


def interval(values: BySeed, digits: int = 2, sign: str = "") -> str:
    """The mean, and half the width of its 95% t-interval over the seeds."""
    if len(values) < 2:
        return f"{mean(values):{sign}.{digits}f}" if values else NOT_RUN
    reach = stats.t.ppf(0.975, len(values) - 1) * stats.sem(list(values.values()))
    return f"{mean(values):{sign}.{digits}f} ± {reach:.{digits}f}"


def best_and_comparable(contenders: Mapping[str, BySeed]) -> set[str]:
    """The lowest mean, and those that a t-test paired by seed cannot tell from it at 5%."""
    tested = {name: values for name, values in contenders.items() if len(values) > 1}
    if len(tested) < 2:
        return set()
    lowest = min(tested.values(), key=mean)

    def is_worse(values: BySeed) -> bool:
        gaps = [round(values[seed] - lowest[seed], 9) for seed in values.keys() & lowest.keys()]
        if len(set(gaps)) < 2:  # No spread to test against.
            return len(gaps) > 1 and gaps[0] > 0
        return bool(stats.ttest_1samp(gaps, 0).pvalue < _SIGNIFICANCE)

    return {name for name, values in tested.items() if not is_worse(values)}


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    header = [name.capitalize() if name.islower() else name for name in header]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
