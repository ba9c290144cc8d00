"""What every rule is, all that turns a model's logits into its output, and how one is called."""

import abc
import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxreject import _checks
from jaxreject._errors import InputError

# Marks a field that is part of a rule's structure under `jit`, and not one of its leaves.
STATIC = {"static": True}
# Beyond any real confidence or log-probability, and finite, so that JSON can hold a threshold.
FAR = float(np.float32(1e30))
_SIZES, _MOST_CELLS = (128, 512, 2048, 8192, 32768), 2**22


def _has_cost_keyword(function: Callable[..., Any]) -> bool:
    try:
        return "cost" in inspect.signature(function).parameters
    except ValueError:  # A built-in function has no signature.
        return False


def _plain(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic | jax.Array):
        return value
    return {"array": value.tolist(), "dtype": value.dtype.name} if value.ndim else value.item()


def _restored(value: Any) -> Any:
    is_array = isinstance(value, dict) and value.keys() == {"array", "dtype"}
    return np.array(value["array"], value["dtype"]) if is_array else value


class UncertifiedWarning(UserWarning):
    """Warns that the data cannot support the goal, so the rule falls back to a safe default."""


class Rule(abc.ABC):
    """The base class of decision rules: small pytrees that are called on logits, also in `jit`.

    To write your own, define `__call__` and `confidence`. To save it, use `register_rule`.

    Attributes:
        gives_probabilities: Whether a call gives a probability for each label, and not a decision.
        gives_sets: Whether a call gives a boolean for each class or label.
    """

    gives_probabilities: ClassVar[bool] = False
    gives_sets: ClassVar[bool] = False

    @abc.abstractmethod
    def __call__(self, logits: ArrayLike) -> Array:
        """Returns a class or `REJECT` for each example.

        A rule whose rejection cost can be changed also takes `cost=`: one number, or one for each
        example.
        """

    @abc.abstractmethod
    def confidence(self, logits: ArrayLike) -> Array:
        """A score for ranking examples, which is higher for those the rule would accept first."""

    def best_class(self, logits: ArrayLike) -> Array:
        """The class that the rule would predict for each example if it could not reject."""
        return jnp.argmax(_checks.class_scores("logits", logits), axis=-1)

    @property
    def own_cost(self) -> float | None:
        """The rejection cost that the rule was fitted for, or None."""
        return None

    @property
    def takes_row_costs(self) -> bool:
        """Whether per-example costs are passed as `cost=`; by default, if a call accepts it.

        Set it to False where the model has learnt its costs.
        """
        return _has_cost_keyword(self.__call__)

    def without_cost(self) -> "Rule":
        """This rule without a stored cost, for a model trained with per-example costs."""
        return self

    def readings(self, logits: ArrayLike) -> dict[str, Array]:
        """Probabilities whose calibration a report shows, by name, with the rule's own last.

        Each is the probability that the best class is right or, for multi-label data, each label's.
        """
        return {}

    def to_json(self) -> dict[str, Any]:
        """The constructor's keywords, as plain data. By default they are the attributes."""
        names = list(vars(self))
        if dataclasses.is_dataclass(self):
            names = [field.name for field in dataclasses.fields(self) if field.init]
        return {name: _plain(getattr(self, name)) for name in names}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Rebuilds a rule from the output of `to_json`."""
        return cls(**{name: _restored(value) for name, value in fields.items()})


RuleClass = TypeVar("RuleClass", bound=type[Rule])

BUILTIN_RULES: dict[str, type[Rule]] = {}


def builtin_rule(kind: str) -> Callable[[RuleClass], RuleClass]:
    """Makes a dataclass one of this library's rules: a pytree, stored in files as `kind`.

    Such a rule treats each row on its own, so it may be given its rows in padded blocks.
    """

    def register(rule_class: RuleClass) -> RuleClass:
        BUILTIN_RULES[kind] = jax.tree_util.register_dataclass(rule_class)
        return rule_class

    return register


def is_builtin(rule: Rule) -> bool:
    return type(rule) in BUILTIN_RULES.values()


@dataclasses.dataclass(frozen=True)
class FunctionRule(Rule):
    """A bare function of the logits, in a rule's place."""

    function: Callable[..., Any]

    def __call__(self, logits: ArrayLike, *, cost: ArrayLike | None = None) -> Array:
        return self.function(logits) if cost is None else self.function(logits, cost=cost)

    def confidence(self, logits: ArrayLike) -> Array:
        return jnp.max(_checks.floats(logits), axis=-1)

    @property
    def takes_row_costs(self) -> bool:
        return _has_cost_keyword(self.function)


def as_rule(rule: Rule | Callable[..., Any]) -> Rule:
    return rule if isinstance(rule, Rule) else FunctionRule(rule)


def check_width(logits: Array, width: int | None) -> None:
    """Refuses rows of another length than the rule's, if it knows one."""
    if width is not None:
        wanted = (*logits.shape[:-1], width)
        _checks.shape("logits", logits, wanted, meaning="as when the rule was fitted")


def highest_matmul_precision() -> contextlib.AbstractContextManager[Any]:
    """A context in which accelerators do not round the factors of float32 products."""
    return jax.default_matmul_precision("highest")


def cannot_be_moved() -> InputError:
    return InputError(
        "This rule cannot be moved to another cost. Train or calibrate again at that cost. Models "
        "of `ce`, and of `gce` or `defer` at one cost, can be moved."
    )


def _accepts_cost(rule: Rule) -> bool:
    call = rule.function if isinstance(rule, FunctionRule) else rule.__call__
    try:
        inspect.signature(call).bind_partial(cost=None)
    except (TypeError, ValueError):
        return False
    return True


def _in_few_sizes(rule: Rule, compute: Callable[..., Any], logits: Any, *per_row: Any) -> Any:
    """`compute(logits, *per_row)` in NumPy, in blocks of rows that are filled up to a few sizes.

    JAX keeps a program for each size that it has met. A user's own rule may compare its rows, so
    it gets them as they are.
    """
    is_table = isinstance(logits, np.ndarray) and logits.ndim == 2 and logits.size
    if not (is_builtin(rule) and is_table and len(logits) > 1) or np.asarray(rule.own_cost).ndim:
        return jax.device_get(compute(logits, *per_row))
    sizes = [n for n in _SIZES if n == _SIZES[0] or n * logits.shape[1] <= _MOST_CELLS]
    outputs: list[Any] = []
    for start in range(0, len(logits), sizes[-1]):
        count = min(sizes[-1], len(logits) - start)
        rows = start + np.arange(next(n for n in sizes if n >= count)) % count
        parts, structure = jax.tree.flatten(compute(*(a[rows] for a in (logits, *per_row))))
        outputs = outputs or [np.empty((len(logits), *p.shape[1:]), p.dtype) for p in parts]
        for output, part in zip(outputs, parts, strict=True):
            output[start : start + count] = np.asarray(part)[:count]
    return jax.tree.unflatten(structure, outputs)


def apply_rule(
    rule: Rule | Callable[..., Any], logits: ArrayLike, *, row_costs: Any = None, cost: Any = None
) -> NDArray[Any]:
    """A rule's output. A `cost` moves it, and else the data's `row_costs` do if it takes them."""
    call: Any = as_rule(rule)
    if cost is None and call.takes_row_costs:
        cost = row_costs
    if cost is not None and not _accepts_cost(call):
        raise cannot_be_moved()
    with highest_matmul_precision():
        if not np.ndim(cost):
            output = _in_few_sizes(call, call if cost is None else partial(call, cost=cost), logits)
        elif np.shape(cost) == np.shape(logits)[:1] and not call.gives_probabilities:
            costs = _checks.as_numpy(cost)
            output = _in_few_sizes(call, lambda u, c: call(u, cost=c), logits, costs)
        else:
            output = call(logits, cost=cost)
    return np.asarray(output)


def _call_each(rule: Rule, logits: NDArray[Any], names: Sequence[str]) -> list[Any]:
    return [getattr(rule, name)(logits) for name in names]


_call_each_compiled = jax.jit(_call_each, static_argnums=2)


def call_methods(rule: Rule, logits: NDArray[Any], *names: str) -> list[NDArray[Any]]:
    """What these methods of a rule give.

    For a built-in rule they are one program, since compiling their steps one by one can take a
    command a second.
    """
    call_each = _call_each_compiled if is_builtin(rule) else _call_each
    found = _in_few_sizes(rule, lambda rows: call_each(rule, rows, names), logits)
    return list(map(np.asarray, found))
