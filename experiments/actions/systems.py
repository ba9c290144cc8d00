"""A system of a model and a person, beside its parts and the best threshold."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from experiments.runner.results import Row
from jaxreject import posthoc
from jaxreject._tasks import Outputs


def goal_for(test: Outputs, fee: float) -> posthoc.Deferring:
    actions = (*test.data.class_names, *test.data.expert_names)
    return posthoc.Deferring(fee=fee, actions=actions, num_answers=test.data.num_classes)


def around_a_trained_model(held_out: Outputs, test: Outputs, fee: float) -> dict[str, NDArray[Any]]:
    """Each system's actions on the test rows."""
    goal = goal_for(test, fee)
    return {
        "model": test.logits.argmax(1),
        "person": np.full(len(test.data), goal.num_answers),
        "threshold": goal.best_threshold(*held_out)(test.logits),
        "fitted_rule": np.asarray(goal.fit(*held_out).rule(test.logits)),
    }


def rows(
    actions: Mapping[str, NDArray[Any]], test: Outputs, fee: float, **key: object
) -> list[Row]:
    measured = []
    for name, taken in actions.items():
        figures: Any = goal_for(test, fee).figures(taken, test.data)
        row = {**key, "method": name, "cost": f"{fee:g}"}
        row |= {
            "mean_cost": f"{figures['mean_cost']:.6g}",
            "deferred": f"{figures['rejection_rate']:.6g}",
        }
        measured.append({column: str(value) for column, value in row.items()})
    return measured
