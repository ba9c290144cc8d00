"""The result of a comparison: its figures and paired tests, and the forms that show them."""

import collections
import dataclasses
import io
import itertools
import math
import numbers
import pathlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import special

from jaxreject import _storage, posthoc, reports
from jaxreject._errors import InputError, input_error
from jaxreject.workflows._predict import csv_bytes, csv_cells

Row = dict[str, Any]
BySeed = Mapping[int, float | None]

_SIGNIFICANCE = 0.05
_ROUNDING = 1e-12  # Figures are counts over the test rows, so equal ones differ by this at most.
_MARK = "Written by jaxreject compare"
_FILES = ("rows.csv", "table.csv", "table.md", "table.tex", "figure.png")
_TITLES = {
    "zero_one_c": "0-1-c risk",
    "mean_cost": "mean cost",
    "rejection_rate": "rejected",
    "accepted_error": "accepted error",
    "mean_size": "set size",
    "set_coverage": "coverage",
    "miss_rate": "missed",
    "map_labels": "mAP@y",
    "map_examples": "mAP@x",
    "ece": "ECE",
}
# The first that the goal has ranks the methods, and the rest of its line stands beside it.
_SHOWN = (
    ("mean_cost", "rejection_rate", "accepted_error"),
    ("zero_one_c", "rejection_rate", "accepted_error"),
    ("mean_size", "set_coverage", "miss_rate"),
    ("map_labels", "map_examples", "ece"),
)
_NOT_AVERAGED = ("method", "cost", "seed", "chosen", "run")
_SHARES, _OWN_DIGITS = _TITLES.keys() - {"mean_cost", "mean_size"}, 3
RESERVED = (*_NOT_AVERAGED, "seeds", "seconds", "validation_risk", "difference", "p", "p_value")
_HIGHER_IS_BETTER = re.compile(
    r"(?<![a-z])(acc|accuracy|ap|auc|auroc|auprc|f1|map|miou|iou|precision|recall)(?![a-z])", re.I
)


class _Estimate(NamedTuple):
    """A mean over seeds, with its standard error. What is undefined is None."""

    mean: float | None
    error: float | None
    seeds: int

    @property
    def half_width(self) -> float | None:
        """Of the 95% interval."""
        if self.error is None:
            return None
        return self.error * float(special.stdtrit(self.seeds - 1, 1 - _SIGNIFICANCE / 2))

    @property
    def p_value(self) -> float | None:
        """Of the two-sided t-test that the mean is 0."""
        if self.mean is None or self.error is None:
            return None
        if self.error < _ROUNDING:
            return float(abs(self.mean) < _ROUNDING)
        return float(2 * special.stdtr(self.seeds - 1, -abs(self.mean) / self.error))


def _estimate(values: Sequence[float | None]) -> _Estimate:
    known = [value for value in values if value is not None]
    error = float(np.std(known, ddof=1)) / math.sqrt(len(known)) if len(known) > 1 else None
    return _Estimate(float(np.mean(known)) if known else None, error, len(known))


def _difference(values: BySeed, others: BySeed) -> _Estimate:
    """`values` less `others`, paired by seed."""
    pairs = ((value, others.get(seed)) for seed, value in values.items())
    return _estimate([a - b for a, b in pairs if a is not None and b is not None])


class _Column(NamedTuple):
    key: str
    is_a_share: bool
    digits: int = 2
    higher_is_better: bool = False

    @property
    def name(self) -> str:
        return _TITLES.get(self.key, self.key)

    @property
    def title(self) -> str:
        return self.name + " (%)" * self.is_a_share

    @property
    def scale(self) -> int:
        return 100 if self.is_a_share else 1

    def cell(self, line: Row, key: str, digits: int, sign: str = "") -> str:
        mean, error = line[key], line[f"{key}_se"]
        if mean is None:
            return "n/a"
        text = f"{self.scale * mean:{sign}z.{digits}f}"
        return text if error is None else f"{text} ({self.scale * error:.{digits}f})"


def _columns(row: Row, goal: posthoc.Goal) -> list[_Column]:
    # Under an error budget the error is fixed, and at a coverage the share that is rejected.
    budget = ("rejection_rate", "accepted_error")
    otherwise = budget[::-1] if goal.name == "coverage" else budget
    present = row.keys() - ({"zero_one_c"} if row.get("zero_one_c") is None else set())
    keys = next((keys for keys in _SHOWN if keys[0] in present), otherwise)
    amounts = {"mean_size"} | (set() if goal.risk_is_a_share else {"mean_cost"})
    return [_Column(key, key not in amounts, 2, key == "map_labels") for key in keys if key in row]


def _by_seed(rows: Sequence[Row], cost: float | None, key: str) -> dict[str, BySeed]:
    """Each method's figures."""
    found: dict[str, dict[int, float | None]] = {}
    for row in rows:
        if row["cost"] == cost:
            found.setdefault(row["method"], {})[row["seed"]] = row.get(key)
    return {**found}


def _summary(rows: Sequence[Row], cost: float | None, ranked_by: _Column) -> Iterator[Row]:
    figures = {key: _by_seed(rows, cost, key) for key in rows[0] if key not in _NOT_AVERAGED}
    ranked, sign = figures[ranked_by.key], -1 if ranked_by.higher_is_better else 1
    means = {name: _estimate([*values.values()]).mean for name, values in ranked.items()}
    scores = {name: sign * mean for name, mean in means.items() if mean is not None}
    first = next(iter(ranked))
    best = min(scores, key=scores.__getitem__, default=first)
    for method, values in ranked.items():
        line: Row = {"method": method, "cost": cost, "seeds": len(values)}
        for key, of_all in figures.items():
            line[key], line[f"{key}_se"], _ = _estimate([*of_all[method].values()])
        gap = _estimate([]) if method == first else _difference(values, ranked[first])
        yield line | {
            "difference": gap.mean,
            "difference_se": gap.error,
            "p_value": gap.p_value,
            "p_value_against_best": _difference(values, ranked[best]).p_value,
        }


def _p_text(p: float | None) -> str:
    return "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `compare`, which prints as a table. Rates are fractions, or None if undefined.

    Attributes:
        rows: A dictionary for each `method`, `cost` and `seed`, with the test metrics, the
            `validation_risk`, the `chosen` hyperparameters, the `seconds` of training, and the name
            of its `run` folder inside `path`.
        summary: A dictionary for each method and cost, with each metric's mean and, under the
            suffix `_se`, its standard error. For the metric that ranks the methods, it also has the
            `difference` from the baseline, its `p_value`, and the `p_value_against_best`.
        notes: Warnings about models that collapsed.
        path: The output folder, if one was given.
    """

    rows: list[Row]
    summary: list[Row]
    notes: tuple[str, ...]
    path: pathlib.Path | None
    _columns: list[_Column]
    _setting: str

    @classmethod
    def from_rows(
        cls,
        rows: Iterable[Mapping[str, Any]] | Any,
        *,
        figure: str,
        higher_is_better: bool | None = None,
    ) -> "Comparison":
        """Builds a comparison, with its tests, table and plot, from results produced elsewhere.

        Args:
            rows: Dictionaries or a DataFrame, with `method`, `seed`, the metrics and optionally
                `cost`. The first method is the baseline, and every method needs the same seeds and
                costs. Each metric becomes a column, in which None or NaN means undefined. Give this
                library's metrics, such as `zero_one_c`, as fractions; they are shown in percent.
            figure: The name of the metric on which the methods are ranked and tested.
            higher_is_better: By default, true if the metric's name contains a word such as
                accuracy, F1, AUC, mAP, precision or recall. The caption states the direction.

        Examples:
            >>> errors = {"a": [0.21, 0.25, 0.23], "b": [0.18, 0.21, 0.21]}
            >>> rows = [
            ...     {"method": name, "seed": seed, "error": error}
            ...     for name in errors
            ...     for seed, error in enumerate(errors[name])
            ... ]
            >>> round(Comparison.from_rows(rows, figure="error").summary[1]["p_value"], 3)
            0.035
        """
        checked = _checked_rows(
            rows.to_dict("records") if hasattr(rows, "to_dict") else rows, figure
        )
        if higher_is_better is None:
            higher_is_better = bool(_HIGHER_IS_BETTER.search(figure))
        first, *others = (
            _Column(key, True) if key in _SHARES else _Column(key, False, _OWN_DIGITS)
            for key in dict.fromkeys([figure, *checked[0]])
            if key == figure or key not in _NOT_AVERAGED
        )
        columns = [first._replace(higher_is_better=higher_is_better), *others]
        setting = f"({'higher' if higher_is_better else 'lower'} {first.name} is better)"
        return _summarised(checked, columns, setting)

    def _caption(self, mark: str) -> str:
        baseline, seeds = self.summary[0]["method"], self.summary[0]["seeds"]
        caption = f"Test figures {self._setting}".strip() + (
            f": means over {seeds} seeds, with standard errors in brackets."
            if seeds > 1
            else ": one seed, which gives no standard error and no test."
        )
        if self._has_rivals:
            caption += f" Differences are in {self._columns[0].name}, from {baseline}."
        if self._has_rivals and seeds > 1:
            caption += (
                f" Each p is from a two-sided t-test, paired by seed. The best {mark}, with those "
                "that such a test cannot tell from it at 5%."
            )
        return caption

    @property
    def _has_rivals(self) -> bool:
        return len({line["method"] for line in self.summary}) > 1

    def _table(self, mark: str = "is in bold") -> reports.ComparisonTable:
        (first, *others), lines = self._columns, self.summary
        # More digits for small figures, such as those of rare labels.
        least = (
            min(filter(None, (abs(line[first.key] or 0) for line in lines)), default=1)
            * first.scale
        )
        digits, marked = max(first.digits, 2 + (least < 1) + (least < 0.01)), []
        columns = {} if lines[0]["cost"] is None else {"cost": [f"{x['cost']:g}" for x in lines]}
        columns["method"] = [line["method"] for line in lines]
        names = len(columns)
        columns[first.title] = [first.cell(line, first.key, digits) for line in lines]
        if self._has_rivals:
            columns["difference"] = [
                ""
                if x["method"] == lines[0]["method"]
                else first.cell(x, "difference", digits, "+")
                for x in lines
            ]
        if self._has_rivals and lines[0]["seeds"] > 1:
            columns["p"] = [_p_text(line["p_value"]) for line in lines]
            against_best = (line["p_value_against_best"] or 0 for line in lines)
            marked = [index for index, p in enumerate(against_best) if p >= _SIGNIFICANCE]
        for other in others:
            columns[other.title] = [other.cell(line, other.key, other.digits) for line in lines]
        rows = [list(row) for row in zip(*columns.values(), strict=True)]
        return reports.ComparisonTable(
            self._caption(mark), list(columns), rows, names, marked, self.notes
        )

    @property
    def frame(self) -> Any:
        """`summary` as a pandas DataFrame."""
        try:
            import pandas as pd
        except ImportError:
            raise InputError("`frame` needs pandas. Install it, or read `summary`.") from None
        return pd.DataFrame(self.summary)

    @property
    def markdown(self) -> str:
        """The table in Markdown, with its caption and notes."""
        return self._table().markdown()

    @property
    def latex(self) -> str:
        """The table as a LaTeX `table` environment, which needs the booktabs package."""
        return self._table().latex()

    def plot(self) -> Any:
        """Returns a Matplotlib figure of the ranking metric and its paired differences."""
        first, costs = self._columns[0], list(dict.fromkeys(row["cost"] for row in self.summary))
        levels: dict[str, list[Any]] = {}
        gaps: dict[str, list[Any]] = {}
        for cost in costs:
            ranked = _by_seed(self.rows, cost, first.key)
            for name, values in ranked.items():
                level = _estimate([*values.values()])
                gap = _difference(values, next(iter(ranked.values())))
                levels.setdefault(name, []).append((level.mean, level.error))
                gaps.setdefault(name, []).append((gap.mean, gap.half_width))
        return reports.comparison(costs, levels, gaps, title=first.title, scale=first.scale)

    def __repr__(self) -> str:
        return self._table("has a star").text()

    def _repr_markdown_(self) -> str:
        return self.markdown


def as_figure(name: str, value: Any) -> float | None:
    """One number, or None where it is undefined."""
    if value is not None and (np.ndim(value) or np.asarray(value).dtype.kind not in "biuf"):
        raise InputError(f"The figure {name!r} must be one number; got {value!r:.60}.")
    return None if value is None or not math.isfinite(value) else float(value)


def _checked_rows(given: Iterable[Mapping[str, Any]], figure: str) -> list[Row]:
    """With the same keys in each, and a row for every method, cost and seed."""
    given = list(given)
    for row in given or [{}]:
        if missing := [key for key in ("method", "seed", figure) if key not in row]:
            raise InputError(f"Each row needs {missing[0]!r}; got one with {list(row)}.")
    figures = dict.fromkeys(
        key
        for row in given
        for key, value in row.items()
        if key == figure
        or (key not in _NOT_AVERAGED and isinstance(value, numbers.Real | jax.Array))
    )
    if taken := figures.keys() & {*_NOT_AVERAGED, "seeds", "difference", "p", "p_value"}:
        raise InputError(f"The table has a column {min(taken)!r} of its own. Rename that figure.")
    rows = [
        {
            "method": str(row["method"]),
            "cost": as_figure("cost", row.get("cost")),
            "seed": row["seed"],
        }
        | {key: as_figure(key, row.get(key)) for key in figures}
        for row in given
    ]
    found = collections.Counter((row["method"], row["cost"], row["seed"]) for row in rows)
    for method, cost, seed in itertools.product(*map(dict.fromkeys, zip(*found, strict=True))):
        if (count := found[method, cost, seed]) != 1:
            raise InputError(
                f"The tests are paired, so each method needs one row for each cost and seed. "
                f"{method!r} has {count} at cost {cost} and seed {seed}."
            )
    return rows


def _summarised(
    rows: Sequence[Row],
    columns: list[_Column],
    setting: str,
    notes: Sequence[str] = (),
    path: pathlib.Path | None = None,
) -> Comparison:
    order = list(dict.fromkeys(row["method"] for row in rows))
    rows = sorted(rows, key=lambda row: (row["cost"] or 0, order.index(row["method"])))
    costs = dict.fromkeys(row["cost"] for row in rows)
    summary = [line for cost in costs for line in _summary(rows, cost, columns[0])]
    return Comparison(rows, summary, tuple(notes), path, columns, setting)


def comparison_of(
    rows: Sequence[Row],
    goal: posthoc.Goal,
    notes: Sequence[str],
    path: pathlib.Path | None,
    *,
    metrics: Sequence[str] = (),
) -> Comparison:
    """`rows` have the baseline first. `metrics` are the user's own figures among them."""
    usual = _columns({k: v for k, v in rows[0].items() if k not in metrics}, goal)
    columns = [*usual, *(_Column(name, False, _OWN_DIGITS) for name in metrics)]
    is_stated = rows[0]["cost"] is None and goal.name != "none"
    return _summarised(rows, columns, reports.describe_goal(goal) if is_stated else "", notes, path)


def check_folder(folder: pathlib.Path, *, will_train: bool = False) -> None:
    """Refuses a folder in which `write_files` would replace a file of the user's.

    Tables with no record can equal the new ones only if no model is still to be trained.
    """
    if folder.exists() and not folder.is_dir():
        template = "{path} is a file, and a comparison needs a folder. Choose another {option.out}."
        raise input_error(template, path=folder)
    paths = [folder / name for name in _FILES]
    _storage.check_replaceable(paths, "compare", may_equal=lambda _: not will_train)


def _as_csv(rows: list[Row]) -> bytes:
    return csv_bytes([csv_cells(rows[0]), *(csv_cells(map(row.get, rows[0])) for row in rows)])


def write_files(comparison: Comparison, folder: pathlib.Path) -> None:
    figure = io.BytesIO()
    comparison.plot().savefig(figure, format="png", dpi=200, metadata={"Software": _MARK})
    contents = {
        "rows.csv": _as_csv(comparison.rows),
        "table.csv": _as_csv(comparison.summary),
        "table.md": f"<!-- {_MARK} -->\n\n{comparison.markdown}\n".encode(),
        "table.tex": f"% {_MARK}. It needs the package booktabs.\n{comparison.latex}\n".encode(),
        "figure.png": figure.getvalue(),
    }
    _storage.write_outputs({folder / name: contents[name] for name in _FILES}, "compare")
