"""A finished run, read back from its folder."""

import dataclasses
import os
import pathlib
from typing import Any

import numpy as np
from flax import nnx

from jaxreject import methods, models, posthoc, runs
from jaxreject._errors import InputError
from jaxreject.training import Classifier
from jaxreject.workflows._config import TrainConfig
from jaxreject.workflows._networks import NETWORKS


@dataclasses.dataclass(frozen=True, eq=False)
class Run(Classifier):
    """A `Classifier` with the record of the run that made it.

    Attributes:
        path: The run folder.
        config: The settings, with every default filled in.
        metrics: The content of `metrics.json`.
    """

    path: pathlib.Path
    config: TrainConfig
    metrics: dict[str, Any] = dataclasses.field(repr=False)


def load(run: str | os.PathLike[str], *, model: nnx.Module | None = None) -> Run:
    """Opens a finished run, ready to `predict` on raw inputs.

    Args:
        run: The run folder.
        model: A run stores no code. If it was trained on your own module, pass one of the same
            structure; a copy of it gets the weights.
    """
    folder = runs.RunFolder(run)
    record, results = folder.read_config(), folder.read_metrics()
    config, source = TrainConfig(**record["config"]), record["source"]
    class_names, input_shape = tuple(source["class_names"]), tuple(source["input_shape"])
    method = methods.named(config.method, cost=config.cost)
    num_outputs = method.num_outputs(len(class_names))

    if model is not None:
        model = nnx.clone(model)
    elif config.model is not None:
        model = NETWORKS[config.model](input_shape, num_outputs, rngs=nnx.Rngs(config.seed))
    else:
        raise InputError(
            f"{folder.path} was trained on your own {source['module']}, and a run stores no code. "
            "Pass that module back: `load(run, model=...)`."
        )
    model = models.Standardized(model, np.zeros((1, *input_shape)))
    if method.normalize_outputs:
        model = models.NormalizedOutputs(model, num_outputs)
    runs.restore(folder.checkpoints, model)
    model.eval()
    rule = posthoc.load_rule(folder.rule)
    return Run(model, rule, class_names, input_shape, folder.path, config, results)
