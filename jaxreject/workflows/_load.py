"""A finished run, read back from its folder."""

import dataclasses
import math
import pathlib
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from flax import nnx
from numpy.typing import ArrayLike, NDArray

from jaxreject import methods, models, posthoc, runs
from jaxreject._errors import InputError, Note
from jaxreject._storage import Path
from jaxreject.data import Dataset, Encoder, Inputs, load_inputs
from jaxreject.decisions import REJECT
from jaxreject.training import Classifier
from jaxreject.workflows._config import TrainConfig, stored_settings
from jaxreject.workflows._networks import (
    Builder,
    builder_of,
    own_network,
    probes_of,
    restore_network,
)


@dataclasses.dataclass(frozen=True, eq=False)
class Run(Classifier):
    """A trained `Classifier` together with the settings and results of its run.

    Its `predict` and `logits` methods take raw data and encode it: a path, a data set name, a
    `Dataset`, a DataFrame or an array.

    Attributes:
        path: The run folder.
        config: The settings, with every default filled in.
        metrics: The content of `metrics.json`.
        encoder: Converts raw inputs to the inputs of `model`.
    """

    path: pathlib.Path
    config: TrainConfig
    metrics: dict[str, Any] = dataclasses.field(repr=False)
    encoder: Encoder = dataclasses.field(repr=False)

    def _inputs_and_costs(self, data: Any) -> tuple[Any, Any]:
        new = load_inputs(data, self.encoder, options=self.config.read)
        return new.inputs, new.costs

    def predict(
        self, data: Any, *, cost: ArrayLike | None = None, answer_outside: bool = False
    ) -> NDArray[Any]:
        """Predicts as `Classifier.predict` does, and warns of rows unlike the training data.

        An empty row gets `REJECT`, or NaN for probabilities. So does a row far outside the training
        data, unless `answer_outside` is true or `data` is a `Dataset`.
        """
        new = load_inputs(data, self.encoder, options=self.config.read, check_drift=True)
        logits = self._logits(new.inputs)
        output = posthoc.apply_rule(self.rule, logits, row_costs=new.costs, cost=cost)
        if isinstance(data, Dataset):
            new = dataclasses.replace(new, outside={})
        warn_of_changes(new, answer_outside, "`answer_outside=True`")
        withheld = [] if answer_outside else list(new.outside)
        if not (withheld or new.empty):
            return output
        none, output = np.nan if output.dtype.kind == "f" else REJECT, output.copy()
        output[withheld] = none
        return np.insert(output, rows_after(new.empty), none, axis=0)


def rows_after(empty: Sequence[int]) -> NDArray[Any]:
    """For each empty row, the number of the next among the rows that are not."""
    return np.array(empty, int) - np.arange(len(empty))


def warn_of_changes(new: Inputs, answered: bool, override: str) -> None:
    """`override` is how the caller gets answers for the rows that are outside."""
    notes = list(new.changes)
    if new.outside:
        fate = "Their answers may be wrong" if answered else "They get no answer without {override}"
        template = "{count:,} of {total:,} rows are unlike the training data. " + fate
        template += ". In the first, {first}."
        counts = {"count": len(new.outside), "total": new.inputs.shape[0]}
        first = new.outside[min(new.outside)]
        notes.append(Note("outside", template, **counts, override=override, first=first))
    for note in notes:
        warnings.warn(note, UserWarning, stacklevel=3)


class Stored(NamedTuple):
    """A finished run's content, in a form that one host can send to the others."""

    path: pathlib.Path
    record: dict[str, Any]
    metrics: dict[str, Any]
    encoder: dict[str, Any]
    rule: posthoc.RuleFile
    variables: runs.Arrays


def read(folder: runs.RunFolder) -> Stored:
    record, results, encoder = folder.read_config(), folder.read_metrics(), folder.read_encoder()
    try:
        variables = runs.read_arrays(folder.model)
    except InputError as error:
        raise InputError(
            f"{error} Restore it, or remove metrics.json and repeat the `train` command."
        ) from error
    rule = posthoc.RuleFile.read(folder.rule)
    folder.check_parts(results, variables, encoder, rule.record)
    return Stored(folder.path, record, results, encoder, rule, variables)


def _is_rule_of(rule: posthoc.Rule, config: TrainConfig, goal: posthoc.Goal) -> bool:
    """Whether training to this config can have given the rule."""
    if config.method is None:  # One's own method may have any.
        return True
    if posthoc.task_of_rule(rule) != goal.task:
        return False
    if goal.task == "classes" and not goal.needs_fresh_rows:
        method = methods.for_goal(goal, config.method, config.method_options)
        if type(rule) is not type(method.rule):
            return False
    if (made_for := posthoc.goal_of_rule(rule)) is None:
        return not goal.needs_fresh_rows
    numbers = {name: value for name, value in vars(made_for).items() if isinstance(value, float)}
    return made_for.name == goal.name and all(
        math.isclose(value, vars(goal)[name] or 0, rel_tol=1e-6) for name, value in numbers.items()
    )


def rebuild(stored: Stored, build: Builder | None) -> Run:
    (config, goal), own = stored_settings(stored.record), None
    source, problem = stored.record["source"], stored.record["problem"]
    if build is None and config.model is None:
        raise InputError(
            f"{stored.path} was trained on your own {source['module']}, and a run stores no code. "
            "Pass that module back, in Python: `workflows.load(run, model=...)`."
        )
    rule = stored.rule.rule()
    if "checksums" not in stored.metrics and not _is_rule_of(rule, config, goal):
        raise runs.RunFolder(stored.path).foreign("rule.json")
    encoder, names = Encoder.from_json(stored.encoder), tuple(source["class_names"])
    if build is not None:
        outputs = len(names) + problem["reject_outputs"]
        module = build(encoder.shape, outputs, rngs=nnx.Rngs(config.seed))
        own = own_network(module, encoder.shape, config.seed, "ids" in problem)
    model = restore_network(config, problem, own, encoder, len(names), stored.variables)
    return Run(model, rule, names, encoder.shape, stored.path, config, stored.metrics, encoder)


def load(run: Path, *, model: models.Model | None = None) -> Run:
    """Loads a finished run for prediction.

    Args:
        run: The run folder.
        model: A run stores no code, so if it was trained with your own module, pass a module with
            the same code. The weights are loaded into a copy of it. A custom method is not needed,
            but a custom rule must be registered.
    """
    stored = read(runs.RunFolder(run))
    loaded = rebuild(stored, builder_of(model))
    if model is not None and "model" in stored.record.get("probes", ()):
        theirs = stored.record["probes"]
        shape, ids = loaded.encoder.shape, "ids" in stored.record["problem"]
        ours = probes_of(own_network(model, shape, loaded.config.seed, ids), shape, ids)
        if runs.differences({"probes": theirs}, {"probes": theirs | {"model": ours["model"]}}):
            raise InputError(
                f"With the same weights, this module gives other outputs than the one that "
                f"{stored.path} was trained on. Pass a module with that one's code."
            )
    return loaded
