"""The optimiser that a config describes."""

from typing import Any

import jax
import optax

_WARM_UP_SHARE = 0.15


def _below_the_head(params: Any) -> Any:
    def is_pretrained(path: Any, _: Any) -> bool:
        return not {"stem", "stages"}.isdisjoint(getattr(part, "key", None) for part in path)

    return jax.tree.map_with_path(is_pretrained, params)


def _schedule(config: Any, total_steps: int) -> Any:
    if config.schedule == "constant":
        return config.learning_rate
    peak, warm_up = config.learning_rate, int(_WARM_UP_SHARE * total_steps)
    return optax.warmup_cosine_decay_schedule(peak / 25, peak, warm_up, total_steps)


def build_optimizer(config: Any, total_steps: int) -> optax.GradientTransformation:
    rate, decay = _schedule(config, total_steps), config.weight_decay
    if config.optimizer == "adam":
        optimizer = optax.chain(optax.add_decayed_weights(decay), optax.adam(rate))
    else:
        optimizer = optax.adamw(rate, weight_decay=decay)
    if config.pretrained is None or config.head_only:
        return optimizer
    # A rate that suits the new head would wipe out what the layers below it have learnt.
    share = config.model_options["backbone_rate"]

    def slow_down(updates: Any, _: Any) -> Any:
        return jax.tree.map(
            lambda u, slow: share * u if slow else u, updates, _below_the_head(updates)
        )

    return optax.chain(optimizer, optax.stateless(slow_down))
