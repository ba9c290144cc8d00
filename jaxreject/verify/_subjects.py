"""What `jaxreject verify` checks: a loss or a link, from its name or from a user's file."""

import functools
import inspect
import pathlib
import runpy
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxreject import links, losses, weights
from jaxreject._errors import InputError, check_choice

Function = Callable[..., Any]

_METHODS = {
    "gce": "generalized_cross_entropy",
    "sigmoid": "pairwise_sigmoid",
    "defer": "cross_entropy",
    "ce": "cross_entropy",
    "cs": "cost_sensitive",
    "tied": "tied_surrogate",
    "spa": "spa",
    "asy": "asymmetric",
    "focal": "binary_focal",
    "bce": "binary_cross_entropy",
}
MARGIN_LOSSES: dict[str, Function] = {
    "logistic": lambda z: jax.nn.softplus(-z),
    "sigmoid": lambda z: jax.nn.sigmoid(-z),
    "hinge": lambda z: jnp.maximum(1 - z, 0),
    "squared_hinge": lambda z: jnp.maximum(1 - z, 0) ** 2,
    "exponential": lambda z: jnp.exp(-z),
}
# Examples, for the keywords that have no default.
_EXAMPLES = {
    "pairwise": {"margin_loss": "logistic"},
    "one_vs_all": {"margin_loss": "logistic"},
    "cost_sensitive": {"margin_loss": "sigmoid"},
    "beta": {"a": "1", "b": "1"},
    "proper": {"weight": "spa"},
}
NO_LOSS_OF_ITS_OWN = "label_pair_regularizer"


class Reading(NamedTuple):
    """A map from a loss's scores to probabilities, or to actions."""

    name: str
    function: Function


class Subject(NamedTuple):
    """A function to verify, and what the reader should know of it."""

    name: str
    loss: functools.partial[Any]
    own_link: Reading | None = None
    is_built_in: bool = False
    method: str = ""  # The rejection method whose base it is, if it was named as one.
    remark: str = ""


def names_in_file(file: str) -> dict[str, Any]:
    """Runs a user's Python file, and gives what it defines."""
    path = pathlib.Path(file)
    if not path.is_file():
        raise InputError(f"There is no file {file!r}. Name a function as `file.py:function`.")
    sys.path.insert(0, str(path.resolve().parent))  # As Python does, for the file's own imports.
    try:
        return runpy.run_path(file, run_name=f"_verified_{path.stem}")
    except Exception as error:
        raise InputError(f"Running {file} raised {type(error).__name__}: {error}") from error
    finally:
        sys.path.pop(0)


def _from_file(spec: str) -> Function:
    file, _, name = spec.rpartition(":")
    names = names_in_file(file)
    functions = [key for key, value in names.items() if callable(value) and key[:2] != "__"]
    if not functions:
        raise InputError(f"{file} has no function. Define `{name}(logits, labels)` in it.")
    check_choice("function", name, functions)
    return names[name]


def _margin_loss(name: str) -> Function:
    check_choice("margin loss", name, MARGIN_LOSSES)
    return MARGIN_LOSSES[name]


def _weight(name: str) -> Function:
    if ":" in name:
        return _from_file(name)
    try:
        check_choice("weight", name, ("binary_cross_entropy", "spa"))
    except InputError as error:
        raise InputError(f"{error} For your own, give `weight=file.py:function`.") from None
    return getattr(weights, name)


def _number(key: str, text: str) -> float:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise InputError(f"`--set` wants KEY=NUMBER, as in gamma=0.5; got {key}={text}.") from None


def _bound(function: Function, settings: dict[str, str]) -> functools.partial[Any]:
    """`function` with its keywords set from the command line."""
    keywords: dict[str, Any] = {}
    for key, text in settings.items():
        parameters = inspect.signature(function).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            known = [name for name in list(parameters)[2:] if name != "where"]
            if not known:
                raise InputError(f"This loss has no keywords. Leave out `--set {key}={text}`.")
            check_choice("keyword", key, known)
        if function is losses.proper:
            keywords[key] = _weight(text)
        else:
            keywords[key] = _margin_loss(text) if key == "margin_loss" else _number(key, text)
    return functools.partial(function, **keywords)


def _titled(name: str, settings: dict[str, str]) -> str:
    return f"{name}({', '.join(map('='.join, settings.items()))})" if settings else name


def _softmax_link(loss: functools.partial[Any], link: Function) -> Reading | None:
    is_mae = link is links.gce_probability and loss.keywords.get("gamma") == 1
    return (
        None
        if is_mae
        else Reading(f"links.{link.__name__}", functools.partial(link, **loss.keywords))
    )


def _own_link(loss: functools.partial[Any]) -> Reading | None:
    """The map that the library has for a loss's scores; for a base, for its classes' scores."""
    keywords = loss.keywords
    if loss.func is losses.generalized_cross_entropy:
        return _softmax_link(loss, links.gce_probability)
    if loss.func is losses.softmax_focal:
        return _softmax_link(loss, links.softmax_focal_probability)
    if loss.func is losses.one_vs_all and keywords["margin_loss"] is MARGIN_LOSSES["logistic"]:
        return Reading("each class's sigmoid", jax.nn.sigmoid)
    if loss.func is losses.binary_focal:
        gamma = inspect.signature(loss).parameters["gamma"].default
        keywords = {"gamma_pos": gamma, "gamma_neg": gamma, "margin": 0}
    elif loss.func not in (losses.spa, losses.asymmetric):
        return None
    link: Function = (
        links.spa_probability if loss.func is losses.spa else links.asymmetric_probability
    )
    return Reading(f"links.{link.__name__}", functools.partial(link, **keywords))


def _built_in(name: str, settings: dict[str, str]) -> Subject:
    try:
        check_choice("loss", name, dict.fromkeys([*_METHODS, *losses.__all__]))
    except InputError as error:
        raise InputError(f"{error} For your own, give `file.py:function`.") from None
    method, name = name, _METHODS.get(name, name)
    if name == NO_LOSS_OF_ITS_OWN:
        raise InputError(
            f"`{name}` couples an example's labels, so neither check applies to it. "
            "Verify the loss that you add it to, such as `spa`."
        )
    settings = _EXAMPLES.get(name, {}) | settings
    title, function = _titled(name, settings), getattr(losses, name)
    if "base" in inspect.signature(function).parameters:
        own = {key: settings[key] for key in ("cost",) if key in settings}
        of_base = {key: text for key, text in settings.items() if key not in own}
        base = _bound(losses.generalized_cross_entropy, of_base)
        loss = functools.partial(_bound(function, own), base=base)
        remark = "It is consistent if its base is. This is its default base, GCE."
        return Subject(title, loss, _own_link(base), is_built_in=True, remark=remark)
    loss = _bound(function, settings)
    remark = "Method `ce` has no reject output: it thresholds this loss's softmax."
    method = method if method in ("gce", "sigmoid", "defer", "ce") else ""
    return Subject(title, loss, _own_link(loss), True, method, remark if method == "ce" else "")


def subject_named(name: str, settings: dict[str, str]) -> Subject:
    """A method's loss, a function of `losses` or `file.py:function`, with its keywords set."""
    if ":" in name:
        return Subject(_titled(name, settings), _bound(_from_file(name), settings))
    return _built_in(name, settings)


def reading_from_file(spec: str) -> Reading:
    return Reading(spec, _from_file(spec))
