"""The figure of a comparison of methods."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxreject.reports import _fonts
from jaxreject.reports._plots import BLUE, GREY, ORANGE, RED, new_figure

Bars = Mapping[str, Sequence[tuple[float | None, float | None]]]
"""For each method and cost, a mean and how far its bar reaches."""

_COLOURS = (GREY, BLUE, ORANGE, "#009E73", RED, "#CC79A7", "#56B4E9")
_MARKERS = "osD^vP"
_LONGEST_NAME, _MOST_TICKS = 40, 8


def _by_cost(panel: Any, costs: Sequence[Any], values: Any, styles: Sequence[Any]) -> list[Any]:
    # Side by side, so that no bar hides another.
    shifts = (
        np.linspace(-1, 1, len(values) + 2)[1:-1] * min(np.diff(costs).min(), np.ptp(costs) / 3) / 6
    )
    lines = [
        panel.errorbar(np.add(costs, shift), *own.T, linewidth=1.2, markersize=4, **style)
        for own, shift, style in zip(values, shifts, styles, strict=True)
    ]
    if len(costs) <= _MOST_TICKS:
        panel.set_xticks(costs, [f"{cost:g}" for cost in costs])
    panel.set_xlabel("cost of abstaining")
    return lines


def comparison(
    costs: Sequence[float | None], levels: Bars, gaps: Bars, *, title: str, scale: float
) -> Figure:
    """Each method's figure, beside its difference from the first method's."""
    families, legible = _fonts.legible(dict(enumerate(levels, 1)), "method")
    names = [n if len(n) <= _LONGEST_NAME else f"{n[:19]}...{n[-18:]}" for n in legible.values()]
    looks = zip(names, itertools.cycle(_COLOURS), itertools.cycle(_MARKERS))
    styles = [{"color": colour, "marker": marker} for _, colour, marker in looks]
    height = 3.6 + 0.07 * len(names) if len(costs) > 1 else 1.3 + 0.32 * len(names)
    figure, panels = new_figure(2 if len(names) > 1 else 1, height=height)
    words = {"parse_math": False, "family": families}
    sides = (
        (levels, title, "mean and standard error"),
        (gaps, f"difference from {names[0]}", "paired difference and 95% interval"),
    )
    for panel, (bars, label, heading) in zip(panels, sides, strict=False):
        values = scale * np.array(list(bars.values()), float)
        panel.set_title(heading if np.isfinite(values[..., 1]).any() else "one seed", size=10)
        if len(costs) > 1:
            lines = _by_cost(panel, costs, values, styles)
            panel.set_ylabel(label, **words)
            continue
        for row, (((mean, reach),), style) in enumerate(zip(values, styles, strict=True)):
            panel.errorbar(mean, row, xerr=reach, **style)
        panel.set_yticks(range(len(names)), names if bars is levels else [""] * len(names), **words)
        panel.set_ylim(len(names) - 0.5, -0.5)
        panel.set_xlabel(label, **words)
        if bars is gaps:
            panel.axvline(0, color=GREY, linewidth=0.8, zorder=1)
    if len(costs) > 1:
        across = max(min(len(names), 90 // (max(map(len, names)) + 8)), 1)
        # Matplotlib would leave out a name that starts with an underscore.
        legend = figure.legend(
            lines, ["x"] * len(names), frameon=False, loc="outside upper center", ncols=across
        )
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=name, **words)
    return figure
