"""A finished run, read back from its folder."""

import dataclasses
import os
import pathlib
from typing import Any

import numpy as np
from flax import nnx

from jaxreject import models, posthoc, runs
from jaxreject._errors import InputError
from jaxreject.data import Encoder, ReadOptions, load_inputs
from jaxreject.training import Classifier
from jaxreject.workflows._config import Path, TrainConfig
from jaxreject.workflows._networks import assemble


@dataclasses.dataclass(frozen=True, eq=False)
class Run(Classifier):
    """A `Classifier` with the record of the run that made it.

    Its `predict` and `logits` take data as it was before training: a path or a source's name, a
    `Dataset`, or an array.

    Attributes:
        path: The run folder.
        config: The settings, with every default filled in.
        metrics: The content of `metrics.json`.
        encoder: From inputs as they are read to those of `model`.
    """

    path: pathlib.Path
    config: TrainConfig
    metrics: dict[str, Any] = dataclasses.field(repr=False)
    encoder: Encoder = dataclasses.field(repr=False)

    def _inputs_and_costs(self, data: Any) -> tuple[Any, Any]:
        if isinstance(data, str | os.PathLike):
            return load_inputs(data, self.encoder, options=self.config.read)[:2]
        inputs, costs = super()._inputs_and_costs(data)
        return self.encoder.encode(inputs), costs


def load(run: Path, *, model: nnx.Module | None = None) -> Run:
    """Opens a finished run, ready to `predict`.

    Args:
        run: The run folder.
        model: A run stores no code. If it was trained on your own module, pass one of the same
            structure; a copy of it gets the weights.
    """
    folder = runs.RunFolder(run)
    record, results = folder.read_config(), folder.read_metrics()
    settings, source = record["config"], record["source"]
    config = TrainConfig(**settings | {"read": ReadOptions(**settings["read"])})
    if model is None and config.model is None:
        raise InputError(
            f"{folder.path} was trained on your own {source['module']}, and a run stores no code. "
            "Pass that module back, in Python: `workflows.load(run, model=...)`."
        )
    encoder, method = Encoder.from_json(folder.read_encoder()), config.build_method()
    class_names = tuple(source["class_names"])
    num_outputs = method.num_outputs(len(class_names))
    model = assemble(config, model, encoder, num_outputs, np.zeros((1, *encoder.shape)))
    if method.normalize_outputs:
        model = models.NormalizedOutputs(model, num_outputs)
    runs.restore(folder.checkpoints, model)
    model.eval()
    rule = posthoc.load_rule(folder.rule)
    return Run(model, rule, class_names, encoder.shape, folder.path, config, results, encoder)
