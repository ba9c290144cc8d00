"""A finished run, read back from its folder."""

import dataclasses
import os
import pathlib
from typing import Any, NamedTuple

import numpy as np
from flax import nnx

from jaxreject import models, runs
from jaxreject._errors import InputError
from jaxreject.data import Encoder, ReadOptions, load_inputs
from jaxreject.posthoc import _storage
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


class Stored(NamedTuple):
    """A finished run's content, in a form that one host can send to the others."""

    path: pathlib.Path
    record: dict[str, Any]
    metrics: dict[str, Any]
    encoder: dict[str, Any]
    rule: dict[str, Any]
    variables: runs.Arrays


def read(folder: runs.RunFolder) -> Stored:
    record, results, encoder = folder.read_config(), folder.read_metrics(), folder.read_encoder()
    try:
        variables = runs.read_arrays(folder.model)
    except InputError as error:
        raise InputError(
            f"{error} Restore it, or remove metrics.json and repeat the `train` command."
        ) from error
    return Stored(folder.path, record, results, encoder, _storage.read(folder.rule)[1], variables)


def rebuild(stored: Stored, model: nnx.Module | None) -> Run:
    settings, source = stored.record["config"], stored.record["source"]
    config = TrainConfig(**settings | {"read": ReadOptions(**settings["read"])})
    if model is None and config.model is None:
        raise InputError(
            f"{stored.path} was trained on your own {source['module']}, and a run stores no code. "
            "Pass that module back, in Python: `workflows.load(run, model=...)`."
        )
    encoder, method = Encoder.from_json(stored.encoder), config.build_method()
    class_names = tuple(source["class_names"])
    num_outputs = method.num_outputs(len(class_names))
    model = assemble(config, model, encoder, num_outputs, np.zeros((1, *encoder.shape)))
    if method.normalize_outputs:
        model = models.NormalizedOutputs(model, num_outputs)
    runs.restore(model, stored.variables)
    model.eval()
    rule = _storage.rule_in(stored.rule)
    return Run(
        model, rule, class_names, encoder.shape, stored.path, config, stored.metrics, encoder
    )


def load(run: Path, *, model: nnx.Module | None = None) -> Run:
    """Opens a finished run, ready to `predict`.

    Args:
        run: The run folder.
        model: A run stores no code. If it was trained on your own module, pass one of the same
            structure; a copy of it gets the weights.
    """
    return rebuild(read(runs.RunFolder(run)), model)
