"""The optimiser that a plan describes."""

from typing import Any

import jax
import optax

from jaxreject import models
from jaxreject.workflows._plan import NetworkPlan, OptimizerPlan

_WARM_UP_SHARE = 0.15


def _schedule(plan: OptimizerPlan, total_steps: int) -> optax.ScalarOrSchedule:
    if plan.schedule == "constant":
        return plan.learning_rate
    peak, warm_up = plan.learning_rate, int(_WARM_UP_SHARE * total_steps)
    return optax.warmup_cosine_decay_schedule(peak / 25, peak, warm_up, total_steps)


def build_optimizer(
    plan: OptimizerPlan, network: NetworkPlan, total_steps: int
) -> optax.GradientTransformation:
    rate, decay = _schedule(plan, total_steps), plan.weight_decay
    if plan.optimizer == "adam":
        optimizer = optax.chain(optax.add_decayed_weights(decay), optax.adam(rate))
    else:
        optimizer = optax.adamw(rate, weight_decay=decay)
    if network.model is not None:
        backbone = models.BACKBONES[network.model]
        optimizer = backbone.adapt(optimizer, network.model_options, total_steps)
    if (pretraining := network.pretraining) is None or network.head_only:
        return optimizer

    def slowed(path: Any, update: jax.Array) -> jax.Array:
        names = tuple(getattr(part, "key", None) for part in path)
        return pretraining.rate_share(names, network.model_options) * update

    slow_down = optax.stateless(lambda updates, _: jax.tree.map_with_path(slowed, updates))
    return optax.chain(optimizer, slow_down)
