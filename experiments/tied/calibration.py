"""How far each multi-class link is from calibrated, before and after a held-out temperature."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy import special

from experiments.runner.results import Row
from experiments.tied.sets import Parts
from experiments.tied.sweep import MODELS, Family, sweep
from jaxreject import links, losses, metrics, posthoc

Link = Callable[[Array], Array]


def _one_vs_all_probability(logits: Array) -> Array:
    """The sigmoids, which sum to 1 only at the minimiser, over their sum."""
    return jax.nn.softmax(jax.nn.log_sigmoid(logits))


def _on_classes(loss: Callable[..., Array], **keywords: Any) -> Callable[..., Array]:
    return lambda logits, labels, cost: loss(logits[..., :-1], labels, **keywords)


_LOSSES_AND_LINKS: dict[str, tuple[Callable[..., Array], Link]] = {
    "cross_entropy": (_on_classes(losses.cross_entropy), jax.nn.softmax),
    "generalized_cross_entropy": (
        _on_classes(losses.generalized_cross_entropy),
        links.gce_probability,
    ),
    "softmax_focal": (_on_classes(losses.softmax_focal), links.softmax_focal_probability),
    "one_vs_all": (
        _on_classes(losses.one_vs_all, margin_loss=lambda z: jax.nn.softplus(-z)),
        _one_vs_all_probability,
    ),
    "rejection_surrogate": (losses.rejection_surrogate, links.gce_probability),
}
_FAMILIES = tuple(Family(name, loss) for name, (loss, _) in _LOSSES_AND_LINKS.items())


@functools.partial(jax.jit, static_argnums=0)
def _apply(link: Link, logits: Array) -> Array:
    return link(logits[:, :-1])


def _logs(link: Link, logits: NDArray[Any]) -> NDArray[np.float64]:
    """A probability that float32 cannot hold counts as the least that it can."""
    return np.log(np.maximum(np.asarray(_apply(link, logits), float), np.finfo(np.float32).tiny))


def _log_loss(logits: NDArray[Any], labels: NDArray[Any]) -> float:
    return -special.log_softmax(logits, axis=1)[np.arange(len(labels)), labels].mean()


def rows(parts: Parts, model: str, seed: int, cost: float) -> Iterator[Row]:
    """Each loss at the learning rate whose fitted log loss is least on the validation data."""
    for trained in sweep(_FAMILIES, parts, model, seed, cost):
        link, held_out = _LOSSES_AND_LINKS[trained.family][1], parts.validation.labels
        linked = [_logs(link, logits) for logits in trained.validation]
        temperatures = [posthoc.fit_temperature(logs, held_out) for logs in linked]
        fitted = zip(linked, temperatures, strict=True)
        best = int(np.argmin([_log_loss(logs / t, held_out) for logs, t in fitted]))
        test, labels = trained.test[best], parts.test.labels
        readings = {"softmax": test[:, :-1].astype(float), "link": _logs(link, test)}
        readings["fit"] = readings["link"] / temperatures[best]
        figures = {"rate": MODELS[model].rates[best], "temperature": temperatures[best]}
        figures["error"] = np.mean(readings["link"].argmax(axis=1) != labels)
        for name, logits in readings.items():
            p = special.softmax(logits, axis=1)
            figures[f"ece_{name}"] = metrics.top_label_calibration_errors(p, labels).ece
            figures[f"log_loss_{name}"] = _log_loss(logits, labels)
        yield {"method": trained.family} | {name: f"{x:.4g}" for name, x in figures.items()}
