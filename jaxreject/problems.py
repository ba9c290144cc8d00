"""Decision problems, for which `verify` checks whether a loss is consistent.

A problem consists of a cost matrix, the label that the loss receives for each of its rows, and a
decoder, which maps the loss's scores to an action. Each built-in problem has a default decoder,
whose ties may go either way. To replace it, pass `decode`, and `num_outputs` if that changes.

Examples:
    >>> from jaxreject import losses, verify
    >>> verify.consistency(losses.cross_entropy, problem=top_k(3, k=2)).consistent
    True
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from jaxreject import _checks, costs
from jaxreject._errors import InputError

__all__ = [
    "Problem",
    "classification",
    "deferral",
    "f_beta",
    "hamming",
    "ordinal",
    "ranking",
    "rejection",
    "top_k",
]

Decode = Callable[[Array], Array]

_MOST_ACTIONS, _MOST_COSTS = 20_000, 2**20
_HUGE = 64  # More labels than any table can hold the sets of. It keeps the counts small.


@dataclasses.dataclass(frozen=True, eq=False)
class PlainDecoder:
    """The action whose row of `codes` has the largest inner product with the scores.

    That sorts the scores if the codes are permutations of each other, and else takes their signs.
    """

    codes: NDArray[np.float64]
    sorts: bool

    def __call__(self, logits: Array) -> Array:
        return jnp.argmax(jnp.matmul(logits, self.codes.T, precision="highest"), axis=-1)


def _check_size(rows: int, actions: int) -> None:
    if actions > _MOST_ACTIONS or rows * actions > _MOST_COSTS:
        raise InputError(
            f"The problem is too large: its table may have at most {_MOST_ACTIONS:,} actions and "
            f"{_MOST_COSTS:,} costs. Pose it with fewer classes or experts, or fewer labels: the "
            "known failures show with 3 or 4."
        )


def _for_each_row(name: str, value: ArrayLike, rows: int) -> NDArray[Any]:
    array = np.array(_checks.as_array(value))
    if array.shape[:1] != (rows,) or array.dtype.kind not in "biuf":
        raise InputError(
            f"`{name}` must hold numbers, with one row for each of the table's {rows}; got "
            f"{array.dtype}{list(array.shape)}."
        )
    return array


def _names(name: str, names: Sequence[str], count: int, part: str) -> tuple[str, ...]:
    if len(names) != count:
        raise InputError(f"`{name}` must name the table's {count} {part}; got {len(names)} names.")
    return tuple(map(str, names))


class Problem:
    """A decision problem, defined by a cost matrix.

    Args:
        table: `[R, A]`. `table[y, a]` is the cost of action a at outcome y.
        labels: `[R, ...]`. Row y is what the loss is given at outcome y, by default the integer y.
            Given rows of L labels, the loss may return `[N, L]`, which is summed.
        actions: A name for each column.
        decode: From logits `[N, num_outputs]` to `[N]` columns of the table, where `REJECT` is the
            last. It must work under `jit`. By default the argmax.
        num_outputs: The loss's number of logits, if that is not A.
        experts: `[R, J]`. Row y goes to the loss as its keyword `experts`.
        outcomes: A name for each row.
        name: The problem's name in the printed result.

    Examples:
        >>> Problem([[0, 1], [5, 0]], actions=["discharge", "treat"])
        <Problem: a table of 2 labels and 2 actions>
    """

    def __init__(
        self,
        table: ArrayLike,
        *,
        labels: ArrayLike | None = None,
        actions: Sequence[str] | None = None,
        decode: Decode | None = None,
        num_outputs: int | None = None,
        experts: ArrayLike | None = None,
        outcomes: Sequence[str] | None = None,
        name: str | None = None,
    ) -> None:
        self.table = costs.checked_table(table)
        rows, columns = self.table.shape
        _check_size(rows, columns)
        self.labels = None if labels is None else _for_each_row("labels", labels, rows)
        self.experts = None if experts is None else _for_each_row("experts", experts, rows)
        actions = [f"action {a}" for a in range(columns)] if actions is None else actions
        self.actions = _names("actions", actions, columns, "columns")
        self.outcomes = None if outcomes is None else _names("outcomes", outcomes, rows, "rows")
        self.name = name or f"a table of {rows} labels and {columns} actions"
        plain = decode.codes.shape[1] if isinstance(decode, PlainDecoder) else columns
        self.decode, self.num_outputs = decode, plain if num_outputs is None else num_outputs
        _checks.count("num_outputs", self.num_outputs)
        if self.num_outputs != plain and (decode is None or isinstance(decode, PlainDecoder)):
            raise InputError(
                f"The problem's default decoder takes {plain} outputs, and not {num_outputs}. Give "
                "`decode` to map the loss's scores to actions, or leave out `num_outputs`."
            )

    def __repr__(self) -> str:
        return f"<Problem: {self.name}>"


def replace(problem: Problem, **changes: Any) -> Problem:
    return Problem(**vars(problem) | changes)


def is_classification(table: NDArray[np.float64]) -> bool:
    return np.array_equal(table, 1 - np.eye(len(table)))


def rejection_cost(table: NDArray[np.float64]) -> float | None:
    """The cost of the last action, if this is a table of rejection."""
    rejects = is_classification(table[:, :-1]) and not np.ptp(table[:, -1])
    return float(table[0, -1]) if rejects else None


def _class_names(num_classes: int) -> list[str]:
    _checks.count("num_classes", num_classes, least=2)
    _check_size(num_classes, num_classes)
    return [f"class {k}" for k in range(num_classes)]


def _braced(members: Iterable[int]) -> str:
    return f"{{{', '.join(map(str, members))}}}"


def _label_sets(num_labels: int, least: int = 1) -> tuple[NDArray[np.float64], list[str]]:
    """Every row of 0 and 1, in the order of binary numbers, and its name."""
    _checks.count("num_labels", num_labels, least=least)
    count = 2 ** min(num_labels, _HUGE)
    _check_size(count, count)
    sets = np.array(list(itertools.product((0.0, 1.0), repeat=num_labels)))
    return sets, [_braced(np.flatnonzero(row)) for row in sets]


def _decoder(decode: Decode | None, plain: PlainDecoder, to_codes: Decode) -> Decode:
    """`plain`, or else `decode`, which may give whole actions that `to_codes` makes codes of."""
    if decode is None:
        return plain

    def columns(logits: Array) -> Array:
        if (actions := jnp.asarray(decode(logits))).ndim != 2:
            return actions
        # A copy, as JAX keeps one dtype for an array, in the verifier's float64 and out of it.
        given, codes = to_codes(actions).astype(logits.dtype), jnp.asarray(plain.codes.copy())
        nearest = jnp.argmax(2 * given @ codes.T - (codes**2).sum(axis=1)[None], axis=1)
        return jnp.where((codes[nearest] == given).all(axis=1), nearest, len(codes))

    return columns


def classification(
    num_classes: int, *, decode: Decode | None = None, num_outputs: int | None = None
) -> Problem:
    """Ordinary classification, in which every mistake costs 1.

    The loss is given `[N]` integers, and its K outputs are decoded by argmax.
    """
    actions, name = _class_names(num_classes), f"classification on {num_classes} classes"
    table = 1 - np.eye(num_classes)
    return Problem(table, actions=actions, decode=decode, num_outputs=num_outputs, name=name)


def rejection(
    num_classes: int, *, cost: float, decode: Decode | None = None, num_outputs: int | None = None
) -> Problem:
    """Classification with rejection, at a rejection `cost` in [0, 1].

    The loss is given `[N]` integers, and its K + 1 outputs are decoded by argmax. The last rejects.
    """
    actions, cost = (
        [*_class_names(num_classes), "rejection"],
        _checks.number("cost", cost, _checks.COST),
    )
    table = np.column_stack([1 - np.eye(num_classes), np.full(num_classes, cost)])
    name = f"rejection at cost {cost:g} on {num_classes} classes"
    return Problem(table, actions=actions, decode=decode, num_outputs=num_outputs, name=name)


def deferral(
    num_classes: int,
    *,
    num_experts: int = 1,
    fee: float = 0,
    decode: Decode | None = None,
    num_outputs: int | None = None,
) -> Problem:
    """Learning to defer to one of J experts at the cost `fee`. A mistake by anyone costs 1.

    An outcome is a class and the set of experts who are right; the others predict the next class.
    The loss is called as `loss(logits, labels, experts=answers)`, with integers `[N]` and `[N, J]`.
    Its K + J outputs are decoded by argmax.
    """
    classes, fee = _class_names(num_classes), _checks.number("fee", fee, _checks.NON_NEGATIVE)
    _checks.count("num_experts", num_experts)
    _check_size(num_classes * 2 ** min(num_experts, _HUGE), num_classes + num_experts)
    rows = np.array(list(itertools.product(range(num_classes), *[(0, 1)] * num_experts)))
    truths, errs = rows[:, :1], rows[:, 1:]
    people = [f"expert {j}" for j in range(num_experts)] if num_experts > 1 else ["the expert"]
    whom, price = "experts" if num_experts > 1 else "expert", f" at fee {fee:g}" if fee else ""
    marks = ["/".join(row) for row in np.where(errs, "wrong", "right")]
    return Problem(
        np.column_stack([truths != np.arange(num_classes), errs + fee]),
        labels=truths[:, 0],
        experts=(truths + errs) % num_classes,
        actions=[*classes, *(f"deferral to {person}" for person in people)],
        outcomes=[f"class {y} & {whom} {mark}" for (y,), mark in zip(truths, marks, strict=True)],
        decode=decode,
        num_outputs=num_outputs,
        name=f"deferral to {num_experts} {whom}{price} on {num_classes} classes",
    )


def ordinal(
    num_classes: int, *, decode: Decode | None = None, num_outputs: int | None = None
) -> Problem:
    """Ordinal regression on K ordered classes under the absolute error, so the median is best.

    The loss is given `[N]` integers, and its K outputs are decoded by argmax. A threshold model has
    `num_outputs=K - 1`, and a `decode` that counts the thresholds passed.
    """
    actions, name = _class_names(num_classes), f"ordinal regression on {num_classes} classes"
    table = np.abs(np.arange(num_classes)[:, None] - np.arange(num_classes))
    return Problem(table, actions=actions, decode=decode, num_outputs=num_outputs, name=name)


def top_k(
    num_classes: int, *, k: int, decode: Decode | None = None, num_outputs: int | None = None
) -> Problem:
    """Top-k classification: predict `k` classes, at a cost of 1 if none is the true class.

    The loss is given `[N]` integers, and the k largest of its K outputs are taken. A `decode` may
    give `[N, k]` classes. The table's columns are in the order of `itertools.combinations`.
    """
    _class_names(num_classes)
    _checks.count("k", k)
    if k >= num_classes:
        raise InputError(f"`k` must be less than the {num_classes} classes; got {k}.")
    _check_size(num_classes, math.comb(num_classes, k))
    sets = np.array(list(itertools.combinations(range(num_classes), k)))
    codes = (sets[..., None] == np.arange(num_classes)).sum(axis=1, dtype=np.float64)
    plain = PlainDecoder(codes, sorts=True)
    return Problem(
        1 - codes.T,
        actions=[f"the set {_braced(members)}" for members in sets],
        decode=_decoder(decode, plain, lambda top: jax.nn.one_hot(top, num_classes).sum(axis=1)),
        num_outputs=num_classes if num_outputs is None else num_outputs,
        name=f"top {k} of {num_classes} classes",
    )


def _set_prediction(
    measure: str,
    table_of: Callable[[NDArray[np.float64], NDArray[np.float64]], NDArray[np.float64]],
    num_labels: int,
    decode: Decode | None,
    num_outputs: int | None,
) -> Problem:
    """Predict a set of labels. `table_of` takes the sizes of the intersections and of the sets."""
    sets, names = _label_sets(num_labels)
    return Problem(
        table_of(sets @ sets.T, sets.sum(axis=1)),
        labels=sets,
        actions=[f"the set {name}" for name in names],
        outcomes=names,
        decode=_decoder(decode, PlainDecoder(sets, sorts=False), jnp.asarray),
        num_outputs=num_labels if num_outputs is None else num_outputs,
        name=f"{measure} on {num_labels} label{'s' * (num_labels > 1)}",
    )


def hamming(
    num_labels: int, *, decode: Decode | None = None, num_outputs: int | None = None
) -> Problem:
    """Multi-label classification under the Hamming loss, in which each wrong label costs 1.

    The loss is given `[N, L]` labels of 0 and 1, and returns `[N]` or `[N, L]`. Its L outputs are
    thresholded at 0. A `decode` may give `[N, L]` of 0 and 1. The table's rows and columns are the
    sets in the order of binary numbers, with label 0 as the highest digit.
    """

    def table_of(hits: NDArray[np.float64], sizes: NDArray[np.float64]) -> NDArray[np.float64]:
        return sizes[:, None] + sizes - 2 * hits

    return _set_prediction("the Hamming loss", table_of, num_labels, decode, num_outputs)


def f_beta(
    num_labels: int,
    *,
    beta: float = 1,
    decode: Decode | None = None,
    num_outputs: int | None = None,
) -> Problem:
    r"""Multi-label classification at a cost of $1 - F_\beta$, or 0 if both sets are empty.

    $$
    F_\beta(y, a) = \frac{(1 + \beta^2) \, |y \cap a|}{\beta^2 |y| + |a|}
    $$

    The labels, the outputs and the decoder are those of `hamming`.
    """
    beta = _checks.number("beta", beta, _checks.POSITIVE)

    def table_of(hits: NDArray[np.float64], sizes: NDArray[np.float64]) -> NDArray[np.float64]:
        total = beta**2 * sizes[:, None] + sizes
        return 1 - np.divide((1 + beta**2) * hits, total, np.ones_like(hits), where=total > 0)

    return _set_prediction(f"F{beta:g}", table_of, num_labels, decode, num_outputs)


def ranking(
    num_labels: int, *, decode: Decode | None = None, num_outputs: int | None = None
) -> Problem:
    """Label ranking, in which each pair with a negative label above a positive one costs 1.

    The loss is given `[N, L]` labels of 0 and 1, and returns `[N]` or `[N, L]`. Its L outputs are
    sorted, largest first. A `decode` may give `[N, L]`, the labels from first to last. The table's
    rows are those of `hamming`, and its columns are in the order of `itertools.permutations`.
    """
    sets, names = _label_sets(num_labels, least=2)
    _check_size(len(sets), math.factorial(num_labels))
    orders = np.array(list(itertools.permutations(range(num_labels))))
    heights = np.arange(num_labels, dtype=np.float64)[::-1]
    codes, sizes = heights[orders.argsort(axis=1)], sets.sum(axis=1).astype(int)
    # A misordered pair lowers the positives' total height by 1, as in the Mann-Whitney statistic.
    table = np.append(0, heights.cumsum())[sizes, None] - sets @ codes.T
    plain = PlainDecoder(codes, sorts=True)
    return Problem(
        table,
        labels=sets,
        actions=[f"the order {' > '.join(map(str, order))}" for order in orders],
        outcomes=names,
        decode=_decoder(
            decode, plain, lambda order: jnp.dot(heights.copy(), jax.nn.one_hot(order, num_labels))
        ),
        num_outputs=num_labels if num_outputs is None else num_outputs,
        name=f"ranking on {num_labels} labels",
    )
