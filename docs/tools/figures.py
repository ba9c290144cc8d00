"""Draws the figures that explain the ideas, from the library's own functions.

python docs/tools/figures.py
"""

import functools
import pathlib
from collections.abc import Callable

import jax
import numpy as np
from matplotlib.figure import Figure

from jaxreject import costs, decisions, links, losses, metrics, posthoc, problems, reports, weights
from jaxreject.reports import BLUE, GREY, ORANGE, RED

_P = np.linspace(0.002, 0.998, 499)
_GREEN = "#009E73"


def _canvas(columns: int = 1) -> tuple[Figure, np.ndarray]:
    """Narrower than a report's, so that its text can be read on a phone."""
    figure, panels = reports.new_figure(columns, height=3.3)
    figure.set_figwidth(6)
    return figure, panels


def _legend(figure: Figure, columns: int) -> None:
    handles = figure.axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=columns, frameon=False)


def expected_costs() -> Figure:
    figure, panels = _canvas(2)
    tables = {
        "a mistake costs 1": np.asarray(costs.rejection(2, cost=0.2)),
        "a false negative costs 3": np.array([[0, 1, 0.2], [3, 0, 0.2]]),
    }
    posteriors = np.column_stack([1 - _P, _P])
    actions = {"predict 0": BLUE, "predict 1": ORANGE, "reject at cost 0.2": GREY}
    for panel, (title, table) in zip(panels, tables.items(), strict=True):
        best = np.asarray(decisions.bayes(posteriors, table=table))
        for action, (name, colour) in enumerate(actions.items()):
            expected = posteriors @ table[:, action]
            panel.plot(_P, expected, color=colour, label=name)
            panel.fill_between(_P, expected, where=best == action, color=colour, alpha=0.3, lw=0)
        panel.set(title=title, xlabel="probability of class 1", xlim=(0, 1), ylim=(0, 0.8))
    panels[0].set_ylabel("expected cost")
    _legend(figure, 3)
    return figure


def surrogate_minimiser() -> Figure:
    """The softmax that gradient descent finds, at each posterior."""
    figure, (panel,) = _canvas()
    posteriors, cost = np.column_stack([1 - _P, _P]), 0.2
    slope = jax.grad(lambda u: losses.rejection_surrogate(u, posteriors, cost=cost).sum())
    best = jax.lax.fori_loop(0, 3000, lambda _, u: u - slope(u), np.zeros((len(_P), 3), "float32"))
    outputs = {"class 0": BLUE, "class 1": ORANGE, "reject output": GREY}
    for share, (name, colour) in zip(jax.nn.softmax(best).T, outputs.items(), strict=True):
        panel.plot(_P, share, color=colour, label=name)
    rejected = _P[np.asarray(decisions.chow(posteriors, cost=cost)) == decisions.REJECT]
    panel.axvspan(*rejected[[0, -1]], color=GREY, alpha=0.15, lw=0, label="Chow's rule rejects")
    panel.set(xlabel="probability of class 1", ylabel="softmax at the minimum", xlim=(0, 1))
    _legend(figure, 4)
    return figure


def proper_risks() -> Figure:
    figure, panels = _canvas(2)
    scores = np.log(_P / (1 - _P))
    named = {"cross entropy": losses.binary_cross_entropy, "focal loss": losses.binary_focal}
    for panel, (title, loss) in zip(panels, named.items(), strict=True):
        for truth, colour in ((0.1, BLUE), (0.5, GREY), (0.8, ORANGE)):
            risk = np.asarray(loss(scores, np.full_like(scores, truth)))
            panel.plot(_P, risk, color=colour, label=f"true probability {truth}")
            panel.plot(_P[risk.argmin()], risk.min(), "o", color=colour)
            panel.axvline(truth, color=colour, linestyle=":")
        panel.set(title=title, xlabel="sigmoid of the score", xlim=(0, 1))
    panels[0].set(ylabel="expected loss", ylim=(0, 1.5))
    panels[1].set_ylim(0, 0.4)
    _legend(figure, 3)
    return figure


def weights_and_losses() -> Figure:
    figure, (left, right) = _canvas(2)
    scores = np.log(_P / (1 - _P))
    named = {
        "cross entropy": (weights.binary_cross_entropy, BLUE),
        "squared error": (functools.partial(weights.beta, a=1, b=1), _GREEN),
        "SPA": (weights.spa, ORANGE),
        "a bump at 0.2": (lambda p: 0.1 + 10 * jax.numpy.exp(-(((p - 0.2) / 0.1) ** 2)), RED),
    }
    for name, (weight, colour) in named.items():
        left.plot(_P, weight(_P), color=colour, label=name)
        loss = losses.proper(scores, np.ones_like(scores), weight=weight)
        right.plot(_P, loss, color=colour)
    left.set(title="weight function", xlabel="probability", xlim=(0, 1), ylim=(0, 15))
    right.set(
        title="loss on a positive label", xlabel="predicted probability", xlim=(0, 1), ylim=(0, 3)
    )
    _legend(figure, 4)
    return figure


def link_functions() -> Figure:
    figure, (panel,) = _canvas()
    scores = np.linspace(-4, 6, 400)
    focal = functools.partial(links.asymmetric_probability, gamma_pos=2, gamma_neg=2, margin=0)
    named = {
        "sigmoid": (jax.nn.sigmoid, BLUE),
        "focal": (focal, _GREEN),
        "ASY": (links.asymmetric_probability, RED),
        "SPA": (links.spa_probability, ORANGE),
    }
    for name, (probability, colour) in named.items():
        panel.plot(scores, probability(scores), color=colour, label=name)
    panel.set(xlabel="score", ylabel="probability", xlim=scores[[0, -1]])
    _legend(figure, 4)
    return figure


def tied_weights() -> Figure:
    figure, (panel,) = _canvas()
    for gamma, colour in ((0, BLUE), (0.7, _GREEN), (0.9, ORANGE), (0.97, RED)):
        weight = weights.tied_surrogate(_P, cost=0.2, gamma=gamma)
        panel.plot(_P, weight, color=colour, label=rf"$\gamma$ = {gamma}")
    panel.set(xlabel="probability", ylabel="weight at a cost of 0.2", xlim=(0, 1), ylim=(0, 14))
    _legend(figure, 4)
    return figure


def goals() -> Figure:
    """Three goals on one simulated model, whose logits are the true ones."""
    figure, (panel,) = _canvas()
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 4, (44_000, 3))
    labels = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    held, new = (logits[:4000], labels[:4000]), logits[4000:]
    rules = {
        "selective risk at most 2%": (posthoc.fit_risk_rule(*held, max_risk=0.02), _GREEN),
        "rejection cost 0.2": (posthoc.fit_cost_rule(*held, cost=0.2), ORANGE),
        "coverage 90%": (posthoc.fit_coverage_rule(*held, coverage=0.9), RED),
    }
    curve = metrics.risk_coverage(jax.nn.softmax(new).max(1), new.argmax(1) != labels[4000:])
    panel.plot(100 * curve.coverage, 100 * curve.risk, color=BLUE)
    for name, (rule, colour) in rules.items():
        decided = rule(new)
        error = metrics.accepted_error(decided, labels[4000:])
        coverage = 1 - metrics.rejection_rate(decided)
        panel.plot(100 * coverage, 100 * error, "o", color=colour, label=name)
    panel.set(xlabel="coverage (%)", ylabel="selective risk (%)", xlim=(0, 100))
    _legend(figure, 3)
    return figure


def simplex() -> Figure:
    loss = functools.partial(losses.deep_gamblers, payoff=2.5)
    return reports.decision_simplex(loss, problems.rejection(3, cost=0.3))


FIGURES: tuple[Callable[[], Figure], ...] = (
    expected_costs,
    surrogate_minimiser,
    proper_risks,
    weights_and_losses,
    link_functions,
    tied_weights,
    goals,
    simplex,
)

if __name__ == "__main__":
    for draw in FIGURES:
        draw().savefig(pathlib.Path(__file__).parents[1] / f"figures/{draw.__name__}.png", dpi=170)
