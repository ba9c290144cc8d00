"""Plots, as Matplotlib figures. They touch no global state and need no display.

Matplotlib is slow to import and `predict` draws nothing, so it is imported on the first use.
"""

from __future__ import annotations

import functools
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from jaxreject import metrics
from jaxreject.decisions import REJECT

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxreject.training import Epoch

Bars = Mapping[str, Sequence[tuple[float | None, float | None]]]
"""For each method and cost, a mean and how far its bar reaches."""

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, RED, GREY = "#0072B2", "#E69F00", "#D55E00", "#666666"
_COLOURS = (GREY, BLUE, ORANGE, "#009E73", RED, "#CC79A7", "#56B4E9")
_MARKERS = "osD^vP"
_LONGEST_NAME, _MOST_TICKS = 40, 8
_MOST_CLASSES = 30
# The risk-coverage plot takes its scale from the curve past this coverage.
_SETTLED_COVERAGE = 0.1


def _font_families() -> Iterator[str]:
    """The usual one, and then all others on this machine that have a plain face."""
    from matplotlib import font_manager, rcParams

    yield from rcParams["font.family"]
    fonts = font_manager.fontManager.ttflist
    plain = {font.name for font in fonts if font.style == "normal" and font.weight == 400}
    # Matplotlib's last resort draws a box for every character.
    yield from sorted(name for name in plain if not name.startswith("Last Resort"))


def _drawn(family: str, characters: set[str]) -> set[str]:
    from matplotlib import font_manager

    try:
        wanted = font_manager.FontProperties(family=[family])
        font = font_manager.get_font(font_manager.findfont(wanted, fallback_to_default=False))
    except (OSError, RuntimeError, ValueError):  # Removed since it was listed, or only bitmaps.
        return set()
    return {character for character in characters if font.get_char_index(ord(character))}


def legible_names(
    classes: Mapping[int, str], noun: str = "class"
) -> tuple[list[str], dict[int, str]]:
    """The families to fall back through, and each class's name, or its number if none draws it."""
    lacking = set("".join(classes.values()) + f"{noun} 0123456789") - {"\n"}
    families = []
    for family in _font_families():
        if drawn := _drawn(family, lacking):
            families.append(family)
            lacking -= drawn
        if not lacking:
            break
    return families, {k: f"{noun} {k}" if lacking & set(n) else n for k, n in classes.items()}


def _blank_figure(height: float) -> Figure:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, height), dpi=120, layout="constrained")
    # A notebook can show a figure by itself only after pyplot has been used.
    figure._repr_png_ = functools.partial(as_png, figure)  # type: ignore[attr-defined]
    return figure


def as_png(figure: Figure) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()


def new_figure(columns: int = 1, *, height: float = 3.8) -> tuple[Figure, Any]:
    figure = _blank_figure(height)
    panels = figure.subplots(1, columns, squeeze=False)[0]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_axisbelow(True)
        panel.grid(color="#eeeeee")
    return figure, panels


def learning_curve(
    history: Sequence[Epoch],
    *,
    kept_epoch: int,
    risk_name: str = "0-1-c risk",
    percent: bool = True,
) -> Figure:
    """Plots the loss by epoch and, if there was a validation set, the validation risk."""
    numbers = [epoch.number for epoch in history]
    scale = 100 if percent else 1
    risks = [
        scale * epoch.validation_risk for epoch in history if epoch.validation_risk is not None
    ]
    figure, panels = new_figure(2 if risks else 1)
    panels[0].plot(numbers, [e.train_loss for e in history], ".-", color=BLUE, label="training")
    panels[0].set_ylabel("loss")
    if risks:
        losses = [epoch.validation_loss for epoch in history]
        panels[0].plot(numbers, losses, ".-", color=ORANGE, label="validation")
        panels[1].plot(numbers, risks, ".-", color=ORANGE)
        panels[1].set(ylabel=f"validation {risk_name}" + " (%)" * percent)
    for panel in panels:
        panel.axvline(kept_epoch, color=GREY, linestyle=":", label="epoch kept")
        panel.locator_params("x", integer=True, min_n_ticks=1, nbins=10, steps=None)
        panel.set_xlabel("epoch")
    panels[0].legend(frameon=False)
    return figure


def risk_against_coverage(
    curve: metrics.RiskCoverage, *, coverage: float, error: float | None
) -> Figure:
    """Plots the risk-coverage curve, and marks the rule's operating point."""
    figure, (panel,) = new_figure()
    label = "accepting the most confident first"
    panel.plot(100 * curve.coverage, 100 * curve.risk, color=BLUE, label=label, zorder=2.6)
    if error is None:
        error, label = 0.0, "operating point: everything is rejected"
    else:
        label = f"operating point: {coverage:.1%} accepted, {error:.2%} of those wrong"
    panel.plot(100 * coverage, 100 * error, "o", color=RED, label=label, clip_on=False, zorder=3)
    # One mistake among the few most confident rows is a risk of up to 100%.
    settled = curve.risk.max(where=curve.coverage >= _SETTLED_COVERAGE, initial=error)
    top = max(125 * settled, 1)
    panel.set(xlabel="coverage: examples accepted (%)", xlim=(0, 100), ylim=(0, min(top, 100)))
    panel.set_ylabel("risk: errors among them (%)")
    panel.legend(frameon=False, loc="upper left")
    return figure


def rejections_per_class(
    decisions: ArrayLike, labels: ArrayLike, class_names: Sequence[str]
) -> Figure:
    """Plots the share of each true class that was rejected, and the share misclassified."""
    decisions, labels = np.asarray(decisions), np.asarray(labels)
    sizes = np.bincount(labels)
    rejected, wrong = (
        100 * np.bincount(labels, weights=outcome) / np.maximum(sizes, 1)
        for outcome in (decisions == REJECT, (decisions != REJECT) & (decisions != labels))
    )
    present = np.flatnonzero(sizes)
    shown = present[np.argsort(-rejected[present], kind="stable")][:_MOST_CLASSES]

    figure, (panel,) = new_figure(height=1.4 + 0.25 * len(shown))
    rows = np.arange(len(shown))
    panel.barh(rows, rejected[shown], color=BLUE, label="rejected")
    panel.barh(rows, wrong[shown], left=rejected[shown], color=RED, label="answered wrongly")
    families, names = legible_names({int(k): class_names[k] for k in shown})
    ticks = [f"{names[k]:.30}  (n = {sizes[k]:,})" for k in shown]
    panel.set_yticks(rows, ticks, parse_math=False, family=families)
    for k, tick in zip(shown, panel.get_yticklabels(), strict=True):
        if names[k] != class_names[k]:
            tick.set_gid(f"{names[k]}\n{class_names[k]}")
    panel.set(xlabel="share of the class (%)", xlim=(0, max(1.05 * (rejected + wrong).max(), 1)))
    panel.invert_yaxis()
    if len(shown) < len(present):
        panel.set_title(f"the {len(shown)} most rejected of {len(present):,} classes", size=10)
    figure.legend(frameon=False, loc="outside upper center", ncols=2)
    return figure


def stand_ins(figure: Figure) -> list[list[str]]:
    """Each number that stands in the figure for a name that no font draws, with that name."""
    ticks = (tick.get_gid() for panel in figure.axes for tick in panel.get_yticklabels())
    return [pair.split("\n", 1) for pair in ticks if pair]


def reliability_diagrams(bins_by_title: Mapping[str, metrics.Bins]) -> Figure:
    """Plots reliability diagrams side by side, each above a histogram of its bins' counts.

    The grey bars are the range in which a calibrated bin of that size falls 95 times in 100.
    """
    figure = _blank_figure(height=4.6)
    panels = figure.subplots(
        2, len(bins_by_title), sharex=True, sharey="row", squeeze=False, height_ratios=[3, 1]
    )
    for (diagram, counts), (title, bins) in zip(panels.T, bins_by_title.items(), strict=True):
        count, probability, frequency = (field[bins.counts > 0] for field in bins[1:])
        low, high = np.divide(scipy.stats.binom.interval(0.95, count, probability), [count])
        diagram.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
        diagram.vlines(probability, low, high, color="#cccccc", linewidth=4)
        diagram.plot(probability, frequency, ".-", color=BLUE, clip_on=False)
        diagram.set_title(title, size=10, parse_math=False)
        diagram.set(xlim=(0, 1), ylim=(0, 1))
        counts.bar(
            bins.edges[:-1],
            bins.counts,
            np.diff(bins.edges),
            align="edge",
            color=BLUE,
            edgecolor="white",
        )
        counts.set(xlabel="predicted probability", yscale="log")
    for panel in panels.flat:
        panel.spines[["top", "right"]].set_visible(False)
    panels[0, 0].set_ylabel("observed frequency")
    panels[1, 0].set(ylabel="count", ylim=(0.5, None))
    return figure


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
    families, legible = legible_names(dict(enumerate(levels, 1)), "method")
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
