"""The values that the fields of this library's rules may take in a file.

A constructor cannot check them, since JAX also builds rules from tracers and placeholders.
"""

import dataclasses
import math
from collections.abc import Collection
from typing import Any, get_args

import jax
import numpy as np

from jaxreject import _checks
from jaxreject._errors import InputError
from jaxreject.posthoc._deferral import FEE
from jaxreject.posthoc._goal import FRACTION
from jaxreject.posthoc._probabilities import Link
from jaxreject.posthoc._sets import SetRule

_FROM_ONE = _checks.Interval(1, math.inf, "[)")
# A number that is not listed must be finite.
_RANGES = {
    **dict.fromkeys(["cost", "trained_cost", "gamma", "zero_share"], _checks.UNIT),
    **dict.fromkeys(["max_risk", "max_miss_rate", "delta", "coverage"], FRACTION),
    **dict.fromkeys(["temperature", "scale", "largest_margin"], _checks.POSITIVE),
    **dict.fromkeys(["p_norm", "num_classes", "num_labels", "num_experts"], _FROM_ONE),
    "fee": FEE,
    "fitted_on": _checks.NON_NEGATIVE,
}
# A letter is a length of 2 or more that a rule's arrays share. K is the number of classes.
_AXES = {
    **dict.fromkeys(["bias", "thresholds", "fitted_on"], "K"),
    "knots": "2M",
    "table": "KA",
    "weights": "3J",
    "class_weights": "KJ",
}


def _check_numbers(name: str, value: Any) -> None:
    is_count = name == "fitted_on" or name.startswith("num_")
    if np.asarray(value).dtype.kind not in ("iu" if is_count else "iuf"):
        raise InputError(
            f"`{name}` must be {'whole' if is_count else 'numeric'}; got {value!r:.40}"
        )
    _RANGES.get(name, _checks.FINITE).check(name, value)


def _check_link(link: Any) -> None:
    """A link checks its own keywords when it is called."""
    for leaf in jax.tree.leaves(link):
        _check_numbers("probability", leaf)
    jax.eval_shape(lambda scores: link(scores), np.zeros(1, np.float32))


def _check_shapes(shapes: list[tuple[str, _checks.Shape, str]], num_classes: int | None) -> None:
    lengths = {"2": 2, "3": 3} | ({"K": num_classes} if num_classes else {})
    for name, shape, axes in shapes:
        lengths = dict(zip(axes, shape, strict=False)) | lengths
        suits = shape == tuple(map(lengths.get, axes)) and min(shape, default=2) >= 2
        if not suits or (name == "knots" and lengths.get("K", 2) != 2):
            raise InputError(f"`{name}` has shape {shape}, which does not suit the rule")


def check_fields(rule: Any, stored: Collection[str]) -> None:
    """Refuses a field that was not `stored`, or whose type, range or shape is wrong."""
    shapes = []
    # A set rule has one threshold and one count, or one of each for every class.
    has_one_threshold = isinstance(rule, SetRule) and not np.ndim(rule.thresholds)
    for field in dataclasses.fields(rule):
        name, value = field.name, getattr(rule, field.name)
        types = get_args(field.type) or (field.type,)
        if name not in stored and "optional" not in field.metadata:
            raise InputError(f"`{name}` is missing")
        if field.type == Link:
            _check_link(value)
        elif str not in types and not (value is None and type(None) in types):
            _check_numbers(name, value)
            is_array = np.ndarray in types and (name == "bias" or not has_one_threshold)
            shapes.append((name, np.shape(value), _AXES[name] if is_array else ""))
    # A method's deferral rule is empty until it is fitted.
    if np.size(getattr(rule, "class_weights", 0)):
        _check_shapes(shapes, getattr(rule, "num_classes", None))
    if (knots := getattr(rule, "knots", None)) is not None and (np.diff(knots) < 0).any():
        raise InputError("`knots` must rise")
