"""The settings that the data suggests. They were chosen on validation data."""

import dataclasses
import math
import os
from typing import Any, NamedTuple

from scipy import sparse

from jaxreject import _checks, methods
from jaxreject._errors import InputError
from jaxreject.data import Dataset, Source
from jaxreject.models._pretrained import check_colours
from jaxreject.models._resnet import ARCHITECTURES
from jaxreject.posthoc._certificate import accepted_rows_needed
from jaxreject.training import steps_per_epoch
from jaxreject.training._devices import Devices
from jaxreject.training._validation import check_task
from jaxreject.workflows._config import TrainConfig
from jaxreject.workflows._networks import default_options
from jaxreject.workflows._recipes import RECIPES

_FEWEST_EPOCHS = 7
_SMALL_SET = 10_000
_FIRST_LAYER_WEIGHTS = 16_000_000
_SMALLEST_IMAGE_SIDE, _LARGEST_SMALL_SIDE = 8, 64


class _Suggestion(NamedTuple):
    learning_rate: float
    batch_size: int
    steps: int  # Small sets need many passes to get this many, and large ones only a few.
    model_options: dict[str, Any]
    most_epochs: int = 50


def _affordable(width: int, train: Dataset) -> int:
    """`width`, or less where the inputs are so many that the first layer would be huge."""
    return min(width, max(_FIRST_LAYER_WEIGHTS // math.prod(train.inputs.shape[1:]), 64))


def _for_resnet(config: TrainConfig, train: Dataset) -> _Suggestion:
    is_small = len(train) < _SMALL_SET
    if config.head_only:
        # On normalised features, a head alone overfits and abstains too little.
        return _Suggestion(
            3e-3, 32 if is_small else 256, 2000, {"feature_norm": False}, most_epochs=200
        )
    if config.pretrained is not None:
        return _Suggestion(3e-3, 32 if is_small else 64, 2000, {}, most_epochs=20)
    stem = "small" if max(train.inputs.shape[1:3]) <= _LARGEST_SMALL_SIDE else "imagenet"
    return _Suggestion(3e-3, 64 if is_small else 128, 20_000, {"stem": stem})


def _for_small_network(model: str | None, train: Dataset) -> _Suggestion:
    is_small = len(train) < _SMALL_SET
    network: dict[str, Any]
    if not train.multilabel or model == "cnn":
        network = {"widths": (_affordable(256, train), 256)} if model == "mlp" else {}
        return (
            _Suggestion(3e-2, 64, 3000, network)
            if is_small
            else _Suggestion(1e-2, 128, 3000, network)
        )
    # Rare labels overfit quickly, and sooner still with batch normalisation on sparse inputs.
    is_dense = not sparse.issparse(train.inputs)
    if is_dense:
        rate, batch_size, steps, width, dropout = 3e-3, 64 if is_small else 128, 3000, 512, 0.5
    elif is_small:
        rate, batch_size, steps, width, dropout = 1e-3, 64, 2000, 1024, 0.7
    else:
        rate, batch_size, steps, width, dropout = 2e-3, 256, 1000, 256, 0.5
    network = {
        "widths": (_affordable(width, train),),
        "batch_norm": is_dense,
        "dropout": dropout,
        # Among few features, none can stand in for a dropped one.
        "input_dropout": 0.3 if math.prod(train.inputs.shape[1:]) >= 50 else 0.0,
    }
    return _Suggestion(rate, batch_size, steps, network)


def _validation_share(config: TrainConfig, source: Source) -> float:
    if config.max_risk is None:
        return 0.1
    # A certificate that survives a few errors needs several times the rows of one test.
    rows = len(source.train) * (1 if source.test else 1 - config.test_share)
    return round(
        min(max(5 * accepted_rows_needed(config.max_risk, config.delta) / rows, 0.1), 0.4), 3
    )


def _with_recipe(config: TrainConfig, train: Dataset) -> TrainConfig:
    if config.recipe is None:
        return config
    is_for_it = not train.multilabel and _default_model(train.inputs.shape[1:]) == "cnn"
    if not is_for_it or config.pretrained is not None or config.model not in (None, "cnn"):
        raise InputError(
            f"--recipe {config.recipe} trains the CNN on images of {_SMALLEST_IMAGE_SIDE} to "
            f"{_LARGEST_SMALL_SIDE} pixels a side, with one class each. Leave it out."
        )
    recipe = RECIPES[config.recipe]
    filled = {k: v for k, v in recipe.items() if getattr(config, k) is None}
    filled["model_options"] = {**recipe["model_options"], **config.model_options}
    return dataclasses.replace(config, **filled)


def resolve_task(config: TrainConfig, source: Source) -> TrainConfig:
    """`config` with the choices made that the split needs: the method, its goal and the shares."""
    config = _with_recipe(config, source.train)
    train, by_budget = source.train, config.max_risk is not None
    if train.multilabel and (by_budget or config.cost is not None):
        raise InputError(
            "This data has several labels for each example, and such a model gives probabilities "
            "and does not abstain. Leave out --cost and --max-risk."
        )
    name = config.method or ("spa" if train.multilabel else "ce")
    keywords = methods.keywords_of(name)
    check_task(keywords.pop("cost", None) is None, train)
    has_goal = train.multilabel or by_budget or train.costs is not None or config.cost is not None
    share = config.validation_share
    return dataclasses.replace(
        config,
        data=os.fspath(config.data),
        test=config.test and os.fspath(config.test),
        pretrained=config.pretrained and os.fspath(config.pretrained),
        method=name,
        method_options=keywords | {k: float(v) for k, v in config.method_options.items()},
        cost=config.cost if has_goal else 0.1,
        validation_share=_validation_share(config, source) if share is None else share,
        augment=config.augment or (),
        average_weights=config.average_weights or 0.0,
        keep_epoch=config.keep_epoch or ("last" if by_budget else "best"),
    )


def _default_model(shape: tuple[int, ...]) -> str:
    if len(shape) != 3 or min(shape[:2]) < _SMALLEST_IMAGE_SIDE:
        return "mlp"
    return "cnn" if max(shape[:2]) <= _LARGEST_SMALL_SIDE else "resnet18"


def _check_images(config: TrainConfig, shape: tuple[int, ...]) -> None:
    needs = {
        "--pretrained": config.pretrained is not None,
        "--augment": bool(config.augment),
        f"--model {config.model}": config.model in ARCHITECTURES,
    }
    for flag, needs_images in needs.items():
        if needs_images and len(shape) != 3:
            raise InputError(
                f"{flag} needs images of shape (height, width, channels); these examples have "
                f"shape {shape}. Leave it out."
            )
    if config.pretrained is not None:
        check_colours(shape)


def resolve_training(
    config: TrainConfig, train: Dataset, *, own_model: bool = False
) -> TrainConfig:
    """`config` with the remaining choices made, from the encoded training split."""
    devices, shape = Devices(), train.inputs.shape[1:]
    _check_images(config, shape)
    model = None if own_model else config.model or _default_model(shape)
    suggested = (
        _for_resnet(config, train) if model in ARCHITECTURES else _for_small_network(model, train)
    )
    batch_size, epochs = config.batch_size, config.epochs
    if batch_size is None:
        batch_size = devices.round_up(suggested.batch_size)
    if epochs is None:
        _checks.count("batch_size", batch_size)
        affordable = suggested.steps // steps_per_epoch(len(train), batch_size)
        epochs = min(max(affordable, _FEWEST_EPOCHS), suggested.most_epochs)
    options = {**suggested.model_options, **config.model_options}
    if model is not None:
        options = default_options(model, options, pretrained=config.pretrained is not None)
    return dataclasses.replace(
        config,
        model=model,
        model_options=options,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=config.learning_rate or suggested.learning_rate,
    )
