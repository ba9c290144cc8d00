"""Many verdicts at once: along a parameter, over losses and problems, and over the simplex."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from jaxreject import _checks
from jaxreject._errors import InputError, Note, as_latex, as_markdown, one_line, warn_of_notes
from jaxreject.problems import Problem
from jaxreject.verify._consistency import (
    GapSearch,
    check_problem,
    consistency,
    loss_and_decoder,
    stated_problem,
)
from jaxreject.verify._evaluation import Floats, Indices, Loss, WrongForm
from jaxreject.verify._results import Consistency, answer
from jaxreject.verify._tables import action_regrets, spread

_CELLS_A_SIDE, _RIVALS, _AT_ONCE = 36, 3, 400


def boundary(
    passes: Callable[[float], object], low: float, high: float, *, tolerance: float | None = None
) -> float:
    """Finds by bisection a parameter value at which a verdict changes between yes and no.

    If there are several, it finds one. Close to the boundary a failure may be too small to detect,
    so the result errs towards the failing side. An inconclusive verdict counts as a failure, with a
    warning if such verdicts hide the boundary.

    Args:
        passes: A function from a parameter to a result of `consistency` or `properness`, or to a
            `bool`.
        low: One end of the range. The verdict must be yes at one end, and no at the other.
        high: The other end, above `low`.
        tolerance: The width at which to stop. By default a thousandth of the range, which takes
            12 verdicts.

    Examples:
        >>> print(f"{boundary(lambda x: x**2 < 2, 0, 2):.2f}")
        1.42
    """
    _checks.FINITE.check("low", low)
    _checks.Interval(low, np.inf, "()").check("high", high)
    tolerance = (high - low) / 1000 if tolerance is None else tolerance
    _checks.POSITIVE.check("tolerance", tolerance)
    ends = {}
    for name, end in (("low", low), ("high", high)):
        if not getattr(verdict := passes(float(end)), "conclusive", True):
            raise InputError(f"The verdict at `{name}` is inconclusive. Move that end.\n{verdict}")
        ends[bool(verdict)] = float(end)
    if len(ends) == 1:
        word = "yes" if True in ends else "no"
        raise InputError(f"The verdict is {word} at both {low:g} and {high:g}. Try another range.")
    failure = ends[False]
    for _ in range(int(np.ceil(np.log2((high - low) / tolerance)))):
        middle = (ends[True] + ends[False]) / 2
        ends[bool(verdict := passes(middle))] = middle
        if not verdict and getattr(verdict, "conclusive", True):
            failure = middle
    if abs(failure - ends[True]) > 4 * tolerance:
        text = "It passes at {passes:.4g} and fails at {fails:.4g}. Between, it was inconclusive."
        warn_of_notes([Note("inconclusive", text, passes=ends[True], fails=failure)])
    return (ends[True] + ends[False]) / 2


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Survey:
    """The result of `survey`: a table with a row for each loss and a column for each problem.

    A cell is yes, no or inconclusive, or n/a where the loss does not accept the problem's inputs.

    Attributes:
        results: `results[loss][problem]`, by their names, is a `Consistency`, or None for n/a.
    """

    results: dict[str, dict[str, Consistency | None]]

    def _cells(self, escaped: Callable[[str], str] = str) -> list[list[str]]:
        header = ["loss", *next(iter(self.results.values()))]
        rows = [
            [name, *("n/a" if x is None else answer(x, "consistent") for x in row.values())]
            for name, row in self.results.items()
        ]
        return [[escaped(str(cell)) for cell in line] for line in (header, *rows)]

    @property
    def frame(self) -> Any:
        """The table as a pandas DataFrame, whose index is the losses."""
        try:
            import pandas as pd
        except ImportError:
            raise InputError("`frame` needs pandas. Install it, or read `results`.") from None
        header, *rows = self._cells()
        index = pd.Index(self.results, name=header[0])
        return pd.DataFrame([row[1:] for row in rows], index, header[1:])

    @property
    def markdown(self) -> str:
        """The table in Markdown."""
        header, *rows = self._cells(as_markdown)
        lines = header, ["---"] * len(header), *rows
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    @property
    def latex(self) -> str:
        """The table as a `tabular` environment. It needs the package booktabs."""
        cells = self._cells(as_latex)
        header, *rows = (" & ".join(line) + r" \\" for line in cells)
        lines = r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"
        return "\n".join([rf"\begin{{tabular}}{{{'l' * len(cells[0])}}}", *lines])

    def __repr__(self) -> str:
        cells = self._cells(one_line)
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)

    def _repr_markdown_(self) -> str:
        return self.markdown


def _by_name(problems: Mapping[str, Problem] | Iterable[Problem]) -> dict[str, Problem]:
    given = problems.values() if isinstance(problems, Mapping) else problems
    checked = [stated_problem(x) for x in (given if isinstance(given, Iterable) else [given])]
    names = problems if isinstance(problems, Mapping) else [x.name for x in checked]
    named = dict(zip(names, checked, strict=True))
    if not 0 < len(named) == len(checked):
        raise InputError(
            "`problems` must hold one problem or more, whose names differ. To name them yourself, "
            "give a dict from names to problems."
        )
    for problem in checked:
        check_problem(problem)
    return named


def _verdicts(name: str, loss: Loss, problems: dict[str, Problem]) -> dict[str, Consistency | None]:
    row: dict[str, Consistency | None] = dict.fromkeys(problems)
    misfits = []
    for title, problem in problems.items():
        try:
            row[title] = consistency(loss, problem)
        except InputError as error:
            misfits.append(error)
            is_misfit = isinstance(error, WrongForm) and error.name == "base"
            if not is_misfit or len(misfits) == len(problems):
                raise InputError(f"{name!r} on {title}: {error}") from error
    return row


def survey(
    losses: Mapping[str, Loss], problems: Mapping[str, Problem] | Iterable[Problem]
) -> Survey:
    """Checks the consistency of each loss for each problem, and returns a table of verdicts.

    Args:
        losses: A dict from names to losses. One that suits none of the problems raises an error.
        problems: From `jaxreject.problems`: a list, or a dict from names to problems.

    Examples:
        >>> from jaxreject import losses, problems
        >>> asked = {"mode": problems.classification(3), "median": problems.ordinal(3)}
        >>> survey({"cross entropy": losses.cross_entropy}, asked)
        loss           mode  median
        cross entropy  yes   no
    """
    if not isinstance(losses, Mapping) or not losses:
        raise InputError("`losses` must be a dict from names to losses, with at least one.")
    named = _by_name(problems)
    return Survey({name: _verdicts(name, loss, named) for name, loss in losses.items()})


def _triangles(side: int) -> Floats:
    """`[side**2, 3, 3]`: the simplex cut into triangles, each as its corners' posteriors."""
    lattice = np.array([*itertools.product(range(side + 1), repeat=3)])
    up, down = (lattice[lattice.sum(axis=1) == side + k, None] for k in (-1, 1))
    return np.concatenate([up + np.eye(3), down[down.min(axis=(1, 2)) > 0] - np.eye(3)]) / side


def decisions_on_simplex(base: Loss, problem: Problem) -> tuple[Floats, Indices, Indices, Floats]:
    """`_triangles`, and in each the best action, the worst that the loss allows, and its regret."""
    if len(table := stated_problem(problem).table) != 3:
        raise InputError(f"The simplex is of 3 classes, and this table has {len(table)} rows.")
    loss, decoder = loss_and_decoder(base, problem)
    cells = _triangles(_CELLS_A_SIDE)
    posteriors = np.array([0.32, 0.33, 0.35]) @ cells  # Off centre, where two classes would tie.
    regrets = action_regrets(posteriors, table)
    regrets[regrets < 1e-9 * spread(table)] = 0
    best = regrets.argmin(axis=1)
    rivals = np.where(regrets > 0, regrets, np.inf).argsort(axis=1)[:, :_RIVALS]
    rows, places = np.nonzero(np.take_along_axis(regrets, rivals, axis=1))
    wrong, allowed = rivals[rows, places], np.zeros_like(regrets)
    parts = 1 + len(rows) // _AT_ONCE
    for part in range(parts):  # Each is spread over the simplex, so that it shows the gaps' scale.
        at = rows[part::parts]
        with np.errstate(all="ignore"):
            search = GapSearch(loss, decoder, table, (posteriors[at], wrong[part::parts]))
            margins, _, zero, _ = search.evidence()
        loss.check_sound(search.found.unbounded)
        allowed[at[zero], search.wrong[zero]] = margins[zero]
    worst = allowed.max(axis=1)
    return cells, best, np.where(worst > 0, allowed.argmax(axis=1), best), worst
