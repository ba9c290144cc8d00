"""Cost matrices, in which `table[y, a]` is the cost of action a when the true class is y.

The actions are the classes, and then abstention or the experts. Train on any costs with
`losses.action_surrogate`, decide with `decisions.bayes`, and score with `metrics.expected_cost`.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import ArrayLike as TableLike
from numpy.typing import NDArray

from jaxreject import _checks
from jaxreject._errors import InputError

__all__ = ["deferral", "rejection"]


def rejection(num_classes: int, *, cost: ArrayLike) -> Array:
    r"""The cost matrix of the 0-1-c risk: 0 if correct, 1 for a mistake and `cost` for rejecting.

    $$
    C_{y a} = \begin{cases} [a \ne y] & \text{if } a < K \\ c & \text{if } a = K \end{cases}
    $$

    Args:
        num_classes: K, at least 2.
        cost: One number in [0, 1].

    Returns:
        `[K, K + 1]`, with a row for each true class and a column for each action. The last rejects.

    Examples:
        >>> print(rejection(2, cost=0.25))
        [[0.   1.   0.25]
         [1.   0.   0.25]]
    """
    _checks.count("num_classes", num_classes, least=2)
    cost = _checks.scalar("cost", cost, _checks.COST, jnp.result_type(float))
    return jnp.column_stack([1 - jnp.eye(num_classes), jnp.full(num_classes, cost)])


def deferral(
    labels: ArrayLike, experts: ArrayLike, *, num_classes: int, fee: ArrayLike = 0
) -> Array:
    r"""The cost of each action on each example, when the model may defer to one of J experts.

    $$
    C_k = [k \ne y], \qquad C_{K + j} = [m_j \ne y] + f_j
    $$

    Here $m_j$ is the prediction of expert $j$, and $f_j$ is the deferral cost, `fee`. A mistake
    costs 1, whoever makes it. An expert who was not asked is charged as if they were wrong. To
    train on such examples, use a deferral loss, or mask them with `where`.

    Args:
        labels: `[...]`, integers in [0, K).
        experts: `[..., J]`, each expert's prediction: a class, or -1 if they were not asked.
        num_classes: K, at least 2.
        fee: 0 or more. One number, `[J]` for one for each expert, or `[..., J]`.

    Returns:
        `[..., K + J]`. Action K + j defers to expert j.

    Examples:
        >>> print(deferral([0, 1], [[0], [-1]], num_classes=2, fee=0.25))
        [[0.   1.   0.25]
         [1.   0.   1.25]]
    """
    _checks.count("num_classes", num_classes, least=2)
    dtype, labels = jnp.result_type(float), _checks.as_array(labels)
    _checks.integers("labels", labels)
    experts = _checks.expert_shape(experts, labels.shape)
    answers, valid = _checks.expert_answers(experts, num_classes)
    truth = _checks.in_range("labels", labels, _checks.Interval(0, num_classes, "[)"), dtype)
    shapes, meaning = ((), experts.shape[-1:], experts.shape), "one number or one for each expert"
    fee = _checks.broadcast("fee", _checks.as_array(fee), *shapes, meaning=meaning)
    fee = _checks.in_range("fee", fee, _checks.NON_NEGATIVE, dtype)
    classes = jnp.broadcast_to(jnp.arange(num_classes), (*labels.shape, num_classes))
    label = jnp.asarray(labels, int)[..., None]
    asking = (answers != label) + jnp.broadcast_to(fee, answers.shape)
    paid = jnp.concatenate([classes != label, asking], axis=-1)
    return _checks.spoiled_by(paid, truth[..., None], valid=valid[..., None])


def table_shape(table: TableLike) -> Array | NDArray[np.generic]:
    """`table` as an array whose last two axes have at least 2 classes and 2 actions."""
    try:
        array = _checks.as_array(table)
    except ValueError as error:
        raise InputError("Each row of `table` needs one cost for each action.") from error
    if array.ndim < 2 or min(array.shape[-2:]) < 2:
        raise InputError(
            "`table` needs a row for each true class and a column for each action, at least 2 of "
            f"each; got shape {array.shape}."
        )
    return array  # type: ignore[no-any-return]


def checked_table(table: TableLike) -> NDArray[np.float64]:
    """A concrete table `[K, A]` of finite costs of any sign, as a float64 copy."""
    array = table_shape(table)
    _checks.shape(
        "table",
        array,
        array.shape[-2:],
        meaning="a row for each true class and a column for each action",
    )
    _checks.FINITE_COST.check_cells("table", array)
    return np.array(array, np.float64)
