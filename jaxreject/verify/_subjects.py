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

from jaxreject import links, losses
from jaxreject._errors import InputError, check_choice

Function = Callable[..., Any]

_METHODS = {
    "gce": "generalized_cross_entropy",
    "sigmoid": "pairwise_sigmoid",
    "defer": "cross_entropy",
    "ce": "cross_entropy",
    "cs": "cost_sensitive",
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
NO_LOSS_OF_ITS_OWN = "label_pair_regularizer"


class Reading(NamedTuple):
    """A map from a binary loss's scores to probabilities."""

    name: str
    probability: Function


class Subject(NamedTuple):
    """A function to verify, and what the reader should know of it."""

    name: str
    loss: Function
    own_link: Reading | None = None
    margin_only: bool = False
    remark: str = ""


def _from_file(spec: str) -> Function:
    file, _, name = spec.rpartition(":")
    path = pathlib.Path(file)
    if not path.is_file():
        raise InputError(f"There is no file {file!r}. Name a function as `file.py:function`.")
    sys.path.insert(0, str(path.resolve().parent))  # As Python does, for the file's own imports.
    try:
        names = runpy.run_path(file, run_name=f"_verified_{path.stem}")
    except Exception as error:
        raise InputError(f"Running {file} raised {type(error).__name__}: {error}") from error
    finally:
        sys.path.pop(0)
    functions = [key for key, value in names.items() if callable(value) and key[:2] != "__"]
    if not functions:
        raise InputError(f"{file} has no function. Define `{name}(logits, labels)` in it.")
    check_choice("function", name, functions)
    return names[name]


def _margin_loss(name: str) -> Function:
    check_choice("margin loss", name, MARGIN_LOSSES)
    return MARGIN_LOSSES[name]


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
        keywords[key] = _margin_loss(text) if key == "margin_loss" else _number(key, text)
    return functools.partial(function, **keywords)


def _titled(name: str, settings: dict[str, str]) -> str:
    return f"{name}({', '.join(map('='.join, settings.items()))})" if settings else name


def _own_link(loss: functools.partial[Any]) -> Reading | None:
    keywords = loss.keywords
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
    if name == "cost_sensitive":
        settings = {"margin_loss": "sigmoid", **settings}
        remark = (
            "This is no base loss, so Theorem 4 gives no verdict on it. It is one weighted binary "
            "problem for each class, and gives Chow's rule at a cost under 0.5 if its margin loss "
            "is consistent on 2 classes. That is what is checked here."
        )
        return Subject(
            _titled(name, settings), _bound(losses.pairwise, settings), None, True, remark
        )
    if name == "rejection_surrogate":
        remark = "By Theorem 4 it is consistent if its base is. This is its default base."
        return _built_in("gce", settings)._replace(remark=remark)
    if name in ("pairwise", "one_vs_all"):
        settings = {"margin_loss": "logistic", **settings}
    loss = _bound(getattr(losses, name), settings)
    remark = "Method `ce` has no reject output: it thresholds this loss's softmax."
    subject = Subject(_titled(name, settings), loss, _own_link(loss))
    return subject._replace(remark=remark) if method == "ce" else subject


def subject_named(name: str, settings: dict[str, str]) -> Subject:
    """A method's loss, a function of `losses` or `file.py:function`, with its keywords set."""
    if ":" in name:
        return Subject(_titled(name, settings), _bound(_from_file(name), settings))
    return _built_in(name, settings)


def reading_from_file(spec: str) -> Reading:
    return Reading(spec, _from_file(spec))
