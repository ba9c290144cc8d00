"""Plots of what `verify` found."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array

from jaxreject import problems, verify
from jaxreject._errors import InputError
from jaxreject.reports._plots import BLUE, GREY, ORANGE, RED, legible_names, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = BLUE, ORANGE, "#009E73", RED, "#CC79A7", "#56B4E9", "#000000", GREY
_CLASSES = "class 0", "class 1", "class 2"


def _verdict(result: verify.Properness) -> str:
    if result.nan:
        return result.nan
    if result.witness:
        return f"Not proper: {result.witness}"
    if {"proper", "strictly_proper"} & set(result.undecided):
        return "Proper, but whether strictly is inconclusive" if result else "Inconclusive"
    return "Strictly proper" if result.strictly_proper else "Proper, but not strictly"


def _draw_sides(panel: Any, p: Any, sides: Any, labels: tuple[str, str]) -> None:
    panel.plot(p, sides[0], color=BLUE, label=labels[0])
    panel.plot(p, sides[1], "--", color=ORANGE, label=labels[1])
    panel.set(xlabel="predicted probability p", xlim=(0, 1))


def _draw_link(panel: Any, result: verify.Properness, shown: Any) -> None:
    best, grid = result.best_scores[shown], result.grid[shown]
    panel.plot(best, grid, color=RED, label="best score")
    panel.plot(result.scores[shown], grid, ":", color=GREY, label="link used")
    # A probability whose best score is infinite goes at the edge.
    for edge, marker, endless in ((0, "<", best == -np.inf), (1, ">", best == np.inf)):
        heights = np.unique(np.round(20 * grid[endless])) / 20
        on_edge = {"transform": panel.get_yaxis_transform(), "clip_on": False}
        if len(heights):  # An empty unclipped line would wreck the layout.
            panel.plot(np.full_like(heights, edge), heights, marker, color=RED, ms=4, **on_edge)
    panel.set(title="link", xlabel="score", ylabel="probability", ylim=(0, 1))


def properness_curves(result: verify.Properness) -> Figure:
    """Plots a binary loss's partial losses, both sides of the properness identity, and its link."""
    figure, (partials, weight, link) = new_figure(3, height=4.2)
    figure.set_figwidth(11)
    shown = np.abs(result.grid - 0.5) < 0.498  # The tails would flatten all the rest.
    p = result.grid[shown]
    losses = result.positive_loss[shown], result.negative_loss[shown]
    _draw_sides(partials, p, losses, labels=("positive, $l_+$", "negative, $l_-$"))
    partials.set(title="partial losses", ylabel="loss")
    sides = np.stack([result.positive_side[shown], result.negative_side[shown]])
    _draw_sides(weight, p, sides, labels=("$-l_+'(p) / (1 - p)$", "$l_-'(p) / p$"))
    weight.set(title="weight, where the two agree", ylabel="weight")
    if (sides > 0).any() and not (sides < 0).any():
        weight.set_yscale("log", nonpositive="mask")
        low, high = weight.get_ylim()
        weight.set_ylim(max(min(low, high / 10), high / 1e6), 2 * high)
    _draw_link(link, result, shown)
    for panel in (partials, weight, link):
        panel.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=2)
    figure.suptitle(_verdict(result))
    return figure


def _curves(name: str, loss: Callable[[Array, Array], Array]) -> verify.Curves:
    try:
        return verify.two_class_curves(loss)
    except InputError as error:
        raise InputError(f"{name!r}: {error}") from error


def loss_curves(losses: Mapping[str, Callable[[Array, Array], Array]]) -> Figure:
    """Plots several losses together: their weight functions, their links and their partial losses.

    Args:
        losses: A dict from names to at most eight losses. Each is a binary `loss(logits, labels)`,
            or a multi-class one, which is drawn on two classes against the difference of their
            logits. One that is not recoverable has no weight where its probabilities share a score.
    """
    if not isinstance(losses, Mapping) or not 0 < len(losses) <= len(_COLOURS):
        raise InputError(
            f"`losses` must be a dict from names to losses, with 1 to {len(_COLOURS)}."
        )
    found = [_curves(name, loss) for name, loss in losses.items()]
    figure, (weight, link, *partials) = new_figure(4, height=3.9)
    figure.set_figwidth(13)
    usual = [x.best_scores[np.abs(x.probabilities - 0.5) < 0.45] for x in found]
    reaches = [1.3 * np.nanmax(np.abs([*scores, 2])) for scores in usual]
    scores, tops = np.median(reaches) * np.linspace(-1, 1, 401), []
    # Dashes keep apart the curves that coincide, as the links of all proper losses do.
    for curves, colour, dashes in zip(found, _COLOURS, 2 * ("-", "--", "-.", ":"), strict=False):
        line = {"color": colour, "linestyle": dashes}
        weight.plot(curves.probabilities, curves.weights, **line)
        link.plot(curves.best_scores, curves.probabilities, **line)
        values = curves.partial_losses(scores)[:, ::-1]
        for panel, side in zip(partials, values.T, strict=True):
            panel.plot(scores, side, **line)
        tops.append(np.max(values, where=np.isfinite(values), initial=0))
    weight.set(title="weight", xlabel="probability", xlim=(0, 1))
    if any((curves.weights > 0).any() for curves in found):
        weight.set_yscale("log")
        low, high = weight.get_ylim()
        weight.set_ylim(max(min(low, high / 10), high / 1e6), 1.5 * high)
    link.set(title="link", xlabel="best score", ylabel="probability", ylim=(0, 1))
    link.set_xlim(-max(reaches), max(reaches))
    for panel, title in zip(partials, ("loss of a positive", "loss of a negative"), strict=True):
        panel.set(title=title, xlabel="score", xlim=scores[[0, -1]])
        if 0 < 2 * np.median(tops) < max(tops):  # An exponential would flatten all the rest.
            panel.set_ylim(min(panel.dataLim.ymin, 0), 2 * np.median(tops))
    families, names = legible_names(dict(enumerate(map(str, losses))))
    style = {"frameon": False, "ncols": 4, "prop": {"family": families}}
    legend = figure.legend(link.lines, names.values(), loc="outside lower center", **style)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def consistency_gaps(result: verify.Consistency) -> Figure:
    """Plots the excess risk of each wrong action tried, which is positive for a consistent loss."""
    figure, (panel,) = new_figure()
    free, margins = result.is_free, result.margins
    paid = ~free & np.isfinite(result.gaps)
    panel.plot(margins[paid], result.gaps[paid], ".", color=BLUE, label="a posterior")
    on_floor = {"transform": panel.get_xaxis_transform(), "clip_on": False}
    if free.any():
        colour, label = (
            (RED, "no extra risk") if result.conclusive else (ORANGE, "too small to tell")
        )
        panel.plot(margins[free], np.zeros(free.sum()), "v", color=colour, label=label, **on_floor)
    if result.witness:
        ring = {"color": GREY, "mfc": "none", "ms": 13, "label": "the witness"}
        panel.plot([result.witness.regret], [0], "o", **ring, **on_floor)
    panel.set(xscale="log", xlim=(margins.min() / 2, 1.3 * margins.max()))
    if (result.gaps[paid] > 0).any():
        panel.set_yscale("log")
    panel.set_xlabel("regret: the wrong action's expected cost less the best one's")
    panel.set_ylabel("least extra risk of the wrong action")
    failure = "Not consistent" if result.conclusive else "Inconclusive"
    title = f"{'Consistent' if result.consistent else failure} for {result.problem}"
    panel.set_title(textwrap.fill(title, 80), parse_math=False)
    panel.legend(frameon=False, loc="upper left")
    return figure


def decision_simplex(
    loss: Callable[[Array, Array], Array], problem: problems.Problem | None = None
) -> Figure:
    """Plots the Bayes action, the loss's action and its regret on the simplex of three classes.

    Where the loss's best scores allow several actions, if only by a tie, it shows the worst.

    Args:
        loss: As for `verify.consistency`.
        problem: Any whose table has three rows. By default, classification.
    """
    from matplotlib import collections, colors, patches

    problem = problems.classification(3) if problem is None else problem
    cells, best, taken, regrets = verify.decisions_on_simplex(loss, problem)
    corners = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
    shown, shades = np.unique([best, taken], return_inverse=True)
    many = len(shown) > len(_COLOURS)
    palette = [colors.hsv_to_rgb([k / len(shown), 0.6, 0.9]) for k in range(len(shown))]
    fills = colors.to_rgba_array(palette if many else _COLOURS)
    families, actions = legible_names({a: problem.actions[a] for a in shown}, "action")
    more, classes = legible_names(dict(enumerate(problem.outcomes or _CLASSES)))
    figure, panels = new_figure(3, height=4)
    figure.set_figwidth(11)
    figure.suptitle(problem.name[:1].upper() + problem.name[1:], parse_math=False)

    def fill(panel: Any, title: str, **style: Any) -> Any:
        panel.set(title=title, xlim=(-0.1, 1.1), ylim=(-0.1, 0.97), aspect="equal")
        panel.set_axis_off()
        panel.add_patch(patches.Polygon(corners, fill=False, color=GREY, zorder=2))
        for (x, y), name in zip(corners, classes.values(), strict=True):
            words = {"ha": "center", "family": more, "parse_math": False}
            panel.text(x, y + (0.03 if y else -0.07), name, **words)
        mesh = collections.PolyCollection(cells @ corners, edgecolors="face", lw=0.3, **style)
        return panel.add_collection(mesh)

    titles = "the best action", "the loss's action"
    for panel, title, shade in zip(panels, titles, shades.reshape(2, -1), strict=False):
        fill(panel, title, facecolors=fills[shade])
    title = f"they differ on {np.mean(regrets > 0):.1%} of the cells"
    # Even the least regret is darker than none.
    reds = colors.LinearSegmentedColormap.from_list("regret", ["#f5c6bd", RED, "#4a0d00"])
    scale = colors.Normalize(0, regrets.max() or 1)
    mesh = fill(panels[2], title, array=np.ma.masked_equal(regrets, 0), cmap=reds, norm=scale)
    figure.colorbar(mesh, ax=panels[2], label="regret", shrink=0.7)
    handles = [patches.Patch(color=colour) for colour in fills[: len(shown)]]
    style = {"frameon": False, "ncols": 6, "prop": {"family": families}}
    legend = figure.legend(handles, actions.values(), loc="outside lower center", **style)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
